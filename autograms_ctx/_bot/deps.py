"""The deps of one turn, from the function that a bot was given."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

DepsFor = Callable[[Any], object]


@asynccontextmanager
async def deps_from(function: DepsFor, conversation_id: str | None) -> AsyncIterator[object]:
    """What it returns; or if that is an async context manager, what that holds for the block."""
    deps = function(conversation_id)
    if inspect.iscoroutine(deps):
        deps = await deps
    if not isinstance(deps, AbstractAsyncContextManager):
        yield deps
        return
    failure = None
    async with deps as held:
        try:
            yield held
        except BaseException as error:
            failure = error
            raise
    if failure:  # It has swallowed the error, but the turn has failed even so.
        raise failure
