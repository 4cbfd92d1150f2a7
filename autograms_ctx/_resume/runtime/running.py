"""Steps a coroutine inside its caller's task, until it returns or asks to stop."""

import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, ContextVar
from typing import Any

from ..sharing import TurnNotes, turn_notes

_probe: ContextVar[object] = ContextVar("autograms_ctx.probe")
unwinding: ContextVar[bool] = ContextVar("autograms_ctx.unwinding", default=False)
skips_cleanup: ContextVar[Callable[[types.FrameType], bool]]
skips_cleanup = ContextVar("autograms_ctx.skips_cleanup", default=lambda _: False)
_ATTEMPTS = 10


class Unwind(BaseException):
    """Ends coroutines that will not go on. Rewritten `except` clauses let it pass."""


class Dropped(Unwind):
    """Ends coroutines that were stored, and go on elsewhere. No rewritten `finally` runs for it."""


class Suspension:
    """A request to whoever steps the coroutine. `await` it."""

    def __await__(self) -> Generator["Suspension", None, None]:
        yield self


class Run:
    """A coroutine with a context of its own, so that what it sets stays out of its caller's."""

    coroutine: Coroutine[Any, Any, Any]  # Set it before the first step.

    def __init__(self, context: Context) -> None:
        self.context = context
        self.result: Any = None
        context.run(turn_notes.set, TurnNotes(context))

    def before_cleanups(self, skips: Callable[[types.FrameType], bool]) -> None:
        """Have `skips(frame)` asked before the `finally` of each block that can stop."""
        self.context.run(skips_cleanup.set, skips)

    def is_current(self) -> bool:
        """Whether a `Suspension` awaited here would arrive: other tasks have other contexts."""
        token = _probe.set(mark := object())
        current = self.context.get(_probe) is mark
        _probe.reset(token)
        return current

    @types.coroutine
    def advance(self, error: BaseException | None = None) -> Generator[Any, Any, Suspension | None]:
        """Run up to the next `Suspension` and return it; or to the end, and return None."""
        coroutine, context = self.coroutine, self.context
        sent = None
        while True:
            try:
                if error is None:
                    signal = context.run(coroutine.send, sent)
                else:
                    signal = context.run(coroutine.throw, error)
            except StopIteration as end:
                self.result = end.value
                return None
            finally:
                error = None  # Or the traceback and this frame would keep each other alive.
            if isinstance(signal, Suspension):
                return signal
            try:
                sent = yield signal  # The event loop's own business.
            except GeneratorExit:
                context.run(coroutine.close)
                raise
            except BaseException as thrown:
                error = thrown

    def drop(self) -> None:
        """End a coroutine whose stack was accepted. None of the program's clauses runs."""
        try:
            self.context.run(self.coroutine.throw, Dropped)
        except Dropped:
            return

    async def unwind(self) -> None:
        """End any suspended coroutine. Its `finally` clauses run, and may wait."""
        self.context.run(unwinding.set, True)
        for _ in range(_ATTEMPTS):  # Code that was not rewritten can catch it and ask again.
            try:
                if await self.advance(Unwind()) is None:
                    return
            except (Unwind, Exception, BaseExceptionGroup):
                return
