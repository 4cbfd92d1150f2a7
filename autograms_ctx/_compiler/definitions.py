"""Follows an expression back through variables, constants and helpers to what is written out."""

import ast
import functools
import importlib.util
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from .._code import parse_module
from .old_positions import V2_RULES
from .pausing_functions import callee_of
from .positions import is_sentence

# MERGED _resume/positions/definitions: Where the source of a program defines each of its names, across its own modules.
#
# This only reads text. The values that a process has at the moment play no part, so every worker
# that runs the same code comes to the same result.

Function = ast.FunctionDef | ast.AsyncFunctionDef
_LIBRARY = __name__.partition(".")[0]


class Binding(NamedTuple):
    """A statement that sets a name or an attribute, or that may change its value in place."""

    node: ast.AST  # The statement, definition, parameter or imported module.
    scope: "Scope"
    value: ast.expr | None = None
    guards: tuple[ast.expr, ...] = ()  # The tests and iterables of the blocks around it.
    is_item: bool = False  # It is set to each item of `value`, by a loop.


class Scope:
    """A module, a class or a function."""

    def __init__(self, node: ast.Module | ast.ClassDef | Function, outer: "Scope | Module") -> None:
        self.node = node
        self.module: Module = outer if isinstance(outer, Module) else outer.module
        self.outer = None if isinstance(outer, Module) else outer
        self.module.scopes[node] = self
        self._set: dict[str, list[Binding]] = defaultdict(list)
        self._changed: dict[str, list[Binding]] = defaultdict(list)
        self._imports: dict[str, list[tuple[str, str]]] = defaultdict(list)  # A module, a name.
        if isinstance(node, Function):
            for parameter, default in _parameters(node.args):
                self._set[parameter.arg].append(Binding(parameter, self, default))
        self._read(node.body)

    def bindings(self, node: ast.AST) -> list[Binding]:
        """Those of a name. For an attribute of an object, those of any attribute so called."""
        if isinstance(node, ast.Name):
            return self._named(node.id, ())
        if not isinstance(node, ast.Attribute):
            return []
        owners = self.bindings(node.value)
        if modules := [x.scope for x in owners if isinstance(x.node, ast.Module)]:
            return [binding for scope in modules for binding in scope._named(node.attr, ())]
        homes = dict.fromkeys([self.module, *(owner.scope.module for owner in owners)])
        return [binding for home in homes for binding in home.members.get(node.attr, ())]

    def _named(self, name: str, visited: tuple["Scope", ...]) -> list[Binding]:
        if self.outer:
            if name in self._set:
                return self._set[name] + self._changed.get(name, [])
            outer = self.outer
            while isinstance(outer.node, ast.ClassDef) and outer.outer:
                outer = outer.outer
            return outer._named(name, ())
        found = self._set.get(name, [])
        imports = self._imports.get(name, []) if found or name in self._imports else None
        if imports is None:
            imports = [(module, name) for module, _ in self._imports.get("*", ())]
        for module, member in imports if self not in visited else ():
            inner = f"{module}{'' if module.endswith('.') else '.'}{member}" if member else module
            if other := self.module.imported(inner):
                found = [*found, Binding(other.node, other)]
            elif member and (other := self.module.imported(module)):
                found = found + other._named(member, (*visited, self))
        return found and found + self._changed.get(name, [])

    def _read(self, nodes: Iterable[ast.AST]) -> None:
        todo: list[tuple[ast.AST, tuple[ast.expr, ...]]] = [(x, ()) for x in reversed([*nodes])]
        while todo:
            node, guards = todo.pop()
            inside = guards
            match node:
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                    self._bind(ast.Name(name), Binding(node, self, None, guards))
                    Scope(node, self)
                    continue
                case ast.Assign(targets, value):
                    for target in targets:
                        self._bind(target, Binding(node, self, value, guards))
                case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                    self._bind(target, Binding(node, self, value, guards))
                case ast.AugAssign(target, _, value) | ast.withitem(value, ast.expr() as target):
                    self._bind(target, Binding(node, self, value, guards))
                case ast.For(target, items) | ast.AsyncFor(target, items):
                    self._bind(target, Binding(items, self, items, guards, is_item=True))
                    inside = (*guards, items)
                case ast.If(test) | ast.While(test) | ast.Match(test):
                    inside = (*guards, test)
                case ast.Expr(ast.Call(ast.Attribute(owner), arguments)):  # `tools.append(wipe)`
                    self._change(owner, Binding(node, self, ast.List(arguments), guards))
                case ast.Expr(ast.Call(ast.Name(name), arguments)) if name != "print":
                    for argument in arguments:  # `add_admin_tools(tools)`
                        if isinstance(argument, ast.Name):
                            self._change(argument, Binding(node, self, None, guards))
                case ast.Delete(targets):
                    for target in targets:
                        self._change(target, Binding(node, self, None, guards))
                case ast.Import() | ast.ImportFrom() if not self.outer:
                    self._import(node)
            todo += [(x, inside) for x in ast.iter_child_nodes(node) if _may_bind(x)][::-1]

    def _bind(self, target: ast.expr, binding: Binding) -> None:
        match target:
            case ast.Name(name):
                self._set[name].append(binding)
                if isinstance(self.node, ast.ClassDef):
                    self.module.members[name].append(binding)
            case ast.Attribute(_, name):
                self.module.members[name].append(binding)
            case ast.Subscript(owner, key) if binding.value:
                self._change(owner, binding._replace(value=ast.Dict([key], [binding.value])))
            case ast.Tuple(parts) | ast.List(parts):
                values = getattr(binding.value, "elts", ())
                is_paired = len(values) == len(parts) and not binding.is_item
                for place, part in enumerate(parts):
                    self._bind(
                        part, binding._replace(value=values[place]) if is_paired else binding
                    )

    def _change(self, owner: ast.expr, binding: Binding) -> None:
        match owner:
            case ast.Name(name):
                self._changed[name].append(binding)
            case ast.Attribute(_, name):
                self.module.members[name].append(binding)
            case ast.Subscript(inner):
                self._change(inner, binding)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        """Only what is surely imported by the time that the program runs."""
        for alias in () if getattr(node, "is_lazy", False) else node.names:
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                self._imports[alias.asname or alias.name].append((module, alias.name))
            elif alias.asname:
                self._imports[alias.asname].append((alias.name, ""))
            else:
                package = alias.name.partition(".")[0]
                self._imports[package].append((package, ""))


class Module:
    """The scopes of one file. `package` is what its relative imports start from."""

    def __init__(self, text: str, package: str) -> None:
        self._package = package
        self.scopes: dict[ast.AST, Scope] = {}
        self.members: dict[str, list[Binding]] = defaultdict(list)  # Attributes, of any class.
        self._others: dict[str, Scope | None] = {}
        self.top = Scope(parse_module(text), self)

    def imported(self, name: str) -> Scope | None:
        """Another module, if it is the program's own and its source is at hand."""
        if name not in self._others:
            self._others[name] = self._find(name)
        return self._others[name]

    def _find(self, name: str) -> Scope | None:
        if name.startswith("."):
            try:
                name = importlib.util.resolve_name(name, self._package)
            except ImportError:
                return None
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        file, top = namespace.get("__file__") or "", name.partition(".")[0]
        # Not `is_program_code`: this test decides stored digests, so it must never change, nor
        # depend on where this process's Python is installed.
        folders = {"site-packages", "dist-packages"}.intersection(PurePath(file).parts)
        is_installed = folders and top != self._package.partition(".")[0]
        if is_installed or top in (_LIBRARY, *sys.stdlib_module_names) or not file.endswith(".py"):
            return None
        linecache.checkcache(file)
        text = "".join(linecache.getlines(file))
        return module_of(text, namespace).top


def module_of(text: str, namespace: dict[str, Any]) -> Module:
    """The same text, run again beside other modules, may mean something else."""
    package = namespace.get("__package__") or ""
    return _module(text, package, tuple(map(sys.modules.get, _imported_by(text, package))))


@functools.lru_cache(maxsize=256)
def _module(text: str, package: str, imported: tuple[object, ...]) -> Module:
    return Module(text, package)


@functools.lru_cache(maxsize=256)
def _imported_by(text: str, package: str) -> list[str]:
    """The full name of each module that `text` may import."""
    names = []
    for node in ast.walk(parse_module(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _may_bind(node: ast.AST) -> bool:
    return not isinstance(node, ast.expr) or any(type(x) is ast.NamedExpr for x in ast.walk(node))


def _parameters(arguments: ast.arguments) -> Iterator[tuple[ast.arg, ast.expr | None]]:
    positional = [*arguments.posonlyargs, *arguments.args]
    lacking = [None] * (len(positional) - len(arguments.defaults))
    yield from zip(positional, [*lacking, *arguments.defaults], strict=True)
    yield from zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    yield from ((x, None) for x in (arguments.vararg, arguments.kwarg) if x)


# MERGED _resume/positions/flow: Follows an expression back through variables, constants and helpers to what is written out.

_MOST_STEPS = 40


class Origin(NamedTuple):
    """A literal, a definition, a parameter, or an expression that cannot be followed further."""

    node: ast.AST
    scope: Scope
    is_item: bool = False  # The way to it leads through the variable of a loop.


def origins(node: ast.AST, scope: Scope) -> list[Origin]:
    """All that `node` may stand for."""
    return list(_Follower().follow(Origin(node, scope)))


@functools.lru_cache(maxsize=32768)
def called(call: ast.Call, scope: Scope) -> list[Scope]:
    """The program's own functions that `call` may run."""
    found = origins(call.func, scope)
    return [x.scope.module.scopes[x.node] for x in found if isinstance(x.node, Function)]


def words(node: ast.AST, scope: Scope) -> tuple[list[str], list[Origin]]:
    """The literal texts that may become part of `node`, and the parameters of `scope` that may.

    A loop's item is stored with the conversation, so it counts only if it is a whole sentence.
    Of numbers, only global constants count.
    """
    follower, todo = _Follower(), [Origin(node, scope)]
    texts, parameters = list[str](), list[Origin]()
    for start in todo:
        for found in follower.follow(start):
            match found.node:
                case ast.Constant(str(text)) as literal:
                    texts += [text] if text and (is_sentence(literal) or not found.is_item) else []
                case ast.Constant(int(number) | float(number)):  # Such as a price.
                    is_global = not isinstance(found.scope.node, Function)
                    texts += [repr(number)] if is_global and not found.is_item else []
                case ast.arg():
                    parameters += [found] if found.scope is scope else []
                case ast.expr() as other:
                    todo += [found._replace(node=part) for part in _ingredients(other)]
    return texts, parameters


def _results(function: Function) -> list[ast.expr]:
    """What it returns, but not what a function or class inside it does."""
    nodes = list[ast.AST](function.body)
    for node in nodes:
        if not isinstance(node, ast.expr | Function | ast.ClassDef):
            nodes += ast.iter_child_nodes(node)
    return [node.value for node in nodes if isinstance(node, ast.Return) and node.value]


def _ingredients(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Call() if callee_of(node) in V2_RULES.speakers:  # Its result is an answer.
            return []
        case ast.Call(callee, arguments, keywords):
            owner = [callee.value] if isinstance(callee, ast.Attribute) else []
            return [*owner, *arguments, *(keyword.value for keyword in keywords)]
        case ast.Dict(_, values):
            return values
        case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
            return [item, *(loop.iter for loop in loops)]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


class _Follower:
    """Follows each node once, so a variable that is set from itself ends the search."""

    def __init__(self) -> None:
        self._found: dict[Origin, list[Origin]] = {}
        self._given: set[Origin] = set()

    def follow(self, start: Origin) -> Iterator[Origin]:
        """Those origins that no earlier call has given."""
        for found in self._all(start, 0):
            if found not in self._given:
                self._given.add(found)
                yield found

    def _all(self, at: Origin, steps: int) -> list[Origin]:
        if at not in self._found:
            self._found[at] = []
            if steps < _MOST_STEPS:
                self._found[at] = list(dict.fromkeys(self._step(at, steps + 1)))
        return self._found[at]

    def _step(self, at: Origin, steps: int) -> Iterator[Origin]:
        def of(node: ast.AST, place: Origin = at) -> list[Origin]:
            return self._all(place._replace(node=node), steps)

        match at.node:
            case ast.Name():
                yield from self._bound(at, steps)
            case ast.Attribute(inner, name):
                yield from self._bound(at, steps)
                for owner in of(inner):  # As in `Texts(consent="...")`, or a parameter's attribute.
                    keywords = owner.node.keywords if isinstance(owner.node, ast.Call) else ()
                    yield from (x for k in keywords if k.arg == name for x in of(k.value, owner))
                    if isinstance(owner.node, ast.arg | ast.Constant):
                        yield owner
            case ast.Subscript(inner, key) | ast.Call(ast.Attribute(inner, "get"), [key, *_]):
                keys = [x.node for x in of(key)]
                for owner in of(inner):
                    yield from (x for item in _items(owner.node, keys) for x in of(item, owner))
            case ast.Call(callee):
                for function, outer, _ in of(callee):
                    if isinstance(function, Function):
                        inside = at._replace(scope=outer.module.scopes[function])
                        yield from (x for result in _results(function) for x in of(result, inside))
                yield at
            case ast.IfExp(_, yes, no):
                yield from of(yes) + of(no)
            case ast.Await(value) | ast.NamedExpr(_, value) | ast.Starred(value):
                yield from of(value)
            case _:
                yield at

    def _bound(self, at: Origin, steps: int) -> Iterator[Origin]:
        for binding in at.scope.bindings(at.node):
            if binding.value:
                is_item = at.is_item or binding.is_item
                yield from self._all(Origin(binding.value, binding.scope, is_item), steps)
            if isinstance(binding.node, Function | ast.arg):
                yield Origin(binding.node, binding.scope, at.is_item)


def _items(owner: ast.AST, keys: list[ast.AST]) -> list[ast.AST]:
    """The items of a display that one of `keys` may pick. Anything else stands for its items."""
    known = [key.value for key in keys if isinstance(key, ast.Constant)]
    pairs: list[tuple[ast.expr | None, ast.expr]]
    match owner:
        case ast.Dict(names, values):
            pairs = list(zip(names, values, strict=True))
        case ast.List(values) | ast.Tuple(values):
            pairs = [(ast.Constant(place), value) for place, value in enumerate(values)]
            known = known if all(type(value) is not ast.Starred for value in values) else []
        case _:
            return [owner]
    is_sure = bool(known) and len(known) == len(keys)
    return [x for k, x in pairs if not (is_sure and type(k) is ast.Constant) or k.value in known]
