"""The running program as paths see it: where a path can start, and searches for an object's path.

A path starts at a module, or at an *anchor*: an object that the turn supplies under a fixed name.

    @root        the bot's root function      @deps      the turn's deps
    @self        the root method's object     @turn      the turn
    @arguments   what the root is bound to    @memory    the conversation's memory

Outside a turn there are no anchors. This file only finds things. `references.py` decides which
objects are stored by name.
"""

import functools
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._code import is_program_code
from .._errors import CannotResolve
from .._public import PUBLIC_MODULES, find_public, is_ours
from .._wrappers import without_decorators, without_our_decorator, without_tool
from .contents import cell_contents, is_large
from .kinds import FUNCTION_STEP, tool_label
from .paths import (
    LAZY_IMPORT,
    Path,
    children,
    follow,
    former_names,
    global_in,
    is_a,
    is_called,
    label_of,
    search,
)

_OWNERS = ("@self", "@deps", "@arguments")  # The anchors whose attributes and items act as globals.

# The name of the root's module, and by name the namespaces to use in place of `sys.modules`.
RootModule = tuple[str, Mapping[str, dict[str, Any]]]


def module_of(root: object) -> RootModule:
    """Return the module that `root` was defined in, which need not be in `sys.modules`."""
    namespace = getattr(without_our_decorator(root), "__globals__", None)
    return (name := namespace.get("__name__", ""), {name: namespace}) if namespace else ("", {})


class Program:
    """The modules, anchors and paused functions that paths go through, during one turn."""

    def __init__(self, anchors: Mapping[str, object], root_module: RootModule) -> None:
        self.anchors = anchors
        self.root_module, self._modules = root_module
        self.paused: list[tuple[Any, Path]] = []  # Each paused function, with its path.
        # The results of searches for code. Checks that run no program may share this dict.
        self.searches: dict[object, list[Any]] = {}
        # Paths by id. Each index is built on first use, and dropped when `paused` changes.
        self._direct: dict[int, Path] | None = None
        self._nearby: dict[int, Path] | None = None

    def add_paused(self, function: Any, path: Path) -> None:
        self.paused.append((function, path))
        self._direct = self._nearby = None

    def clear_paused(self) -> None:
        self.paused = []
        self._direct = self._nearby = None

    def path_of_paused(self, function: object) -> Path | None:
        return next((path for paused, path in self.paused if paused is function), None)

    # Modules

    def namespace(self, module: str) -> dict[str, Any] | None:
        """Return the globals of the module with that name. Nothing is imported."""
        return self._modules.get(module) or getattr(sys.modules.get(module), "__dict__", None)

    def module_named(self, namespace: dict[str, Any]) -> str | None:
        """Return the module name by which a path can start in `namespace`, if there is one."""
        name = namespace.get("__name__", "")
        return name if self.namespace(name) is namespace else None

    def alias(self, module: str, function: Any) -> None:
        """From now on, take the name `module` to mean the module that `function` was defined in."""
        if hasattr(function := without_our_decorator(function), "__globals__"):
            self._modules = {**self._modules, module: function.__globals__}

    # From a path to its object

    def follow(self, path: Path) -> Any:
        """Return the object at `path`, or raise `CannotResolve`."""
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
        elif steps and (namespace := self.namespace(start)) is not None:
            value = _global_or_renamed(start, namespace, steps.pop(0)[1:])
        elif start.startswith("@"):
            raise CannotResolve(f"this turn has no {start[1:]}")
        else:
            raise CannotResolve(
                f"the module {start} is not imported: import it when the program starts"
            )
        for step in steps:
            value = follow(value, step, path)
        return value

    def leads_to(self, path: Path, value: object) -> bool:
        """Whether the object at `path` is `value` itself."""
        with suppress(CannotResolve):
            return self.follow(path) is value
        return False

    def objects_along(self, path: Path) -> list[Any]:
        """Return one object for each element of `path`. None stands for a module at its start."""
        objects = [self.anchors.get(path[0]), self.follow(path[:2])]
        for step in path[2:]:
            objects.append(follow(objects[-1], step, path))
        return objects

    def is_variable(self, path: Path) -> bool:
        """Whether `path` leads to the whole value of a variable, and not to a part of one.

        A global is a variable, and so is an attribute of an anchor, a module or a class. So `USERS`
        and `deps.db` are variables, but `USERS["ann"]` and `deps.db.rows` are not.
        """
        if len(path) == 2 or path[-1][0] in "^$=":
            return True
        return is_a(self.follow(path[:-1]), type | types.ModuleType)

    # From an object to its path, the cheapest search first

    def direct_paths(self) -> dict[int, Path]:
        """Return, by id, the paths of the anchors and of what they or a paused function hold."""
        if self._direct is None:
            self._direct = {id(item): path for item, path in self._held_directly()}
            self._direct.update({id(item): (anchor,) for anchor, item in self.anchors.items()})
        return self._direct

    def _held_directly(self) -> Iterator[tuple[Any, Path]]:
        """Yield each object with its path. Of several paths to one object, the last is the best."""
        for function, path in reversed(self.paused):
            module = self.module_named(without_our_decorator(function).__globals__)
            for step, value in children(function):
                if module and step[0] == "$":
                    yield value, (module, "." + step[1:])
                else:
                    yield value, (*path, step)
        for anchor in _OWNERS:
            if (owner := self.anchors.get(anchor)) is not None:
                for holder, start in ((type(owner), (anchor, "!")), (owner, (anchor,))):
                    yield from ((value, (*start, step)) for step, value in _members(holder))

    def global_path(self, value: object) -> Path | None:
        """Return the path to `value`, if any of the program's modules has it as a global."""
        for module in _modules_of_the_program(self.root_module, tuple(sys.modules)):
            for name, item in (self.namespace(module) or {}).copy().items():
                if item is value:
                    return module, "." + name
        return None

    def path_from_root(self, value: object) -> Path | None:
        """Return the path to `value`, if the root or a function that it calls holds it directly."""
        root = self.anchors["@root"]

        def is_dead_end(item: object) -> bool:
            return item is not root and (type(item) is not types.FunctionType or self._is_far(item))

        reached = search([(root, ("@root",))], is_dead_end)
        return next((path for item, path in reached if item is value), None)

    def nearby_path(self, value: object) -> Path | None:
        """Search for `value`, but not in libraries' code or in large containers."""
        if self._nearby is None:
            self._nearby = {id(x): path for x, path in reversed([*self._reachable(self._is_far)])}
        found = self._nearby.get(id(value))
        return found if found and self.leads_to(found, value) else None

    def any_path(self, value: object) -> Path | None:
        """Search for `value` in all that the program can reach."""
        return next((path for x, path in self._reachable(lambda _: False) if x is value), None)

    def _reachable(self, skip: Callable[[object], bool]) -> Iterator[tuple[Any, Path]]:
        """Search from the paused functions and the anchors, and then from the root's module."""
        anchors = [(self.anchors[a], (a,)) for a in ("@root", *_OWNERS) if a in self.anchors]
        near = dict[int, object]()
        for value, path in search([*self.paused, *anchors], skip):
            near[id(value)] = value
            yield value, path
        scopes = list(self._modules.items())
        starts = [(v, (m, "." + k)) for m, namespace in scopes for k, v in namespace.copy().items()]
        yield from (found for found in search(starts, skip) if id(found[0]) not in near)

    def _is_far(self, value: Any) -> bool:
        """Whether `value` is a library's code, one of our own objects, or a large container."""
        if tool_label(value):
            return False
        code = value if isinstance(value, type | types.FunctionType) else type(value)
        module = str(code.__module__)
        if code is not value and not is_ours(module):
            return is_large(value)
        return not _is_module_of_the_program(module, self.root_module)

    # Searches for code

    def outer_function(self, function: types.FunctionType) -> Any:
        """Return a function that has a name and that `function` is written inside, or None."""
        name, namespace = function.__code__.co_qualname, function.__globals__
        top, is_nested, _ = name.partition(".<locals>.")
        outers = [outer for outer, _ in self.paused]
        if is_nested and (module := self.module_named(namespace)):
            with suppress(CannotResolve):
                outers.append(self.follow((module, *("." + step for step in top.split(".")))))
        for outer in outers:
            inner = without_decorators(outer)
            is_here = type(inner) is types.FunctionType and inner.__globals__ is namespace
            if is_here and name.startswith(f"{inner.__code__.co_qualname}.<locals>."):
                return outer
        return None

    def code_called(self, name: str) -> list[Any]:
        """Return the functions, classes and tools in reach that have or once had that name."""
        key = (name, *(path for _, path in self.paused))
        if key not in self.searches:
            reached = self._reachable(lambda x: is_ours(label_of(x).partition(":")[0]))
            # What `@tool` has decorated is found as the tool, so that its `approve` is not lost.
            self.searches[key] = [
                x for x, path in reached if is_called(x, name) and path[-1] != FUNCTION_STEP
            ]
        return self.searches[key]

    def code_beside(self, label: str) -> list[Any]:
        """Return the classes, functions and methods in the module of `label`, and in the root's."""
        modules = label.partition(":")[0], self.root_module
        if modules in self.searches:
            return self.searches[modules]
        found = [x for module in modules for x in (self.namespace(module) or {}).copy().values()]
        classes = [x for x in found if is_a(x, type) and not is_ours(x.__module__)]
        found += [x for cls in classes for _, x in children(cls)]
        found = list(map(without_tool, found))
        code = {id(x): x for x in found if is_a(x, type | types.FunctionType)}
        return self.searches.setdefault(modules, list(code.values()))

    def formerly_called(self, name: str, label: str) -> list[Any]:
        """Return the functions among `code_beside(label)` whose `was=` has `name`."""
        return [x for x in self.code_beside(label) if name in former_names(x)]


def _global_or_renamed(module: str, namespace: dict[str, Any], name: str) -> Any:
    """Return the global `name`, or else the one function whose `was=` has that name."""
    if name not in namespace:
        renamed = {n: x for n, x in namespace.copy().items() if name in former_names(x)}
        if len({id(without_tool(x)) for x in renamed.values()}) != 1:
            raise CannotResolve(f"the module {module} no longer has {name!r}")
        name = next(iter(renamed))  # Any later one is an alias, or a tool made from the function.
    return global_in(namespace, name)


def _members(owner: object) -> Iterator[tuple[str, Any]]:
    """Return the attributes or items of an anchor, unless it is a large container."""
    return iter(()) if is_large(owner) else children(owner)


def _is_module_of_the_program(module: str, root_module: str) -> bool:
    file = None
    with suppress(AttributeError):  # `getattr` would make a lazy module load.
        file = object.__getattribute__(sys.modules.get(module), "__file__")
    return is_program_code(module, file, root_module)


@functools.lru_cache(maxsize=8)
def _modules_of_the_program(root_module: str, imported: tuple[str, ...]) -> list[str]:
    """Return those of `imported`. `__main__` is last, as that name may differ in other workers."""
    modules = (module for module in imported if _is_module_of_the_program(module, root_module))
    return sorted(modules, key="__main__".__eq__)


class TurnStart:
    """What the program's globals and anchors held before this turn's code ran.

    Data that was already there is shared. Data that the turn itself has put there is still the
    conversation's own. Otherwise, after `self.last_order = order` and a pause, the local `order`
    would come back as whatever `self.last_order` is by then: the next user's order.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._held: dict[int, Sequence[object]] = {}  # By a holder's id: itself, and what it held.
        # By the id of a module's globals: that dict, and a copy of it.
        self._globals: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
        for anchor in _OWNERS:
            if anchor in program.anchors:
                self.record(without_our_decorator(program.anchors[anchor]))

    def record(self, holder: object) -> None:
        """Note what a function or an anchor holds. Call this before the turn runs or uses it."""
        if id(holder) in self._held:
            return
        if type(holder) is not types.FunctionType:
            self._held[id(holder)] = [holder, *(value for _, value in _members(holder))]
            return
        if id(namespace := holder.__globals__) not in self._globals:
            self._globals[id(namespace)] = namespace, namespace.copy()
        held = [holder, *(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values()]
        for cell in holder.__closure__ or ():
            held += cell_contents(cell)
        self._held[id(holder)] = held

    def had(self, value: object) -> bool:
        """Whether a recorded function, its globals or an anchor held `value` at the start."""
        return any(item is value for items in self._held.values() for item in items) or any(
            item is value or (isinstance(item, LAZY_IMPORT) and now.get(name) is value)
            for now, before in self._globals.values()
            for name, item in before.items()
        )

    def is_newly_set(self, path: Path) -> bool:
        """Whether this turn has set the global, or anchor's attribute, that `path` starts at."""
        program = self._program
        is_recorded = id(program.namespace(path[0])) in self._globals or path[0] in program.anchors
        if not is_recorded or len(path) < 2 or path[1] in ("!", ".__dict__"):
            return False
        if is_large(program.anchors.get(path[0])):  # Its items were not recorded.
            return False
        return not self.had(program.follow(path[:2]))
