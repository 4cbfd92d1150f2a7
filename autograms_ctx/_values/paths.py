"""What the program's globals and anchors held before this turn ran on them.

Data that was there is shared. Data that the turn itself has put there is still the conversation's
own: otherwise `self.last_order = order` would give it the next user's order after the pause.
"""

import ast
import enum
import functools
import os
import sys
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._code import nested_code
from .._errors import CannotResolve
from .._public import stored_module
from .._wrappers import resumable_of, resumables_inside, without_our_decorator, without_tool
from .contents import PLAIN, cell_contents, is_table, size_of
from .fields import attributes
from .kinds import FUNCTION_STEP, StoredByName, StoredTool, own_label

# MERGED _resume/values/rows: The shared objects that this process remembers, and the marks that they leave in stored paths.
#
# A key or an index alone could give one user's answer to another's row. So a path has two kinds of
# marks. `#3f2a` is a last step by itself, and stands for the very object, which is remembered here.
# `#=9c01 [0` is a step that any other process may take only to an item with that fingerprint.
#
# Format 2 had marks of a third kind, as in `#3f2a [0`. The processes that knew them have ended.

EQUAL = "#="  # Starts the mark of a step whose item must be as it was.
SAME_DEPS = "#~"  # The same for an attribute of deps, unless those are the conversation's own.

_ROOM = 1_000_000  # In items, so that old versions of a table are not kept alive for long.
_LEAST, _MOST = _ROOM // 10_000, _ROOM // 10  # What one object counts for.


class Remembered(NamedTuple):
    value: object
    home: object  # What its path started from. A program that starts from another is not its owner.
    path: tuple[str, ...]
    size: int


class _Objects:
    """Those that were stored last."""

    def __init__(self) -> None:
        self._by_mark: OrderedDict[str, Remembered] = OrderedDict()
        self._marks: dict[int, str] = {}  # By id, each object's latest mark.
        self._size, self._lock = 0, threading.Lock()

    def mark(self, value: object, home: object, path: tuple[str, ...]) -> str:
        with self._lock:
            mark = self._marks.get(id(value), "")
            if not mark or self._by_mark[mark].home is not home:
                mark = self._marks[id(value)] = "#" + os.urandom(8).hex()
                size = min(max(size_of(value), _LEAST), _MOST)
                self._by_mark[mark] = Remembered(value, home, path, size)
                self._size += size
            self._by_mark.move_to_end(mark)
            while self._size > _ROOM:
                old_mark, old = self._by_mark.popitem(last=False)
                self._size -= old.size
                if self._marks.get(id(old.value)) == old_mark:
                    del self._marks[id(old.value)]
            return mark

    def path(self, value: object) -> tuple[str, ...] | None:
        """Where `value` was, if it has been stored as shared data."""
        known = self._by_mark.get(self._marks.get(id(value), ""))
        return known.path if known and known.path[0] != "@deps" else None

    def recall(self, mark: str) -> Remembered | None:
        return self._by_mark.get(mark)

    def clear(self) -> None:
        """Be as a new process is."""
        with self._lock:
            self._by_mark.clear()
            self._marks.clear()
            self._size = 0


remembered = _Objects()


def split_mark(step: str) -> tuple[str, str]:
    """The step's mark or "", and the plain step."""
    mark, _, plain = step.partition(" ")
    return (mark, plain) if step.startswith("#") else ("", step)


def unmarked(path: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(plain for _, plain in map(split_mark, path) if plain)


# MERGED _resume/values/paths: Paths that lead to the same object in another process.
#
# A path starts at a module's name, or at an anchor such as "@root" that the caller supplies. Then
# each step is one of:
#
#     .name   an attribute        ^name   a closure variable      $name   a function's global
#     [key    an item, by repr    =name   a parameter's default   !       an object's class
#     &name   what a function's decorator was given               &       a tool's function
#
# A step may have a mark in front, as in `#=3f2a [0`: see `rows`.
#
# A step reads a namespace directly. It runs no descriptor, and imports only what the program has
# declared as a lazy import.

Path = tuple[str, ...]

NO_STEP = "[?"  # To an item that no key leads to in another process.
_UNKNOWN = object()
_SEARCH_LIMIT = 20_000
LAZY_IMPORT = getattr(types, "LazyImportType", ())  # From Python 3.15.
# Keys that are made again from their repr, so that their table need not be read through.
_KEY_CLASSES = {"date": "datetime", "time": "datetime", "UUID": "uuid", "Decimal": "decimal"}


def search(
    starts: Iterable[tuple[Any, Path]], skip: Callable[[object], bool]
) -> Iterator[tuple[Any, Path]]:
    """The ways to code from `starts`, nearest first. None goes through an object to `skip`."""
    queue = deque(starts)
    seen: dict[int, object] = {}
    while queue and len(seen) < _SEARCH_LIMIT:
        value, path = queue.popleft()
        if id(value) not in seen and type(value) not in PLAIN:
            seen[id(value)] = value
            yield value, path
            if len(queue) < _SEARCH_LIMIT and not skip(value):
                queue += [(child, (*path, step)) for step, child in children(value)]


def members(owner: object) -> Iterator[tuple[str, Any]]:
    """The attributes or items of an anchor that have names of their own."""
    return iter(()) if is_table(owner) else children(owner)


def is_a(value: object, classes: Any) -> bool:
    """Like `isinstance`, but a proxy or a mock is not taken for what it stands in for."""
    return issubclass(type(value), classes)


def item_of(container: Any, key: Any) -> Any:
    """`container[key]` for a built-in container. No subclass's code runs, and no item is added."""
    if is_a(container, dict):
        if not dict.__contains__(container, key):
            raise KeyError(key)
        return dict.__getitem__(container, key)
    base: Any = next(cls for cls in (list, tuple, deque) if is_a(container, cls))
    return base.__getitem__(container, key)


def item_step(container: Any, key: Any) -> str | None:
    """The step to `container[key]`, unless the key has no repr that is the same in any process."""
    if not is_a(container, dict):
        return f"[{key % len(container)}"  # From the start, since the end moves as it grows.
    for base in (str, int):  # Such as an enum, which is equal to its value.
        if isinstance(key, base):
            return f"[{base.__repr__(key)}"
    return None if " at 0x" in (text := repr(key)) else f"[{text}"


@functools.lru_cache(maxsize=1024)
def _key_in(step: str) -> Any:
    with suppress(LookupError, SyntaxError, TypeError, ValueError, ArithmeticError):
        return _key(ast.parse(step[1:], mode="eval").body)
    return _UNKNOWN


def _key(node: ast.expr) -> Any:
    """The key whose repr is `node`."""
    match node:
        case ast.Tuple(items):
            return tuple(map(_key, items))
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), arguments, []):
            cls = getattr(sys.modules[_KEY_CLASSES[name]], name)
            return cls(*map(ast.literal_eval, arguments))
    return ast.literal_eval(node)


def global_in(namespace: dict[str, Any], name: str) -> Any:
    """`namespace[name]`, as the program's own use of that name would find it."""
    value: Any = namespace[name]
    return value.resolve() if isinstance(value, LAZY_IMPORT) else value


def _unwrap(attribute: Any) -> Any:
    if type(attribute) in (staticmethod, classmethod):
        return attribute.__func__
    return attribute.fget if type(attribute) is property else attribute


def follow(value: Any, step: str, path: Path) -> Any:
    """Take one step of `path`."""
    if not (step := split_mark(step)[1]):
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
        with suppress(LookupError, TypeError):
            return item_of(value, _key_in(step))
        # Only a key that cannot be made from its repr has to be searched for.
        if is_a(value, dict) and _key_in(step) is _UNKNOWN and step != NO_STEP:
            for its_key, item in list(dict.items(value)):
                if repr(its_key) == step[1:]:
                    return item
        raise _gone(path)
    if step[0] == "." and step[1:] in (own := attributes(value)) and not is_a(value, type):
        return own[step[1:]]
    for name, child in children(value):
        if name == step:
            return child
    raise _gone(path)


def _gone(path: Path) -> CannotResolve:
    steps = (step + "]" * step.startswith("[") for _, step in map(split_mark, path))
    return CannotResolve(f"{''.join(steps)} is gone")


def children(value: Any) -> Iterator[tuple[str, Any]]:
    """Each step that leads on from `value`, with where it leads."""
    cls = type(value)
    if cls is types.FunctionType:
        resumable = resumable_of(value)
        yield from _function_children(resumable.function if resumable else value)
        if resumable and resumable.options:
            yield from (("&" + name, given) for name, given in resumable.options.items())
    elif issubclass(cls, StoredByName):
        yield ".approve", value.approve
        if issubclass(cls, StoredTool):  # Paths through its function outlast the adding of `@tool`.
            yield FUNCTION_STEP, value.function
            yield from _function_children(without_our_decorator(value.function))
    elif issubclass(cls, type):
        members = {k: v for base in value.__mro__[-2::-1] for k, v in vars(base).copy().items()}
        yield from (("." + str(k), _unwrap(v)) for k, v in members.items())
        yield from ((f"[{i}", base) for i, base in enumerate(value.__bases__))
    elif issubclass(cls, dict):
        keyed = (str, int, tuple, enum.Enum)
        # To list items can start the collector, which may change the table of a weak dictionary.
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


# MERGED _resume/values/labels: What a function, a class or a tool is called in stored data, and has been called.


def label_of(value: Any) -> str:
    """What a function or class is called. It is stored too, and checked on the way back."""
    if isinstance(value, type | types.FunctionType):
        return f"{stored_module(value)}:{value.__qualname__}"
    return ""


def former_names(value: Any) -> list[str]:
    """The qualified names that a decorated function says it has had."""
    if type(value := without_tool(value)) is not types.FunctionType or not resumable_of(value):
        return []
    # A wrapper that takes its function's name has had that function's earlier names too.
    names = [name for resumable in resumables_inside(value) for name in resumable.was]
    owner, dot, _ = value.__qualname__.rpartition(".")
    return [name if "." in name else owner + dot + name for name in names]


def is_called(value: Any, name: str) -> bool:
    """Whether `name` is or was its label's last part. A tool also answers to its function's."""
    now = label_of(without_tool(value)).partition(":")[2]
    return name in (now, own_label(value), *former_names(value))


def own_path(value: Any) -> Path:
    """Where a function or class says that it is."""
    module = getattr(value, "__objclass__", value).__module__ or ""
    return module, *("." + step for step in value.__qualname__.split("."))


# MERGED _resume/values/baseline: What the program's globals and anchors held before this turn ran on them.
#
# Data that was there is shared. Data that the turn itself has put there is still the conversation's
# own: otherwise `self.last_order = order` would give it the next user's order after the pause.


class Baseline:
    """The objects that each noted holder had, and a copy of the globals of each noted function."""

    def __init__(self) -> None:
        self._held: dict[int, Sequence[object]] = {}
        self._globals: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}

    def note(self, holder: object) -> None:
        """Call this before the program has run on `holder`: a function, or an anchor."""
        if id(holder) in self._held:
            return
        if type(holder) is not types.FunctionType:
            self._held[id(holder)] = [holder, *(value for _, value in members(holder))]
            return
        if id(namespace := holder.__globals__) not in self._globals:
            self._globals[id(namespace)] = namespace, namespace.copy()
        held = [holder, *(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values()]
        for cell in holder.__closure__ or ():
            held += cell_contents(cell)
        self._held[id(holder)] = held

    def watches(self, namespace: object) -> bool:
        return id(namespace) in self._globals

    def had(self, value: object) -> bool:
        return any(item is value for items in self._held.values() for item in items) or any(
            item is value or (isinstance(item, LAZY_IMPORT) and now.get(name) is value)
            for now, before in self._globals.values()
            for name, item in before.items()
        )
