"""The pytest plugin. It loads in every project that has the library, so it only adds a fixture."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import pytest

from .._context import MemoryObject, frame_var, use_memory


@pytest.fixture
def autograms_memory(request: pytest.FixtureRequest) -> Iterator[MemoryObject]:
    """A new conversation, active in the test and in the fixtures that come after this one."""
    test = getattr(request.node, "obj", None)
    with use_memory() as memory, pytest.MonkeyPatch.context() as patch:
        if inspect.iscoroutinefunction(test):
            # anyio's plugin may run the test in a task that started before this fixture, and so
            # does not see the context variable that `use_memory` has set.
            @functools.wraps(test)
            async def inside(*args: Any, **kwargs: Any) -> Any:
                with nullcontext() if frame_var.get() else use_memory(memory):
                    return await test(*args, **kwargs)

            patch.setattr(request.node, "obj", inside)
        yield memory
