"""Classifies objects, and looks at what they hold without running any of the program's code.

To storage, an object is one of three things:

- *code*: a module, class or function, which is stored by name;
- *data*: an object that has a kind, and so can be stored by value;
- a *client*: anything else, such as a connection or a lock, which can only be stored by name.

No walk in this file goes through all of a large container. So the cost of a pause does not depend
on the size of the shared containers that the program uses.
"""

import ast
import functools
import gc
import hashlib
import itertools
import math
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

from .._code import is_library, nested_code
from .._compiler import syntax_of
from .._errors import CannotEncode, CannotResolve
from .._wrappers import without_decorators
from .fields import attributes
from .instances import CUSTOM, INSTANCE, is_frozen_instance, kind_of_instance
from .kinds import BUILTIN_METHOD, BY_TYPE, Kind, StoredByName, StoredTool, define, standard_kinds

LARGE = 1_000  # A container with more items than this is *large*.
PLAIN = frozenset({str, int, float, bool, bytes, types.NoneType})
_CODE = (type, types.FunctionType, types.ModuleType, types.MethodDescriptorType)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_SAMPLE = 100  # How many items of a large container go into a fingerprint.
_ITEM_TEXT = 100  # In `size_of`, this many characters of a string count as one item.


# What an object is


def kind_of(value: Any) -> Kind | None:
    """Return the kind by which `value` is stored by value, or None if there is none."""
    kind = BY_TYPE.get(type(value))
    if kind is None and issubclass(type(value), types.BuiltinMethodType) and not is_code(value):
        return BUILTIN_METHOD
    if kind is None and (kind := kind_of_instance(value)) is None:
        is_generic = isinstance(value, type) and "__pydantic_generic_metadata__" in vars(value)
        if is_generic or not is_code(value):
            return standard_kinds().kind_of_standard(value)  # type: ignore[no-any-return]
    return kind


def is_code(value: Any) -> bool:
    """Whether `value` is a module, a class or a function. A bound method is not code."""
    if type(value) is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | None)
    return issubclass(type(value), _CODE)


def is_data(value: object) -> bool:
    """Whether `value` is data: neither code nor a client, nor of a kind that prefers a name."""
    kind = kind_of(value)
    if kind is None or (kind.frozen and callable(value)):  # Such as a bound method.
        return False
    return not kind.prefers_name or type(value) is types.SimpleNamespace


def is_instance(value: object) -> bool:
    """Whether `value` is stored as its attributes, as a dataclass is."""
    return kind_of(value) is INSTANCE


def is_constant(value: Any, depth: int = 20) -> bool:
    """Whether a copy of `value` is as good as `value`, because no part of it can change."""
    if value is None or type(value) in (str, bool, int) or is_code(value):
        return True
    kind = kind_of(value)
    if kind is None or not depth or is_large(value) or (type(value) is float and math.isnan(value)):
        return False
    if not (kind.frozen or (kind is INSTANCE and is_frozen_instance(value))):
        return False
    with suppress(CannotEncode):
        return type(value) is float or all(is_constant(p, depth - 1) for p in kind.split(value))
    return False


def is_key(value: object) -> bool:
    """Whether `value` can be a key in a path: a constant that is hashed by its contents."""
    cls: Any = type(value)
    if cls in PLAIN or issubclass(cls, str | int):
        return True
    is_hashed = cls.__hash__ is not None and cls.__hash__ is not object.__hash__
    return is_hashed and not callable(value) and is_constant(value, depth=3)


def _container_class(cls: type) -> Any:
    """Return the built-in container class that `cls` is or extends, or None."""
    return next((base for base in _CONTAINERS if issubclass(cls, base)), None)


container_class: Callable[[type], Any] = functools.lru_cache(maxsize=512)(_container_class)


def is_large(value: object) -> bool:
    """Whether `value` is a container with too many items to walk through."""
    base = container_class(type(value))
    return base is not None and base.__len__(value) > LARGE


# What an object holds


def parts_of(value: Any) -> Iterable[Any]:
    """Return the objects that would be stored with `value`, one level down."""
    cls = type(value)
    if cls in _CONTAINERS:
        return [*value.values(), *value] if cls is dict else value
    if cls is types.FunctionType:
        if "<" not in value.__qualname__ or hasattr(value, "__wrapped__"):
            return ()
        return [x for x in (value.__closure__, value.__defaults__, value.__kwdefaults__) if x]
    if issubclass(cls, StoredByName):
        return (value.function, value.approve) if issubclass(cls, StoredTool) else ()
    if cls in PLAIN or (kind := kind_of(value)) is None:
        return ()
    if kind.tag in (INSTANCE.tag, CUSTOM.tag):
        return attributes(value).values()
    return () if kind.tag == "enum" else gc.get_referents(value)


def walk(value: object, stop: Callable[[object], bool] = is_large) -> Iterator[Any]:
    """Yield `value` and the objects in it, breadth first, without entering any to `stop` at."""
    queue, seen = deque([value]), {id(value): value}
    while queue:
        yield (item := queue.popleft())
        for part in () if stop(item) else parts_of(item):
            if type(part) not in PLAIN and id(part) not in seen:
                seen[id(part)] = part
                queue.append(part)


def from_both_ends(container: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each key or index with its item: the last, the first, the last but one, and so on.

    A search in this order soon meets what was added last, and what a loop has come to first.
    """
    base = container_class(type(container))
    size = base.__len__(container)
    if base in (set, frozenset):
        return enumerate(base.__iter__(container))
    if base is dict:
        forwards, backwards = iter(dict.items(container)), reversed(dict.items(container))
    else:
        items = reversed(container) if base is tuple else base.__reversed__(container)
        forwards = enumerate(base.__iter__(container))
        backwards = zip(itertools.count(size - 1, -1), items)
    return itertools.islice(
        itertools.chain.from_iterable(zip(backwards, forwards, strict=False)), size
    )


def size_of(value: object, is_named: Callable[[object], bool] = lambda _: False) -> int:
    """Count the items in `value` at any depth, stopping as soon as the count passes `LARGE`.

    Parts for which `is_named` holds are stored elsewhere, so their contents do not count.
    """
    size = 0

    def is_apart(item: object) -> bool:
        return item is not value and is_named(item)

    for item in walk(value, lambda item: is_large(item) or is_apart(item)):
        if is_apart(item):
            continue
        if is_large(item):
            return size + container_class(type(item)).__len__(item)  # type: ignore[no-any-return]
        parts = list(dict.values(item) if type(item) is dict else parts_of(item))
        size += len(parts) + sum(len(x) for x in parts if type(x) in (str, bytes)) // _ITEM_TEXT
        if size > LARGE:
            break
    return size


def fingerprint(value: object) -> str:
    """Return a digest of `value` that is the same for equal contents, in any process.

    A large container is represented by its size and its first items.
    """
    digest, queue = hashlib.blake2b(digest_size=8), deque([value])
    seen: dict[int, tuple[int, object]] = {}
    for _ in range(10 * LARGE):
        if not queue:
            break
        if type(item := queue.popleft()) in PLAIN:
            text = hex(item) if type(item) is int else ascii(item)
        elif id(item) in seen:
            text = f"again {seen[id(item)][0]}"
        else:
            text, parts = shallow_state(item)
            queue += parts
            # Equal constants may be one object in one process and two in another.
            if parts and not (isinstance(item, tuple) or is_key(item)):
                seen[id(item)] = len(seen), item
        digest.update(text.encode(errors="replace") + b"\n")
    return digest.hexdigest()


def shallow_state(value: Any) -> tuple[str, list[Any]]:
    """Return a description of `value` and the objects that it holds directly, for comparing.

    A client from a library is described by its class alone, since its internals change as it is
    used.
    """
    cls = type(value)
    if is_code(value):
        return getattr(value, "__name__", ""), []
    if base := container_class(cls):
        text, most = f"{cls.__name__} {base.__len__(value)}", _SAMPLE if is_large(value) else None
        if base in (set, frozenset):
            members = () if most else base.__iter__(value)
            return text + str(sorted(fingerprint(x) if is_key(x) else "" for x in members)), []
        items = itertools.islice(dict.items(value) if base is dict else base.__iter__(value), most)
        return text, [*itertools.chain(*items)] if base is dict else [*items]
    kind = kind_of(value)
    if kind and kind.tag not in (INSTANCE.tag, CUSTOM.tag):
        with suppress(CannotEncode):
            return kind.tag, [*kind.split(value)]
    if kind is None and not _is_the_programs(cls):
        return cls.__name__, []
    own = attributes(value)
    names = sorted(x for x in own if type(_on_class(cls, x)) is not functools.cached_property)
    return f"{cls.__name__} {names}", [own[name] for name in names]


def _on_class(cls: type, name: str) -> object:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def _is_the_programs(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    if module is None or cls.__module__ == "__main__":
        return True
    namespace = object.__getattribute__(module, "__dict__")
    return namespace.get("__spec__") is None or not is_library(namespace.get("__file__"))


# Lambdas and nested functions
#
# These have no name to be found by. Each is stored as the function that it is written in, a key
# that identifies it there, and the variables that it has captured. Its code always comes from
# today's program, never from the stored data.

_ATTRIBUTES = ("__name__", "__qualname__", "__doc__")  # `functools.wraps` may have set them.


def function_parts(function: FunctionType, outer: Any) -> list[Any]:
    """Return the parts of a nested `function` that is written inside the function `outer`."""
    code = function.__code__
    if (key := _function_key(code)) is None:
        raise CannotEncode(f"{code.co_qualname}, whose source is not at hand", GIVE_IT_A_NAME)
    state = {name: getattr(function, name) for name in _ATTRIBUTES} | function.__dict__
    return [
        outer,
        key,
        function.__defaults__,
        function.__kwdefaults__,
        state,
        *(function.__closure__ or ()),
    ]


def _function_key(code: CodeType) -> str | None:
    """Return what identifies a nested function in its outer function, or None without source.

    The key has its name, its free variables and a digest of its source. A `def` can be found by the
    first two, so a deploy may edit its body. A lambda has no name, so its digest must match.
    """
    syntax = syntax_of(code, code.co_filename)
    if syntax is None:
        return None
    return f"{code.co_name} {','.join(code.co_freevars)} {syntax.digest}"


def _function(outer: Any, key: str, defaults: Any, keywords: Any, state: Any, *cells: Any) -> Any:
    outer, name = without_decorators(outer), key.partition(" ")[0]
    _, *inner = nested_code(outer.__code__)
    named = [(code, _function_key(code) or "") for code in inner if code.co_name == name]
    found = [code for code, its_key in named if its_key == key]
    if not found and len(named) == 1 and name != "<lambda>":
        found = [code for code, its_key in named if its_key.split(" ")[:2] == key.split(" ")[:2]]
    if not found:
        what = "a lambda" if name == "<lambda>" else f"the function {name}"
        raise CannotResolve(f"{what} in {outer.__qualname__} is gone, or has changed")
    function = FunctionType(found[0], outer.__globals__, None, defaults, cells)
    function.__kwdefaults__ = keywords
    function.__annotations__ = _annotations(found[0])
    for attribute, value in state.items():
        setattr(function, attribute, value)
    return function


def _annotations(code: CodeType) -> dict[str, str]:
    """Return the parameters' types as text from today's source, for the schema of a tool."""
    syntax = syntax_of(code, code.co_filename)
    nodes = ast.iter_child_nodes(syntax.node.args) if syntax else ()
    return {n.arg: ast.unparse(n.annotation) for n in nodes if type(n) is ast.arg and n.annotation}


def cell_contents(cell: CellType) -> list[Any]:
    """Return a list of the cell's one value, or an empty list if the cell is empty."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _fill_cell(cell: CellType, parts: list[Any]) -> None:
    for value in parts:
        cell.cell_contents = value


GIVE_IT_A_NAME = "Give it a name at the top of a module, or make it only after the pause."
# `split` is unused: the encoder finds the outer function, and calls `function_parts`.
FUNCTION = define(Kind("function", lambda _: [], _function, frozen=False))
CELL = define(Kind("cell", cell_contents, CellType, _fill_cell), CellType)
