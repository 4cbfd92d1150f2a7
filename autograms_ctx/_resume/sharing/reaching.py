"""Follows a chain such as `USERS[id].notes` through the live objects, to learn the path it took.

None of the program's code runs. Where the chain goes through a variable, a call or a property, the
source is followed instead: the assignments, or the callee's `return`s. So the result is a series of
candidates, and the caller knows the right one by its identity.
"""

import ast
import builtins
import dataclasses
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..._public import is_ours
from ..compiler import FunctionSyntax, alternatives, argument_chains, mangle, parameters, syntax_of
from ..errors import CannotResolve
from ..positions import callee_of
from ..values import (
    Names,
    Path,
    attributes,
    follow,
    is_a,
    is_constant,
    item_of,
    item_step,
    unwrapped,
)

_MOST_CALLS = 6  # How deep callees are followed.
PICKERS = {"next", "min", "max", "choice"}  # They return an item of their first argument.
VIEWS = {"list", "tuple", "sorted", "reversed", "enumerate", "iter", "filter", "zip", "islice"}


class Reached(NamedTuple):
    """An object, and the path to it if it is shared."""

    value: Any
    path: Path | None


Candidates = Iterator[Reached]


def subject_of(value: Any) -> Any:
    """A bound method's object; or anything else itself."""
    return value.__self__ if is_a(value, MethodType | BuiltinMethodType) else value


@dataclass(kw_only=True)
class Reader:
    """Reads the chains of one call of one function: a paused call, or one that has returned."""

    function: FunctionType
    syntax: FunctionSyntax
    names: Names
    path: Path | None  # The function's own.
    arguments: Callable[[str], Candidates]  # What the caller passed for a parameter.
    variables: Mapping[str, Any] = field(default_factory=dict)  # Those that are known.
    keys: Mapping[ast.AST, Any] = field(default_factory=dict)  # What computed keys came to.
    callers: tuple[FunctionType, ...] = ()  # The functions whose calls were followed to get here.
    may_scan: bool = True  # Whether to look through a container whose key is not known.
    wanted: object = None  # If it is known, such a container is first searched for this alone.
    # The links that could not be followed. A callee shares its caller's list.
    lost: list[ast.AST] = field(default_factory=list)
    _sought: dict[str, tuple[list[Reached], set[object], Generator[Reached, None, None]]] = field(
        default_factory=dict
    )

    def reach(self, node: ast.AST) -> Candidates:
        """What `node` may have come to; for a method, its object."""
        match node:
            case _ if node in self.keys:
                yield Reached(self.keys[node], None)
            case ast.Constant(value):
                yield Reached(value, None)
            case ast.Name(name):
                yield from self._variable(name)
            case ast.Await(inner):
                yield from self.reach(inner)
            case ast.Attribute(inner, name):
                for owner in self.reach(inner):
                    yield from self._attribute(owner, self._mangled(name), node)
            case ast.Subscript(_, ast.Slice()):
                pass
            case ast.Subscript(inner, key):
                for owner in self.reach(inner):
                    yield from self._item(owner, key)
                if not isinstance(inner, ast.Name | ast.Attribute) or self._is_local(inner):
                    yield from self._items_of_copy(inner)
            case ast.Call():
                yield from self._result(node)
            case _:
                for part in alternatives(node):
                    yield from self.reach(part)

    def afresh(self, *, wanted: object, may_scan: bool) -> "Reader":
        """The same reader, with nothing sought or lost so far."""
        return dataclasses.replace(self, wanted=wanted, may_scan=may_scan, lost=[], _sought={})

    def _is_local(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.syntax.locals

    def _mangled(self, name: str) -> str:
        *outer, _ = self.function.__code__.co_qualname.split(".")
        return mangle(name, outer[-1] if outer else "")

    def _found(self, value: Any, owner: Reached | None, step: str | None = None) -> Reached:
        """`value`, by way of `owner` if that is shared, or else by any name that it has."""
        if owner and owner.path and step:
            return Reached(value, (*owner.path, step))
        return Reached(value, self.names.known_path(value))

    def _variable(self, name: str) -> Candidates:
        if name not in self.syntax.locals:
            yield from self._outer_variable(self._mangled(name))
        elif self._mangled(name) in self.variables and not self._is_being_sought(name):
            value, lost = subject_of(self.variables[self._mangled(name)]), len(self.lost)
            path = self.names.earlier_path(value)
            if path is None and (type(value) is FunctionType or not is_constant(value)):
                path = next(
                    (x.path for x in self._set_to(name) if x.value is value and x.path), None
                )
            del self.lost[lost:]  # A variable from an unknown source is the conversation's own.
            yield Reached(value, path or self.names.known_path(value))
        else:
            yield from self._set_to(name)

    def _set_to(self, name: str) -> Candidates:
        """Each object that the variable may have been set to. They are sought only once.

        Variables may be set from each other. One that is being sought gives what is known so far.
        """
        found, ids, more = self._sought.setdefault(name, ([], set(), self._sources(name)))
        for place in itertools.count():
            while place == len(found):
                if self._is_being_sought(name):
                    return
                if (new := next(more, None)) is None:
                    return
                if (identity := (id(new.value), new.path is None)) not in ids:
                    ids.add(identity)
                    found.append(new)
            yield found[place]

    def _is_being_sought(self, name: str) -> bool:
        """If so, a use of it means an earlier value, as in `node = node.next`."""
        more = self._sought[name][2] if name in self._sought else None
        return more is not None and inspect.getgeneratorstate(more) == inspect.GEN_RUNNING

    def _sources(self, name: str) -> Generator[Reached, None, None]:
        syntax = self.syntax
        if name in parameters(syntax.node.args):
            yield from self.arguments(name)
            with suppress(CannotResolve):
                default = follow(self.function, "=" + name, ())
                yield self._found(default, Reached(self.function, self.path), "=" + name)
        if name in syntax.imports and (module := sys.modules.get(syntax.imports[name][0])):
            yield from self._attribute(
                self._found(module, None), syntax.imports[name][1], syntax.node
            )
        for node in (*syntax.values.get(name, ()), *syntax.filed.get(name, ())):
            yield from self.reach(node)
        for node in (*syntax.items.get(name, ()), *syntax.added.get(name, ())):
            yield from self._items(node)

    def _outer_variable(self, name: str) -> Candidates:
        namespace, me = self.function.__globals__, Reached(self.function, self.path)
        step = ("^" if name in self.function.__code__.co_freevars else "$") + name
        with suppress(CannotResolve):
            value = follow(self.function, step, ())
            module = self.names.module_named(namespace) if step[0] == "$" else None
            yield Reached(value, (module, "." + name)) if module else self._found(value, me, step)

    def _attribute(self, owner: Reached, name: str, node: ast.AST) -> Candidates:
        value = owner.value
        member = inspect.getattr_static(value, name, self)
        if name == "__class__":
            yield self._found(type(value), owner, "!")
        elif name == "__dict__" and not is_a(value, type) and member is not self:
            yield self._found(vars(value), owner, ".__dict__")
        elif isinstance(member, property) and is_ours(type(value).__module__):
            yield self._found(getattr(value, name), None)
        elif isinstance(member, property):
            yield from self._returns(Reached(member.fget, None), node, receiver=owner)
        elif is_a(value, ModuleType) and member is not self:
            yield self._found(follow(value, "." + name, ()), self._found(value, None), "." + name)
        elif not is_a(value, type) and name in (own := attributes(value)):
            yield self._found(own[name], owner, "." + name)
        elif is_a(value, tuple) and name in getattr(value, "_fields", ()):
            yield self._found(getattr(value, name), owner, "." + name)
        elif inspect.isroutine(member) and not hasattr(member, "__set_name__"):
            yield owner
        elif member is self and is_a(value, dict) and dict.__contains__(value, name):
            yield self._entry(owner, name, item_of(value, name), node)
        elif member is self and (missing := inspect.getattr_static(value, "__getattr__", None)):
            call = ast.Call(ast.Constant(name), [ast.Constant(name)], [])
            yield from self._returns(Reached(missing, None), call, receiver=owner)
        elif member is self or hasattr(type(member), "__get__"):
            self.lost.append(node)
        else:
            cls = owner if is_a(value, type) else self._found(type(value), owner, "!")
            yield self._found(member, cls, "." + name)

    def _item(self, owner: Reached, key: ast.expr) -> Candidates:
        getter = inspect.getattr_static(type(owner.value), "__getitem__", None)
        if isinstance(getter, FunctionType):
            call = ast.Call(key, [key], [])
            yield from self._returns(Reached(getter, None), call, receiver=owner)
        if not is_a(owner.value, dict | list | tuple | deque):
            if not isinstance(getter, FunctionType):
                self.lost.append(key)
            return
        # Only a key that was noted, or is written out, is sure to be the one that was used.
        for used in self.reach(key):
            with suppress(LookupError, TypeError):
                yield self._entry(owner, used.value, item_of(owner.value, used.value), key)
        if key not in self.keys and not isinstance(key, ast.Constant):
            yield from self._entries(owner, key)

    def _entry(self, owner: Reached, key: Any, value: Any, node: ast.AST) -> Reached:
        if (step := item_step(owner.value, key)) is None and owner.path:
            self.lost.append(node)
        return self._found(value, owner, step)

    def _entries(self, owner: Reached, node: ast.AST) -> Candidates:
        """Every item of the one container that the program has named."""
        container = owner.value
        if not (self.may_scan and is_a(container, dict | list | tuple | deque)):
            return
        pairs: Any = dict.items if is_a(container, dict) else enumerate
        with suppress(RuntimeError):  # Another thread has changed it.
            found = [(key, value) for key, value in pairs(container) if value is self.wanted]
            for key, value in itertools.chain(found, pairs(container)):
                yield self._entry(owner, key, value, node)

    def _items(self, node: ast.expr, seen: tuple[str, ...] = ()) -> Candidates:
        """What a loop over `node` may have come to."""
        if isinstance(node, ast.List | ast.Tuple):
            yield from self.reach(node)
        for owner in self.reach(node):
            yield from self._entries(owner, node)
        yield from self._items_of_copy(node, seen)

    def _items_of_copy(self, node: ast.expr, seen: tuple[str, ...] = ()) -> Candidates:
        """If `node` is a new container, the items of those that it was filled from."""
        sources: list[ast.expr] = []
        match node:
            case ast.Name(name) if name not in seen:
                for value in self.syntax.values.get(name, ()):
                    yield from self._items_of_copy(value, (*seen, name))
            case ast.Call(ast.Attribute(inner, "values" | "items" | "copy")):
                sources = [inner]
            case ast.Call(_, arguments) if callee_of(node) in VIEWS:
                sources = arguments
            case ast.Subscript(inner, ast.Slice()):
                sources = [inner]
            case (
                ast.ListComp(ast.Name())
                | ast.GeneratorExp(ast.Name())
                | ast.DictComp(_, ast.Name())
            ):
                sources = [node.generators[0].iter]
        for source in sources:
            yield from self._items(source, seen)

    def _result(self, call: ast.Call) -> Candidates:
        match call:
            case ast.Call(ast.Name("type"), [inner]):
                yield from self.reach(ast.Attribute(inner, "__class__"))
            case ast.Call(ast.Name("vars"), [inner]):
                yield from self.reach(ast.Attribute(inner, "__dict__"))
            case ast.Call(ast.Name("super")):
                yield from self._variable(parameters(self.syntax.node.args)[0])
            case ast.Call(ast.Name("getattr"), [inner, key, *_]):
                for owner in self.reach(inner):
                    for name in self.reach(key):
                        yield from self._attribute(owner, str(name.value), call)
            case ast.Call(_, [first, *_]) if callee_of(call) in PICKERS:
                yield from self._items(first)
            case ast.Call(ast.Name(name)) if isinstance(vars(builtins).get(name), type):
                pass
            case _:
                callees = list(self.callees(call.func))
                self.lost += [] if callees else [call]
                for callee, receiver in callees:
                    is_lookup = callee_of(call) in ("get", "setdefault") and call.args
                    if receiver and is_lookup and is_a(receiver.value, dict):
                        yield from self._item(receiver, call.args[0])
                    else:
                        yield from self._returns(callee, call, receiver=receiver)

    def callees(self, node: ast.expr) -> Iterator[tuple[Reached, Reached | None]]:
        """What `node(...)` may have called, each with the object that it was bound to."""
        if not isinstance(node, ast.Attribute):
            yield from ((found, None) for found in self.reach(node))
            return
        for owner in self.reach(node.value):
            member = inspect.getattr_static(owner.value, name := self._mangled(node.attr), None)
            is_own = is_a(owner.value, ModuleType) or name in attributes(owner.value)
            if isinstance(member, classmethod):
                cls = owner.value if is_a(owner.value, type) else type(owner.value)
                yield Reached(member.__func__, None), self._found(cls, None)
            elif is_own or isinstance(member, staticmethod) or is_a(owner.value, type):
                yield self._found(getattr(member, "__func__", member), None), None
            else:
                yield Reached(member, None), owner

    def _passed(
        self, call: ast.AST, callee: FunctionSyntax, receiver: Reached | None
    ) -> Callable[[str], Candidates]:
        """What `call` passes for each parameter of `callee`."""
        chains = argument_chains(call, callee, is_bound=receiver is not None)
        first = parameters(callee.node.args)[:1]

        def candidates(name: str) -> Candidates:
            if receiver and name in first:
                yield receiver
            elif name in chains:
                yield from self.reach(chains[name])

        return candidates

    def passed_by(self, node: ast.expr, callee: FunctionSyntax, name: str) -> Candidates:
        """What the call that is awaited as `node` passed for the parameter `name` of `callee`."""
        for call in self.syntax.values.get(node.id, ()) if isinstance(node, ast.Name) else [node]:
            if isinstance(call, ast.Call):
                # Whether the callee was bound is not known, and a wrong candidate does no harm.
                for receiver in (*self.reach(call.func), None):
                    yield from self._passed(call, callee, receiver)(name)

    def enter(self, callee: Reached, call: ast.AST, receiver: Reached | None) -> "Reader | None":
        """A reader for that call of `callee`, if it is a function whose source can be read."""
        function = callee.value
        if type(function) is FunctionType:
            function = inspect.unwrap(function)
        if (
            type(function) is not FunctionType
            or function in self.callers
            or len(self.callers) >= _MOST_CALLS
        ):
            return None
        syntax = syntax_of(function.__code__, function.__code__.co_filename)
        if syntax is None or is_ours(function.__module__):
            return None
        return Reader(
            function=function,
            syntax=syntax,
            names=self.names,
            path=callee.path if function is unwrapped(callee.value) else None,
            arguments=self._passed(call, syntax, receiver),
            callers=(*self.callers, function),
            lost=self.lost,
            may_scan=self.may_scan,
            wanted=self.wanted,
        )

    def _returns(
        self,
        callee: Reached,
        call: ast.AST,
        *,
        receiver: Reached | None,
    ) -> Candidates:
        if reader := self.enter(callee, call, receiver):
            for node in reader.syntax.returns():
                yield from reader.reach(node)
        elif type(callee.value) is FunctionType and is_ours(callee.value.__module__):
            anchors = {} if receiver else self.names.anchors  # Such as what `get_turn()` gives.
            yield from (Reached(value, (name,)) for name, value in anchors.items())
        elif not is_a(callee.value, type):  # What a class makes is new.
            self.lost.append(call)


def plain_reader(function: FunctionType, syntax: FunctionSyntax) -> Reader:
    """A reader for a function that is not running, and so knows only its globals."""
    return Reader(
        function=function, syntax=syntax, names=Names(), path=None, arguments=lambda _: iter(())
    )
