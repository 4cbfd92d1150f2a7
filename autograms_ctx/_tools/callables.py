"""Looks through bound methods, partials and decorators to the function that was written."""

import functools
from types import FunctionType, MethodType
from typing import Any, NamedTuple


class Parts(NamedTuple):
    """A callable as the `function` inside it, and the arguments that it already gives that."""

    function: Any
    positional: int
    keywords: frozenset[str]


def parts_of(function: Any) -> Parts:
    positional, keywords = 0, frozenset[str]()
    while type(function) is not FunctionType:
        if isinstance(function, MethodType):
            function, positional = function.__func__, positional + 1
        elif isinstance(function, functools.partial):
            positional, keywords = positional + len(function.args), keywords | {*function.keywords}
            function = function.func
        elif hasattr(function, "__wrapped__") or type(type(function).__call__) is not FunctionType:
            break
        else:
            function = function.__call__
    return Parts(function, positional, keywords)


def with_function(outer: Any, old: object, new: Any) -> Any:
    """`outer`, which is `old` or a method or partial of it, with `new` in the place of `old`."""
    if outer is old:
        return new
    if isinstance(outer, MethodType):
        return MethodType(with_function(outer.__func__, old, new), outer.__self__)
    return functools.partial(with_function(outer.func, old, new), *outer.args, **outer.keywords)


def label_of(function: object) -> str:
    """What errors call it."""
    return getattr(function, "__qualname__", type(function).__qualname__)
