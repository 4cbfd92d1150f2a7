"""What is stored by name: a path that leads to the same object in another process.

A path starts at a module's name, or at an anchor such as "@root" that the caller supplies. Then
each step is one of:

    .name   an attribute        ^name   a closure variable      $name   a function's global
    [key    an item, by repr    =name   a parameter's default   !       an object's class

Following a path reads namespaces directly. It imports nothing and runs no descriptor.
"""

import enum
import functools
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .instances import attributes, is_registered
from .kinds import Gone, Unfit

Path = tuple[str, ...]

MARK = "__autograms_resumable__"  # On a decorator's wrapper: the `Resumable` that it stands for.
_OWNERS = ("@self", "@deps", "@arguments")  # Anchors whose attributes and items have names too.
_SEARCH_LIMIT = 20_000
_PLAIN = (str, int, float, bytes, types.NoneType)

# A class that is defined inside a function has no name outside it. So that such a class can be
# used in `user_globals`, as it often is in tests, the last one stored under each name is noted.
_local_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class Elsewhere(NamedTuple):
    """Stands, outside a turn, for an object that can only be found from the running program."""

    label: str
    path: Path


def body(function: Any) -> Any:
    """The function that our own decorator wraps, so that no path leads through the wrapper."""
    resumable = function.__dict__.get(MARK) if type(function) is types.FunctionType else None
    return resumable.function if resumable and resumable.wrapper is function else function


def label_of(value: Any) -> str:
    """What a function or class is called. It is stored too, and checked on the way back."""
    if isinstance(value, type | types.FunctionType):
        return f"{value.__module__}:{value.__qualname__}"
    return ""


class Names:
    """Finds the path to an object, and the object at a path."""

    def __init__(self, anchors: Mapping[str, object] | None = None) -> None:
        self.anchors = anchors or {}
        self.modules: dict[str, dict[str, Any]] = {}  # These come before `sys.modules`.
        self.resolved: dict[int, tuple[object, str, Path]] = {}
        self._paused: list[tuple[Any, Path]] = []
        self._held: dict[int, Path] | None = None
        self._never: object = None
        self.home = ""
        if (root := body(self.anchors.get("@root"))) is not None:
            self.home = getattr(root, "__globals__", {}).get("__name__", "")
            self.alias(self.home, root)

    def alias(self, module: str, function: Any) -> None:
        """From now on, take `module` to mean the one that `function` was defined in."""
        if hasattr(function := body(function), "__globals__"):
            self.modules[module] = function.__globals__

    def forget(self, never: object) -> None:
        """Drop what was learnt of shared objects, since the program may have rebound them.

        `never` is the conversation's own, and gets no name even if a global holds it.
        """
        self._never = never
        self.resolved = {i: r for i, r in self.resolved.items() if isinstance(r[0], type)}
        self._paused, self._held = [], None

    def add_paused(self, function: Any, path: Path = ()) -> Path:
        """Name a paused function. From then on what it holds directly is stored by name too."""
        if not path:
            is_root = function is self.anchors.get("@root")
            path = ("@root",) if is_root else self.path_of_code(function)
        self._paused.append((function, path))
        self._held = None
        return path

    def held(self, value: object) -> Path | None:
        """The path to `value`, if an anchor or a paused function holds it directly."""
        if value is self._never:
            return None
        if known := self.resolved.get(id(value)):
            return known[2]
        if self._held is None:
            self._held = self._index()
        return self._held.get(id(value))

    def _index(self) -> dict[int, Path]:
        index: dict[int, Path] = {}  # A later entry replaces an earlier: the surest names are last.
        seen = set()
        for function, path in reversed(self._paused):
            scope = body(function).__globals__
            if id(scope) not in seen:
                seen.add(id(scope))
                module = scope.get("__name__", "")
                start, step = ((module,), ".") if self._namespace(module) is scope else (path, "$")
                index.update({id(v): (*start, step + k) for k, v in scope.copy().items()})
        for function, path in reversed(self._paused):
            module = body(function).__globals__.get("__name__", "")
            for step, value in _children(function):
                by_module = step[0] == "$" and self._namespace(module) is body(function).__globals__
                index[id(value)] = (module, "." + step[1:]) if by_module else (*path, step)
        for anchor in _OWNERS:
            if (owner := self.anchors.get(anchor)) is not None:
                for holder, start in ((type(owner), (anchor, "!")), (owner, (anchor,))):
                    index.update({id(v): (*start, step) for step, v in _children(holder)})
        index.update({id(value): (anchor,) for anchor, value in self.anchors.items()})
        return index

    def path_of_singleton(self, value: object) -> Path | None:
        """The path to an object that its own class's module holds, such as `os.environ`."""
        for cls in type(value).__mro__[:-1]:
            for name, item in list((self._namespace(cls.__module__) or {}).items()):
                if item is value and cls.__module__ != "builtins":
                    return cls.__module__, "." + name
        return None

    def path_of_code(self, value: Any, *, strict: bool = True) -> Path:
        """The path to a module, function or class. Unless `strict`, a class need not have one."""
        if isinstance(value, types.ModuleType):
            if sys.modules.get(value.__name__) is value:
                return (value.__name__,)
            return self.held(value) or self._refuse(f"the module {value.__name__}")
        name = value.__qualname__
        owner = getattr(value, "__objclass__", value)
        path: Path = (owner.__module__ or "", *("." + step for step in name.split(".")))
        with suppress(Gone):
            if self._follow(path) is value:
                return path
        if any(name.startswith(f"{f.__qualname__}.<locals>.") for f, _ in self._paused):
            self._refuse(f"{name}, which is defined inside a paused function")
        if isinstance(value, type):
            _local_classes[label_of(value)] = value
        found = self.held(value)
        if found is None:
            found = next((p for p, _ in self._search(lambda item: item is value)), None)
        if found is None and isinstance(value, type) and (is_registered(value) or not strict):
            found = ()
        return self._refuse(f"{name}, which no name leads to") if found is None else found

    @staticmethod
    def _refuse(what: str) -> Path:
        raise Unfit(what, "Define it at the top of a module, or only after the pause.")

    def resolve(self, label: str, path: Path) -> Any:
        module, _, name = label.partition(":")
        try:
            value = self._follow(path)
            # Its own name may be an alias by now. Any other may have come to mean something else.
            renamed = label and label_of(value).partition(":")[2] != name
            if renamed and _spell(path[1:]) != "." + name:
                raise Gone(f"{_spell(path)} is no longer {name}")
        except Gone:
            value = self._moved(module, name) if label else None
            if value is None:
                if self.anchors or not path or path[0][0] != "@" or label in _local_classes:
                    raise
                return Elsewhere(label, path)
        self.resolved[id(value)] = value, label, path
        return value

    def _moved(self, module: str, name: str) -> Any:
        """Look for a function or class that is not where it was: its module may be renamed."""
        found = [x for _, x in self._search(lambda x: label_of(x).partition(":")[2] == name)]
        if len(found) == 1 and isinstance(found[0], type):
            return found[0]
        # Closures that share a name differ in their values, so only its path tells which is meant.
        if len(found) == 1 and "<" not in name:
            if self._namespace(module) is None:
                self.alias(module, found[0])
            return found[0]
        return _local_classes.get(f"{module}:{name}")

    def _namespace(self, module: str) -> dict[str, Any] | None:
        return self.modules.get(module) or getattr(sys.modules.get(module), "__dict__", None)

    def _follow(self, path: Path) -> Any:
        if not path:
            raise Gone("a class that was defined inside a function is not defined in this process")
        start, *steps = path
        value: Any
        if start in self.anchors:
            value = self.anchors[start]
        elif start in sys.modules and not steps:
            value = sys.modules[start]
        elif steps and (scope := self._namespace(start)) is not None:
            if (name := steps.pop(0)[1:]) not in scope:
                raise Gone(f"the module {start} no longer has {name!r}")
            value = scope[name]
        elif start.startswith("@"):
            raise Gone(f"this turn has no {start[1:]}")
        else:
            raise Gone(f"the module {start} is not imported: import it when the program starts")
        for step in steps:
            value = _step(value, step, path)
        return value

    def _search(self, wanted: Callable[[Any], bool]) -> Iterator[tuple[Path, Any]]:
        """Look through all that the program can reach, nearest first."""
        queue: deque[tuple[Any, Path]] = deque(self._paused)
        queue += [(self.anchors[a], (a,)) for a in ("@root", *_OWNERS) if a in self.anchors]
        seen: dict[int, object] = {}
        modules = list(self.modules.items())
        while (queue or modules) and len(seen) < _SEARCH_LIMIT:
            if not queue:
                module, scope = modules.pop()
                queue += [(value, (module, "." + name)) for name, value in scope.copy().items()]
                continue
            value, path = queue.popleft()
            if id(value) not in seen and type(value) not in _PLAIN:
                seen[id(value)] = value
                if wanted(value):
                    yield path, value
                if len(queue) < _SEARCH_LIMIT:
                    queue += [(child, (*path, step)) for step, child in _children(value)]


def _spell(path: Sequence[str]) -> str:
    return "".join(path)


def _unwrap(attribute: Any) -> Any:
    if type(attribute) in (staticmethod, classmethod):
        return attribute.__func__
    return attribute.fget if type(attribute) is property else attribute


def _step(value: Any, step: str, path: Path) -> Any:
    with suppress(KeyError):
        if step[0] == "$" and type(value) is types.FunctionType:
            return body(value).__globals__[step[1:]]
        if step[0] == "." and isinstance(value, type):
            return _unwrap(vars(value)[step[1:]])
    for name, child in _children(value):
        if name == step:
            return child
    raise Gone(f"{_spell(path)} is gone")


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    """Each step that leads on from `value`, with where it leads."""
    cls = type(value)
    if cls is types.FunctionType:
        yield from _function_children(body(value))
    elif issubclass(cls, type):
        yield from (("." + str(k), _unwrap(v)) for k, v in list(vars(value).items()))
        yield from ((f"[{i}", base) for i, base in enumerate(value.__bases__))
    elif issubclass(cls, dict):
        keyed = (str, int, tuple, enum.Enum)
        yield from ((f"[{k!r}", v) for k, v in list(dict.items(value)) if isinstance(k, keyed))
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
    code = function.__code__
    for name in _names_in(code):
        if name in function.__globals__:
            yield "$" + name, function.__globals__[name]
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    for name, default in (defaults | (function.__kwdefaults__ or {})).items():
        yield "=" + name, default
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # An empty cell.
            yield "^" + name, cell.cell_contents


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    nested = [n for c in code.co_consts if isinstance(c, types.CodeType) for n in _names_in(c)]
    return tuple(dict.fromkeys([*code.co_names, *nested]))
