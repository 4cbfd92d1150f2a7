"""The table of nodes, and the kinds of node for Python's built-in types and for tools.

A node's tag names its *kind*. A `Kind` says how to split an object into parts, and how to make the
object again from them. The other files that define kinds register them here, by tag and by type.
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
from .._json import FromLaterRelease
from .._wrappers import ToolWrapper

# The table

# In memory, nodes and references are tuples, where JSON has lists. Copies of a conversation share
# one table, so it must be immutable. The garbage collector also stops tracking tuples of plain
# values, so a full collection does not walk the state of every conversation in a worker's cache.
Node = tuple[Any, ...]


def child_nodes(node: Node) -> Iterator[int]:
    """Return the numbers of the nodes that `node` refers to."""
    return (part[0] for part in node if type(part) is tuple)


def read_part(part: object, count: int) -> Any:
    """Validate and convert a part that was read from JSON, for a table of `count` nodes."""
    if type(part) is list:
        if len(part) != 1 or type(part[0]) is not int or not 0 <= part[0] < count:
            raise ValueError(f"{part!r:.40} refers to no value")
        return (part[0],)
    if type(part) is dict:
        raise ValueError("a value is not in the stored form")
    return part


def read_table(document: object) -> list[Node]:
    """Validate and convert a table that was read from JSON. No stored name is looked up."""
    if type(document) is not list:
        raise ValueError("the values are not a list")
    return [_read_node(node, len(document)) for node in document]


def _read_node(node: object, count: int) -> Node:
    if type(node) is not list or not node or type(node[0]) is not str:
        raise ValueError("a value has no type")
    if node[0] == "name":
        if len(node) < 2 or not all(type(step) is str for step in node):
            raise ValueError("a name is not text")
    elif _kind_with_tag(node[0]) is None:
        raise FromLaterRelease(f"a value of the type {node[0]!r:.40}")
    return tuple([read_part(part, count) for part in node])


# Kinds


@dataclass(frozen=True, slots=True)
class Kind:
    """How the objects of one type are split into parts, and made again from those parts.

    An immutable object is restored as `make(*parts)`. A mutable one is restored in two steps, so
    that its own parts can refer back to it: `blank = make(*parts[:make_args])`, and then
    `fill(blank, parts[make_args:])`. For a deque, the parts are `[maxlen, *items]`, `make_args` is
    1, and `fill` is `deque.extend`.
    """

    tag: str
    split: Callable[[Any], Sequence[Any]]
    make: Callable[..., Any]
    fill: Callable[[Any, list[Any]], object] | None = None
    make_args: int = 0
    # Whether restoring looks inside the parts, as a set does when it hashes them. Within a cycle,
    # such an object is completed last.
    inspects_parts: bool = False
    frozen: bool = True  # Whether an object of this kind never changes.
    # Whether an object is stored by name if a global holds it, and by value only otherwise.
    prefers_name: bool = False


BY_TAG: dict[str, Kind] = {}
BY_TYPE: dict[type, Kind] = {}
FALLBACK_BY_TYPE: dict[type, Kind] = {}  # See `define_fallback`.


def define(kind: Kind, *classes: type) -> Kind:
    """Register `kind` under its tag, and for objects whose type is exactly one of `classes`."""
    if kind.fill is not None:
        kind = replace(kind, frozen=False)
    BY_TAG[kind.tag] = kind
    BY_TYPE.update(dict.fromkeys(classes, kind))
    return kind


def define_fallback(kind: Kind, *classes: type, constant: bool = False) -> Kind:
    """Register a kind that is used only if the program offers no other way to store the object.

    A `partial`, for example, may hold something that cannot be stored. So if a global holds the
    `partial`, it is stored by that name, and if the program has called `storable` on its class,
    that applies. A `constant`, such as a `Fraction`, is stored by value even if a global holds it.
    """
    kind = define(replace(kind, frozen=constant, prefers_name=not constant))
    FALLBACK_BY_TYPE.update(dict.fromkeys(classes, kind))
    return kind


@functools.cache
def standard_kinds() -> types.ModuleType:
    """Import `standard.py`. This waits until a type or a tag is unknown, as the import is slow."""
    return importlib.import_module(".standard", __package__)


def _kind_with_tag(tag: str) -> Kind | None:
    if tag not in BY_TAG:
        standard_kinds()
    return BY_TAG.get(tag)


def pairs(mapping: Any) -> list[Any]:
    """Flatten a mapping into `[key, value, key, value, ...]`."""
    parts: list[Any] = []
    for key, value in mapping.items():
        parts.append(key)
        parts.append(value)
    return parts


def unpair(parts: Sequence[Any]) -> dict[Any, Any]:
    """Return the dict that `pairs` flattened."""
    if len(parts) % 2:
        raise ValueError("a key has no value")
    mapping, items = {}, iter(parts)
    for key in items:
        mapping[key] = next(items)
    return mapping


def exactly(part: Any, *classes: type) -> Any:
    """Return a stored `part`, after checking that its type is exactly one of `classes`.

    A subclass is refused too, so that using the part cannot run any of the user's code.
    """
    if type(part) not in classes:
        raise TypeError(f"a {type(part).__name__} stands for a {classes[0].__name__}")
    return part


def fields(*names: str) -> Callable[[Any], list[Any]]:
    """Return a `split` function whose parts are the attributes with these names."""
    return lambda value: [getattr(value, name) for name in names]


# Built-in types


def _fill_dict(mapping: Any, parts: list[Any]) -> None:
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        mapping[key] = value


def _split_with_attributes(mapping: Any) -> list[Any]:
    """Return the flattened items, and a tuple of the mapping's attributes if it has any."""
    attributes = tuple(pairs(vars(mapping)))
    return [*pairs(mapping), attributes] if attributes else pairs(mapping)


def _fill_with_attributes(mapping: Any, parts: list[Any]) -> None:
    if len(parts) % 2:
        vars(mapping).update(unpair(exactly(parts.pop(), tuple)))
    _fill_dict(mapping, parts)


def _split_defaultdict(mapping: defaultdict[Any, Any]) -> list[Any]:
    return [mapping.default_factory, *pairs(mapping)]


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
define(Kind("dict", pairs, dict, _fill_dict, inspects_parts=True), dict)
define(Kind("set", list, set, set.update, inspects_parts=True), set)
define(Kind("tuple", list, lambda *items: items), tuple)
define(Kind("frozenset", list, lambda *items: frozenset(items), inspects_parts=True), frozenset)
for _tag, _cls in (("counter", Counter), ("ordereddict", OrderedDict)):
    define(
        Kind(_tag, _split_with_attributes, _cls, _fill_with_attributes, inspects_parts=True), _cls
    )
define(
    Kind(
        "defaultdict", _split_defaultdict, defaultdict, _fill_dict, make_args=1, inspects_parts=True
    ),
    defaultdict,
)
define(
    Kind("deque", lambda d: [d.maxlen, *d], lambda n: deque(maxlen=n), deque.extend, make_args=1),
    deque,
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


# Tools and toolsets

FUNCTION_STEP = "&"  # In a path, the step from a tool to the function that it wraps.
_SETTINGS = ("name", "description", "approve", "checkpoint", "parameters", "read_only", "timeout")


class StoredByName:
    """The base class of tools and toolsets, with as much as storing needs to know of them.

    A tool or toolset that the program keeps, in a global for instance, is stored by that name, so
    it comes back with today's settings. A tool that was made on the spot is stored as the arguments
    of its constructor. A toolset may hold credentials, so it is never stored by value, and paths
    lead to none of its attributes except `approve`.
    """

    approve: Any
    _name: str  # Identifies the tool within a list, which a deploy may put in another order.


class StoredTool(StoredByName, ToolWrapper):
    """The base class of `Tool`. `@tool` takes over the name that used to lead to `function`."""

    _made_from: tuple[Any, ...]  # The first argument of its constructor, and then the `_SETTINGS`.


def tool_label(value: Any) -> str:
    """Return a label such as "tool refund" for a tool or toolset, and "" for anything else."""
    if not issubclass(type(value), StoredByName):
        return ""
    return f"{'tool' if isinstance(value, StoredTool) else 'toolset'} {value._name}"


def _tool(cls: Any, function: Any, *settings: Any) -> Any:
    if not (isinstance(cls, type) and issubclass(cls, StoredTool)):
        raise CannotResolve(f"{cls!r} is not the class of a tool")
    make: Any = cls
    try:
        # A tool that an earlier release stored has fewer settings.
        return make(function, **dict(zip(_SETTINGS, settings, strict=False)))
    except (TypeError, ValueError) as error:
        raise CannotResolve(f"a stored tool can no longer be made ({error})") from error


TOOL = define_fallback(
    Kind("tool", lambda tool: [type(tool), *tool._made_from], _tool, inspects_parts=True)
)


# Encoding for idempotency keys

_digesting = ContextVar("autograms_ctx.digesting", default=False)
is_digesting = _digesting.get


@contextmanager
def digesting() -> Iterator[None]:
    """Within this block, values are encoded to derive an idempotency key, and are never stored.

    A key must be the same in every release. So such a table omits the notes on an instance's
    fields, and has flags as numbers. It may hold secrets.
    """
    token = _digesting.set(True)
    try:
        yield
    finally:
        _digesting.reset(token)
