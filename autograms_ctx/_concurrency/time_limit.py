"""A limit on the time that a coroutine takes, enforced by anyio's cancel scope."""

import time
import types
from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


class TimeIsUp(Exception):
    """The coroutine was cancelled at its limit."""


async def within(seconds: float, coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine`, or cancel it after `seconds` and raise `TimeIsUp`."""
    with anyio.CancelScope() as scope:
        return await _with_deadline(coroutine, scope, time.monotonic() + seconds)
    raise TimeIsUp


@types.coroutine
def _with_deadline(
    coroutine: Coroutine[Any, Any, T], scope: anyio.CancelScope, deadline: float
) -> Generator[Any, Any, T]:
    """The scope gets its deadline only when the coroutine first waits.

    asyncio discards a cancelled timer when its loop next runs. Turns that never wait, as in a test
    with an instant model, would leave one each.
    """
    step, argument, is_set = coroutine.send, None, False
    while True:
        try:
            signal = step(argument)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        if not is_set:
            scope.deadline, is_set = anyio.current_time() + deadline - time.monotonic(), True
        try:
            step, argument = coroutine.send, (yield signal)
        except BaseException as error:
            step, argument = coroutine.throw, error
