"""A copy of a conversation in which every piece of content has been through a function.

Invariants

1. Every entry keeps its index and its track, so receipts, waits and loops refer to what they did.
2. What others address the conversation by stays: message ids, and the names of events and tools.
3. Nothing is shared with the old conversation that could hold its text, such as its `Log`.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, assert_never

from .._arguments import describe
from .._errors import RedactError
from .._resume import NOTHING, CannotRedact, Names, Saved, keys_of, redact_table
from .attachments import Attachment
from .calls import StoredCall
from .entries import BotMessage, Entry, Receipt, Summary, Thought, ToolUse, UserMessage
from .log import Log
from .pauses import Pause, PausedBuiltin, PausedHandler, PausedLoop
from .prompts import Prompt, functions_in
from .state import Conversation
from .stored_attachments import empty_attachments, media_types_in, stored_attachments
from .waits import CheckpointWait, EventWait, OpenWait, ReplyWait, TimeWait

_JSON_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*')
_STRING_BODY = re.compile(r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')
_ESCAPE_DEPTH = 4


class Redaction:
    """One pass of `change` over a conversation, which drops the attachments that `drops` picks.

    `names` is for trying whether changed values still load, as far as their code is at hand.
    """

    def __init__(
        self, change: Callable[[str], str], drops: Callable[[Attachment], bool] | None, names: Names
    ) -> None:
        self._change, self._drops, self._names = change, drops, names
        self._done = {"": ""}  # So that equal texts stay equal, even if `change` counts its calls.

    def of(self, old: Conversation) -> Conversation:
        """Raises `RedactError` if the result could not be used."""
        new = old.copy()
        new.log = Log()
        new.log.last_track = old.log.last_track
        try:
            for entry in old.log.since(0):
                new.log.add(self._entry(entry))
            new.start_prompt, new.prompt = self._prompt(old.start_prompt), self._prompt(old.prompt)
            used = functions_in(old.prompts)
            new.prompt_texts = {name: self._text(old.prompt_texts[name]) for name in used}
            new.pause, new.saved = old.pause and self._pause(old.pause), self._values(old.saved)
            new.events = tuple(replace(x, data=self._data(x.data)) for x in old.events)
        except CannotRedact as error:
            cause, remedy = error.args
            raise RedactError(f"Nothing was redacted, as {cause}. {remedy}") from None
        new.forget_ended_scopes()
        return new

    def _text(self, text: str) -> str:
        if text not in self._done:
            if not isinstance(new := self._change(text), str):
                # It may be a match or a list, which would show the text.
                what = describe(new) if new is None else f"a {type(new).__name__}"
                raise TypeError(f"The function given to redact() must return a str, not {what}.")
            self._done[text] = str.__str__(new)
        return self._done[text]

    def _json(self, text: str) -> str:
        """Each string and number by itself, so that no escape hides one and it stays JSON."""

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
        """For what may have JSON in it: cut short, in a code fence, or in another's string."""

        def unescaped(match: re.Match[str]) -> str:
            if "\\" not in match[0]:
                return match[0]
            new = self._escaped(old := json.loads(f'"{match[0]}"'), depth - 1)
            return match[0] if new == old else json.dumps(new, ensure_ascii=False)[1:-1]

        return self._text(_STRING_BODY.sub(unescaped, text) if depth and "\\" in text else text)

    def _answer(self, text: str) -> str:
        """What a tool or a model gave may be JSON, with the text that is sought escaped in it."""
        return self._json(text) if "\\" in text else self._text(text)

    def _entry(self, entry: Entry) -> Entry:
        match entry:
            case UserMessage():
                files = self._attachments(entry.attachments)
                return replace(entry, text=self._text(entry.text), attachments=files)
            case BotMessage() | Summary():
                return replace(entry, text=self._text(entry.text))
            case Thought():
                instruction = self._text(entry.instruction)
                return replace(entry, text=self._answer(entry.text), instruction=instruction)
            case ToolUse(_, call, result):
                files = self._attachments(result.attachments)
                result = replace(result, text=self._answer(result.text), attachments=files)
                return replace(entry, call=self._call(call), result=result)
            case Receipt():
                return replace(entry, data=self._data(entry.data))
        assert_never(entry)

    def _call(self, call: StoredCall) -> StoredCall:
        """What a provider has sealed cannot be searched, so it goes."""
        return replace(call, arguments=self._json(call.arguments), opaque="")

    def _attachments(self, attachments: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
        return tuple(self._attachment(one) for one in attachments if not self._is_dropped(one))

    def _attachment(self, one: Attachment) -> Attachment:
        url, name = one.url and self._text(one.url), one.name and self._text(one.name)
        try:
            return replace(one, url=url, name=name)
        except ValueError:
            raise CannotRedact(
                "the URL of an attachment would no longer be an http(s) one",
                "Leave its scheme alone, or drop it with attachments=.",
            ) from None

    def _is_dropped(self, attachment: Attachment) -> bool:
        return self._drops is not None and bool(self._drops(attachment))

    def _prompt(self, prompt: Prompt) -> Prompt:
        if isinstance(prompt, str):
            return self._text(prompt)
        return tuple(self._text(part) if isinstance(part, str) else part for part in prompt)

    def _pause(self, pause: Pause) -> Pause:
        return replace(
            pause,
            scopes=tuple(replace(x, prompt=self._prompt(x.prompt)) for x in pause.scopes),
            wait=pause.wait if isinstance(pause.wait, CheckpointWait) else self._wait(pause.wait),
            builtins=tuple(map(self._builtin, pause.builtins)),
        )

    def _wait(self, wait: OpenWait) -> OpenWait:
        data = self._data(wait.data)
        match wait:
            case ReplyWait():
                return replace(wait, question=self._text(wait.question), data=data)
            case EventWait():
                return replace(wait, meanwhile=self._text(wait.meanwhile), data=data)
            case TimeWait():
                return replace(wait, meanwhile=self._text(wait.meanwhile))
        assert_never(wait)

    def _builtin(self, frame: PausedBuiltin) -> PausedBuiltin:
        match frame:
            case PausedHandler():
                return replace(frame, text=self._text(frame.text), wait=self._wait(frame.wait))
            case PausedLoop():
                instruction, data = self._text(frame.instruction), self._data(frame.data)
                calls = tuple(map(self._call, frame.calls))
                return replace(frame, instruction=instruction, data=data, calls=calls)
        assert_never(frame)

    def _data(self, data: Saved | None) -> Saved | None:
        return data and self._values(data)

    def _values(self, saved: Saved) -> Saved:
        if saved is NOTHING:
            return saved
        found = stored_attachments(saved.nodes)
        dropped = [number for number, one in found.items() if self._is_dropped(one)]
        for number in found.keys() - dropped:
            self._attachment(found[number])  # Refuses a URL that would be none.
        saved = empty_attachments(saved, dropped)
        spared = media_types_in(saved.nodes, found)
        for _, arguments, *_ in saved.held:
            spared += keys_of(saved.nodes, arguments)
        return replace(
            saved,
            nodes=redact_table(saved.nodes, self._text, spared, self._names),
            stack=[
                replace(call, locals={key: self._part(x) for key, x in call.locals.items()})
                for call in saved.stack
            ],
            shared=self._part(saved.shared),
            _text="",
        )

    def _part(self, part: Any) -> Any:
        return self._text(part) if type(part) is str else part
