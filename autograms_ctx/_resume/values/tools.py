"""Tools and toolsets, as far as storing them needs to know them.

One that the program keeps is stored by that name, so that it comes back with today's settings. A
tool that was made on the spot is stored as the arguments that it was made from. A toolset may hold
credentials, and is never stored by value.
"""

from typing import Any

from ..errors import CannotResolve
from .kinds import Kind, define_other

FUNCTION_STEP = "&"
_SETTINGS = ("name", "description", "approve", "checkpoint", "parameters", "read_only", "timeout")


class StoredByName:
    """The base of tools and toolsets. No path leads into one, except to its `approve`."""

    approve: Any
    _name: str  # Tells it from its neighbours in a list, which a deploy may put in another order.


class StoredTool(StoredByName):
    """The base of `Tool`. As a decorator, it takes over the name that led to its `function`."""

    function: Any
    _made_from: tuple[Any, ...]  # The first argument of its constructor, and then the `_SETTINGS`.


def function_in(value: Any) -> Any:
    """A tool's function; or anything else itself."""
    return value.function if issubclass(type(value), StoredTool) else value


def own_label(value: Any) -> str:
    """What a tool or toolset is called in stored data. Anything else has no such label."""
    if not issubclass(type(value), StoredByName):
        return ""
    return f"{'tool' if isinstance(value, StoredTool) else 'toolset'} {value._name}"


def _tool(cls: Any, function: Any, *settings: Any) -> Any:
    if not (isinstance(cls, type) and issubclass(cls, StoredTool)):
        raise CannotResolve(f"{cls!r} is not the class of a tool")
    make: Any = cls
    try:
        return make(function, **dict(zip(_SETTINGS, settings, strict=False)))  # Some have fewer.
    except (TypeError, ValueError) as error:
        raise CannotResolve(f"a stored tool can no longer be made ({error})") from error


TOOL = define_other(Kind("tool", lambda tool: [type(tool), *tool._made_from], _tool, late=True))
