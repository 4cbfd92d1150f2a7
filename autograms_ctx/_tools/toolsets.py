"""The list that is given as `tools=`: functions, `Tool`s and `Toolset`s."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeGuard

from .._arguments import describe
from .wrapper import Tool


class Toolset(Protocol):
    """Tools that are known only when the program runs: one method, and no base class."""

    async def tools(self) -> Sequence[Callable[..., Any]]:
        """The functions or `Tool`s to offer now. It is called often, so cache what is slow."""


Tools = Sequence[Callable[..., Any] | Toolset]


def check_tools(tools: object) -> tuple[Any, ...]:
    """Its items. `list_tools` checks each of them."""
    return _items(tools, "tools")


async def list_tools(tools: Tools) -> dict[str, Tool]:
    """Every tool by its name, in order. It waits only if a `Toolset` does."""
    found: dict[str, Tool] = {}
    for item in tools:
        if not is_toolset(item):
            _add(found, item)
            continue
        what = f"{type(item).__qualname__}.tools()"
        if not inspect.isawaitable(listing := item.tools()):
            raise TypeError(f"{what} must be an `async def`.")
        for one in _items(await listing, f"What {what} returns"):
            _add(found, one)
    return found


def known_tools(tools: Tools) -> dict[str, Tool] | None:
    """Like `list_tools`; or None, if only a toolset could tell."""
    if any(map(is_toolset, tools)):
        return None
    found: dict[str, Tool] = {}
    for item in tools:
        _add(found, item)
    return found


def identity_of(item: Any) -> object:
    """What tells items apart: a tool's name and whether it needs approval, or a toolset's class."""
    if is_toolset(item):
        return type(item)
    one = item if isinstance(item, Tool) else Tool(item)
    return one.spec.name, one.approve is not None


def _items(tools: object, what: str) -> tuple[Any, ...]:
    if not isinstance(tools, Sequence) or isinstance(tools, str | bytes):
        raise TypeError(f"{what} must be a list, such as [find_order], not {describe(tools)}.")
    return tuple(tools)


def is_toolset(item: object) -> TypeGuard[Toolset]:
    return callable(getattr(item, "tools", None)) and not isinstance(item, type)


def _add(found: dict[str, Tool], item: Any) -> None:
    one = item if isinstance(item, Tool) else Tool(item)
    if (name := one.spec.name) in found:
        raise ValueError(
            f"Two tools are named {name!r}. Rename one with tool(function, name=...), "
            "leave it out of its toolset, or give an MCPToolset a prefix=."
        )
    found[name] = one
