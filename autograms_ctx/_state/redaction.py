"""A copy of a conversation in which every piece of content has been through a function.

Invariants

1. Every entry keeps its index and its track, so receipts, waits and loops refer to what they did.
2. Content that cannot be replaced is still shown to the function, and a change is refused: message
   ids, the names of events, numbers, and all that an open tool call holds.
3. Nothing is shared with the old conversation that could hold its text, such as its `Log`.
4. The program's own words in a prompt are no content.
"""

import ast
import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import dropwhile
from typing import Any, assert_never

from .._arguments import describe
from .._errors import CannotRedact, RedactError
from .._history import (
    Attachment,
    BotMessage,
    Entry,
    Log,
    Receipt,
    StoredCall,
    Summary,
    Thought,
    ToolUse,
    UserMessage,
    as_one,
    base64_of,
    with_files,
)
from .._pausing import NOTHING, Saved
from .._prompts import Prompt, functions_in
from .._public import public_path
from .._values import Decoder, Node, References, keys_of, redact_table
from .conversation import Conversation
from .inbox import Letter
from .outbox import Delivery
from .pauses import LoopValues, Pause, PausedLoop, redact_wait

_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*')
_STRING_BODY = re.compile(r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')
_ESCAPE_DEPTH = 4
_TIMER_ID = re.compile("timer-[0-9a-f]{32}")
_EVENT_ID = re.compile(r"""event ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") (.*)""", re.DOTALL)
_UNREAD = ("image/", "audio/", "video/")

# Each is a cause and a remedy. None quotes the text, as errors are logged.
_IN_ID = (
    "the function would change a message id, or the name of an event that came with one",
    "A repeat could then run again. Narrow the function, or delete the conversation.",
)
_IN_EVENT_NAME = (
    "the function would change the name of an awaited or kept event, which its sender needs",
    "Redact once the event has been taken, or after bot.restart(id).",
)
_IN_CALL = (
    "the function would change a tool call that is still waiting",
    "Redact once the call has run or been declined, or after bot.restart(id).",
)
_IN_FILE = (
    "the function would change an attachment that cannot be rewritten as text",
    "Drop it with attachments=.",
)
_IN_OLD_PROMPT = (
    "the function would change a prompt that an earlier release stored, and only the program's "
    "code shows which of its lines are the bot's own",
    "Call redact() on the Autogram that runs this conversation.",
)


class Redaction:
    """One pass of `change` over a conversation, which drops the attachments that `drops` picks.

    It is the `Redactor` that waits and built-in frames are given. `references` serves to try
    whether changed values still load, as far as their code is at hand.
    """

    def __init__(
        self,
        change: Callable[[str], str],
        drops: Callable[[Attachment], bool] | None,
        references: References,
    ) -> None:
        self._change, self._drops, self._references = change, drops, references
        self._done = {"": ""}  # So that equal texts stay equal, even if `change` counts its calls.

    def of(self, old: Conversation) -> Conversation:
        """Raises `RedactError` if some content would stay, or the result could not be used."""
        with _refusing():
            entries = (with_files(entry, old.log.file) for entry in old.log.since(0))
            new = old.with_entries(map(self._entry, entries))
            new.end_undo("redact")  # Each point has the old text.
            new.start_prompt, new.prompt = self._prompt(old.start_prompt), self._prompt(old.prompt)
            used = functions_in(old.prompts)
            new.prompt_texts = {name: self.text(old.prompt_texts[name]) for name in used}
            new.pause = old.pause and self._pause(old.pause)
            new.saved = self._values(old.saved, old.pause)
            new.events = tuple(replace(x, data=self.data(x.data)) for x in old.events)
            for event in old.events:
                self.event_name(event.name)
            for id in old.unfinished.ids:
                self._keep_id(id.message_id, id.kind)
            ids = tuple(x._replace(content="") for x in old.unfinished.ids)
            items = tuple(_with_place(item, old.log, new.log) for item in old.outbox.items)
            new.outbox = replace(old.outbox, items=items)
            new.unfinished = old.unfinished._replace(ids=ids)
            if old.prompt_format < 3 and new.prompts != old.prompts:
                raise CannotRedact(*_IN_OLD_PROMPT)
        return new

    def letter(self, old: Letter, log: Log) -> Letter:
        """Like `of`, for a message in the inbox whose files `log` has read."""
        with _refusing():
            self._keep(old.message.id, _IN_ID)
            message = self._user_message(with_files(old.message, log.file))
            return replace(old, message=message, content="")

    def text(self, text: str) -> str:
        if text not in self._done:
            if not isinstance(new := self._change(text), str):
                # It may be a match or a list, which would show the text.
                what = describe(new) if new is None else f"a {type(new).__name__}"
                raise TypeError(f"The function given to redact() must return a str, not {what}.")
            self._done[text] = str.__str__(new)
        return self._done[text]

    def _keep(self, text: str, refusal: tuple[str, str]) -> None:
        """Refuse if the function would change `text`, which has to stay as it is."""
        if self.text(text) != text:
            raise CannotRedact(*refusal)

    def _keep_id(self, message_id: str, kind: str) -> None:
        """Refuse a change to any part of a message id that came from the application.

        An event's id has the event's name in front, and a timer's id is the library's own. Formats
        1 and 2 give no `kind`.
        """
        if kind == "event" and (event := _EVENT_ID.fullmatch(message_id)):
            self._keep(ast.literal_eval(event[1]), _IN_ID)
            self._keep(event[2], _IN_ID)
        elif kind != "timer" and (kind or not _TIMER_ID.fullmatch(message_id)):
            self._keep(message_id, _IN_ID)

    def _json(self, text: str) -> str:
        """Redact each string and number alone, so that no escape hides one and it stays JSON."""

        def scalar(match: re.Match[str]) -> str:
            old = json.loads(match[0]) if match[0][0] == '"' else match[0]
            new = self._escaped(old)
            return match[0] if new == old else json.dumps(new, ensure_ascii=False)

        try:
            is_json = isinstance(json.loads(text), dict | list | str)
        except (ValueError, RecursionError):
            is_json = False
        return _JSON_SCALAR.sub(scalar, text) if is_json else self._escaped(text)

    def _escaped(self, text: str, depth: int = _ESCAPE_DEPTH) -> str:
        """Redact text that may hold JSON strings: cut short, in a code fence, or nested."""

        def unescaped(match: re.Match[str]) -> str:
            if "\\" not in match[0]:
                return match[0]
            new = self._escaped(old := json.loads(f'"{match[0]}"'), depth - 1)
            return match[0] if new == old else json.dumps(new, ensure_ascii=False)[1:-1]

        return self.text(_STRING_BODY.sub(unescaped, text) if depth and "\\" in text else text)

    def _answer(self, text: str) -> str:
        """Redact the output of a tool or a model. It may be JSON that has the secret escaped."""
        return self._json(text) if "\\" in text else self.text(text)

    def _entry(self, entry: Entry) -> Entry:
        match entry:
            case UserMessage():
                return self._user_message(entry)
            case BotMessage():
                files, text = self._attachments(entry.attachments), self.text(entry.text)
                choices = tuple(map(self.text, entry.choices))
                return replace(entry, text=text, attachments=files, choices=choices)
            case Summary():
                return replace(entry, text=self.text(entry.text))
            case Thought():
                instruction = self.text(entry.instruction)
                return replace(entry, text=self._answer(entry.text), instruction=instruction)
            case ToolUse(_, call, result):
                files = self._attachments(result.attachments)
                result = replace(result, text=self._answer(result.text), attachments=files)
                return replace(entry, call=self._call(call), result=result)
            case Receipt():
                self._keep_id(entry.message_id, entry.kind)
                entry = replace(entry, content="")  # A digest gives a short text away.
                try:
                    return replace(entry, data=self.data(entry.data))
                except CannotRedact:  # Drop the data: only a repeat of that message would read it.
                    return replace(entry, data=None)
        assert_never(entry)

    def _user_message(self, old: UserMessage) -> UserMessage:
        if old.parts:
            return as_one(list(map(self._user_message, old.parts)), old.track, old.crossed)
        files, author = self._attachments(old.attachments), old.author and self.text(old.author)
        return replace(old, text=self.text(old.text), attachments=files, author=author)

    def _call(self, call: StoredCall) -> StoredCall:
        """The provider's opaque data cannot be searched, so it is dropped."""
        return replace(call, arguments=self._json(call.arguments), opaque="")

    def _attachments(self, attachments: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
        return tuple(self._attachment(one) for one in attachments if not self._is_dropped(one))

    def _attachment(self, one: Attachment) -> Attachment:
        url, name = one.url and self.text(one.url), one.name and self.text(one.name)
        data = one.data and self._file(one.media_type, one.data)
        try:
            return replace(one, data=data, url=url, name=name)
        except ValueError:
            raise CannotRedact(
                "the URL of an attachment would no longer be an http(s) one",
                "Leave its scheme alone, or drop it with attachments=.",
            ) from None

    def _file(self, media_type: str, data: bytes) -> bytes:
        if found := _file_text(media_type, data):
            text, encoding = found
            new = self._answer(text)
            try:
                return data if new == text else new.encode(encoding)
            except UnicodeError:
                raise CannotRedact(*_IN_FILE) from None
        if not media_type.startswith(_UNREAD):
            self._keep(data.decode(errors="replace"), _IN_FILE)
        return data

    def _is_dropped(self, attachment: Attachment) -> bool:
        return self._drops is not None and bool(self._drops(attachment))

    def _prompt(self, prompt: Prompt) -> Prompt:
        if isinstance(prompt, str):
            return self.text(prompt)
        return tuple(self.text(part) if isinstance(part, str) else part for part in prompt)

    def _pause(self, pause: Pause) -> Pause:
        return replace(
            pause,
            scopes=tuple(replace(x, prompt=self._prompt(x.prompt)) for x in pause.scopes),
            wait=redact_wait(pause.wait, self),
            builtins=tuple(frame.redacted(self) for frame in pause.builtins),
        )

    def event_name(self, name: str) -> str:
        self._keep(name, _IN_EVENT_NAME)
        return name

    def open_call(self, call: StoredCall) -> StoredCall:
        if (new := self._call(call)).arguments != call.arguments:
            raise CannotRedact(*_IN_CALL)
        return new

    def data(self, data: Saved | None) -> Saved | None:
        return data and self._values(data)

    def _values(self, saved: Saved, pause: Pause | None = None) -> Saved:
        """Redact a table of values. With `pause`, it is that of the paused program."""
        if saved is NOTHING:
            return saved
        found = _stored_attachments(saved.nodes)
        files = {n: None if self._is_dropped(x) else self._attachment(x) for n, x in found.items()}
        new = _put_attachments(saved, files)
        spared = _structure_of(new.nodes, found)
        for frame, values in pause.with_values(saved.builtin_values) if pause else ():
            if isinstance(frame, PausedLoop):  # The names of a tool's parameters are no content.
                spared += keys_of(saved.nodes, LoopValues.read(values).arguments)
        # A variable that is just a string or a number has no node, so these go into a list.
        loose = [saved.shared, *(x for call in saved.stack for x in call.locals.values())]
        loose += [x for parts in saved.builtin_values for x in parts]
        table = [*new.nodes, ("list", *loose)]
        *nodes, (_, shared, *rest) = redact_table(table, self.text, spared, self._references)
        if pause and _would_change(_held_by_calls(saved, pause), saved.nodes, nodes, self.text):
            raise CannotRedact(*_IN_CALL)
        parts = iter(rest)
        stack = [replace(x, locals={key: next(parts) for key in x.locals}) for x in saved.stack]
        kept = [[next(parts) for _ in values] for values in saved.builtin_values]
        return replace(new, nodes=nodes, stack=stack, builtin_values=kept, shared=shared, _text="")


def _with_place(item: Delivery, old: Log, new: Log) -> Delivery:
    """A message that is half sent starts again if it has changed, as its place is then unknown."""
    before, after = old.bot_entries(item.said[:1]), new.bot_entries(item.said[:1])
    is_same = [with_files(entry, old.file) for entry in before] == after
    return item if is_same else replace(item, done=0)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except CannotRedact as error:
        cause, remedy = error.args
        raise RedactError(f"Nothing was redacted, as {cause}. {remedy}") from None


def _held_by_calls(saved: Saved, pause: Pause) -> list[Any]:
    """What open tool calls will act on: their tools and arguments, and the locals inside them."""
    inside = saved.stack[pause.loops[0].depth :] if pause.loops else ()
    frames = dropwhile(
        lambda x: not isinstance(x[0], PausedLoop), pause.with_values(saved.builtin_values)
    )
    held = [part for _, parts in frames for part in parts]
    return held + [part for call in inside for part in call.locals.values()]


def _would_change(
    parts: Iterable[Any], old: list[Node], new: list[Node], change: Callable[[str], str]
) -> bool:
    """Whether any of `parts`, or anything that they refer to, differs in the `new` table."""
    todo = list(parts)
    if any(type(part) is str and change(part) != part for part in todo):
        return True
    seen: set[int] = set()
    while todo:
        if type(part := todo.pop()) is tuple and part[0] not in seen:
            seen.add(part[0])
            todo += old[part[0]]
    return any(old[number] != new[number] for number in seen)


# Attachments.

_BINARY = ("image/", "audio/", "video/", "application/pdf")


def _file_text(media_type: str, data: bytes) -> tuple[str, str] | None:
    """A file's text, and the encoding to write it back in. None if it is no text file."""
    if media_type.startswith(_BINARY) and not media_type.endswith("+xml"):
        return None
    encoding = "utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeError:
        if not media_type.startswith("text/"):
            return None
        text = data.decode(encoding := "latin-1")
    return None if "\0" in text else (text, encoding)


def _stored_attachments(nodes: list[Node]) -> dict[int, Attachment]:
    """The attachments that a program keeps in its variables, by the numbers of their nodes."""
    name, decoder = ("name", "", *(public_path(Attachment) or ())), Decoder(nodes, References())
    return {
        number: decoder.value((number,))
        for number, node in enumerate(nodes)
        if node[0] == "instance" and nodes[node[1][0]] == name
    }


def _structure_of(nodes: list[Node], numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Where those attachments' media types and bytes are: strings that must not be redacted."""
    places = []
    for number in numbers:
        node = nodes[number]
        media_type, data = (3 + 2 * node[2::2].index(name) for name in ("media_type", "data"))
        places += [(number, media_type), *([(node[data][0], 1)] if node[data] else [])]
    return places


def _put_attachments(saved: Saved, files: Mapping[int, Attachment | None]) -> Saved:
    """Give each stored attachment the bytes of its entry in `files`. None drops the bytes.

    The program still needs its variable, so a dropped attachment stays as an empty one.
    """
    nodes, kept = list(saved.nodes), saved.kept
    for number, file in files.items():
        tag, cls, *parts = nodes[number]
        fields = dict(zip(parts[::2], parts[1::2], strict=True))
        if file is None:
            if fields["data"] is None:
                fields["data"] = (len(nodes),)
                nodes.append(())
                kept = len(nodes) if number < kept else kept
            fields |= {"url": None, "name": None}
        if fields["data"]:  # In the same node, as another variable may hold these bytes too.
            nodes[fields["data"][0]] = "bytes", base64_of(file) if file else ""
        nodes[number] = tag, cls, *(part for pair in fields.items() for part in pair)
    return replace(saved, nodes=nodes, kept=kept, _text="")
