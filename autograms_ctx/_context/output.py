"""The one way in which a bot message is recorded, in a turn or outside one.

Several tasks may write messages at once. Each enters the log when it is finished. They are streamed
one after another, in the order that they began, so that the chunks add up to the turn's text.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from .._history import BotMessage, Log, ToolCall, ToolResult, log_lock
from .._limits import Limits, exceeded

StreamEvent = str | ToolCall | ToolResult


@dataclass(slots=True)
class Draft:
    """One bot message while it is being written."""

    track: int
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    streamed: int = 0  # How many of the pieces.
    index: int | None = None  # Its place in the log, once it is finished.


class Output:
    """The messages that one turn says. They are asides if they come from beside the program."""

    def __init__(
        self,
        log: Log,
        *,
        aside: bool,
        limits: Limits | None = None,
        on_chunk: Callable[[StreamEvent], None] | None = None,
    ) -> None:
        self._log, self._aside, self._limits, self._on_chunk = log, aside, limits, on_chunk
        self._drafts: list[Draft] = []  # Those that have any text.
        self._streamed = 0  # How many of them.
        self._closed = False

    @property
    def is_streamed(self) -> bool:
        return self._on_chunk is not None

    def say(self, track: int, text: str) -> None:
        """A message that is already whole."""
        self.write(draft := Draft(track), text)
        self.finish(draft)

    def write(self, draft: Draft, piece: str) -> None:
        if self._limits and draft.length + len(piece) > self._limits.message_chars:
            raise exceeded(self._limits, "message_chars", "A bot message is too long")
        with log_lock:
            if piece and draft.index is None and not self._closed:
                if not draft.pieces:
                    self._drafts.append(draft)
                draft.pieces.append(piece)
                draft.length += len(piece)
                self._stream()

    def finish(self, draft: Draft) -> None:
        with log_lock:
            if draft.index is None and not self._closed:
                text = "".join(draft.pieces)
                message = BotMessage(draft.track, text, self._aside)
                draft.index = self._log.add(message)
                self._stream()

    def tell(self, event: ToolCall | ToolResult) -> None:
        """Pass it on to a stream."""
        if self._on_chunk and not self._closed:
            self._on_chunk(event)

    def deliver_again(self, indexes: tuple[int, ...]) -> None:
        """Count as this turn's some messages that are in the log already."""
        for index, text in zip(indexes, self._log.bot_texts_at(indexes), strict=True):
            self._drafts.append(Draft(track=0, pieces=[text], index=index))
        self._stream()

    def said(self) -> tuple[int, ...]:
        """The indexes in the log of the finished messages."""
        return tuple(draft.index for draft in self._drafts if draft.index is not None)

    def texts(self) -> list[str]:
        """The finished messages."""
        return ["".join(draft.pieces) for draft in self._drafts if draft.index is not None]

    def finish_all(self) -> None:
        """End as they are the messages that tasks are still writing, and take no more."""
        with log_lock:
            for draft in self._drafts:
                self.finish(draft)
            self._closed = True

    def close(self) -> None:
        self._closed = True

    def _stream(self) -> None:
        while self._on_chunk and self._streamed < len(self._drafts):
            draft = self._drafts[self._streamed]
            for piece in draft.pieces[draft.streamed :]:
                self._on_chunk("\n\n" + piece if self._streamed and not draft.streamed else piece)
                draft.streamed += 1
            if draft.index is None:
                return
            self._streamed += 1
