"""Reads *chains*: expressions such as `USERS[id].notes`, which lead from one object to another."""

import ast
import functools
import linecache
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .._code import first_line
from .positions import Speller
from .syntax import HANDLED, binds, locals_of, own_nodes, parameters, reads

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_LINKS = (ast.Name, ast.Attribute, ast.Subscript, ast.Await)
_CONSUMERS = (ast.Compare, ast.UnaryOp, ast.JoinedStr)  # No operand is part of their result.
_UNNOTED: Any = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.pattern)
_UNNOTED += (getattr(ast, "TypeAlias", ast.pattern),)  # From Python 3.12.


def alternatives(node: ast.AST) -> list[ast.expr]:
    """The expressions that `node` is one of, or is a display of."""
    match node:
        case ast.IfExp(_, yes, no):
            return [yes, no]
        case ast.BoolOp(_, parts) | ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
            return parts
        case ast.NamedExpr(_, value) | ast.Starred(value) | ast.keyword(_, value):
            return [value]
    return []


class FunctionSyntax:
    """Where one function gets each of its variables from, and what stands around each node."""

    def __init__(self, node: Definition) -> None:
        self.node, self.locals = node, locals_of(node)
        self._body: list[Any] = node.body if isinstance(node.body, list) else [node.body]
        self.nodes = list(own_nodes(self._body))
        self.parents = {part: n for n in self.nodes for part in ast.iter_child_nodes(n)}
        self.values: dict[str, list[ast.expr]] = defaultdict(list)  # It is set to these.
        self.items: dict[str, list[ast.expr]] = defaultdict(list)  # Or to an item of these.
        # Or to something further inside one of these, or with True inside one of its items.
        self.unpacked: dict[str, list[tuple[ast.expr, bool]]] = defaultdict(list)
        self.filed: dict[str, list[ast.expr]] = defaultdict(list)  # It is put under these keys.
        self.added: dict[str, list[ast.expr]] = defaultdict(list)  # Or added to these.
        self.imports: dict[str, tuple[str, str]] = {}  # The module, and the name in it.
        for part in self.nodes:
            self._read(part)
        self.values["return"] = self.results  # No variable can have that name.

    @functools.cached_property
    def parameters(self) -> dict[str, ast.arg]:
        return {n.arg: n for n in ast.iter_child_nodes(self.node.args) if isinstance(n, ast.arg)}

    @functools.cached_property
    def rebound(self) -> set[str]:
        """The variables that the body sets."""
        return binds(self._body)

    @functools.cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.nodes if isinstance(node, ast.Call)]

    @functools.cached_property
    def statements_and_calls(self) -> list[ast.AST]:
        return [node for node in self.nodes if isinstance(node, ast.stmt | ast.Call)]

    @functools.cached_property
    def results(self) -> list[ast.expr]:
        """What the function returns or yields."""
        if isinstance(self.node, ast.Lambda):
            return [self.node.body]
        return [n.value for n in self.nodes if isinstance(n, ast.Return | ast.Yield) and n.value]

    @functools.cached_property
    def noted(self) -> dict[ast.AST, int]:
        """The parameters, chains and keys whose values a rewritten function notes, by number."""
        nodes = [*self.parameters.values(), *(x for n in self._body for x in _noted(n, True))]
        return {node: number for number, node in enumerate(nodes)}

    @functools.cached_property
    def reads_callers_exception(self) -> bool:
        """Whether it has a bare `raise`, or the like, outside its own `except` clauses."""
        clauses = [node for node in self.nodes if isinstance(node, ast.ExceptHandler)]
        inside = {node for clause in clauses for node in ast.walk(clause)}
        readers = (node for node in self.nodes if isinstance(node, ast.Raise | ast.Call))
        return any(node not in inside and HANDLED in reads(node) for node in readers)

    @property
    def first_parameter(self) -> str:
        """The one that a method's object is given for; "" if there is none."""
        return next(iter(parameters(self.node.args)), "")

    @property
    def nested_functions(self) -> list[Definition]:
        return [node for node in self.nodes if isinstance(node, Definition)]

    @property
    def digest(self) -> str:
        """A digest of the whole definition, without its layout."""
        return Speller(()).text(self.node)

    def locals_read_by(self, node: ast.AST) -> set[str]:
        return reads(node) & self.locals

    def locals_set_by(self, node: ast.AST) -> set[str]:
        return binds([node]) & self.locals

    def arguments_in(self, call: ast.AST, *, is_bound: bool) -> dict[str, ast.expr]:
        """Return the expression that a `call` of this function gives for each parameter."""
        if not isinstance(call, ast.Call):
            return {}
        declared = self.node.args
        positional = [arg.arg for arg in (*declared.posonlyargs, *declared.args)][is_bound:]
        chains = dict(zip(positional, call.args, strict=False))
        if declared.vararg:
            chains[declared.vararg.arg] = ast.Tuple(call.args[len(positional) :])
        return chains | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}

    def is_whole_chain(self, node: ast.AST) -> bool:
        """Whether the value of `node` may be handed on, and is not just a link or a key."""
        parent = self.parents.get(node)
        return not isinstance(
            parent, ast.Attribute | ast.Subscript | ast.Expr | ast.comprehension | ast.For
        )

    def _read(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                keyed = [t for t in targets if isinstance(t, ast.Subscript)]
                for target in targets:
                    self._bind(target, value)
                for name in (n.id for n in (*targets, value) if isinstance(n, ast.Name)):
                    self.filed[name] += [t for t in keyed if not isinstance(t.slice, ast.Constant)]
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self._bind(target, value)
            case (
                ast.For(target, iterable)
                | ast.AsyncFor(target, iterable)
                | ast.comprehension(target, iterable)
            ):
                for name in binds([target]):
                    self.items[name].append(iterable)
                    self.unpacked[name] += [] if type(target) is ast.Name else [(iterable, True)]
            case ast.Match(subject, cases):
                for name in binds(case.pattern for case in cases):
                    self.values[name].append(subject)
                    self.items[name].append(subject)
                    self.unpacked[name].append((subject, False))
            case ast.Call(
                ast.Attribute(to, "append" | "appendleft" | "insert"), [*_, ast.Name(name)]
            ):
                self.added[name].append(to)
            case ast.ImportFrom(str(module), names, 0):
                self.imports |= {n.asname or n.name: (module, n.name) for n in names}

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self.values[target.id].append(value)
        elif isinstance(target, ast.Tuple | ast.List):
            if isinstance(value, ast.Tuple | ast.List) and len(value.elts) == len(target.elts):
                for each, its_value in zip(target.elts, value.elts, strict=True):
                    self._bind(each, its_value)
            else:
                for name in binds([target]):
                    self.items[name].append(value)
                    self.unpacked[name].append((value, False))

    def sources(self, name: str) -> list[ast.expr]:
        return [*self.values.get(name, ()), *self.items.get(name, ())]


def _noted(node: ast.AST, is_used: bool, is_key: bool = False) -> Iterator[ast.AST]:
    """`is_used` says whether the value of `node` may be kept, or lead to an object that is."""
    is_link = isinstance(node, _LINKS) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if (
        (is_key and _is_computed(node))
        or isinstance(node, ast.Call | ast.Await)
        or (is_link and is_used)
    ):
        yield node
    match node:
        case ast.Await(ast.Call() as call):  # Its value is the await's.
            yield from list(_noted(call, True))[1:]
        case ast.Call(function, arguments, keywords):
            if isinstance(function, ast.Attribute):
                yield from _noted(function.value, True)
            elif not isinstance(function, ast.Name):
                yield from _noted(function, True)
            for argument in (*arguments, *(keyword.value for keyword in keywords)):
                yield from _noted(argument, True, is_key=True)
        case ast.Subscript(inner, key):
            yield from _noted(inner, is_used)
            yield from _noted(key, is_used, is_key=is_used)
        case ast.AnnAssign(target, _, value):
            for part in filter(None, (target, value)):
                yield from _noted(part, True)
        case _ if not isinstance(node, _UNNOTED):
            for field, children in ast.iter_fields(node):
                is_test = field in ("test", "ifs", "guard") or isinstance(node, _CONSUMERS)
                is_handed_on = isinstance(node, ast.stmt | ast.NamedExpr) or is_used
                for child in children if isinstance(children, list) else [children]:
                    if isinstance(child, ast.AST):
                        yield from _noted(child, is_handed_on and not is_test)


def _is_computed(node: ast.AST) -> bool:
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    is_plain = isinstance(node, ast.Constant | ast.Starred | ast.GeneratorExp | ast.Lambda)
    return not is_plain and not any(isinstance(part, ast.Slice) for part in parts)


@functools.lru_cache(maxsize=1024)
def syntax_of(code: CodeType, file: str) -> FunctionSyntax | None:
    """The syntax of any function whose file is at hand, and seems not to have been edited.

    `file` is the code's own. It is part of the cache's key, since equal code may stand in two.
    """
    body_at = {(line, column) for line, _, column, end in code.co_positions() if line and end}
    for node in _definitions("".join(linecache.getlines(file))).get(code.co_firstlineno, ()):
        if isinstance(node, ast.Lambda):  # One line may have several. The innermost come first.
            starts = {
                (n.lineno, n.col_offset) for n in ast.walk(node.body) if isinstance(n, ast.expr)
            }
            is_it = code.co_name == "<lambda>" and bool(starts & body_at)
        else:
            is_it = code.co_name == node.name
        if is_it and len(node.args.posonlyargs + node.args.args) == code.co_argcount:
            return FunctionSyntax(node)
    return None


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """A file's functions by their first line."""
    found = defaultdict(list)
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return {}
    for node in reversed(nodes):
        if isinstance(node, Definition):
            found[first_line(node)].append(node)
    return found
