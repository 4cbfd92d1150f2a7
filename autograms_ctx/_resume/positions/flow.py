"""Follows an expression back through variables, constants and helpers to what is written out."""

import ast
import functools
from collections.abc import Iterator
from typing import NamedTuple

from .definitions import Function, Scope
from .spelling import callee_of, is_sentence
from .v2 import V2_RULES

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
