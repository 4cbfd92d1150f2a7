"""Tools and toolsets, as far as storing them needs to know them.

One that the program keeps is stored by that name, so that it comes back with today's settings. A
tool that was made on the spot is stored as the arguments that it was made from. A toolset may hold
credentials, and is never stored by value.
"""

import base64
import functools
import importlib
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from .._errors import CannotEncode, CannotResolve
from .._json import NotKnown
from .._wrappers import ToolWrapper

# MERGED _resume/values/for_keys: Values are also encoded to make idempotency keys of them. Such a table is never stored.
#
# A key must be the same in every release. So that table has no notes on an instance's fields, it
# spells flags by number, and it may hold secrets.

_is_on = ContextVar("autograms_ctx.digesting", default=False)
is_digesting = _is_on.get


@contextmanager
def digesting() -> Iterator[None]:
    """What is encoded in this block is for a key."""
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)


# MERGED _resume/values/kinds: How each built-in type that is stored by value is taken apart and put together.


@dataclass(frozen=True, slots=True)
class Kind:
    """One way of storing.

    An immutable object is `make(*parts)`. A mutable one is `make(*parts[:head])` and then
    `fill(it, parts[head:])`, in two steps so that its own parts can refer to it. A `late` kind
    looks inside its parts (to hash them, say), so within a cycle it is completed last.
    """

    tag: str
    split: Callable[[Any], Sequence[Any]]
    make: Callable[..., Any]
    fill: Callable[[Any, list[Any]], object] | None = None
    head: int = 0
    late: bool = False
    frozen: bool = True  # Whether an object of this kind never changes.
    last_resort: bool = False  # Whether it is for only those objects that no global holds.


BY_TAG: dict[str, Kind] = {}
BY_TYPE: dict[type, Kind] = {}
UNLESS_REGISTERED: dict[type, Kind] = {}  # For these types, `storable` has the first say.


def define(kind: Kind, *classes: type) -> Kind:
    if kind.fill is not None:
        kind = replace(kind, frozen=False)
    BY_TAG[kind.tag] = kind
    BY_TYPE.update(dict.fromkeys(classes, kind))
    return kind


def define_other(kind: Kind, *classes: type, constant: bool = False) -> Kind:
    """Define a kind for objects that a program may also keep in a global, or register itself.

    Either of those comes first, since such an object may hold what cannot be stored. Only a
    `constant` is copied wherever it is kept.
    """
    kind = define(replace(kind, frozen=constant, last_resort=not constant))
    UNLESS_REGISTERED.update(dict.fromkeys(classes, kind))
    return kind


@functools.cache
def other_kinds() -> types.ModuleType:
    """Put off until a value or a tag is not known, as their modules are slow to import."""
    return importlib.import_module(".standard", __package__)


def kind_named(tag: str) -> Kind | None:
    if tag not in BY_TAG:
        other_kinds()
    return BY_TAG.get(tag)


def pairs(mapping: Any) -> list[Any]:
    parts: list[Any] = []
    for key, value in mapping.items():
        parts.append(key)
        parts.append(value)
    return parts


def unpair(parts: Sequence[Any]) -> dict[Any, Any]:
    if len(parts) % 2:
        raise ValueError("a key has no value")
    mapping, items = {}, iter(parts)
    for key in items:
        mapping[key] = next(items)
    return mapping


def _fill_dict(mapping: Any, parts: list[Any]) -> None:
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        mapping[key] = value


def _split_with_attributes(mapping: Any) -> list[Any]:
    """The pairs, and then one more part if the mapping has attributes."""
    attributes = tuple(pairs(vars(mapping)))
    return [*pairs(mapping), attributes] if attributes else pairs(mapping)


def _fill_with_attributes(mapping: Any, parts: list[Any]) -> None:
    if len(parts) % 2:
        vars(mapping).update(unpair(exactly(parts.pop(), tuple)))
    _fill_dict(mapping, parts)


def exactly(part: Any, *classes: type) -> Any:
    """`part`, which must be of one of `classes`, so that using it runs none of the user's code."""
    if type(part) not in classes:
        raise TypeError(f"a {type(part).__name__} stands for a {classes[0].__name__}")
    return part


def _split_defaultdict(mapping: defaultdict[Any, Any]) -> list[Any]:
    return [mapping.default_factory, *pairs(mapping)]


def fields(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _base64(value: bytes) -> list[str]:
    return [base64.b64encode(value).decode()]


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _bind_builtin(receiver: object, name: str) -> Any:
    """Bind a method that is written in C. Unlike `getattr`, this can never run a property."""
    if isinstance(receiver, type):
        for base in receiver.__mro__:
            if isinstance(found := vars(base).get(name), types.ClassMethodDescriptorType):
                return found.__get__(None, receiver)
    for base in type(receiver).__mro__:
        found = vars(base).get(name)
        if isinstance(found, types.MethodDescriptorType | types.WrapperDescriptorType):
            return found.__get__(receiver, type(receiver))
    raise CannotResolve(f"{type(receiver).__name__} has no built-in method {name!r}")


def _split_builtin(method: Any) -> list[Any]:
    try:
        _bind_builtin(method.__self__, method.__name__)
    except CannotResolve:
        raise CannotEncode(f"the built-in {method.__qualname__}") from None
    return [method.__self__, method.__name__]


define(Kind("list", list, list, list.extend), list)
define(Kind("dict", pairs, dict, _fill_dict, late=True), dict)
define(Kind("set", list, set, set.update, late=True), set)
define(Kind("tuple", list, lambda *items: items), tuple)
define(Kind("frozenset", list, lambda *items: frozenset(items), late=True), frozenset)
for _tag, _cls in (("counter", Counter), ("ordereddict", OrderedDict)):
    define(Kind(_tag, _split_with_attributes, _cls, _fill_with_attributes, late=True), _cls)
define(
    Kind("defaultdict", _split_defaultdict, defaultdict, _fill_dict, head=1, late=True),
    defaultdict,
)
define(
    Kind("deque", lambda d: [d.maxlen, *d], lambda n: deque(maxlen=n), deque.extend, head=1), deque
)

# Only the numbers that JSON readers would round or reject get a node.
define(Kind("int", lambda n: [hex(n)], lambda text: int(text, 16)), int)
define(Kind("float", lambda x: [repr(x)], float), float)
define(Kind("complex", fields("real", "imag"), complex), complex)
define(Kind("bytes", _base64, _bytes), bytes)
define(Kind("bytearray", _base64, lambda t: bytearray(_bytes(t)), frozen=False), bytearray)
define(Kind("range", fields("start", "stop", "step"), range), range)
define(Kind("slice", fields("start", "stop", "step"), slice), slice)
define(Kind("alias", fields("__origin__", "__args__"), types.GenericAlias), types.GenericAlias)
define(Kind("ellipsis", lambda _: [], lambda: ...), types.EllipsisType)
define(Kind("method", fields("__func__", "__self__"), types.MethodType), types.MethodType)
BUILTIN_METHOD = define(Kind("builtin", _split_builtin, _bind_builtin), types.MethodWrapperType)


# MERGED _resume/values/table: A table of nodes in memory, and how one is read from JSON.
#
# Nodes and references are tuples, where JSON has lists. Copies of a conversation share a table, so
# none may change. And the garbage collector stops tracking such tuples, so that a full collection
# does not walk the states of all the conversations in a worker's cache.

Node = tuple[Any, ...]


def references(node: Node) -> Iterator[int]:
    return (part[0] for part in node if type(part) is tuple)


def read_part(part: object, count: int) -> Any:
    """A part as JSON gave it, of a table with `count` nodes. Raises unless it is well formed."""
    if type(part) is list:
        if len(part) != 1 or type(part[0]) is not int or not 0 <= part[0] < count:
            raise ValueError(f"{part!r:.40} refers to no value")
        return (part[0],)
    if type(part) is dict:
        raise ValueError("a value is not in the stored form")
    return part


def read_table(rows: object) -> list[Node]:
    """Raises unless `rows` is well formed. Nothing that it names is looked up."""
    if type(rows) is not list:
        raise ValueError("the values are not a list")
    return [_read_node(row, len(rows)) for row in rows]


def _read_node(row: object, count: int) -> Node:
    if type(row) is not list or not row or type(row[0]) is not str:
        raise ValueError("a value has no type")
    if row[0] == "name":
        if len(row) < 2 or not all(type(step) is str for step in row):
            raise ValueError("a name is not text")
    elif kind_named(row[0]) is None:
        raise NotKnown(f"a value of the type {row[0]!r:.40}")
    return tuple([read_part(part, count) for part in row])


# MERGED _resume/values/tools: Tools and toolsets, as far as storing them needs to know them.
#
# One that the program keeps is stored by that name, so that it comes back with today's settings. A
# tool that was made on the spot is stored as the arguments that it was made from. A toolset may hold
# credentials, and is never stored by value.

FUNCTION_STEP = "&"
_SETTINGS = ("name", "description", "approve", "checkpoint", "parameters", "read_only", "timeout")


class StoredByName:
    """The base of tools and toolsets. No path leads into one, except to its `approve`."""

    approve: Any
    _name: str  # Tells it from its neighbours in a list, which a deploy may put in another order.


class StoredTool(StoredByName, ToolWrapper):
    """The base of `Tool`. As a decorator, it takes over the name that led to its `function`."""

    _made_from: tuple[Any, ...]  # The first argument of its constructor, and then the `_SETTINGS`.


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
