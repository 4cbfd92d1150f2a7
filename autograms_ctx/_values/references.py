"""Decides what is stored by name, and finds the object that a stored name stands for.

A *name* is a label and then a path, as in `("app:Order", "app", ".Order")`. The label of a function
or class says what it was called. It is checked when the name is resolved, and is used to search for
code that a deploy has moved. Most other objects have the label "".
"""

import sys
import types
import weakref
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from .._errors import CannotEncode, CannotResolve, TurnError
from .._public import is_ours, public_path
from .._wrappers import without_tool
from .contents import GIVE_IT_A_NAME
from .instances import is_registered
from .kinds import FUNCTION_STEP, StoredTool, tool_label
from .paths import Path, is_called, label_of, own_path, plain_path
from .program import Program, RootModule, TurnStart
from .shared import SharedObject, SharedObjects, has_token

# The label of a name that is stored beside a copy. If it leads nowhere, it resolves to None.
OPTIONAL = "?"

_ROOT = ("", "@root")  # The root has no label, so that a deploy can rename it.

# A class that is defined inside a function has no name outside it. Tests often put instances of
# such classes in `user_globals`, so the last class that was stored under each label is noted.
_local_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class UnresolvedReference(NamedTuple):
    """A stored name in place of its object. It is stored again as that same name.

    Outside a turn, this stands for what only a turn can find, such as an attribute of deps.
    """

    label: str
    path: Path

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise. It is callable so that it can be the function in a `partial` or a method."""
        raise TurnError(f"{self.label or ''.join(self.path)} can only be called in a turn.")


class References:
    """Gives objects their names and resolves stored names, for one turn or outside any.

    It has three parts. `program` follows paths and searches for them. `turn_start` knows which
    globals this turn has set. `shared` has the shared objects, with their checks and copies.
    """

    def __init__(
        self, anchors: Mapping[str, object] | None = None, root_module: RootModule = ("", {})
    ) -> None:
        self.program = Program(anchors or {}, root_module)
        self.turn_start = TurnStart(self.program)
        self.shared = SharedObjects(self.program)
        self.assumed: tuple[str, ...] = ()  # Anchors that a check lacks, and takes on trust.
        self.context_variables: Collection[object] = ()  # The ContextVars that earlier turns set.
        # The conversation's `user_globals`. It never gets a name, even if a global holds it.
        self.user_globals: object = None
        # By the ids of a holder and of a value that a tool has bound in it, the name to store.
        self.bound: dict[int, dict[int, UnresolvedReference]] = {}
        # By id, what has been resolved and its path, so that it is stored by the same name again.
        self._resolved: dict[int, tuple[object, Path]] = {}
        self._constants: dict[type, dict[int, Path]] = {}  # See `named_instances`.

    @property
    def anchors(self) -> Mapping[str, object]:
        return self.program.anchors

    @property
    def root_module(self) -> str:
        return self.program.root_module

    # The paused functions

    def begin_pause(self, user_globals: object) -> None:
        """Drop the paths that were found so far, since the program may have set its globals."""
        self.user_globals = user_globals
        self.bound = {}
        self._resolved = {i: r for i, r in self._resolved.items() if isinstance(r[0], type)}
        self.shared.begin_pause()
        self.program.clear_paused()

    def add_paused(self, function: Any) -> Path:
        """Return the name of a paused function. What the function holds now has a name too."""
        name = _ROOT if function is self.anchors.get("@root") else self.name_of_code(function)
        self.program.add_paused(function, name[1:])
        return name

    def find_paused(self, name: Path) -> Any:
        """Return the function that `add_paused` gave this name."""
        if name == _ROOT and "@root" in self.anchors:
            return self.anchors["@root"]
        function = without_tool(self.resolve(name[0], name[1:]))
        self.program.add_paused(function, name[1:])
        return function

    # The paths of data and clients

    def direct_path(self, value: object) -> Path | None:
        """Return the path to `value`, if an anchor or a paused function holds it directly.

        A function holds its defaults, its closure variables and the globals that it names.
        """
        if known := self._resolved.get(id(value)):
            return known[1]
        return None if value is self.user_globals else self.program.direct_paths().get(id(value))

    def ids_with_direct_paths(self) -> set[int]:
        """Return the ids of all the objects for which `direct_path` may have an answer."""
        return {*self._resolved, *self.program.direct_paths()}

    def path_of_data(self, value: object) -> Path | None:
        """Return the `direct_path`, unless this turn has only just put `value` there."""
        if not (path := self.direct_path(value)):
            return None
        was_there = id(value) in self._resolved or "!" in path or self.turn_start.had(value)
        return path if was_there else None

    def path_of_client(self, value: object) -> Path | None:
        """Return the path to an object that is not data.

        Besides a `direct_path`, any global of a paused function's module will do, or of the module
        that defines the object's class, as with `os.environ`.
        """
        if path := self.direct_path(value):
            return path
        modules = [function.__module__ for function, _ in self.program.paused]
        modules += [cls.__module__ for cls in type(value).__mro__[:-1]]
        modules += [getattr(value, "__module__", "")] if callable(value) else []
        for module in modules:
            for name, item in list((self.program.namespace(module) or {}).items()):
                if item is value and module != "builtins":
                    return public_path(value) if is_ours(module) else (module, "." + name)
        return None

    def path_of_constant(self, value: object) -> Path | None:
        """Return an instance's `direct_path`, or its name in its class or the class's module."""
        return self.direct_path(value) or self.named_instances(type(value)).get(id(value))

    def named_instances(self, cls: type) -> dict[int, Path]:
        """Return, by id, the paths to instances such as `Money.ZERO` or the module's `ZERO`."""
        if cls not in self._constants:
            module, steps = cls.__module__, ("." + step for step in cls.__qualname__.split("."))
            in_module = (module,), self.program.namespace(module) or {}
            in_class = (module, *steps), vars(cls)
            self._constants[cls] = {
                id(item): (*start, "." + name)
                for start, namespace in (in_module, in_class)
                for name, item in list(namespace.items())
                if type(item) is cls and not is_ours(module)
            }
        return self._constants[cls]

    # The names of code and tools

    def name_of_code(self, value: Any, *, search_everywhere: bool = True) -> Path:
        """Return the name of a module, function or class, or raise `CannotEncode`.

        Large containers and libraries' code are searched last, and only if `search_everywhere`.
        """
        if not is_ours(label_of(value).partition(":")[0]):
            return label_of(value), *self._path_of_code(value, search_everywhere)
        if path := public_path(value):
            return "", *path
        if not isinstance(value, type):  # A user's wrapper, which has taken our function's name.
            return "", *self._path_of_code(value, search_everywhere)
        if issubclass(value, BaseException):  # Met only as the `__context__` of a public error.
            return self.name_of_code(value.__base__)
        raise CannotEncode(f"the library's private {value.__qualname__}")

    def _path_of_code(self, value: Any, search_everywhere: bool) -> Path:
        """Return the path to code. It is empty for a class that only `_local_classes` has."""
        program = self.program
        if isinstance(value, types.ModuleType):
            if sys.modules.get(value.__name__) is value:
                return (value.__name__,)
            if found := self.direct_path(value):
                return found
            raise CannotEncode(f"the module {value.__name__}", GIVE_IT_A_NAME)
        name = value.__qualname__
        for path in (own := own_path(value), (*own, FUNCTION_STEP)):
            if program.leads_to(path, value):
                return path
        if any(name.startswith(f"{f.__qualname__}.<locals>.") for f, _ in program.paused):
            raise CannotEncode(f"{name}, which is defined inside a paused function", GIVE_IT_A_NAME)
        found = self.direct_path(value) or program.nearby_path(value)
        if found is None and search_everywhere:
            found = program.any_path(value)
        if isinstance(value, type) and (
            found is not None or not self.anchors or is_registered(value)
        ):
            _local_classes[label_of(value)] = value
            return found or ()
        if not found:
            raise CannotEncode(f"{name}, which no name leads to", GIVE_IT_A_NAME)
        return found

    def name_of_tool(self, value: Any) -> Path | None:
        """Return the name of a tool or toolset, if the program keeps it anywhere."""
        program, function = self.program, without_tool(value)
        if (label := label_of(function)) and program.leads_to(own_path(function), value):
            return label, *own_path(function)
        path = (
            self.path_of_client(value) or program.global_path(value) or program.nearby_path(value)
        )
        if path is None or (isinstance(value, StoredTool) and self.turn_start.is_newly_set(path)):
            return None
        # A deploy may reorder a list of tools, so an item gets a label that can be checked.
        is_an_item = any("[" in step for step in path)
        return f":{tool_label(value)}" if is_an_item else "", *path

    def lasting_name(self, value: Any) -> Path | None:
        """Return the name of code, or of an object that the program keeps for all conversations."""
        label = ""
        if isinstance(value, type | types.FunctionType):
            try:
                name = self.name_of_code(value)
            except CannotEncode:
                return None
            label, path = name[0], name[1:]
        else:
            path = (
                self.path_of_client(value)
                or self.program.global_path(value)
                or self.program.path_from_root(value)  # Such as what a bot's factory has made.
                or ()
            )
        # A path from the root is trusted, as `turn_start` has no record of an undecorated root.
        is_lasting = path and (path[0] == "@root" or not self.turn_start.is_newly_set(path))
        return (label, *path) if is_lasting else None

    # Resolving

    def resolve(self, label: str, path: Path) -> Any:
        """Return the object that a stored name stands for, or raise `CannotResolve`.

        If the path starts at an anchor, the result outside a turn is an `UnresolvedReference`.
        """
        if label == OPTIONAL:
            return self._resolve_optional(path)
        module, _, name = label.partition(":")
        try:
            if has_token(path):
                return self.shared.find(path, has_copy=False)
            value = self.program.follow(path)
            # `old = new` at the top of a module is an alias that keeps a renamed function working.
            # Any other path that now leads to a different name has come to mean something else.
            is_renamed = label and not is_called(value, name)
            if is_renamed and "".join(path[1:]) != "." + name:
                raise CannotResolve(f"{''.join(path)} is no longer {name}")
        except CannotResolve:
            value = self._find_moved(module, name) if label else None
            if value is None:
                if self._is_left_unresolved(path):
                    return UnresolvedReference(label, path)
                raise
        self._resolved[id(value)] = value, path
        if not label and len(path) > 1:
            self.shared.earlier[id(value)] = SharedObject(value, plain_path(path))
        return value

    def _resolve_optional(self, path: Path) -> Any:
        with suppress(CannotResolve):
            if has_token(path):
                return self.shared.find(path, has_copy=True)
            if path == plain_path(path):  # With format 2's tokens in it, the copy is used.
                return self.program.follow(path)
        return None

    def _is_left_unresolved(self, path: Path) -> bool:
        """Whether `path` starts at an anchor that is not expected to be here."""
        starts_at_anchor = bool(path) and path[0][0] == "@"
        return starts_at_anchor and (not self.anchors or path[0] in self.assumed)

    def _find_moved(self, module: str, name: str) -> Any:
        """Search for a function or class that is not at its path, as its module may be renamed."""
        candidates = self.program.code_called(name)
        found = [x for x in candidates if label_of(x)] or candidates
        if len(found) == 1 and isinstance(found[0], type):
            return found[0]
        # Closures that share a name differ in their values, so only a path can tell which is meant.
        if len(found) == 1 and "<" not in name:
            if self.program.namespace(module) is None:
                self.program.alias(module, without_tool(found[0]))
            return found[0]
        return _local_classes.get(f"{module}:{name}")
