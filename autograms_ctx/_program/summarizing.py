"""Has a model fold old turns into a summary, just before a call that would send them.

The summary is written piece by piece: each request has the summary so far, and the next turns.
Whatever goes wrong, the call that asked goes on, with the pieces that were done. One
call writes at a time. Those that run beside it wait, and then use what it has written.
"""

import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace

from .._context import Frame, current_frame
from .._errors import ModelError, logger
from .._history import Entry, Summary, log_lock
from .._llm import (
    WRITERS_PROMPT,
    Budget,
    Model,
    ModelResponse,
    Summarizer,
    Window,
    counter_of,
    passage,
    to_fold,
    transcript,
)

Ask = Callable[[str, str], Awaitable[tuple[str, ModelResponse]]]  # Of a text and an instruction.

_ATTEMPT = "summary"  # The key in `Log.rendered` of an attempt that has not succeeded.
_LONGEST_DELAY = 64  # In entries of the log.
_TRIMMED = 1.5  # Of `after_tokens`: the most history that is sent while a summary is overdue.
_SMALLEST_PIECE, _USUAL_PIECE = 64, 8000  # In tokens.
_MOST_WORDS = 500

_is_writing = ContextVar("autograms_ctx.summarizing", default=False)


async def bring_up_to_date(
    window: Window,
    frame: Frame,
    summarizer: Summarizer,
    reader: Model,
    writer: Callable[[], tuple[Model, Ask]],
) -> None:
    """Give `window` its summary, which is made first if one is due. `reader` is to be sent it."""
    session, log, count = frame.session, window.log, counter_of(reader)
    while True:
        window.summary = log.summary_for(window.tracks)
        if not to_fold(summarizer, window.summary, window.unsummarized(), count):
            return
        with log_lock:
            if (waiting := session.awaiting_summary) is None:
                session.awaiting_summary = waiting = []
                break
            if _is_writing.get():  # The writer itself has called a model, and cannot wait.
                return
            from .._concurrency import Signal  # Only now, as it imports anyio.

            waiting.append((signal := Signal()).set)
        await signal.wait()
    token = _is_writing.set(True)
    try:
        is_done = await _attempt(window, summarizer, count, writer, _seconds_for(frame))
    finally:
        with suppress(ValueError):  # The collector may close this in another context.
            _is_writing.reset(token)
        with log_lock:
            session.awaiting_summary = None
        for wake in waiting:
            wake()
    window.summary = log.summary_for(window.tracks)
    if not is_done:
        window.most_history = int(summarizer.after_tokens * _TRIMMED)


async def _attempt(
    window: Window,
    summarizer: Summarizer,
    count: Callable[[str], int],
    writer: Callable[[], tuple[Model, Ask]],
    seconds: float,
) -> bool:
    """Whether all that is due was folded. After a failure, the next attempts are put off.

    What the callers of a "normal" scope see is folded first, and by itself. A summary that had read
    from the scope would end with it, and the next such scope would read all from the start again.
    """
    log, deadline = window.log, time.monotonic() + seconds
    last = log.rendered.get(_ATTEMPT)
    not_before, delay = last if isinstance(last, tuple) else (0, 2)
    if len(log) < not_before:
        return False
    log.rendered = {**log.rendered, _ATTEMPT: (len(log) + delay, min(delay * 2, _LONGEST_DELAY))}
    tracks = window.tracks
    first = tracks.index(window.summary.covers) if window.summary else 0
    for seen in (tracks[:length] for length in range(first + 1, len(tracks) + 1)):
        view = replace(window, tracks=seen, summary=log.summary_for(seen))
        if due := to_fold(summarizer, view.summary, view.unsummarized(), count):
            fold = _Fold(summarizer, view, due)
            is_done = await fold.run(writer, deadline - time.monotonic())
            current_frame()  # The turn may have ended meanwhile.
            if fold.summary and fold.summary is not view.summary:
                log.add(fold.summary)
            if not is_done:
                return False
    log.rendered = {**log.rendered, _ATTEMPT: None}
    return True


def _seconds_for(frame: Frame) -> float:
    """Half of the time that the turn has left, also in a `use_memory` block within it."""
    turn = frame.session.within
    if turn is None or turn.status.is_over:
        return math.inf
    return (turn.started + turn.limits.turn_seconds - time.monotonic()) / 2


@dataclass(frozen=True, slots=True)
class _Part:
    """An entry that has yet to be read, or some of its text."""

    speaker: str
    text: str
    track: int
    end: int | None  # The index after the entry, unless more of it follows.


class _Fold:
    """One attempt at a new summary. `summary` is the best so far, and covers whole entries."""

    def __init__(
        self, summarizer: Summarizer, window: Window, newest_first: Iterable[tuple[int, Entry]]
    ) -> None:
        self._summarizer, self._tracks, self.summary = summarizer, window.tracks, window.summary
        self._unread = deque(reversed(list(newest_first)))
        self._parts: deque[_Part] = deque()  # These come before the unread entries.
        self._most = max(2 * summarizer.after_tokens, _USUAL_PIECE)  # Tokens in one piece.

    async def run(self, writer: Callable[[], tuple[Model, Ask]], seconds: float) -> bool:
        """Whether all was folded."""
        import anyio  # Only now, as it is slow to import.

        try:
            with anyio.fail_after(seconds):
                await self._write(*writer())
        except Exception as error:
            logger.warning("The summary could not be finished, so history is trimmed. %r", error)
            return False
        return True

    async def _write(self, model: Model, ask: Ask) -> None:
        count, budget = counter_of(model), Budget.of(model, None)
        instruction = f"{self._summarizer.instruction}\nUse at most {self._words(model)} words."
        text = self.summary.text if self.summary else ""
        track = self.summary.covers if self.summary else self._tracks[0]
        while self._parts or self._unread:
            so_far = [passage("Summary of what came before", text)] if text else []
            beside = WRITERS_PROMPT, *so_far, instruction
            room = budget.room - budget.cost(*beside) if budget else self._most
            piece, size = self._take(max(min(room, self._most), _SMALLEST_PIECE), count)
            passages = [passage(part.speaker, part.text) for part in piece]
            try:
                text, response = await ask("\n\n".join(so_far + passages), instruction)
            except ModelError as error:
                if error.kind != "context_length" or size <= _SMALLEST_PIECE:
                    raise
                self._parts.extendleft(reversed(piece))
                self._most = size // 2
                continue
            self._check(text, response, count)
            track = max(track, *(part.track for part in piece), key=self._tracks.index)
            if (end := piece[-1].end) is not None:
                self.summary = Summary(covers=track, end=end, text=text)

    def _words(self, model: Model) -> int:
        tokens = getattr(model, "max_tokens", None) or math.inf
        return int(min(max(self._summarizer.after_tokens / 6, 30), tokens / 2, _MOST_WORDS))

    def _check(self, text: str, response: ModelResponse, count: Callable[[str], int]) -> None:
        if response.cut_off:
            raise ModelError("It was cut off. Raise its model's max_tokens.", "cut_off")
        if count(text) > max(self._summarizer.after_tokens, 2 * _MOST_WORDS):
            raise ModelError("It is longer than after_tokens. Ask for less in `instruction`.")

    def _take(self, room: int, count: Callable[[str], int]) -> tuple[list[_Part], int]:
        """The next parts that fit in `room`, and their size. An entry too long alone is split."""
        piece, used = list[_Part](), 0
        while self._parts or self._unread:
            if not self._parts:
                index, entry = self._unread.popleft()
                speaker, text = transcript(entry)
                self._parts.append(_Part(speaker, text, entry.track, index + 1))
            part = self._parts[0]
            size = count(passage(part.speaker, part.text)) + 1
            if used + size <= room or (not piece and len(part.text) < 2):
                piece.append(self._parts.popleft())
                used += size
            elif piece:
                break
            else:
                self._split_first()
        return piece, used

    def _split_first(self) -> None:
        """In the middle, and between words if there are any."""
        part = self._parts.popleft()
        middle = len(part.text) // 2
        cut = part.text.rfind(" ", middle // 2, middle) + 1 or middle
        self._parts.appendleft(_Part(part.speaker, part.text[cut:], part.track, part.end))
        self._parts.appendleft(_Part(part.speaker, part.text[:cut], part.track, None))
