"""What is stored by name: code, and the objects that belong to no one conversation."""

import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from ..._errors import TurnError
from ..._public import PUBLIC_MODULES, find_public, is_ours, public_path
from ..._user_code import is_library
from ..errors import CannotEncode, CannotResolve
from .baseline import Baseline
from .functions import NAME_IT
from .instances import is_registered
from .paths import (
    TABLE_SIZE,
    Path,
    children,
    follow,
    global_in,
    is_wider,
    members,
    search,
    unwrapped,
)
from .rows import is_forgotten, marked

_ROOT = ("", "@root")  # The root needs no label, so it can be renamed.
_OWNERS = ("@self", "@deps", "@arguments")  # Anchors whose attributes and items have names too.
MAYBE_THERE = "?"  # The label of a name that need not lead anywhere. It is then None.

# A class that is defined inside a function has no name outside it. So that such a class can be
# used in `user_globals`, as it often is in tests, the last one stored under each name is noted.
_local_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class UnresolvedReference(NamedTuple):
    """Stands, outside a turn, for an object that can only be found from the running program."""

    label: str
    path: Path

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        """It is callable, so that it can stand for the function in a `partial` or a method."""
        raise TurnError(f"{self.label or ''.join(self.path)} can only be called in a turn.")


def label_of(value: Any) -> str:
    """What a function or class is called. It is stored too, and checked on the way back."""
    if isinstance(value, type | types.FunctionType):
        return f"{value.__module__}:{value.__qualname__}"
    return ""


# The name of the root's module, and the namespaces that come before those in `sys.modules`.
RootModule = tuple[str, Mapping[str, dict[str, Any]]]


def module_of(root: object) -> RootModule:
    namespace = getattr(unwrapped(root), "__globals__", None)
    return (name := namespace.get("__name__", ""), {name: namespace}) if namespace else ("", {})


class Names:
    """Finds the path to an object, and the object at a path, during one turn or outside any.

    `anchors` are the objects that a path may start from besides modules, such as "@root". It also
    remembers the functions that are paused, and what it has resolved, so as to name those again.
    """

    def __init__(
        self, anchors: Mapping[str, object] | None = None, root_module: RootModule = ("", {})
    ) -> None:
        self.anchors = anchors = anchors or {}
        self.root_module, self._modules = root_module
        self._resolved: dict[int, tuple[object, Path]] = {}
        self._paused: tuple[tuple[Any, Path], ...] = ()
        self._held: dict[int, Path] | None = None
        self.with_copies: dict[int, tuple[object, Path]] = {}
        self._earlier: dict[int, tuple[object, Path]] = {}
        self.baseline = Baseline()
        self._constants: dict[type, dict[int, Path]] = {}
        self._near: dict[int, Path] | None = None  # What the nearer of two searches has found.
        self._never: object = None
        for anchor in _OWNERS:
            if anchor in anchors:
                self.baseline.note(unwrapped(anchors[anchor]))

    def alias(self, module: str, function: Any) -> None:
        """From now on, take `module` to mean the one that `function` was defined in."""
        if hasattr(function := unwrapped(function), "__globals__"):
            self._modules = {**self._modules, module: function.__globals__}

    def forget(self, never: object) -> None:
        """Drop what was learnt of shared objects, since the program may have rebound them.

        `never` is the conversation's own, and gets no name even if a global holds it.
        """
        self._never = never
        if self._resolved or self.with_copies:
            self._earlier |= self._resolved | self.with_copies
            self._resolved = {i: r for i, r in self._resolved.items() if isinstance(r[0], type)}
            self.with_copies = {}
        self._paused, self._held, self._near = (), None, None

    def add_paused(self, function: Any) -> Path:
        """Give a paused function's label and path. What it holds is now stored by name too."""
        name = _ROOT if function is self.anchors.get("@root") else self.name_of_code(function)
        self._paused, self._held = (*self._paused, (function, name[1:])), None
        self._near = None
        return name

    def find_paused(self, name: Path) -> Any:
        """The function that `add_paused` named so."""
        if name == _ROOT and "@root" in self.anchors:
            return self.anchors["@root"]
        function = self.resolve(name[0], name[1:])
        self._paused += ((function, name[1:]),)
        return function

    def pin(self, value: object, path: Path, *, is_data: bool, or_copy: bool) -> None:
        """Store `value` by this path, whatever other names it has.

        With `or_copy`, a copy is stored too, for a process that does not remember the object.
        An attribute that is not data, such as a connection, is not remembered: the newest is best.
        """
        for end in range(2, len(path)):
            if path[end][0] in ("[." if is_data else "["):
                container, item = self._follow(path[:end]), self._follow(path[: end + 1])
                if not is_wider(item, TABLE_SIZE):  # An old table must not be kept alive.
                    path = (*path[:end], marked(path[end], container, item), *path[end + 1 :])
        (self.with_copies if or_copy else self._resolved)[id(value)] = value, path

    def leads_to(self, path: Path, value: object) -> bool:
        with suppress(CannotResolve):
            return self._follow(path) is value
        return False

    def earlier_path(self, value: object) -> Path | None:
        """The path that `value` was stored by at the last stop, if that still leads to it."""
        _, path = self._earlier.get(id(value), (None, ()))
        return path if path and self.leads_to(path, value) else None

    def known_path(self, value: Any) -> Path | None:
        """The path to `value`, if it has one however the program came by it."""
        if isinstance(value, type | types.ModuleType):
            with suppress(CannotEncode):
                return self.name_of_code(value)[1:] or None
        return self.shared(value)

    def module_named(self, namespace: dict[str, Any]) -> str | None:
        """The name by which a path can start in `namespace`."""
        name = namespace.get("__name__", "")
        return name if self._namespace(name) is namespace else None

    def is_newly_set(self, path: Path) -> bool:
        """Whether this turn has set the global, or the anchor's attribute, that `path` goes by."""
        is_watched = self.baseline.watches(self._namespace(path[0])) or path[0] in self.anchors
        if not is_watched or len(path) < 2 or path[1] in ("!", ".__dict__"):
            return False
        is_table = is_wider(self.anchors.get(path[0]), TABLE_SIZE)
        return not (is_table or self.baseline.had(self._follow(path[:2])))

    def held(self, value: object) -> Path | None:
        """The path to `value`, if an anchor or a paused function holds it directly."""
        if known := self._resolved.get(id(value)):
            return known[1]
        if self._held is None:
            self._held = {id(item): path for item, path in self._holdings()}
            self._held.update({id(item): (anchor,) for anchor, item in self.anchors.items()})
        return None if value is self._never else self._held.get(id(value))

    def shared(self, value: object) -> Path | None:
        """Like `held`, for data: what the program has only just put there is still its own."""
        path = self.held(value)
        known = path and (id(value) in self._resolved or "!" in path or self.baseline.had(value))
        return path if known else None

    def _holdings(self) -> Iterator[tuple[Any, Path]]:
        """The surest names come last."""
        for function, path in reversed(self._paused):
            module = self.module_named(unwrapped(function).__globals__)
            for step, value in children(function):
                yield (
                    value,
                    (module, "." + step[1:]) if module and step[0] == "$" else (*path, step),
                )
        for anchor in _OWNERS:
            if (owner := self.anchors.get(anchor)) is not None:
                for holder, start in ((type(owner), (anchor, "!")), (owner, (anchor,))):
                    yield from ((value, (*start, step)) for step, value in members(holder))

    def path_of_other(self, value: object) -> Path | None:
        """The path to an object that is not data. Any global will do, `os.environ` for one."""
        if path := self.held(value):
            return path
        modules = [function.__module__ for function, _ in self._paused]
        modules += [cls.__module__ for cls in type(value).__mro__[:-1]]
        modules += [getattr(value, "__module__", "")] if callable(value) else []
        for module in modules:
            for name, item in list((self._namespace(module) or {}).items()):
                if item is value and module != "builtins":
                    return public_path(value) if is_ours(module) else (module, "." + name)
        return None

    def path_of_constant(self, value: object) -> Path | None:
        """The path to an instance, if a paused function, its class or its class's module has it."""
        cls = type(value)
        if cls not in self._constants:
            module, steps = cls.__module__, ("." + step for step in cls.__qualname__.split("."))
            places = [((module,), self._namespace(module) or {}), ((module, *steps), vars(cls))]
            self._constants[cls] = {
                id(item): (*start, "." + name)
                for start, namespace in places
                for name, item in list(namespace.items())
                if type(item) is cls and not is_ours(module)
            }
        return self.held(value) or self._constants[cls].get(id(value))

    def name_of_code(self, value: Any, *, far: bool = True) -> Path:
        """The label and the path of a module, function or class.

        Tables of data and libraries' code are looked through last, and only if `far`.
        """
        if not is_ours(label_of(value).partition(":")[0]):
            return label_of(value), *self._path_of_code(value, far)
        if path := public_path(value):
            return "", *path
        if not isinstance(value, type):  # A user's wrapper, which has taken its function's name.
            return "", *self._path_of_code(value, far)
        if issubclass(value, BaseException):  # Met only as the `__context__` of a public error.
            return self.name_of_code(value.__base__)
        raise CannotEncode(f"the library's private {value.__qualname__}")

    def _path_of_code(self, value: Any, far: bool) -> Path:
        """The path to a module, function or class. Outside a turn, a class need not have one."""
        if isinstance(value, types.ModuleType):
            if sys.modules.get(value.__name__) is value:
                return (value.__name__,)
            return self.held(value) or self._refuse(f"the module {value.__name__}")
        name = value.__qualname__
        owner = getattr(value, "__objclass__", value)
        path: Path = (owner.__module__ or "", *("." + step for step in name.split(".")))
        if self.leads_to(path, value):
            return path
        if any(name.startswith(f"{f.__qualname__}.<locals>.") for f, _ in self._paused):
            self._refuse(f"{name}, which is defined inside a paused function")
        found = self.held(value)
        if found is None:
            if self._near is None:
                self._near = {id(x): path for x, path in reversed([*self._reachable(self._is_far)])}
            found = self._near.get(id(value))
            found = found if found and self.leads_to(found, value) else None
        if found is None and far:
            found = next((path for item, path in self._reachable() if item is value), None)
        if isinstance(value, type) and (
            found is not None or not self.anchors or is_registered(value)
        ):
            _local_classes[label_of(value)] = value
            return found or ()
        return found or self._refuse(f"{name}, which no name leads to")

    def outer_function(self, function: types.FunctionType) -> Any:
        """A function that has a name, and that `function` is written inside; or None."""
        name, namespace = function.__code__.co_qualname, function.__globals__
        top, is_nested, _ = name.partition(".<locals>.")
        outers = [outer for outer, _ in self._paused]
        if is_nested and (module := self.module_named(namespace)):
            with suppress(CannotResolve):
                outers.append(self._follow((module, *("." + step for step in top.split(".")))))
        for outer in outers:
            inner = inspect.unwrap(outer)
            is_here = type(inner) is types.FunctionType and inner.__globals__ is namespace
            if is_here and name.startswith(f"{inner.__code__.co_qualname}.<locals>."):
                return outer
        return None

    @staticmethod
    def _refuse(what: str) -> Path:
        raise CannotEncode(what, NAME_IT)

    def resolve(self, label: str, path: Path) -> Any:
        if label == MAYBE_THERE:
            if any(map(is_forgotten, path)):
                return None
            with suppress(CannotResolve):
                value = self._follow(path)
                self._earlier[id(value)] = value, path
                return value
            return None
        module, _, name = label.partition(":")
        try:
            value = self._follow(path)
            # Its own name may be an alias by now. Any other may have come to mean something else.
            renamed = label and label_of(value).partition(":")[2] != name
            if renamed and "".join(path[1:]) != "." + name:
                raise CannotResolve(f"{''.join(path)} is no longer {name}")
        except CannotResolve:
            value = self._moved(module, name) if label else None
            if value is None:
                if self.anchors or not path or path[0][0] != "@":
                    raise
                return UnresolvedReference(label, path)
        self._resolved[id(value)] = value, path
        return value

    def _moved(self, module: str, name: str) -> Any:
        """Look for a function or class that is not where it was: its module may be renamed."""
        found = [x for x, _ in self._reachable() if label_of(x).partition(":")[2] == name]
        if len(found) == 1 and isinstance(found[0], type):
            return found[0]
        # Closures that share a name differ in their values, so only its path tells which is meant.
        if len(found) == 1 and "<" not in name:
            if self._namespace(module) is None:
                self.alias(module, found[0])
            return found[0]
        return _local_classes.get(f"{module}:{name}")

    def _namespace(self, module: str) -> dict[str, Any] | None:
        return self._modules.get(module) or getattr(sys.modules.get(module), "__dict__", None)

    def _follow(self, path: Path) -> Any:
        if not path:
            raise CannotResolve(
                "a class that was defined inside a function is not defined in this process"
            )
        start, *steps = path
        value: Any
        if start in self.anchors:
            value = self.anchors[start]
        elif start in sys.modules and not steps:
            value = sys.modules[start]
        elif start in PUBLIC_MODULES and steps:
            if (value := find_public(*path)) is None:
                raise CannotResolve(f"this release of autograms-ctx has no {''.join(path)}")
            return value
        elif steps and (namespace := self._namespace(start)) is not None:
            if (name := steps.pop(0)[1:]) not in namespace:
                raise CannotResolve(f"the module {start} no longer has {name!r}")
            value = global_in(namespace, name)
        elif start.startswith("@"):
            raise CannotResolve(f"this turn has no {start[1:]}")
        else:
            raise CannotResolve(
                f"the module {start} is not imported: import it when the program starts"
            )
        for step in steps:
            value = follow(value, step, path)
        return value

    def _is_far(self, value: Any) -> bool:
        code = value if isinstance(value, type | types.FunctionType) else type(value)
        module = code.__module__ or ""
        if code is not value and not is_ours(module):
            return is_wider(value, TABLE_SIZE)
        is_the_programs = module.partition(".")[0] == self.root_module.partition(".")[0]
        return not is_the_programs and is_library(
            getattr(sys.modules.get(module), "__file__", None)
        )

    def _reachable(
        self, skip: Callable[[object], bool] = lambda _: False
    ) -> Iterator[tuple[Any, Path]]:
        anchors = [(self.anchors[a], (a,)) for a in ("@root", *_OWNERS) if a in self.anchors]
        near = dict[int, object]()
        for value, path in search([*self._paused, *anchors], skip):
            near[id(value)] = value
            yield value, path
        scopes = list(self._modules.items())
        starts = [(v, (m, "." + k)) for m, namespace in scopes for k, v in namespace.copy().items()]
        yield from (found for found in search(starts, skip) if id(found[0]) not in near)
