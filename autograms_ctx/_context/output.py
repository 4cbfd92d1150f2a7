"""`Output`: records the bot's messages in the log, and passes them on to the turn's stream.

Every bot message that a program says goes through here, in a turn or outside one.

Several tasks may be writing messages at once. Each message enters the log when it is finished. But
the stream gets them one after another, in the order that they began, so that its chunks add up to
the turn's reply. A later message is held back from the stream until the earlier ones are finished.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .._history import (
    Attachment,
    BotMessage,
    Log,
    Message,
    MessageStart,
    ToolCall,
    ToolResult,
    as_message,
    log_lock,
    place_id,
)
from .._limits import Limits, exceeded

StreamEvent = str | MessageStart | Message | ToolCall | ToolResult


@dataclass(slots=True)
class Draft:
    """One bot message while it is being written."""

    track: int
    attachments: tuple[Attachment, ...] = ()
    choices: tuple[str, ...] = ()
    token: str = ""  # As in `BotMessage`.
    pieces: list[str] = field(default_factory=list)
    length: int = 0  # The characters in all of `pieces`.
    id: str = ""  # Once a stream has been told of it, or it is finished.
    streamed: int | None = None  # How many of `pieces` the stream has had, after its start.
    index: int | None = None  # Its index in the log, once it is finished.
    entry: BotMessage | None = None  # Likewise.


class Output:
    """The bot's messages in one turn.

    `aside` marks them as coming from outside the paused program, as from `apply(func=)`. `on_chunk`
    is given each event of the stream, if the turn is streamed.
    """

    def __init__(
        self,
        log: Log,
        *,
        aside: bool,
        limits: Limits | None = None,
        clock: Callable[[], float] = time.time,
        on_chunk: Callable[[StreamEvent], None] | None = None,
    ) -> None:
        self._log, self._aside, self._limits, self._on_chunk = log, aside, limits, on_chunk
        self._clock = clock
        self._drafts: list[Draft] = []  # The messages that are not empty, in the order they began.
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
                draft.id = draft.id or self._new_id()
                draft.entry = BotMessage(
                    draft.track,
                    "".join(draft.pieces),
                    self._aside,
                    id="" if draft.id == place_id(len(self._log)) else draft.id,
                    time=self._clock(),
                    attachments=draft.attachments,
                    choices=draft.choices,
                    token=draft.token,
                )
                draft.index = self._log.add(draft.entry)
                if not (draft.pieces or draft.entry.is_empty):
                    self._drafts.append(draft)
                self._stream()

    def tell(self, event: ToolCall | ToolResult) -> None:
        """Pass a tool call or its result on to the stream, if there is one."""
        if self._on_chunk and not self._closed:
            self._on_chunk(event)

    def deliver_again(self, indexes: tuple[int, ...]) -> None:
        """Include in this turn's reply the undelivered messages at these indexes in the log."""
        for index, entry in zip(indexes, self._log.bot_entries(indexes), strict=True):
            id, pieces = entry.id or place_id(index), [entry.text] if entry.text else []
            self._drafts.append(Draft(track=0, pieces=pieces, id=id, index=index, entry=entry))
        self._stream()

    def said(self) -> tuple[int, ...]:
        """Return the indexes in the log of the finished messages."""
        return tuple(draft.index for draft in self._drafts if draft.index is not None)

    def last_message(self) -> BotMessage | None:
        """Return the last finished message, if there is one."""
        return next((draft.entry for draft in reversed(self._drafts) if draft.entry), None)

    def finish_all(self) -> None:
        """Finish every message that a task is still writing, with its text so far. Then close."""
        with log_lock:
            for draft in self._drafts:
                self.finish(draft)
            self._closed = True

    def close(self) -> None:
        """Ignore all further writes. Unfinished messages never enter the log."""
        self._closed = True

    def _new_id(self) -> str:
        """The id that goes with the log's next index, unless the unfinished message has that.

        A stream needs a message's id before the message is finished, and so before it has an index.
        """
        id = self._log.next_id()
        streaming = self._drafts[self._drafts_streamed : self._drafts_streamed + 1]
        return f"{id}.1" if streaming and streaming[0].id == id else id

    def _stream(self) -> None:
        """Give the stream all new text, up to the end of the first unfinished message."""
        while self._on_chunk and self._drafts_streamed < len(self._drafts):
            draft = self._drafts[self._drafts_streamed]
            if draft.streamed is None:
                draft.id = draft.id or self._new_id()
                self._on_chunk(MessageStart(draft.id))
            for piece in draft.pieces[draft.streamed :]:
                self._on_chunk(piece)
            draft.streamed = len(draft.pieces)
            if draft.index is None or draft.entry is None:
                return
            self._on_chunk(as_message(self._log, draft.index, draft.entry))
            self._drafts_streamed += 1
