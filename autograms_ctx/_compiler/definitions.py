"""Follows the names in a program's source to their definitions, across the program's own modules.

The question in `await reply(TEXTS["refund"])` is written somewhere else, perhaps in another file.
To notice that a deploy has changed it, we have to find that place. The first half of this file
indexes where each name is set. The second follows an expression back through that index.

Only text is read. The values that a process has at the moment play no part, so every worker that
runs the same code gets the same result. The results go into stored digests, and must never change.
"""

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

from .._code import callee_of, parse_module
from .hashing import WORDING_FUNCTIONS, is_sentence
from .pausing_functions import functions_waiting_for

Function = ast.FunctionDef | ast.AsyncFunctionDef
_LIBRARY = __name__.partition(".")[0]
_FORMS = f"{_LIBRARY}.forms"


class Binding(NamedTuple):
    """A statement that sets a name or an attribute, or that may change its value in place."""

    node: ast.AST  # The statement, definition, parameter or imported module.
    scope: "Scope"  # Where `node` stands.
    value: ast.expr | None = None  # What is assigned or added, or a parameter's default.
    guards: tuple[ast.expr, ...] = ()  # The tests and iterables of the blocks around it.
    is_item: bool = False  # A loop sets the name to each item of `value`.


class Scope:
    """A module, a class or a function, with the bindings of its names."""

    def __init__(self, node: ast.Module | ast.ClassDef | Function, outer: "Scope | Module") -> None:
        self.node = node
        self.module: Module = outer if isinstance(outer, Module) else outer.module
        self.outer = None if isinstance(outer, Module) else outer
        self.module.scopes[node] = self
        self._assignments: dict[str, list[Binding]] = defaultdict(list)
        self._mutations: dict[str, list[Binding]] = defaultdict(list)
        # `from m import a as x` adds ("m", "a") at "x", and `import m` adds ("m", "") at "m".
        self._imports: dict[str, list[tuple[str, str]]] = defaultdict(list)
        if isinstance(node, Function):
            for parameter, default in _parameters(node.args):
                self._assignments[parameter.arg].append(Binding(parameter, self, default))
        self._index(node.body)

    def bindings(self, node: ast.AST) -> list[Binding]:
        """Return every binding that may give `node`, a name or an attribute, its value.

        Types are not known. So for `order.total`, unless `order` is a module, the result has the
        bindings of every attribute called `total`, in this module and where `order` is defined.
        """
        if isinstance(node, ast.Name):
            return self._bindings_of_name(node.id, ())
        if not isinstance(node, ast.Attribute):
            return []
        owners = self.bindings(node.value)
        if modules := [x.scope for x in owners if isinstance(x.node, ast.Module)]:
            return [
                binding for scope in modules for binding in scope._bindings_of_name(node.attr, ())
            ]
        searched = dict.fromkeys([self.module, *(owner.scope.module for owner in owners)])
        return [binding for module in searched for binding in module.members.get(node.attr, ())]

    def imported_as(self, node: ast.AST) -> str:
        """Return the full name, such as "os.path", of what only an import sets; or else ""."""
        if isinstance(node, ast.Attribute):
            return (owner := self.imported_as(node.value)) and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name) or self.bindings(node):
            return ""
        imports = self.module.top._imports
        starred = [(x, node.id) for x, _ in imports.get("*", ()) if x == _FORMS]
        names = {".".join(filter(None, x)) for x in imports.get(node.id, starred)}
        return names.pop() if len(names) == 1 else ""

    def _bindings_of_name(self, name: str, visited: tuple["Scope", ...]) -> list[Binding]:
        """Look `name` up from this scope outwards. `visited` stops a cycle of imports."""
        if self.outer:  # A function or a class. The classes around it are skipped, as in Python.
            if name in self._assignments:
                return self._assignments[name] + self._mutations.get(name, [])
            outer = self.outer
            while isinstance(outer.node, ast.ClassDef) and outer.outer:
                outer = outer.outer
            return outer._bindings_of_name(name, ())
        found = self._assignments.get(name, [])
        imports = self._imports.get(name, []) if found or name in self._imports else None
        if imports is None:  # Nothing here names it, so it may come from `import *`.
            imports = [(module, name) for module, _ in self._imports.get("*", ())]
        for module, member in imports if self not in visited else ():
            inner = f"{module}{'' if module.endswith('.') else '.'}{member}" if member else module
            if other := self.module.imported(inner):  # The name is itself a module.
                found = [*found, Binding(other.node, other)]
            elif member and (other := self.module.imported(module)):
                found = found + other._bindings_of_name(member, (*visited, self))
        return found and found + self._mutations.get(name, [])

    def _index(self, nodes: Iterable[ast.AST]) -> None:
        """Record the bindings in these statements, and make a `Scope` for each definition."""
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
                    self._mutate(owner, Binding(node, self, ast.List(arguments), guards))
                case ast.Expr(ast.Call(ast.Name(name), arguments)) if name != "print":
                    for argument in arguments:  # `add_admin_tools(tools)`
                        if isinstance(argument, ast.Name):
                            self._mutate(argument, Binding(node, self, None, guards))
                case ast.Delete(targets):
                    for target in targets:
                        self._mutate(target, Binding(node, self, None, guards))
                case ast.Import() | ast.ImportFrom() if not self.outer:
                    self._import(node)
            todo += [(x, inside) for x in ast.iter_child_nodes(node) if _may_bind(x)][::-1]

    def _bind(self, target: ast.expr, binding: Binding) -> None:
        """Record an assignment to `target`."""
        match target:
            case ast.Name(name):
                self._assignments[name].append(binding)
                if isinstance(self.node, ast.ClassDef):
                    self.module.members[name].append(binding)
            case ast.Attribute(_, name):
                self.module.members[name].append(binding)
            case ast.Subscript(owner, key) if binding.value:
                self._mutate(owner, binding._replace(value=ast.Dict([key], [binding.value])))
            case ast.Tuple(parts) | ast.List(parts):
                values = getattr(binding.value, "elts", ())
                is_paired = len(values) == len(parts) and not binding.is_item
                for place, part in enumerate(parts):
                    self._bind(
                        part, binding._replace(value=values[place]) if is_paired else binding
                    )

    def _mutate(self, owner: ast.expr, binding: Binding) -> None:
        """Record a statement that may change the value of `owner` in place."""
        match owner:
            case ast.Name(name):
                self._mutations[name].append(binding)
            case ast.Attribute(_, name):
                self.module.members[name].append(binding)
            case ast.Subscript(inner):
                self._mutate(inner, binding)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        """Record an import, unless it is lazy: one worker may have loaded that, and another not."""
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
        # The bindings of attributes, by name alone: `self.x = 1` and `x = 1` in any class body.
        self.members: dict[str, list[Binding]] = defaultdict(list)
        self._imported_scopes: dict[str, Scope | None] = {}
        self.top = Scope(parse_module(text), self)

    def imported(self, name: str) -> Scope | None:
        """Return the scope of an imported module, if it is the program's own and has source."""
        if name not in self._imported_scopes:
            self._imported_scopes[name] = self._find(name)
        return self._imported_scopes[name]

    def _find(self, name: str) -> Scope | None:
        if name.startswith("."):
            try:
                name = importlib.util.resolve_name(name, self._package)
            except ImportError:
                return None
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        file, top = namespace.get("__file__") or "", name.partition(".")[0]
        # `is_program_code` will not do here. This test decides stored digests, so it must never
        # change, nor depend on where this process's Python is installed.
        folders = {"site-packages", "dist-packages"}.intersection(PurePath(file).parts)
        is_installed = folders and top != self._package.partition(".")[0]
        if is_installed or top in (_LIBRARY, *sys.stdlib_module_names) or not file.endswith(".py"):
            return None
        linecache.checkcache(file)
        text = "".join(linecache.getlines(file))
        return module_of(text, namespace).top


def module_of(text: str, namespace: dict[str, Any]) -> Module:
    """Return the `Module` for a file's text, which has run with the globals `namespace`.

    The cache also goes by the module objects that the text imports. If one of those is replaced,
    the same text may mean something else.
    """
    package = namespace.get("__package__") or ""
    return _module(text, package, tuple(map(sys.modules.get, _imported_by(text, package))))


@functools.lru_cache(maxsize=256)
def _module(text: str, package: str, imported: tuple[object, ...]) -> Module:
    return Module(text, package)


@functools.lru_cache(maxsize=256)
def _imported_by(text: str, package: str) -> list[str]:
    """Return the full name of each module that `text` may import."""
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
    """Return whether `node` may set a name. An expression can do so only with `:=`."""
    return not isinstance(node, ast.expr) or any(type(x) is ast.NamedExpr for x in ast.walk(node))


def _parameters(arguments: ast.arguments) -> Iterator[tuple[ast.arg, ast.expr | None]]:
    """Yield each parameter with its default, or with None."""
    positional = [*arguments.posonlyargs, *arguments.args]
    lacking = [None] * (len(positional) - len(arguments.defaults))
    yield from zip(positional, [*lacking, *arguments.defaults], strict=True)
    yield from zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    yield from ((x, None) for x in (arguments.vararg, arguments.kwarg) if x)


# Following an expression back to what is written out

_MOST_HOPS = 40  # From an expression to a definition, from there to another, and so on.


class PossibleValue(NamedTuple):
    """Where following an expression ends.

    That is a literal, a definition, a parameter, or an expression that cannot be followed further.
    """

    node: ast.AST
    scope: Scope
    is_item: bool = False  # It was reached through a loop variable, so it is one of many items.


def possible_values(node: ast.AST, scope: Scope) -> list[PossibleValue]:
    """Return all that `node` may evaluate to, as far as the source shows.

    After `text = YES if ok else "No."`, `text` gives the literal that `YES` is set to, and "No.".
    """
    return list(_ValueFinder().follow(PossibleValue(node, scope)))


@functools.lru_cache(maxsize=32768)
def functions_called_by(call: ast.Call, scope: Scope) -> list[Scope]:
    """Return the program's own functions that `call` may run."""
    found = possible_values(call.func, scope)
    return [x.scope.module.scopes[x.node] for x in found if isinstance(x.node, Function)]


def form_called_by(call: ast.expr, scope: Scope) -> str:
    """Return which of the forms' functions `call` is of, such as "fill"; or "" if none."""
    full_name = scope.imported_as(call.func) if isinstance(call, ast.Call) else ""
    module, _, name = full_name.rpartition(".")
    return name if module == _FORMS and name in functions_waiting_for("form") else ""


def literal_texts(node: ast.AST, scope: Scope) -> tuple[list[str], list[PossibleValue]]:
    """Return the literals that may end up in the text `node`, and the parameters that may.

    For `f"{GREETING} {name}?"` that is the text of `GREETING`, " " and "?", and the parameter
    `name` of `scope`. A loop's item is stored with the conversation, so it counts only if it is a
    whole sentence. A number counts only if it is a global constant.
    """
    finder, todo = _ValueFinder(), [PossibleValue(node, scope)]
    texts, parameters = list[str](), list[PossibleValue]()
    for start in todo:
        for found in finder.follow(start):
            match found.node:
                case ast.Constant(str(text)) as literal:
                    texts += [text] if text and (is_sentence(literal) or not found.is_item) else []
                case ast.Constant(int(number) | float(number)):  # Such as a price.
                    is_global = not isinstance(found.scope.node, Function)
                    texts += [repr(number)] if is_global and not found.is_item else []
                case ast.arg():
                    parameters += [found] if found.scope is scope else []
                case ast.expr() as other:
                    todo += [found._replace(node=part) for part in _text_parts(other)]
    return texts, parameters


def _results(function: Function) -> list[ast.expr]:
    """Return the expressions that `function` returns, leaving out those of nested functions."""
    nodes = list[ast.AST](function.body)
    for node in nodes:
        if not isinstance(node, ast.expr | Function | ast.ClassDef):
            nodes += ast.iter_child_nodes(node)
    return [node.value for node in nodes if isinstance(node, ast.Return) and node.value]


def _text_parts(node: ast.expr) -> list[ast.expr]:
    """Return the parts of `node` whose text may end up in its value, as `a` and `b` in `a + b`."""
    match node:
        case ast.Call() if callee_of(node) in WORDING_FUNCTIONS:  # It gives the user's answer.
            return []
        case ast.Call(callee, arguments, keywords):
            owner = [callee.value] if isinstance(callee, ast.Attribute) else []
            return [*owner, *arguments, *(keyword.value for keyword in keywords)]
        case ast.Dict(_, values):
            return values
        case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
            return [item, *(loop.iter for loop in loops)]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


class _ValueFinder:
    """Finds possible values. It follows each node only once, so a cycle ends the search."""

    def __init__(self) -> None:
        self._found: dict[PossibleValue, list[PossibleValue]] = {}
        self._yielded: set[PossibleValue] = set()

    def follow(self, start: PossibleValue) -> Iterator[PossibleValue]:
        """Yield the possible values of `start`, except those that an earlier call has yielded."""
        for found in self._values_of(start, 0):
            if found not in self._yielded:
                self._yielded.add(found)
                yield found

    def _values_of(self, at: PossibleValue, hops: int) -> list[PossibleValue]:
        if at not in self._found:
            self._found[at] = []  # What a cycle such as `x = x` finds when it comes back here.
            if hops < _MOST_HOPS:
                self._found[at] = list(dict.fromkeys(self._follow_once(at, hops + 1)))
        return self._found[at]

    def _follow_once(self, at: PossibleValue, hops: int) -> Iterator[PossibleValue]:
        """Take one hop, such as from a name to what it is set to, and go on from there."""

        def of(node: ast.AST, place: PossibleValue = at) -> list[PossibleValue]:
            return self._values_of(place._replace(node=node), hops)

        match at.node:
            case ast.Name():
                yield from self._follow_bindings(at, hops)
            case ast.Attribute(inner, name):
                yield from self._follow_bindings(at, hops)
                # `texts.consent` may be set by `Texts(consent="...")`, or come from a parameter.
                for owner in of(inner):
                    keywords = owner.node.keywords if isinstance(owner.node, ast.Call) else ()
                    yield from (x for k in keywords if k.arg == name for x in of(k.value, owner))
                    if isinstance(owner.node, ast.arg | ast.Constant):
                        yield owner
            case ast.Subscript(inner, key) | ast.Call(ast.Attribute(inner, "get"), [key, *_]):
                keys = [x.node for x in of(key)]
                for owner in of(inner):
                    for item in _selected_items(owner.node, keys):
                        yield from of(item, owner)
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

    def _follow_bindings(self, at: PossibleValue, hops: int) -> Iterator[PossibleValue]:
        for binding in at.scope.bindings(at.node):
            if binding.value:
                value = PossibleValue(binding.value, binding.scope, at.is_item or binding.is_item)
                yield from self._values_of(value, hops)
            if isinstance(binding.node, Function | ast.arg):
                yield PossibleValue(binding.node, binding.scope, at.is_item)


def _selected_items(owner: ast.AST, keys: list[ast.AST]) -> list[ast.AST]:
    """Return the items of the literal list, tuple or dict `owner` that one of `keys` may select.

    If any key is not a constant, that is all of them. Any other `owner` is itself returned.
    """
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
