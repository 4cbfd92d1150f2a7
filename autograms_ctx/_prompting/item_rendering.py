"""From units to the typed items of a request.

Invariants

1. A call and its result are in one item, so nothing can come between them.
2. The items start with the user's. After the assistant's text comes a user's item, and after
   results either kind.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from .._conversation import Attachment, ToolCall, ToolUse, UserMessage, with_notes
from .._jsontext import load_json
from .items import AssistantItem, Item, UserItem
from .units import INSTRUCTION, NO_INPUT, Unit, result_text, user_text


@dataclass(slots=True, kw_only=True)
class RenderedItems:
    """Units as items. It is never changed, so it can be kept and built on as history grows."""

    has_calls: bool  # If not, the model takes none, and they are described in words.
    items: list[Item] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)

    def plus(self, oldest_first: Iterable[Unit | str]) -> "RenderedItems":
        """A `str` is an instruction."""
        new = RenderedItems(has_calls=self.has_calls, items=[*self.items], ids={*self.ids})
        for unit in oldest_first:
            if isinstance(unit, str):
                new._add_input(unit and INSTRUCTION + unit)
            elif isinstance(entry := unit.entry, UserMessage):
                new._add_input(user_text(entry), entry.attachments)
            elif isinstance(entry, ToolUse) and self.has_calls:
                new._add_call(entry)
            else:
                new._add_input(unit.input)
                new._add_output(unit.output or "")
        return new

    def _add_input(self, text: str, attachments: tuple[Attachment, ...] = ()) -> None:
        text = "" if text.isspace() else text
        if text or attachments:
            if self.items and isinstance(last := self.items[-1], UserItem):
                self.items.pop()
                text = "\n\n".join(filter(None, (last.text, text)))
                attachments = last.attachments + attachments
            self.items.append(UserItem(text=text, attachments=attachments))

    def _add_output(self, text: str) -> None:
        if text and not text.isspace():
            self.end_with_input()
            self.items.append(AssistantItem(text=text))

    def end_with_input(self) -> None:
        last = self.items[-1] if self.items else None
        if last is None or (isinstance(last, AssistantItem) and not last.calls):
            self._add_input(NO_INPUT)

    def _add_call(self, use: ToolUse) -> None:
        id = use.call.id
        while id in self.ids:  # Some servers count from 0 in each response.
            id = f"{id}_{len(self.ids)}"
        self.ids.add(id)
        call = ToolCall(use.call.name, use.call.public().arguments, id)
        found = use.result
        result = replace(found, text=result_text(found.text), id=id)
        last = self.items[-1] if self.items else None
        if isinstance(last, AssistantItem) and last.calls and use.call.follows:
            calls, results = (*last.calls, call), (*last.results, result)
            self.items[-1] = replace(last, calls=calls, results=results)
            return
        text = ""
        if isinstance(last, AssistantItem) and not last.calls:
            text = self.items.pop().text
        self.end_with_input()
        opaque = load_json(use.call.opaque) if use.call.opaque else None
        self.items.append(AssistantItem(text=text, calls=(call,), results=(result,), opaque=opaque))


def showing(items: list[Item], media_types: Collection[str], enough: int, most: float) -> int:
    """Leave in `items` only the newest attachments of those types, and notes for the rest.

    Items are taken whole, until `enough` are shown. Only `most` may cut through one, for a model
    that has refused more. Returns how many are left.
    """
    shown = 0

    def sift(text: str, attachments: Sequence[Attachment]) -> tuple[str, tuple[Attachment, ...]]:
        nonlocal shown
        kept, noted = list[Attachment](), list[Attachment]()
        for one in reversed(attachments):
            is_shown = shown < most and one.media_type in media_types
            (kept if is_shown else noted).insert(0, one)
            shown += is_shown
        return with_notes(text, noted), tuple(kept)

    for place in reversed(range(len(items))):
        most = most if shown < enough else 0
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
    return shown
