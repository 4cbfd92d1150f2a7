"""Reads *chains*: expressions such as `USERS[id].notes`, which lead from one object to another."""

import ast
import functools
import linecache
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import CodeType

from .variables import binds, locals_of, own_nodes, parameters

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# The methods by which the built-in containers change.
MUTATORS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"}
    | {"remove", "discard", "pop", "popleft", "popitem", "clear", "sort", "reverse", "rotate"}
    | {"subtract", "move_to_end", "__setitem__", "__delitem__", "__iadd__", "__ior__"}
    | {"difference_update", "intersection_update", "symmetric_difference_update"}
)
# The standard library's functions that change their first argument, and have no source to say so.
CHANGERS = frozenset(
    {"setattr", "delattr", "setitem", "delitem", "heappush", "heappop", "heapreplace"}
    | {"heappushpop", "heapify", "insort", "insort_left", "insort_right"}
)


def links(node: ast.AST) -> Iterator[ast.AST]:
    """`node`, and each shorter chain that it goes on from, down to its root."""
    yield node
    match node:
        case ast.Attribute(inner) | ast.Subscript(inner) | ast.Call(inner) | ast.Await(inner):
            yield from links(inner)


def root_name(node: ast.AST) -> str:
    """The variable that a chain starts from, or ""."""
    *_, root = links(node)
    return root.id if isinstance(root, ast.Name) else ""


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
        self.nodes = list(own_nodes(node.body if isinstance(node.body, list) else [node.body]))
        self.parents = {part: n for n in self.nodes for part in ast.iter_child_nodes(n)}
        self.values: dict[str, list[ast.expr]] = defaultdict(list)  # It is set to these.
        self.items: dict[str, list[ast.expr]] = defaultdict(list)  # Or to an item of these.
        self.filed: dict[str, list[ast.expr]] = defaultdict(list)  # It is put under these keys.
        self.added: dict[str, list[ast.expr]] = defaultdict(list)  # Or added to these.
        self.imports: dict[str, tuple[str, str]] = {}  # The module, and the name in it.
        for part in self.nodes:
            self._read(part)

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
            case ast.For(target, iterable) | ast.AsyncFor(target, iterable):
                for name in binds([target]):
                    self.items[name].append(iterable)
            case ast.Match(subject, cases):
                for name in binds(case.pattern for case in cases):
                    self.values[name].append(subject)
                    self.items[name].append(subject)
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

    def sources(self, name: str) -> list[ast.expr]:
        return [*self.values.get(name, ()), *self.items.get(name, ())]

    def returns(self) -> list[ast.expr]:
        if isinstance(self.node, ast.Lambda):
            return [self.node.body]
        return [node.value for node in self.nodes if isinstance(node, ast.Return) and node.value]

    def changes(self) -> Iterator[tuple[ast.expr, ast.expr]]:
        """Each chain whose object the function may change in place, with where it does so."""
        for node in self.nodes:
            match node:
                case ast.Attribute(chain, ctx=ast.Store() | ast.Del()):
                    yield chain, node
                case ast.Subscript(chain, ctx=ast.Store() | ast.Del()):
                    yield chain, node
                case ast.AugAssign(ast.Name() as chain, _, ast.List() | ast.Set() | ast.Dict()):
                    yield chain, chain
                case ast.AugAssign(ast.Name(name) as chain) if name in parameters(self.node.args):
                    yield chain, chain
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [chain, *_]) if (
                    name in CHANGERS
                ):
                    yield chain, node
                case ast.Call(ast.Attribute(chain, name)) if name in MUTATORS:
                    yield chain, node

    def is_discarded(self, call: ast.AST | None) -> bool:
        """Whether nothing is done with the call's result."""
        parent = self.parents.get(call) if call else None
        return isinstance(parent, ast.Expr) or (
            isinstance(parent, ast.Await) and self.is_discarded(parent)
        )

    def keys_on_the_way_to(self, chains: Iterable[ast.AST]) -> list[ast.expr]:
        """The computed keys and arguments in `chains`, and in their variables' own chains."""
        todo, keys = list(dict.fromkeys(chains)), list[ast.expr]()
        seen = set(todo)
        for node in todo:
            more: list[ast.AST] = [*links(node), *alternatives(node)]
            if isinstance(node, ast.Name):
                more += [*self.sources(node.id), *self.filed.get(node.id, ())]
            elif isinstance(node, ast.Subscript):
                keys.append(node.slice)
            elif isinstance(node, ast.Call):
                more += (arguments := [*node.args, *(keyword.value for keyword in node.keywords)])
                keys += arguments
            todo += [part for part in dict.fromkeys(more) if part not in seen]
            seen.update(more)
        return [key for key in keys if _is_computed_key(key)]


def argument_chains(
    call: ast.AST, callee: FunctionSyntax, *, is_bound: bool
) -> dict[str, ast.expr]:
    """The expression that `call` gives for each parameter of `callee`."""
    if not isinstance(call, ast.Call):
        return {}
    declared = callee.node.args
    positional = [arg.arg for arg in (*declared.posonlyargs, *declared.args)][is_bound:]
    chains = dict(zip(positional, call.args, strict=False))
    if declared.vararg:
        chains[declared.vararg.arg] = ast.Tuple(call.args[len(positional) :])
    return chains | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def _is_computed_key(node: ast.expr) -> bool:
    has_slice = any(isinstance(part, ast.Slice | ast.Await) for part in ast.walk(node))
    return not has_slice and not isinstance(node, ast.Constant | ast.Starred | ast.GeneratorExp)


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
            found[(getattr(node, "decorator_list", None) or [node])[0].lineno].append(node)
    return found
