"""An index of one function's syntax, which says where each of its variables gets its value.

After `notes = USERS[id].notes`, the local `notes` is an object that the whole process shares. A
pause must store the way to that object, and not just a copy. `_values` works out that way, from the
index here and from the values that the rewritten function has noted while it ran.

An expression such as `USERS[id].notes` is an *access chain*: a name, followed by attributes,
subscripts, calls and awaits.
"""

import ast
import functools
import linecache
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .._code import body_of, first_line, own_nodes, parse_module
from .hashing import AstHasher
from .variables import CURRENT_EXCEPTION, binds, locals_of, parameters, reads

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_LINKS = (ast.Name, ast.Attribute, ast.Subscript, ast.Await)
# The result of these is a new value, so it cannot lead back to the object of an operand.
_CONSUMERS = (ast.Compare, ast.UnaryOp, ast.JoinedStr)
_NEVER_NOTED: Any = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.pattern)
_NEVER_NOTED += (getattr(ast, "TypeAlias", ast.pattern),)  # From Python 3.12.


class FunctionSyntax:
    """One function's syntax tree, with each node's parent and each variable's assignments."""

    def __init__(self, node: Definition) -> None:
        self.node, self.locals = node, locals_of(node)
        self._body = body_of(node)
        self.nodes = list(own_nodes(self._body))
        self.parents = {part: n for n in self.nodes for part in ast.iter_child_nodes(n)}

        # Each of these goes by the name of a variable. The comments show what puts an entry at "x".
        self.values: dict[str, list[ast.expr]] = defaultdict(list)  # `x = e` adds `e`.
        # `for x in e` and `x, y = e` both add `e`.
        self.items: dict[str, list[ast.expr]] = defaultdict(list)
        # `x` may be at any depth inside `e`. `(x, y), z = e` adds `(e, False)`, and
        # `for x, y in e` adds `(e, True)`, which says to look inside each item of `e`.
        self.unpacked: dict[str, list[tuple[ast.expr, bool]]] = defaultdict(list)
        self.filed: dict[str, list[ast.expr]] = defaultdict(list)  # `e[key] = x` adds `e[key]`.
        self.added: dict[str, list[ast.expr]] = defaultdict(list)  # `e.append(x)` adds `e`.
        self.imports: dict[str, tuple[str, str]] = {}  # `from m import a as x` gives ("m", "a").
        for part in self.nodes:
            self._index(part)
        self.values["return"] = self.results  # A keyword, so no variable has this name.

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
        """The expressions that the function returns or yields."""
        if isinstance(self.node, ast.Lambda):
            return [self.node.body]
        return [n.value for n in self.nodes if isinstance(n, ast.Return | ast.Yield) and n.value]

    @functools.cached_property
    def noted(self) -> dict[ast.AST, int]:
        """The parameters and expressions whose values the rewritten function notes, each numbered.

        Those are the calls, the links of access chains, and computed keys and arguments.
        """
        nodes = [
            *self.parameters.values(),
            *(x for n in self._body for x in _nodes_to_note(n, True)),
        ]
        return {node: number for number, node in enumerate(nodes)}

    @functools.cached_property
    def reads_callers_exception(self) -> bool:
        """Whether it may read the exception that its caller is handling.

        A bare `raise` or `sys.exception()` does so, if it is outside the function's own `except`.
        """
        clauses = [node for node in self.nodes if isinstance(node, ast.ExceptHandler)]
        inside = {node for clause in clauses for node in ast.walk(clause)}
        readers = (node for node in self.nodes if isinstance(node, ast.Raise | ast.Call))
        return any(node not in inside and CURRENT_EXCEPTION in reads(node) for node in readers)

    @property
    def first_parameter(self) -> str:
        """The name of the first parameter, which in a method is `self`; "" if there is none."""
        return next(iter(parameters(self.node.args)), "")

    @property
    def nested_functions(self) -> list[Definition]:
        return [node for node in self.nodes if isinstance(node, Definition)]

    @property
    def digest(self) -> str:
        """A digest of the whole definition, without its layout."""
        return AstHasher().digest(self.node)

    def sources(self, name: str) -> list[ast.expr]:
        """Return the expressions that the variable `name` is set to, or to an item of."""
        return [*self.values.get(name, ()), *self.items.get(name, ())]

    def locals_read_by(self, node: ast.AST) -> set[str]:
        return reads(node) & self.locals

    def locals_set_by(self, node: ast.AST) -> set[str]:
        return binds([node]) & self.locals

    def arguments_in(self, call: ast.AST, *, is_bound: bool) -> dict[str, ast.expr]:
        """Return the expression that a `call` of this function gives for each parameter.

        `is_bound` says that it is called as a method, so the call does not list `self`.
        """
        if not isinstance(call, ast.Call):
            return {}
        declared = self.node.args
        positional = [arg.arg for arg in (*declared.posonlyargs, *declared.args)][is_bound:]
        chains = dict(zip(positional, call.args, strict=False))
        if declared.vararg:
            chains[declared.vararg.arg] = ast.Tuple(call.args[len(positional) :])
        return chains | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}

    def is_whole_chain(self, node: ast.AST) -> bool:
        """Return whether `node` is a whole access chain, whose value may be assigned or passed on.

        In `x = USERS[id].notes`, that is not so for `USERS`, `id` or `USERS[id]`. Nor is it for a
        statement by itself, or for what a loop goes through.
        """
        parent = self.parents.get(node)
        return not isinstance(
            parent, ast.Attribute | ast.Subscript | ast.Expr | ast.comprehension | ast.For
        )

    def _index(self, node: ast.AST) -> None:
        """Record what `node` assigns, if anything."""
        match node:
            case ast.Assign(targets, value):
                keyed = [t for t in targets if isinstance(t, ast.Subscript)]
                for target in targets:
                    self._index_assignment(target, value)
                for name in (n.id for n in (*targets, value) if isinstance(n, ast.Name)):
                    self.filed[name] += [t for t in keyed if not isinstance(t.slice, ast.Constant)]
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                self._index_assignment(target, value)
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

    def _index_assignment(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self.values[target.id].append(value)
        elif isinstance(target, ast.Tuple | ast.List):
            if isinstance(value, ast.Tuple | ast.List) and len(value.elts) == len(target.elts):
                for each, its_value in zip(target.elts, value.elts, strict=True):
                    self._index_assignment(each, its_value)
            else:
                for name in binds([target]):
                    self.items[name].append(value)
                    self.unpacked[name].append((value, False))


def _nodes_to_note(node: ast.AST, is_used: bool, is_key: bool = False) -> Iterator[ast.AST]:
    """Yield the expressions in `node` whose values should be noted.

    `is_used` says that the value of `node` may be kept, or may lead to an object that is kept. The
    value of an `if` test, for instance, is not. `is_key` says that `node` is a subscript or an
    argument, as `id` is in `USERS[id]` and `USERS.get(id)`.
    """
    is_link = isinstance(node, _LINKS) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if (
        (is_key and _is_computed(node))
        or isinstance(node, ast.Call | ast.Await)
        or (is_link and is_used)
    ):
        yield node
    match node:
        case ast.Await(ast.Call() as call):  # Note the await's result, but not the coroutine.
            yield from list(_nodes_to_note(call, True))[1:]
        case ast.Call(function, arguments, keywords):
            if isinstance(function, ast.Attribute):
                yield from _nodes_to_note(function.value, True)
            elif not isinstance(function, ast.Name):
                yield from _nodes_to_note(function, True)
            for argument in (*arguments, *(keyword.value for keyword in keywords)):
                yield from _nodes_to_note(argument, True, is_key=True)
        case ast.Subscript(inner, key):
            yield from _nodes_to_note(inner, is_used)
            yield from _nodes_to_note(key, is_used, is_key=is_used)
        case ast.AnnAssign(target, _, value):
            for part in filter(None, (target, value)):
                yield from _nodes_to_note(part, True)
        case _ if not isinstance(node, _NEVER_NOTED):
            for field, children in ast.iter_fields(node):
                is_test = field in ("test", "ifs", "guard") or isinstance(node, _CONSUMERS)
                is_handed_on = isinstance(node, ast.stmt | ast.NamedExpr) or is_used
                for child in children if isinstance(children, list) else [children]:
                    if isinstance(child, ast.AST):
                        yield from _nodes_to_note(child, is_handed_on and not is_test)


def _is_computed(node: ast.AST) -> bool:
    """Return whether `node` is a key whose value is known only at run time, and can be noted."""
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    is_plain = isinstance(node, ast.Constant | ast.Starred | ast.GeneratorExp | ast.Lambda)
    return not is_plain and not any(isinstance(part, ast.Slice) for part in parts)


@functools.lru_cache(maxsize=1024)
def syntax_of(code: CodeType, file: str) -> FunctionSyntax | None:
    """Return the syntax of any function or lambda, or None if it is not found in its file.

    Unlike `Source`, this checks only the name, the line and the number of parameters. `file` is
    `code.co_filename`. It is passed for the cache's sake: code objects in two files can be equal.
    """
    body_at = {(line, column) for line, _, column, end in code.co_positions() if line and end}
    for node in _definitions("".join(linecache.getlines(file))).get(code.co_firstlineno, ()):
        if isinstance(node, ast.Lambda):  # One line may have several, so compare columns too.
            starts = {
                (n.lineno, n.col_offset) for n in ast.walk(node.body) if isinstance(n, ast.expr)
            }
            is_match = code.co_name == "<lambda>" and bool(starts & body_at)
        else:
            is_match = code.co_name == node.name
        if is_match and len(node.args.posonlyargs + node.args.args) == code.co_argcount:
            return FunctionSyntax(node)
    return None


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """Return a file's functions by their first line. On one line, the innermost come first."""
    found = defaultdict(list)
    for node in reversed(list(ast.walk(parse_module(text)))):
        if isinstance(node, Definition):
            found[first_line(node)].append(node)
    return found
