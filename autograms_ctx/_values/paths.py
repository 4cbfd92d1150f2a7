"""Paths, which lead to the same object in another process.

A path is a tuple of strings. `("app", ".USERS", "['ann'", ".notes")` stands for
`USERS["ann"].notes` in the module `app`. It starts at a module's name, or at an anchor such as
"@deps" (see `program.py`). Each later element is a *step*:

    .name   an attribute        ^name   a closure variable      $name   a function's global
    [key    an item, by repr    =name   a parameter's default   !       an object's class
    &name   what a function's decorator was given               &       a tool's function

A step reads a namespace directly. It runs no property or other descriptor, and imports only what
the program has declared as a lazy import.
"""

import ast
import enum
import functools
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from .._code import nested_code
from .._errors import CannotResolve
from .._public import stored_module
from .._wrappers import resumable_of, resumables_inside, without_our_decorator, without_tool
from .contents import PLAIN
from .fields import attributes
from .kinds import FUNCTION_STEP, StoredByName, StoredTool, tool_label

Path = tuple[str, ...]

NO_STEP = "[?"  # The step to an item that another process cannot find, such as a member of a set.
_UNKNOWN = object()
_SEARCH_LIMIT = 20_000  # In objects.
LAZY_IMPORT = getattr(types, "LazyImportType", ())  # From Python 3.15.
# The classes, with their modules, of keys that are made again from their repr. A key of any other
# class that is not a literal has to be searched for, through the whole dict.
_KEY_CLASSES = {"date": "datetime", "time": "datetime", "UUID": "uuid", "Decimal": "decimal"}


def is_a(value: object, classes: Any) -> bool:
    """Like `isinstance`, but a proxy or a mock is not taken for what it stands in for."""
    return issubclass(type(value), classes)


def split_check(step: str) -> tuple[str, str]:
    """Return the step's check or token, or "", and then the plain step. See `shared.py`."""
    check, _, plain = step.partition(" ")
    return (check, plain) if step.startswith("#") else ("", step)


def plain_path(path: Path) -> Path:
    """Return a stored path without its checks and its token."""
    return tuple(plain for _, plain in map(split_check, path) if plain)


def spell_path(path: Path) -> str:
    """Return a path as Python would write it, such as "deps.users['ann']"."""
    return _spell(path).removeprefix("@")


def _spell(path: Path) -> str:
    return "".join(step + "]" if step.startswith("[") else step for step in plain_path(path))


# Keys


def item_of(container: Any, key: Any) -> Any:
    """Return `container[key]`, without running a subclass's code or adding a default item."""
    if is_a(container, dict):
        if not dict.__contains__(container, key):
            raise KeyError(key)
        return dict.__getitem__(container, key)
    base: Any = next(cls for cls in (list, tuple, deque) if is_a(container, cls))
    return base.__getitem__(container, key)


def item_step(container: Any, key: Any) -> str | None:
    """Return the step to `container[key]`, or None if the key's repr differs between processes."""
    if not is_a(container, dict):
        return f"[{key % len(container)}"  # Never negative, as the end of a list moves.
    for base in (str, int):  # Such as an enum, which is equal to its value.
        if isinstance(key, base):
            return f"[{base.__repr__(key)}"
    return None if " at 0x" in (text := repr(key)) else f"[{text}"


@functools.lru_cache(maxsize=1024)
def _key_in(step: str) -> Any:
    """Return the key of a step such as "['ann'", or `_UNKNOWN` if its repr cannot be read."""
    with suppress(LookupError, SyntaxError, TypeError, ValueError, ArithmeticError):
        return _key(ast.parse(step[1:], mode="eval").body)
    return _UNKNOWN


def _key(node: ast.expr) -> Any:
    """Return the key whose repr has the syntax tree `node`."""
    match node:
        case ast.Tuple(items):
            return tuple(map(_key, items))
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments, []):
            cls = getattr(sys.modules[_KEY_CLASSES[name]], name)
            return cls(*map(ast.literal_eval, arguments))
    return ast.literal_eval(node)


# Taking steps


def global_in(namespace: dict[str, Any], name: str) -> Any:
    """Return `namespace[name]`, completing a lazy import as the program's own use would."""
    value: Any = namespace[name]
    return value.resolve() if isinstance(value, LAZY_IMPORT) else value


def _unwrap(attribute: Any) -> Any:
    """Return the function inside a static method, a class method or a property."""
    if type(attribute) in (staticmethod, classmethod):
        return attribute.__func__
    return attribute.fget if type(attribute) is property else attribute


def follow(value: Any, step: str, path: Path) -> Any:
    """Return the object that `step` leads to from `value`. The error names the whole `path`."""
    if not (step := split_check(step)[1]):
        return value
    with suppress(KeyError):
        if step[0] == "$" and type(value) is types.FunctionType:
            return global_in(without_our_decorator(value).__globals__, step[1:])
        if step[0] == "." and is_a(value, type):
            return _unwrap(vars(value)[step[1:]])
        if step[0] == "." and is_a(value, types.ModuleType):
            return global_in(vars(value), step[1:])
    if step == FUNCTION_STEP:  # A deploy may have taken `@tool` away.
        return without_tool(value)
    if step == "!":
        return type(value)
    if step == ".__dict__" and hasattr(value, "__dict__"):
        return vars(value)
    if step == ".__self__" and type(value) is types.MethodType:
        return value.__self__
    if step[0] == "[" and is_a(value, dict | list | tuple | deque):
        key = _key_in(step)
        with suppress(LookupError, TypeError):
            return item_of(value, key)
        # Only a key that cannot be made from its repr has to be searched for.
        if is_a(value, dict) and key is _UNKNOWN and step != NO_STEP:
            for its_key, item in list(dict.items(value)):
                if repr(its_key) == step[1:]:
                    return item
        raise CannotResolve(f"{_spell(path)} is gone")
    if step[0] == "." and step[1:] in (own := attributes(value)) and not is_a(value, type):
        return own[step[1:]]
    for name, child in children(value):
        if name == step:
            return child
    raise CannotResolve(f"{_spell(path)} is gone")


def children(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each step that leads on from `value`, with the object that it leads to."""
    cls = type(value)
    if cls is types.FunctionType:
        resumable = resumable_of(value)
        yield from _function_children(resumable.function if resumable else value)
        if resumable and resumable.options:
            yield from (("&" + name, given) for name, given in resumable.options.items())
    elif issubclass(cls, StoredByName):
        yield ".approve", value.approve
        if issubclass(cls, StoredTool):
            yield FUNCTION_STEP, value.function
            # A path that went through the function still works after a deploy adds `@tool`.
            yield from _function_children(without_our_decorator(value.function))
    elif issubclass(cls, type):
        members = {k: v for base in value.__mro__[-2::-1] for k, v in vars(base).copy().items()}
        yield from (("." + str(k), _unwrap(v)) for k, v in members.items())
        yield from ((f"[{i}", base) for i, base in enumerate(value.__bases__))
    elif issubclass(cls, dict):
        keyed = (str, int, tuple, enum.Enum)
        # Listing the items can start the garbage collector, which may change a weak dictionary.
        table = value.copy() if cls is dict else value
        yield from ((f"[{k!r}", v) for k, v in list(dict.items(table)) if isinstance(k, keyed))
    elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
        yield from zip(("." + name for name in cls._fields), value, strict=False)
    elif cls in (list, tuple):
        yield from ((f"[{i}", item) for i, item in enumerate(value[:_SEARCH_LIMIT]))
    elif not issubclass(cls, types.ModuleType):
        yield from (("." + str(k), v) for k, v in attributes(value).items())
        yield "!", cls


def _function_children(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield the steps to the globals that a function names, its defaults and its closure."""
    if type(function) is not types.FunctionType:
        return
    code, namespace = function.__code__, function.__globals__
    for name in _names_in(code):
        if name in namespace:
            yield "$" + name, namespace[name]
    if function.__defaults__ or function.__kwdefaults__:
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        for name, default in (defaults | (function.__kwdefaults__ or {})).items():
            yield "=" + name, default
    for place, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # An empty cell.
            yield "^" + code.co_freevars[place], cell.cell_contents


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for part in nested_code(code) for name in part.co_names))


def search(
    starts: Iterable[tuple[Any, Path]], skip: Callable[[object], bool]
) -> Iterator[tuple[Any, Path]]:
    """Yield the objects that can be reached from `starts`, with their paths, nearest first.

    An object for which `skip` holds is yielded, but not entered.
    """
    queue = deque(starts)
    seen: dict[int, object] = {}
    while queue and len(seen) < _SEARCH_LIMIT:
        value, path = queue.popleft()
        if id(value) not in seen and type(value) not in PLAIN:
            seen[id(value)] = value
            yield value, path
            if len(queue) < _SEARCH_LIMIT and not skip(value):
                queue += [(child, (*path, step)) for step, child in children(value)]


# Labels: what code is called in stored data


def label_of(value: Any) -> str:
    """Return a label such as "app:Order.total" for a function or class, and "" for the rest."""
    if isinstance(value, type | types.FunctionType):
        return f"{stored_module(value)}:{value.__qualname__}"
    return ""


def former_names(value: Any) -> list[str]:
    """Return the qualified names that a decorated function has had, according to its `was=`."""
    if type(value := without_tool(value)) is not types.FunctionType or not resumable_of(value):
        return []
    # A wrapper that takes its function's name has had that function's earlier names too.
    names = [name for resumable in resumables_inside(value) for name in resumable.was]
    owner, dot, _ = value.__qualname__.rpartition(".")
    return [name if "." in name else owner + dot + name for name in names]


def is_called(value: Any, name: str) -> bool:
    """Whether `value` has or has had this qualified name. A tool also has its function's name."""
    now = label_of(without_tool(value)).partition(":")[2]
    return name in (now, tool_label(value), *former_names(value))


def own_path(value: Any) -> Path:
    """Return the path that a function or class claims by its `__module__` and `__qualname__`."""
    module = getattr(value, "__objclass__", value).__module__ or ""
    return module, *("." + step for step in value.__qualname__.split("."))
