"""Joins the calls of an imported history with their results, as the log keeps them together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .attachments import Attachment
from .calls import StoredCall, ToolResult
from .entries import BotMessage, Entry, ToolUse, UserMessage
from .foreign_parts import Call, Result

_NO_RESULT = "The history has no result for this call. It may or may not have had its effects."


@dataclass(slots=True, eq=False)
class _Pair:
    """A call, and its result once that has come. The calls of one `response` were made at once."""

    call: Call
    response: int
    said: int  # How many messages came before the call.
    result: Result | None = None


class Pairing:
    """A history while it is read. A call moves down to its result, past what was said between."""

    def __init__(self) -> None:
        self._entries: list[UserMessage | BotMessage | _Pair] = []
        self._open: list[_Pair] = []
        self._answered: dict[str, Result] = {}  # By id, since the last message.
        self._response = self._said = 0

    def add_message(self, message: UserMessage | BotMessage) -> None:
        self._entries.append(message)
        self._response, self._said, self._answered = self._response + 1, self._said + 1, {}

    def add_call(self, call: Call) -> None:
        self._open.append(pair := _Pair(call, self._response, self._said))
        self._entries.append(pair)

    def add_result(self, result: Result) -> None:
        """Ids may repeat or be missing, so it goes to the newest response that has such a call."""
        fitting = [pair for pair in self._open if result.id and pair.call.id == result.id] or [
            pair
            for pair in self._open
            if not (result.id and pair.call.id) and result.name in ("", pair.call.name)
        ]
        if not fitting:
            which = f" {label!r:.80}" if (label := result.id or result.name) else ""
            raise ValueError(
                f"{result.where} has a tool result, but no call{which} before it is waiting for "
                "one. Keep the message that made the call, or leave the result out."
            )
        pair = max(fitting, key=lambda pair: pair.response)
        pair.result = self._answered[result.id] = result
        self._open.remove(pair)
        self._response += 1
        if pair.said != self._said:
            self._entries.remove(pair)
            self._entries.append(pair)

    def add_files(self, id: str, files: Sequence[Attachment]) -> bool:
        """Give files to a result that has just come. False if none has that id."""
        if result := self._answered.get(id):
            result.attachments += tuple(files)
        return result is not None

    def entries(self) -> Iterator[Entry]:
        before = None
        for place, entry in enumerate(self._entries):
            if isinstance(entry, _Pair):
                follows = isinstance(before, _Pair) and before.response == entry.response
                yield _use(entry, entry.call.id or f"call_{place}", follows)
            else:
                yield entry
            before = entry


def _use(pair: _Pair, id: str, follows: bool) -> ToolUse:
    name, found = pair.call.name, pair.result
    call = StoredCall(name=name, arguments=pair.call.arguments, id=id, follows=follows)
    if found is None:
        return ToolUse(0, call, ToolResult(name, _NO_RESULT, is_error=True, id=id))
    return ToolUse(0, call, ToolResult(name, found.text, found.is_error, found.attachments, id))
