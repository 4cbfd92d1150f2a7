"""What is stored by name: code, and the objects that belong to no one conversation."""

import functools
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from .._code import is_program_code
from .._errors import CannotEncode, CannotResolve, TurnError
from .._public import PUBLIC_MODULES, find_public, is_ours, public_path
from .._wrappers import without_decorators, without_our_decorator, without_tool
from .contents import NAME_IT, container_class, fingerprint, is_data, is_table, kind_of
from .instances import is_registered
from .kinds import FUNCTION_STEP, StoredTool, own_label
from .paths import (
    EQUAL,
    NO_STEP,
    SAME_DEPS,
    Baseline,
    Path,
    children,
    follow,
    former_names,
    global_in,
    is_a,
    is_called,
    label_of,
    members,
    own_path,
    remembered,
    search,
    split_mark,
    unmarked,
)

# MERGED _resume/values/places: The places that a path can start from, and the ways on from them.

OWNERS = ("@self", "@deps", "@arguments")  # Anchors whose attributes and items have names too.

# The name of the root's module, and the namespaces that come before those in `sys.modules`.
RootModule = tuple[str, Mapping[str, dict[str, Any]]]


def module_of(root: object) -> RootModule:
    namespace = getattr(without_our_decorator(root), "__globals__", None)
    return (name := namespace.get("__name__", ""), {name: namespace}) if namespace else ("", {})


def _is_the_programs(module: str, root_module: str) -> bool:
    file = None
    with suppress(AttributeError):  # Not by `getattr`, which would make a lazy module load.
        file = object.__getattribute__(sys.modules.get(module), "__file__")
    return is_program_code(module, file, root_module)


@functools.lru_cache(maxsize=8)
def _modules_of_the_program(root_module: str, imported: tuple[str, ...]) -> list[str]:
    modules = (module for module in imported if _is_the_programs(module, root_module))
    return sorted(modules, key="__main__".__eq__)


class Places:
    """The modules, and the `anchors`: other objects that a path may start from, such as "@root"."""

    def __init__(self, anchors: Mapping[str, object], root_module: RootModule) -> None:
        self.anchors, (self.root_module, self._modules) = anchors, root_module
        self._paused: tuple[tuple[Any, Path], ...] = ()  # The paused functions, with their paths.
        self.searches: dict[object, list[Any]] = {}  # May be shared, while no program runs.

    def alias(self, module: str, function: Any) -> None:
        """From now on, take `module` to mean the one that `function` was defined in."""
        if hasattr(function := without_our_decorator(function), "__globals__"):
            self._modules = {**self._modules, module: function.__globals__}

    def module_named(self, namespace: dict[str, Any]) -> str | None:
        """The name by which a path can start in `namespace`."""
        name = namespace.get("__name__", "")
        return name if self._namespace(name) is namespace else None

    def _namespace(self, module: str) -> dict[str, Any] | None:
        return self._modules.get(module) or getattr(sys.modules.get(module), "__dict__", None)

    def leads_to(self, path: Path, value: object) -> bool:
        with suppress(CannotResolve):
            return self._follow(path) is value
        return False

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
                heirs = {n: x for n, x in namespace.copy().items() if name in former_names(x)}
                if len({id(without_tool(x)) for x in heirs.values()}) != 1:
                    raise CannotResolve(f"the module {start} no longer has {name!r}")
                name = next(iter(heirs))  # Any later one is an alias, or a tool made of it.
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

    def _reachable(
        self, skip: Callable[[object], bool] = lambda _: False
    ) -> Iterator[tuple[Any, Path]]:
        anchors = [(self.anchors[a], (a,)) for a in ("@root", *OWNERS) if a in self.anchors]
        near = dict[int, object]()
        for value, path in search([*self._paused, *anchors], skip):
            near[id(value)] = value
            yield value, path
        scopes = list(self._modules.items())
        starts = [(v, (m, "." + k)) for m, namespace in scopes for k, v in namespace.copy().items()]
        yield from (found for found in search(starts, skip) if id(found[0]) not in near)

    def _is_far(self, value: Any) -> bool:
        if own_label(value):
            return False
        code = value if isinstance(value, type | types.FunctionType) else type(value)
        module = str(code.__module__)
        if code is not value and not is_ours(module):
            return is_table(value)
        return not _is_the_programs(module, self.root_module)

    def _global_with(self, value: object) -> Path | None:
        """The path to `value`, if any of the program's modules has it as a global."""
        for module in _modules_of_the_program(self.root_module, tuple(sys.modules)):
            for name, item in (self._namespace(module) or {}).copy().items():
                if item is value:
                    return module, "." + name
        return None

    def outer_function(self, function: types.FunctionType) -> Any:
        """A function that has a name, and that `function` is written inside; or None."""
        name, namespace = function.__code__.co_qualname, function.__globals__
        top, is_nested, _ = name.partition(".<locals>.")
        outers = [outer for outer, _ in self._paused]
        if is_nested and (module := self.module_named(namespace)):
            with suppress(CannotResolve):
                outers.append(self._follow((module, *("." + step for step in top.split(".")))))
        for outer in outers:
            inner = without_decorators(outer)
            is_here = type(inner) is types.FunctionType and inner.__globals__ is namespace
            if is_here and name.startswith(f"{inner.__code__.co_qualname}.<locals>."):
                return outer
        return None

    def formerly_called(self, name: str, label: str) -> list[Any]:
        """Return the functions among `code_beside(label)` whose `was=` has `name`."""
        return [x for x in self.code_beside(label) if name in former_names(x)]

    def code_beside(self, label: str) -> list[Any]:
        """The classes, functions and methods in the module of `label`, and in the root's."""
        modules = label.partition(":")[0], self.root_module
        if modules in self.searches:
            return self.searches[modules]
        found = [x for module in modules for x in (self._namespace(module) or {}).copy().values()]
        classes = [x for x in found if is_a(x, type) and not is_ours(x.__module__)]
        found += [x for cls in classes for _, x in children(cls)]
        found = list(map(without_tool, found))
        code = {id(x): x for x in found if is_a(x, type | types.FunctionType)}
        return self.searches.setdefault(modules, list(code.values()))


# MERGED _resume/values/pins: Stores a shared object as its path, and finds it again in a later turn.
#
# That is the very object, if this process remembers it. Otherwise it is the object at the path, if
# the marks on the way agree. Where they do not, the copy stands in, if one was stored.

MAYBE_THERE = "?"  # The label of a name that need not lead anywhere. It is then None.


class Pin(NamedTuple):
    """A shared object, and what is stored for it."""

    value: object
    stored: Path  # With its marks.
    has_copy: bool = False

    @property
    def path(self) -> Path:
        return unmarked(self.stored)

    @property
    def is_checked(self) -> bool:
        """Whether only an equal object will do in its place."""
        return len(self.stored) > 1 and self.stored[-2].startswith(EQUAL)

    @property
    def is_lost(self) -> bool:
        """Whether it was no longer at its path."""
        return len(self.stored) > 1 and split_mark(self.stored[-2])[0] == EQUAL


class Pins(Places):
    """The shared objects of one turn."""

    deps_are_per_call: bool = True  # If not, they are this conversation's own in every turn.

    def __init__(self, anchors: Mapping[str, object], root_module: RootModule) -> None:
        super().__init__(anchors, root_module)
        self.pins: dict[int, Pin] = {}  # For the stop that is being stored, by id.
        self.earlier: dict[int, Pin] = {}  # What this turn has stored or found before that.
        self.other_deps = ""  # An attribute of deps that is not the one that the program holds.

    def marked(self, value: object, path: Path, *, is_checked: bool) -> Path:
        """What is stored for `value`. A `path` that no longer leads to it is of use to no one."""
        try:
            if (way := self._way(path))[-1] is not value:
                raise CannotResolve
        except CannotResolve:
            last = f"{EQUAL} {path[-1]}"  # No object has this fingerprint.
            return *path[:-1], last, self._mark(value, path)
        steps = list(path)
        for end, item in enumerate(way[1:], 1):
            is_in_list = container_class(type(way[end - 1])) in (list, tuple, deque)
            if (is_in_list and path[end][0] == "[") or (is_checked and end == len(path) - 1):
                steps[end] = f"{EQUAL}{fingerprint(item)} {path[end]}"
            elif end == 1 and path[0] == "@deps" and self.deps_are_per_call and is_data(value):
                steps[end] = f"{SAME_DEPS}{fingerprint(item)} {path[end]}"
        return *steps, self._mark(value, path)

    def moved_to(self, value: object, path: Path) -> Path:
        """`path`, with another index if the row that has `value` has moved within its list."""
        old = self.earlier.get(id(value))
        if (old and old.is_lost) or self.leads_to(path, value):
            return path
        for end in range(len(path) - 1, 1, -1):
            with suppress(CannotResolve):
                if type(rows := self._follow(path[:end])) in (list, deque):
                    for index, row in enumerate(list(rows)):
                        with suppress(CannotResolve):
                            for step in path[end + 1 :]:
                                row = follow(row, step, path)
                            if row is value:
                                return *path[:end], f"[{index}", *path[end + 1 :]
                    break
        return path

    def _mark(self, value: object, path: Path) -> str:
        return remembered.mark(value, self._home(path, is_bound=False), path)

    def marked_as_bound(self, value: object, path: Path) -> Path:
        """For a value that a tool has bound. It stays bound, whatever deps the next turn has."""
        *steps, _ = self.marked(value, path, is_checked=True)
        return *steps, remembered.mark(value, self._home(path, is_bound=True), path)

    def _home(self, path: Path, *, is_bound: bool) -> object:
        """What must be the same in a turn that is given a remembered object.

        Deps may be made anew for each turn, so for them it is the attribute that `path` goes by.
        """
        if is_bound:
            return self.anchors.get("@root")
        if path[0] == "@deps":
            with suppress(CannotResolve):
                return self._follow(path[:2])
        return self.anchors[path[0]] if path[0] in self.anchors else self._namespace(path[0])

    def _way(self, path: Path) -> list[Any]:
        """The object after each step. None stands for a module that it starts in."""
        way = [self.anchors.get(path[0]), self._follow(path[:2])]
        for step in path[2:]:
            way.append(follow(way[-1], step, path))
        return way

    def find_pinned(self, stored: Path, *, has_copy: bool) -> Any:
        """The object that `marked` gave `stored` for."""
        path, known = unmarked(stored), remembered.recall(stored[-1])
        if known and any(known.home is self._home(path, is_bound=x) for x in (False, True)):
            value = known.value
        else:
            value = self._checked(stored[:-1], has_copy=has_copy)
        self.earlier[id(value)] = Pin(value, stored, has_copy)
        return value

    def _checked(self, stored: Path, *, has_copy: bool) -> Any:
        way = self._way(path := unmarked(stored))
        for end, (step, item) in enumerate(zip(stored, way, strict=True), 1):
            mark, _ = split_mark(step)
            if not mark or (mark.startswith(SAME_DEPS) and not self.deps_are_per_call):
                continue
            if mark[len(EQUAL) :] == fingerprint(item):
                continue
            if path[0] == "@deps" and self.deps_are_per_call and not has_copy:
                self.other_deps = spelt(path[:end])
                break
            raise CannotResolve(f"{spelt(path[:end])} is no longer what the program was holding")
        return way[-1]


def is_pinned(stored: Path) -> bool:
    """Whether `Pins.marked` has made this path."""
    return bool(stored) and stored[-1].startswith("#") and " " not in stored[-1]


def spelt(path: Path) -> str:
    """A path as Python would write it."""
    steps = (step + "]" if step.startswith("[") else step for step in unmarked(path))
    return "".join(steps).removeprefix("@")


# MERGED _resume/values/names: What is stored by name: code, and the objects that belong to no one conversation.

__all__ = ["MAYBE_THERE", "Names", "UnresolvedReference"]

_ROOT = ("", "@root")  # The root needs no label, so it can be renamed.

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


class Names(Pins):
    """Finds the path to an object, and the object at a path, during one turn or outside any.

    It remembers the functions that are paused, and what it has resolved, so as to name those again.
    """

    def __init__(
        self, anchors: Mapping[str, object] | None = None, root_module: RootModule = ("", {})
    ) -> None:
        super().__init__(anchors := anchors or {}, root_module)
        self._resolved: dict[int, tuple[object, Path]] = {}
        self._held: dict[int, Path] | None = None
        self.own: Collection[object] = ()  # The conversation's own objects, at the last stop.
        # By id, each part of a copy of shared data: its pin, its state, and what it is a copy of.
        self.copies: dict[int, tuple[Pin, tuple[str, list[Any]], str]] = {}
        # By the ids of its holder and itself, what is stored for a value that a tool has bound.
        self.bound: dict[int, dict[int, UnresolvedReference]] = {}
        self.context_variables: Collection[object] = ()  # Those that an earlier turn had set.
        self.baseline = Baseline()
        self._constants: dict[type, dict[int, Path]] = {}
        self._near: dict[int, Path] | None = None  # What the nearer of two searches has found.
        self._never: object = None
        self.assumed: tuple[str, ...] = ()  # Anchors that are not at hand, and are taken on trust.
        for anchor in OWNERS:
            if anchor in anchors:
                self.baseline.note(without_our_decorator(anchors[anchor]))

    def forget(self, never: object) -> None:
        """Drop what was learnt of shared objects, since the program may have rebound them.

        `never` is the conversation's own, and gets no name even if a global holds it.
        """
        self._never = never
        self.earlier |= {i: pin for i, pin in self.pins.items() if i not in self.copies}
        self.pins, self.bound = {}, {}
        self._resolved = {i: r for i, r in self._resolved.items() if isinstance(r[0], type)}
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
        function = without_tool(self.resolve(name[0], name[1:]))
        self._paused += ((function, name[1:]),)
        return function

    def path_of_paused(self, function: object) -> Path | None:
        return next((path for paused, path in self._paused if paused is function), None)

    def pin_client(self, value: object, path: Path) -> None:
        """Store `value` by this path. It is not remembered: of a connection, the newest is best."""
        self.pins[id(value)] = Pin(value, path)

    def is_own_root(self, value: object) -> bool:
        return value is self._never

    def is_named(self, value: object) -> bool:
        """Whether it is stored apart from any copy that holds it."""
        return id(value) in self.pins or self.shared(value) is not None

    def is_whole(self, path: Path) -> bool:
        """Whether `path` leads to a global, or to an attribute of an anchor, module or class."""
        is_variable = len(path) == 2 or path[-1][0] in "^$="
        return is_variable or is_a(self._follow(path[:-1]), type | types.ModuleType)

    def can_make(self, value: object) -> bool:
        """Whether this is a closure, a partial or the like, which need not have a name."""
        return type(value) is types.FunctionType or kind_of(value) is not None

    def path_within(self, pin: Pin, part: object) -> Path:
        """The path to a part of a pinned object."""
        found = (path for x, path in search([(pin.value, pin.path)], callable) if x is part)
        return next(found, (*pin.path, NO_STEP))

    def path_in_the_program(self, value: object) -> Path | None:
        """The path to `value`, if the program's own code or modules have it."""
        return self._path_nearby(value) or self._global_with(value)

    def known_path(self, value: Any) -> Path | None:
        """The path to `value`, if it has one however the program came by it."""
        if isinstance(value, type | types.ModuleType):
            with suppress(CannotEncode):
                return self.name_of_code(value)[1:] or None
        return self.shared(value)

    def is_newly_set(self, path: Path) -> bool:
        """Whether this turn has set the global, or the anchor's attribute, that `path` goes by."""
        is_watched = self.baseline.watches(self._namespace(path[0])) or path[0] in self.anchors
        if not is_watched or len(path) < 2 or path[1] in ("!", ".__dict__"):
            return False
        is_unread = is_table(self.anchors.get(path[0]))
        return not (is_unread or self.baseline.had(self._follow(path[:2])))

    def held(self, value: object) -> Path | None:
        """The path to `value`, if an anchor or a paused function holds it directly."""
        if known := self._resolved.get(id(value)):
            return known[1]
        return None if value is self._never else self._held_paths().get(id(value))

    def _held_paths(self) -> dict[int, Path]:
        if self._held is None:
            self._held = {id(item): path for item, path in self._holdings()}
            self._held.update({id(item): (anchor,) for anchor, item in self.anchors.items()})
        return self._held

    def ids_with_paths(self) -> set[int]:
        """The ids of all that is pinned, or that `held` may have a path to."""
        return {*self._resolved, *self.pins, *self._held_paths()}

    def shared(self, value: object) -> Path | None:
        """Like `held`, for data: what the program has only just put there is still its own."""
        path = self.held(value)
        known = path and (id(value) in self._resolved or "!" in path or self.baseline.had(value))
        return path if known else None

    def _holdings(self) -> Iterator[tuple[Any, Path]]:
        """The surest names come last."""
        for function, path in reversed(self._paused):
            module = self.module_named(without_our_decorator(function).__globals__)
            for step, value in children(function):
                yield (
                    value,
                    (module, "." + step[1:]) if module and step[0] == "$" else (*path, step),
                )
        for anchor in OWNERS:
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
        return self.held(value) or self.constants_of(type(value)).get(id(value))

    def constants_of(self, cls: type) -> dict[int, Path]:
        """By id, the paths to those instances of `cls` that it or its module has."""
        if cls not in self._constants:
            module, steps = cls.__module__, ("." + step for step in cls.__qualname__.split("."))
            places = [((module,), self._namespace(module) or {}), ((module, *steps), vars(cls))]
            self._constants[cls] = {
                id(item): (*start, "." + name)
                for start, namespace in places
                for name, item in list(namespace.items())
                if type(item) is cls and not is_ours(module)
            }
        return self._constants[cls]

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
        for path in (own := own_path(value), (*own, FUNCTION_STEP)):
            if self.leads_to(path, value):
                return path
        if any(name.startswith(f"{f.__qualname__}.<locals>.") for f, _ in self._paused):
            self._refuse(f"{name}, which is defined inside a paused function")
        found = self.held(value) or self._path_nearby(value)
        if found is None and far:
            found = next((path for item, path in self._reachable() if item is value), None)
        if isinstance(value, type) and (
            found is not None or not self.anchors or is_registered(value)
        ):
            _local_classes[label_of(value)] = value
            return found or ()
        return found or self._refuse(f"{name}, which no name leads to")

    def _path_nearby(self, value: object) -> Path | None:
        if self._near is None:
            self._near = {id(x): path for x, path in reversed([*self._reachable(self._is_far)])}
        found = self._near.get(id(value))
        return found if found and self.leads_to(found, value) else None

    def name_of_tool(self, value: Any) -> Path | None:
        """The label and the path of a tool or toolset, if the program keeps it anywhere."""
        function = without_tool(value)
        if (label := label_of(function)) and self.leads_to(own_path(function), value):
            return label, *own_path(function)
        path = self.path_of_other(value) or self._global_with(value) or self._path_nearby(value)
        if path is None or (isinstance(value, StoredTool) and self.is_newly_set(path)):
            return None
        is_an_item = any("[" in step for step in path)
        return f":{own_label(value)}" if is_an_item else "", *path

    def lasting_name(self, value: Any) -> Path | None:
        """The label and the path of code, or of an object that the program keeps for everyone."""
        label, path = "", Path()
        if isinstance(value, type | types.FunctionType):
            with suppress(CannotEncode):
                label, path = (name := self.name_of_code(value))[0], name[1:]
        else:
            # What a factory has made is held by the root, or by the functions that it calls.
            root = self.anchors["@root"]
            reached = search(
                [(root, ("@root",))], lambda x: x is not root and self._is_no_helper(x)
            )
            near = (path for x, path in reached if x is value)
            path = self.path_of_other(value) or self._global_with(value) or next(near, ())
        # What an undecorated root held at first is not known.
        is_lasting = path and (path[0] == "@root" or not self.is_newly_set(path))
        return (label, *path) if is_lasting else None

    def _is_no_helper(self, value: object) -> bool:
        return type(value) is not types.FunctionType or self._is_far(value)

    @staticmethod
    def _refuse(what: str) -> Path:
        raise CannotEncode(what, NAME_IT)

    def resolve(self, label: str, path: Path) -> Any:
        if label == MAYBE_THERE:
            with suppress(CannotResolve):
                if is_pinned(path):
                    return self.find_pinned(path, has_copy=True)
                return self._follow(path) if path == unmarked(path) else None
            return None
        module, _, name = label.partition(":")
        try:
            if is_pinned(path):
                return self.find_pinned(path, has_copy=False)
            value = self._follow(path)
            # Its own name may be an alias by now. Any other may have come to mean something else.
            renamed = label and not is_called(value, name)
            if renamed and "".join(path[1:]) != "." + name:
                raise CannotResolve(f"{''.join(path)} is no longer {name}")
        except CannotResolve:
            value = self._moved(module, name) if label else None
            if value is None:
                if not path or path[0][0] != "@" or (self.anchors and path[0] not in self.assumed):
                    raise
                return UnresolvedReference(label, path)
        self._resolved[id(value)] = value, path
        if not label and len(path) > 1:
            self.earlier[id(value)] = Pin(value, unmarked(path))
        return value

    def _moved(self, module: str, name: str) -> Any:
        """Look for a function or class that is not where it was: its module may be renamed."""
        if (key := (name, *(path for _, path in self._paused))) not in self.searches:
            reached = self._reachable(lambda x: is_ours(label_of(x).partition(":")[0]))
            self.searches[key] = [
                x for x, path in reached if is_called(x, name) and path[-1] != FUNCTION_STEP
            ]
        # What `@tool` has decorated is found as the tool, so that its `approve` is not lost.
        found = [x for x in self.searches[key] if label_of(x)] or self.searches[key]
        if len(found) == 1 and isinstance(found[0], type):
            return found[0]
        # Closures that share a name differ in their values, so only its path tells which is meant.
        if len(found) == 1 and "<" not in name:
            if self._namespace(module) is None:
                self.alias(module, without_tool(found[0]))
            return found[0]
        return _local_classes.get(f"{module}:{name}")
