"""Digests of some code together with the definitions that it uses, without their wording."""

import ast
import functools
from collections.abc import Iterable
from typing import NamedTuple

from .definitions import Binding, Function, Scope
from .flow import called, origins
from .spelling import callee_of, digest, is_sentence
from .v2 import V2_RULES

_LEFT_OUT = {"ctx", "kind", "type_comment", "simple", "is_lazy", "annotation", "returns"}


class Use(NamedTuple):
    """A name or an attribute that some code reads."""

    node: ast.AST
    scope: Scope
    is_said: bool  # Its value is only wording.
    is_called: bool


class _Piece(NamedTuple):
    """What a `Reading` is made from."""

    node: ast.AST
    scope: Scope
    is_said: bool = False
    is_set: bool = False


class Reading:
    """Spells one piece of code without its wording, and lists what the code uses."""

    def __init__(self, node: ast.AST, scope: Scope, *, is_said: bool, is_set: bool) -> None:
        """Unless `is_set`, the text that a variable is set to is left to those who use it."""
        self.uses: list[Use] = []
        self._is_set = is_set
        try:
            self.digest = digest(self._spell(node, scope, is_said))
        except RecursionError:  # A definition that is too deeply nested to be read goes unseen.
            self.uses, self.digest = [], ""

    def _spell(self, node: object, scope: Scope, is_said: bool, is_called: bool = False) -> str:
        if isinstance(node, list):
            return f"[{','.join(filter(None, (self._spell(x, scope, is_said) for x in node)))}]"
        if not isinstance(node, ast.AST):
            return hex(node) if type(node) is int else ascii(node)
        match node:
            case ast.Expr(ast.Constant()):
                return ""  # A docstring.
            case ast.Constant(str()) if is_said:
                return ""
            case ast.JoinedStr(parts):  # Some versions of Python add empty pieces.
                pieces = [x for x in parts if getattr(x, "value", None) != ""]
                return self._spell(pieces, scope, is_said).removeprefix("[]")
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                self.uses.append(Use(node, scope, is_said, is_called))
            case ast.Call():
                return self._call(node, scope, is_said)
            case ast.arguments(defaults=defaults, kw_defaults=more):
                names = [x.arg for x in ast.iter_child_nodes(node) if isinstance(x, ast.arg)]
                values = filter(None, [*defaults, *more])
                return f"{names}{[self._spell(x, scope, is_sentence(x)) for x in values]}"
            case ast.Assign([ast.Name(name)], value) if not self._is_set and scope.outer:
                return f"{name}={self._spell(value, scope, is_said=True)}"
        if isinstance(node, Function | ast.ClassDef):
            self._is_set = self._is_set and isinstance(node, ast.ClassDef)
        inner = scope.module.scopes.get(node, scope)
        parts_spelt = [
            f"{name}={self._spell(value, inner, is_said and _holds_text(node, name))}"
            for name, value in sorted(ast.iter_fields(node))
            if name not in _LEFT_OUT and value is not None and value != []
        ]
        return f"{type(node).__name__}({','.join(parts_spelt)})"

    def _call(self, call: ast.Call, scope: Scope, is_said: bool) -> str:
        arguments = [("", x) for x in call.args] + [(k.arg, k.value) for k in call.keywords]
        parts = [self._spell(call.func, scope, is_said, is_called=True)]
        if callee_of(call) in V2_RULES.speakers:  # Its options, such as `tools=`, get no answer.
            texts = [x for name, x in arguments if name in ("", "text", "instruction")]
            return f"{parts[0]}{self._spell(texts[:1], scope, is_said=True)}"
        may_ask = is_said or any(map(_can_pause, called(call, scope)))
        for name, value in arguments:
            is_wording = may_ask and _is_sentence(value, scope)
            parts.append(f"{name}={self._spell(value, scope, is_wording)}")
        return f"Call({','.join(parts)})"


def _holds_text(node: ast.AST, field: str) -> bool:
    """Whether that field is only wording, if `node` is. A function's results are then wording."""
    return not isinstance(node, ast.Expr) and field not in ("test", "slice", "keys", "pattern")


def _can_pause(function: Scope) -> bool:
    """The decorator may be imported under any name, so any will do."""
    return isinstance(node := function.node, ast.AsyncFunctionDef) and bool(node.decorator_list)


def _is_sentence(node: ast.expr, scope: Scope) -> bool:
    found = [x.node for x in origins(node, scope) if not isinstance(x.node, ast.Call)]
    return bool(found) and all(isinstance(x, ast.expr) and is_sentence(x) for x in found)


def reach(nodes: Iterable[ast.AST], scope: Scope, *, only_called: bool) -> tuple[str, bool]:
    """A digest of `nodes` and all that they use, and whether that has one of `scope`'s parameters.

    With `only_called`, the body of a function that is only mentioned, as a tool is, is left out.
    """
    todo = [_Piece(node, scope) for node in nodes]
    seen, has_parameter, digests = set(todo), False, []
    for piece in todo:
        text, used, callers = _read(piece, only_called)
        digests.append(text)
        has_parameter |= scope in callers
        todo += (new := [x for x in used if x not in seen])
        seen.update(new)
    return digest(" ".join(digests)), has_parameter


def wordless(node: ast.AST, scope: Scope) -> str:
    """A digest of `node` alone."""
    return _read(_Piece(node, scope), False)[0]


@functools.lru_cache(maxsize=32768)
def _read(piece: _Piece, only_called: bool) -> tuple[str, list[_Piece], set[Scope]]:
    """Its digest, the definitions that it uses, and the functions whose parameters it uses."""
    one = Reading(piece.node, piece.scope, is_said=piece.is_said, is_set=piece.is_set)
    uses = {(_chain(use.node), *use[1:]): use for use in one.uses}.values()
    found = [(binding, use) for use in uses for binding in use.scope.bindings(use.node)]
    used = dict.fromkeys(x for binding, use in found for x in _pieces(binding, use, only_called))
    return one.digest, list(used), {x.scope for x, _ in found if isinstance(x.node, ast.arg)}


def _chain(node: ast.AST) -> str:
    """What decides the definitions of a name or an attribute."""
    if isinstance(node, ast.Attribute):
        return f"{_chain(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _pieces(binding: Binding, use: Use, only_called: bool) -> list[_Piece]:
    node, scope = binding.node, binding.scope
    if isinstance(node, ast.arg):
        parts: list[ast.AST] = [binding.value] if binding.value else []
    elif only_called and isinstance(node, ast.ClassDef | Function):
        is_nested = isinstance(scope.node, Function)  # Any other is stored by name.
        parts = [*node.decorator_list] if is_nested else []
        parts += [node] if use.is_called and isinstance(node, Function) else []
    else:
        parts = [] if isinstance(node, ast.Module) else [node]
    guards = [_Piece(guard, scope) for guard in binding.guards if parts]
    return [_Piece(part, scope, use.is_said, is_set=True) for part in parts] + guards
