"""`Output`: records the bot's messages in the log, and passes them on to the turn's stream.

Every bot message that a program says goes through here, in a turn or outside one.

Several tasks may be writing messages at once. Each message enters the log when it is finished. But
the stream gets them one after another, in the order that they began, so that its chunks add up to
the turn's reply. A later message is held back from the stream until the earlier ones are finished.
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
    length: int = 0  # The characters in all of `pieces`.
    streamed: int = 0  # How many of `pieces` the stream has been given.
    index: int | None = None  # Its index in the log, once it is finished.


class Output:
    """The bot's messages in one turn.

    `aside` marks them as coming from outside the paused program, as from `apply(func=)`. `on_chunk`
    is given each piece of text, and each tool call and result, if the turn is streamed.
    """

    def __init__(
        self,
        log: Log,
        *,
        aside: bool,
        limits: Limits | None = None,
        on_chunk: Callable[[StreamEvent], None] | None = None,
    ) -> None:
        self._log, self._aside, self._limits, self._on_chunk = log, aside, limits, on_chunk
        self._drafts: list[Draft] = []  # The messages that have any text, in the order they began.
        self._drafts_streamed = 0  # How many of `_drafts` the stream has been given in full.
        self._closed = False

    @property
    def is_streamed(self) -> bool:
        return self._on_chunk is not None

    def say(self, track: int, text: str) -> None:
        """Record a message whose whole text is known."""
        self.write(draft := Draft(track), text)
        self.finish(draft)

    def write(self, draft: Draft, piece: str) -> None:
        """Add `piece` to a message. Does nothing once the message or the output is finished."""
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
        """Add the message to the log, unless it is there already or the output is closed."""
        with log_lock:
            if draft.index is None and not self._closed:
                text = "".join(draft.pieces)
                message = BotMessage(draft.track, text, self._aside)
                draft.index = self._log.add(message)
                self._stream()

    def tell(self, event: ToolCall | ToolResult) -> None:
        """Pass a tool call or its result on to the stream, if there is one."""
        if self._on_chunk and not self._closed:
            self._on_chunk(event)

    def deliver_again(self, indexes: tuple[int, ...]) -> None:
        """Include in this turn's reply the undelivered messages at these indexes in the log."""
        for index, text in zip(indexes, self._log.bot_texts_at(indexes), strict=True):
            self._drafts.append(Draft(track=0, pieces=[text], index=index))
        self._stream()

    def said(self) -> tuple[int, ...]:
        """Return the indexes in the log of the finished messages."""
        return tuple(draft.index for draft in self._drafts if draft.index is not None)

    def texts(self) -> list[str]:
        """Return the texts of the finished messages."""
        return ["".join(draft.pieces) for draft in self._drafts if draft.index is not None]

    def finish_all(self) -> None:
        """Finish every message that a task is still writing, with its text so far. Then close."""
        with log_lock:
            for draft in self._drafts:
                self.finish(draft)
            self._closed = True

    def close(self) -> None:
        """Ignore all further writes. Unfinished messages never enter the log."""
        self._closed = True

    def _stream(self) -> None:
        """Give the stream all new text, up to the end of the first unfinished message."""
        while self._on_chunk and self._drafts_streamed < len(self._drafts):
            draft = self._drafts[self._drafts_streamed]
            for piece in draft.pieces[draft.streamed :]:
                starts_later_message = self._drafts_streamed and not draft.streamed
                self._on_chunk("\n\n" + piece if starts_later_message else piece)
                draft.streamed += 1
            if draft.index is None:
                return
            self._drafts_streamed += 1
