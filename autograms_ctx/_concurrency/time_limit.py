"""A limit on the time that a coroutine takes, enforced by anyio's cancel scope."""

import time
import types
from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


class TimeIsUp(Exception):
    """The coroutine was cancelled at its deadline."""


class TimeLimit:
    """A `deadline`, on the clock of `time.monotonic`, which the coroutine may move as it runs."""

    deadline: float

    @types.coroutine
    def enforce(self, coroutine: Coroutine[Any, Any, T], seconds: float) -> Generator[Any, Any, T]:
        """Await `coroutine`; or cancel it at the deadline, at first `seconds` from now.

        The scope learns of a deadline only when the coroutine waits. asyncio discards a cancelled
        timer when its loop next runs, so turns that never wait, as in a test with an instant model,
        would leave one each.
        """
        self.deadline = time.monotonic() + seconds
        step, argument, known, is_closed = coroutine.send, None, None, False
        try:
            with anyio.CancelScope() as scope:
                while True:
                    try:
                        signal = step(argument)
                    except StopIteration as end:
                        return end.value  # type: ignore[no-any-return]
                    if known != self.deadline:
                        known = self.deadline
                        scope.deadline = anyio.current_time() + known - time.monotonic()
                    try:
                        step, argument = coroutine.send, (yield signal)
                    except GeneratorExit:
                        is_closed = True
                        coroutine.close()
                        raise
                    except BaseException as error:
                        step, argument = coroutine.throw, error
        except Exception:
            # The collector closes what an ended loop has left. No scope can be left from there.
            if is_closed:
                raise GeneratorExit from None
            raise
        finally:
            argument = None  # Or an error's traceback and this frame would keep each other alive.
        raise TimeIsUp
