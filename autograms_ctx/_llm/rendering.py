"""Turns the entries that a window has chosen into the items of a request.

`Renderer` does that for every kind of model. `request.messages` and `TurnHistory` are both made
from its items. A multiple-choice question is the exception: it is one item that quotes the history.
"""

import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._history import (
    Attachment,
    BotMessage,
    ToolCall,
    ToolUse,
    UnreadAttachment,
    UserMessage,
    note_for,
    with_notes,
)
from .._json import load_json
from .model import AssistantItem, Item, UserItem
from .wording import (
    INSTRUCTION,
    NO_INPUT,
    EntryText,
    as_instruction,
    json_string,
    result_text,
    user_text,
)


@dataclass(slots=True, kw_only=True)
class Renderer:
    """Builds items from entries, which are added oldest first.

    All inputs since the last output are joined into one `UserItem`. An output with no input before
    it gets `NO_INPUT`, because providers want the sides to alternate and the user's to come first.
    A call and its result are in one item, so nothing can come between them.
    """

    takes_calls: bool = False  # Otherwise calls are described in words.
    takes_attachments: bool = False  # Otherwise each is a note after its message.
    keeps_blank_turns: bool = False  # Otherwise they are dropped, and their neighbours merged.
    _items: list[Item] = field(default_factory=list)
    _inputs: list[UserItem] = field(default_factory=list)  # Since the last output.
    _call_ids: set[str] = field(default_factory=set)

    def copy(self) -> "Renderer":
        """Return a renderer that goes on from here, and leaves this one unchanged."""
        return replace(
            self, _items=[*self._items], _inputs=[*self._inputs], _call_ids={*self._call_ids}
        )

    def add(self, oldest_first: Iterable[EntryText]) -> None:
        for text in oldest_first:
            if isinstance(entry := text.entry, UserMessage) and self.takes_attachments:
                self._add_input(user_text(entry), entry.attachments)
            elif isinstance(entry, ToolUse) and self.takes_calls:
                self._add_call(entry)
            else:
                self._add_input(text.input)
                if text.output is not None:
                    self._add_output(text.output)

    def add_instruction(self, instruction: str) -> None:
        self._add_input(as_instruction(instruction))

    def finish(self) -> list[Item]:
        """Return the items. Nothing may be added after this."""
        self._join_inputs()
        # Some providers take a last message of the assistant's as one that they should continue.
        self._prompt_if_needed()
        return self._items

    def finish_as_turns(self, prompt: str) -> "TurnHistory":
        """Return the items as a `TurnHistory`. They alternate, given `keeps_blank_turns`."""
        self._join_inputs()
        texts = [item.text for item in self._items]
        last_input = [] if len(texts) % 2 else [""]
        return TurnHistory(texts[::2] + last_input, texts[1::2], prompt)

    def _add_input(self, text: str, attachments: tuple[Attachment, ...] = ()) -> None:
        if attachments:
            self._inputs.append(
                UserItem(text=text if text.strip() else "", attachments=attachments)
            )
        elif text:
            self._inputs.append(UserItem(text=text))

    def _add_output(self, text: str) -> None:
        last = self._items[-1] if self._items else None
        if not (self._inputs or (isinstance(last, AssistantItem) and last.results)):
            self._add_input(NO_INPUT)
        self._join_inputs()
        if not (text.strip() or self.keeps_blank_turns):
            return
        if self._ends_with_an_answer():  # The input between the two was blank.
            text = f"{self._items.pop().text}\n\n{text}"
        self._prompt_if_needed()
        self._items.append(AssistantItem(text=text))

    def _add_call(self, use: ToolUse) -> None:
        id = use.call.id
        while id in self._call_ids:  # Some servers count from 0 in each response.
            id = f"{id}_{len(self._call_ids)}"
        self._call_ids.add(id)
        call = ToolCall(use.call.name, use.call.public().arguments, id)
        result = replace(use.result, text=result_text(use.result.text), id=id)
        self._join_inputs()
        last = self._items[-1] if self._items else None
        if isinstance(last, AssistantItem) and last.calls and use.call.follows:
            calls, results = (*last.calls, call), (*last.results, result)
            self._items[-1] = replace(last, calls=calls, results=results)
            return
        said = self._items.pop().text if self._ends_with_an_answer() else ""
        self._prompt_if_needed()
        opaque = load_json(use.call.opaque) if use.call.opaque else None
        self._items.append(
            AssistantItem(text=said, calls=(call,), results=(result,), opaque=opaque)
        )

    def _join_inputs(self) -> None:
        """Move the inputs since the last output into the items, as one."""
        inputs, self._inputs = self._inputs, []
        if not any(self.keeps_blank_turns or x.attachments or x.text.strip() for x in inputs):
            return
        if self._items and isinstance(last := self._items[-1], UserItem):  # Its output was blank.
            inputs.insert(0, last)
            self._items.pop()
        text = "\n\n".join(one.text for one in inputs if one.text)
        attachments = tuple(file for one in inputs for file in one.attachments)
        self._items.append(UserItem(text=text, attachments=attachments))

    def _prompt_if_needed(self) -> None:
        """Add `NO_INPUT` if there is nothing yet that the assistant could answer."""
        if not self._items or self._ends_with_an_answer():
            self._add_input(NO_INPUT)
            self._join_inputs()

    def _ends_with_an_answer(self) -> bool:
        """Return whether the last item is the assistant's, and has no calls."""
        last = self._items[-1] if self._items else None
        return isinstance(last, AssistantItem) and not last.calls


class TurnHistory(NamedTuple):
    """The turns that a scope can see, formatted for a model.

    Attributes:
        input_turns: What led to each output, and last the input that is still to be answered.
        output_turns: The bot's messages and thoughts. There is one fewer than there are inputs.
        system_prompt: The scope's prompt.
    """

    input_turns: list[str]
    output_turns: list[str]
    system_prompt: str

    def messages(self) -> list[Any]:
        """Return new role/content dicts, which the OpenAI SDK takes as they are.

        An empty prompt and blank turns are left out, and neighbours of one role are merged.
        """
        turns = [("system", self.system_prompt)]
        for asked, answered in zip(self.input_turns, [*self.output_turns, ""], strict=False):
            turns += ("user", asked), ("assistant", answered)
        messages: list[dict[str, str]] = []
        for role, text in turns:
            if not text.strip():
                continue
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += f"\n\n{text}"
            else:
                messages.append({"role": role, "content": text})
        return messages


def attachments_in(items: Iterable[Item]) -> list[Attachment]:
    """Return the attachments of the user's messages and of the results, in order."""
    return [
        file
        for item in items
        for holder in ([item] if isinstance(item, UserItem) else item.results)
        for file in holder.attachments
    ]


async def with_files_read(
    items: list[Item], read: Callable[[Attachment], Awaitable[Attachment]]
) -> list[Item]:
    """Return `items` with the bytes of all their attachments. A lost file becomes a note."""

    async def filled(holder: Any) -> Any:
        files = [await read(file) for file in holder.attachments]
        lost = [file for file in files if isinstance(file, UnreadAttachment)]
        kept = tuple(file for file in files if not isinstance(file, UnreadAttachment))
        text = with_notes(holder.text, lost)
        return replace(holder, text=text, attachments=kept) if files else holder

    return [
        await filled(item)
        if isinstance(item, UserItem)
        else replace(item, results=tuple([await filled(result) for result in item.results]))
        for item in items
    ]


def limit_attachments(
    items: list[Item],
    media_types: Collection[str],
    soft_limit: float = math.inf,
    hard_limit: float = math.inf,
) -> None:
    """Keep in `items` only the newest attachments of those types, and put notes for the rest.

    The item that reaches `soft_limit` still keeps all of its attachments, so that a model does not
    see half of an album. `hard_limit` is exact: it is for a model that has refused more.
    """
    shown = 0

    def sift(text: str, attachments: Sequence[Attachment]) -> tuple[str, tuple[Attachment, ...]]:
        nonlocal shown
        kept, noted = list[Attachment](), list[Attachment]()
        for one in reversed(attachments):
            is_shown = shown < hard_limit and one.media_type in media_types
            (kept if is_shown else noted).insert(0, one)
            shown += is_shown
        return with_notes(text, noted), tuple(kept)

    for place in reversed(range(len(items))):
        hard_limit = hard_limit if shown < soft_limit else 0
        if isinstance(item := items[place], UserItem):
            if item.attachments:
                text, kept = sift(item.text, item.attachments)
                items[place] = UserItem(text=text, attachments=kept)
        elif any(result.attachments for result in item.results):
            results = []
            for result in reversed(item.results):
                text, kept = sift(result.text, result.attachments)
                results.append(replace(result, text=text, attachments=kept))
            items[place] = replace(item, results=tuple(reversed(results)))


# A multiple-choice question.
#
# The history comes last, because a small model chooses far better when it has read the options
# first. It is sensitive to the wording too: `tests/benchmarks/decisions.py` measures a change.
#
# Each entry is one line: a label of ours, and then a JSON string. So nothing that a user or a tool
# has written can start a line, and pass for the question, an option or another speaker.

_HOW_TO_ANSWER = 'Answer with the JSON {"answer": ...}, using the option that fits best.'


def choice_message(
    question: str,
    choices: Sequence[str],
    oldest_first: Iterable[EntryText] = (),
    shown: Sequence[Attachment] = (),
) -> str:
    """Word the question. The attachments in `shown` come with it, and any others become notes."""
    options = "\n".join(f"- {_option(choice)}" for choice in choices)
    history = (
        "\n".join(filter(None, (_history_line(one, shown) for one in oldest_first))) or "(none)"
    )
    return (
        f"{question}\nOptions:\n{options}\n{_HOW_TO_ANSWER}\n\nThe conversation so far:\n{history}"
    )


def choice_line(text: str, label: str = "Assistant") -> str:
    """Return one line of the quoted history. The default label is the longest, for measuring."""
    return f"{label}: {json_string(text)}"


def _option(choice: str) -> str:
    """Return `choice` as it is, or as a JSON string if its ends or line breaks need showing."""
    is_clear = choice.strip().splitlines() == [choice] and not choice.startswith('"')
    return choice if is_clear else json_string(choice)


def _history_line(worded: EntryText, shown: Sequence[Attachment]) -> str:
    match worded.entry:
        case UserMessage():
            label, text = "User", worded.input
        case BotMessage():
            label, text = "Assistant", worded.output or ""
        case ToolUse():
            label, text = "Tool", worded.output or ""
        case _:
            asked = worded.input.removeprefix(INSTRUCTION)
            label, text = "Note", "\n".join(filter(None, [asked, worded.output]))
    if shown and (attachments := worded.entry.attachments):
        notes = [
            f"[Attachment {shown.index(one) + 1}]" if one in shown else note_for(one)
            for one in attachments
        ]
        text = text.removesuffix(with_notes("", attachments)) + "\n".join(notes)
    return choice_line(text, label) if text.strip() else ""
