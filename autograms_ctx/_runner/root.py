"""The function that an Autogram runs."""

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from .._arguments import describe
from .._resume import Resumable, module_of, resumable_of


def check_callable(function: Any, what: str) -> None:
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{what} must be an async function itself, not {describe(function)}.")
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{what} cannot be a generator. To stream text, pass one to say().")
    try:
        inspect.signature(function, follow_wrapped=_is_ours(function)).bind()
    except TypeError as error:
        raise TypeError(
            f"{what} must take no arguments ({error}). Read the message with "
            "extract_last_user_reply(), and pass other things as deps."
        ) from None


def _is_ours(function: Any) -> bool:
    """Another decorator may supply arguments, so only our own wrapper is looked through."""
    function = getattr(function, "__func__", function)
    return resumable_of(function) is not None and not hasattr(function.__wrapped__, "__wrapped__")


class Root:
    """The function, and the objects that a stored program finds again by way of it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        check_callable(function, "root_function")
        self.function, self.resumable = function, Resumable.inside(function)
        self.anchors: dict[str, object] = {}
        inner: Any = function
        if isinstance(inner, functools.partial):
            self.anchors["@arguments"] = dict(enumerate(inner.args)) | inner.keywords
            inner = inner.func
        if method := Resumable.inside(type(inner).__call__):
            self.resumable, inner = method, inner.__call__
        if isinstance(inner, MethodType):
            self.anchors["@self"], inner = inner.__self__, inner.__func__
        self.anchors["@root"] = self.resumable.wrapper if self.resumable else inner
        self.module = module_of(self.anchors["@root"])
