"""What is stored by name: code, and the objects that belong to no one conversation."""

import sys
import types
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..._public import PUBLIC_MODULES, find_public, is_ours, public_path
from ..errors import CannotEncode, CannotResolve
from .instances import is_registered
from .paths import Path, children, follow, search, unwrapped

_ROOT = ("", "@root")  # The root needs no label, so it can be renamed.
_OWNERS = ("@self", "@deps", "@arguments")  # Anchors whose attributes and items have names too.

# A class that is defined inside a function has no name outside it. So that such a class can be
# used in `user_globals`, as it often is in tests, the last one stored under each name is noted.
_local_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class UnresolvedReference(NamedTuple):
    """Stands, outside a turn, for an object that can only be found from the running program."""

    label: str
    path: Path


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
        self._before: dict[int, Sequence[object]] = {}
        self._never: object = None
        for anchor in _OWNERS:
            if anchor in anchors:
                self.note(unwrapped(anchors[anchor]))

    def alias(self, module: str, function: Any) -> None:
        """From now on, take `module` to mean the one that `function` was defined in."""
        if hasattr(function := unwrapped(function), "__globals__"):
            self._modules = {**self._modules, module: function.__globals__}

    def note(self, holder: object) -> None:
        """Remember what a function or an anchor holds before the program has run on it."""
        before = self._before
        if id(holder) in before:
            return
        if type(holder) is not types.FunctionType:
            before[id(holder)] = [holder, *(value for _, value in children(holder))]
            return
        if id(namespace := holder.__globals__) not in before:
            before[id(namespace)] = tuple(namespace.values())
        held: list[object] = [holder]
        before[id(holder)] = held
        held += (*(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values())
        for cell in holder.__closure__ or ():
            try:
                held.append(cell.cell_contents)
            except ValueError:  # An empty cell.
                continue

    def forget(self, never: object) -> None:
        """Drop what was learnt of shared objects, since the program may have rebound them.

        `never` is the conversation's own, and gets no name even if a global holds it.
        """
        self._never = never
        self._resolved = {i: r for i, r in self._resolved.items() if isinstance(r[0], type)}
        self._paused, self._held = (), None

    def add_paused(self, function: Any) -> Path:
        """Give a paused function's label and path. What it holds is now stored by name too."""
        name = _ROOT if function is self.anchors.get("@root") else self.name_of_code(function)
        self._paused, self._held = (*self._paused, (function, name[1:])), None
        return name

    def find_paused(self, name: Path) -> Any:
        """The function that `add_paused` named so."""
        if name == _ROOT and "@root" in self.anchors:
            return self.anchors["@root"]
        function = self.resolve(name[0], name[1:])
        self._paused += ((function, name[1:]),)
        return function

    def add_receiver(self, value: object) -> None:
        """Name an object that a method or `+=` is about to change, if it lies in shared data.

        The program has no variable for it, so it could not fetch it again after the pause.
        """
        if self.held(value) is None:
            starts = [(child, path) for child, path in self._holdings() if self._was_there(child)]
            for item, path in search(starts, code=False):
                if item is value:
                    self._resolved[id(value)] = value, path
                    return

    def held(self, value: object) -> Path | None:
        """The path to `value`, if an anchor or a paused function holds it directly."""
        if known := self._resolved.get(id(value)):
            return known[1]
        if self._held is None:
            self._held = {id(item): path for item, path in self._holdings()}
            self._held.update({id(item): (anchor,) for anchor, item in self.anchors.items()})
        return None if value is self._never else self._held.get(id(value))

    def shared(self, value: object) -> Path | None:
        """Like `held`, for data: what the program has only just put there is still its own.

        Otherwise `self.last_order = order` would give it the next user's order after the pause.
        """
        path = self.held(value)
        known = path and (id(value) in self._resolved or "!" in path or self._was_there(value))
        return path if known else None

    def _was_there(self, value: object) -> bool:
        return any(item is value for items in self._before.values() for item in items)

    def _holdings(self) -> Iterator[tuple[Any, Path]]:
        """The surest names come last."""
        for function, path in reversed(self._paused):
            namespace = unwrapped(function).__globals__
            module = namespace.get("__name__", "")
            by_module = self._namespace(module) is namespace
            for step, value in children(function):
                is_global = by_module and step[0] == "$"
                yield value, (module, "." + step[1:]) if is_global else (*path, step)
        for anchor in _OWNERS:
            if (owner := self.anchors.get(anchor)) is not None:
                for holder, start in ((type(owner), (anchor, "!")), (owner, (anchor,))):
                    yield from ((value, (*start, step)) for step, value in children(holder))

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

    def name_of_code(self, value: Any) -> Path:
        """The label and the path of a module, function or class."""
        if not is_ours(label_of(value).partition(":")[0]):
            return label_of(value), *self._path_of_code(value)
        if path := public_path(value):
            return "", *path
        if isinstance(value, type) and issubclass(value, BaseException):
            # A private error is met only as the `__context__` of a public one.
            return self.name_of_code(value.__base__)
        raise CannotEncode(f"the library's private {value.__qualname__}")

    def _path_of_code(self, value: Any) -> Path:
        """The path to a module, function or class. Outside a turn, a class need not have one."""
        if isinstance(value, types.ModuleType):
            if sys.modules.get(value.__name__) is value:
                return (value.__name__,)
            return self.held(value) or self._refuse(f"the module {value.__name__}")
        name = value.__qualname__
        owner = getattr(value, "__objclass__", value)
        path: Path = (owner.__module__ or "", *("." + step for step in name.split(".")))
        with suppress(CannotResolve):
            if self._follow(path) is value:
                return path
        if any(name.startswith(f"{f.__qualname__}.<locals>.") for f, _ in self._paused):
            self._refuse(f"{name}, which is defined inside a paused function")
        found = self.held(value)
        if found is None:
            found = next((path for item, path in self._reachable() if item is value), None)
        if isinstance(value, type) and (
            found is not None or not self.anchors or is_registered(value)
        ):
            _local_classes[label_of(value)] = value
            return found or ()
        return found or self._refuse(f"{name}, which no name leads to")

    @staticmethod
    def _refuse(what: str) -> Path:
        raise CannotEncode(
            what, "Give it a name at the top of a module, or make it only after the pause."
        )

    def resolve(self, label: str, path: Path) -> Any:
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
            value = namespace[name]
        elif start.startswith("@"):
            raise CannotResolve(f"this turn has no {start[1:]}")
        else:
            raise CannotResolve(
                f"the module {start} is not imported: import it when the program starts"
            )
        for step in steps:
            value = follow(value, step, path)
        return value

    def _reachable(self) -> Iterator[tuple[Any, Path]]:
        anchors = [(self.anchors[a], (a,)) for a in ("@root", *_OWNERS) if a in self.anchors]
        near = dict[int, object]()
        for value, path in search([*self._paused, *anchors], code=True):
            near[id(value)] = value
            yield value, path
        scopes = list(self._modules.items())
        starts = [(v, (m, "." + k)) for m, namespace in scopes for k, v in namespace.copy().items()]
        yield from (found for found in search(starts, code=True) if id(found[0]) not in near)
