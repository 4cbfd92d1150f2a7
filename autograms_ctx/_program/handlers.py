"""The message handler that a decorated function has. `waking` runs it."""

import inspect
from collections.abc import Awaitable, Callable

from .._arguments import describe
from .._resume import Resumable

Handler = Callable[[str], Awaitable[bool | None] | bool | None]


def attach_handler(function: Resumable, handler: Handler | None) -> None:
    if handler is None:
        return
    if not inspect.iscoroutinefunction(function.wrapper):
        raise TypeError("on_message is for an `async def`, as no other function can wait.")
    if not callable(handler):
        raise TypeError(f"on_message must be a function, not {describe(handler)}.")
    try:
        inspect.signature(handler).bind("text")
    except TypeError as error:
        raise TypeError(
            f"on_message must take the text of a message alone ({error}). It is given no `self`: "
            "reach other things through get_deps() or user_globals."
        ) from None
    function.options["on_message"] = handler


def handler_of(function: Resumable) -> Handler | None:
    return function.options.get("on_message")
