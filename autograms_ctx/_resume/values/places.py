"""The places that a path can start from, and the ways on from them."""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..._public import PUBLIC_MODULES, find_public, is_ours
from ..._user_code import is_library
from ..errors import CannotResolve
from .contents import is_table
from .labels import former_names
from .paths import Path, children, follow, global_in, is_a, search, unwrapped
from .tools import function_in, own_label

OWNERS = ("@self", "@deps", "@arguments")  # Anchors whose attributes and items have names too.

# The name of the root's module, and the namespaces that come before those in `sys.modules`.
RootModule = tuple[str, Mapping[str, dict[str, Any]]]


def module_of(root: object) -> RootModule:
    namespace = getattr(unwrapped(root), "__globals__", None)
    return (name := namespace.get("__name__", ""), {name: namespace}) if namespace else ("", {})


def _is_the_programs(module: str, root_module: str) -> bool:
    if module.partition(".")[0] == root_module.partition(".")[0]:
        return True
    # Not by `getattr`, which would make a lazy module load.
    with suppress(AttributeError):
        return not is_library(object.__getattribute__(sys.modules.get(module), "__file__"))
    return False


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
        if hasattr(function := unwrapped(function), "__globals__"):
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
                if len({id(function_in(x)) for x in heirs.values()}) != 1:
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
            inner = inspect.unwrap(outer)
            is_here = type(inner) is types.FunctionType and inner.__globals__ is namespace
            if is_here and name.startswith(f"{inner.__code__.co_qualname}.<locals>."):
                return outer
        return None

    def code_beside(self, label: str) -> list[Any]:
        """The classes, functions and methods in the module of `label`, and in the root's."""
        modules = label.partition(":")[0], self.root_module
        if modules in self.searches:
            return self.searches[modules]
        found = [x for module in modules for x in (self._namespace(module) or {}).copy().values()]
        classes = [x for x in found if is_a(x, type) and not is_ours(x.__module__)]
        found += [x for cls in classes for _, x in children(cls)]
        found = list(map(function_in, found))
        code = {id(x): x for x in found if is_a(x, type | types.FunctionType)}
        return self.searches.setdefault(modules, list(code.values()))
