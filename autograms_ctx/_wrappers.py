"""Finds the function inside a wrapper. Each function here says how far it looks.

A program's function may be wrapped in four ways, and in any mix of them:

    wrapper                            removed by
    `@autograms_function`              `without_our_decorator`
    any decorator that uses `wraps`    `without_decorators`
    a `Tool`                           `without_tool`
    a method or a partial              `without_bindings`; `split_bindings` says what they bind

`resumable_of`, `resumable_inside` and `resumables_inside` give the `Resumable` that
`@autograms_function` has made. That class is in a higher layer, so it is `Any` here.
"""

import functools
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any, NamedTuple

_MARK = "__autograms_resumable__"  # On our decorator's wrapper: the `Resumable` that it stands for.
_MOST_LAYERS = 100  # Wrappers may form a ring, and a mock has every attribute.


class ToolWrapper:
    """The base of `Tool`, for the layers below that class."""

    function: Any


def mark_wrapper(wrapper: Any, resumable: object) -> None:
    """Record that `wrapper` is the one that `@autograms_function` has made for `resumable`.

    `functools.wraps(other)` on top of our decorator overwrites the plain mark with that of `other`.
    So there is a second mark, under a key that no other function has.
    """
    setattr(wrapper, _MARK, resumable)
    setattr(wrapper, f"{_MARK}{id(wrapper)}", resumable)


def resumable_of(function: Any) -> Any:
    """Return the `Resumable` if `function` is our decorator's own wrapper, or else None."""
    resumable = function.__dict__.get(_MARK) if type(function) is FunctionType else None
    if resumable is None or resumable.is_behind(function):
        return resumable
    return function.__dict__.get(f"{_MARK}{id(function)}")


def resumables_inside(function: Any) -> list[Any]:
    """Return each `Resumable` under any methods, partials and decorators, the outermost first."""
    function = without_bindings(function)
    if (marked := getattr(function, "__dict__", {}).get(_MARK)) is None:
        return []
    layers = (resumable_of(without_bindings(layer)) for layer in decorator_layers(function))
    return [resumable for resumable in layers if resumable] or [marked]


def resumable_inside(function: Any) -> Any:
    """Return the outermost of `resumables_inside`, or None."""
    return resumable_of(function) or next(iter(resumables_inside(function)), None)


def without_our_decorator(function: Any) -> Any:
    """Remove one `@autograms_function`, if that is the top decorator."""
    resumable = resumable_of(function)
    return resumable.function if resumable else function


def decorator_layers(function: Any) -> Iterator[Any]:
    """Yield `function`, then its `__wrapped__`, and so on inwards."""
    yield function
    for _ in range(_MOST_LAYERS):
        if isinstance(function, type) or not hasattr(function, "__wrapped__"):
            return
        yield (function := function.__wrapped__)


def without_decorators(function: Any) -> Any:
    """Remove every decorator that has set `__wrapped__`, ours and `@tool` among them."""
    *_, innermost = decorator_layers(function)
    return innermost


def without_tool(value: Any) -> Any:
    """Return a tool's function, and anything else unchanged."""
    return value.function if issubclass(type(value), ToolWrapper) else value


def without_bindings(value: Any) -> Any:
    """Remove every partial, bound method, `staticmethod` and `classmethod` on top of `value`."""
    while issubclass(type(value), MethodType | functools.partial | staticmethod | classmethod):
        value = value.func if isinstance(value, functools.partial) else value.__func__
    return value


def without_tools_and_bindings(value: Any) -> Any:
    """Return the function that a call of `value` runs, with its decorators still on."""
    while (inner := without_tool(without_bindings(value))) is not value:
        value = inner
    return value


class Bindings(NamedTuple):
    """A callable as the `function` inside it, and the arguments that are already bound."""

    function: Any
    positional: int
    keywords: frozenset[str]


def split_bindings(function: Any) -> Bindings:
    """Look through bound methods, partials and objects with a `__call__`, up to any decorator."""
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
    return Bindings(function, positional, keywords)


def with_function(outer: Any, old: object, new: Any) -> Any:
    """Rebuild `outer`, which is `old` or a method or partial of `old`, around `new` instead."""
    if outer is old:
        return new
    if isinstance(outer, MethodType):
        return MethodType(with_function(outer.__func__, old, new), outer.__self__)
    return functools.partial(with_function(outer.func, old, new), *outer.args, **outer.keywords)
