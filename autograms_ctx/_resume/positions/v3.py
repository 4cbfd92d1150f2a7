"""The rules of format version 3: those of version 2, and the *surroundings* of each await.

Those say whether an edit has left it safe to go on there. Their digests are stored, so once
released nothing may change in how `definitions`, `flow`, `reach`, `sides` and `tool_lists`
come to them.
"""

import ast
from dataclasses import dataclass, replace

from .calls import first_argument
from .definitions import Module, Scope
from .flow import words
from .position import Position
from .reach import reach, wordless
from .sides import AFTER, Side, Step, path_to, sides_of, steps_around, write_steps
from .spelling import callee_of, digest
from .tool_lists import tool_arguments, tool_variables
from .v2 import V2_RULES

V3_RULES = replace(V2_RULES, version=3)

_ASKERS = ("reply", "reply_instruction")
_WAITS = ("wait_for_event", "wait_until", "checkpoint")


@dataclass(frozen=True, slots=True, kw_only=True)
class Surroundings:
    """One await's position, and what today's source shows besides, which is never stored."""

    position: Position
    steps: dict[Side, list[Step]]
    words: list[str]  # The literal texts that its question may be made of.
    is_reply: bool  # The user is shown those words as they are.
    asks_parameter: bool  # The function's caller may give some of the question.
    asks_item: bool  # It may give a list, which is asked for item by item.
    offers_parameter: bool  # The caller may give some of the tools.
    given_lists: list[str]  # The variables that may hold tools from the caller.


def surroundings_of(
    module: Module, function: ast.AsyncFunctionDef, positions: dict[ast.Await, Position]
) -> dict[ast.Await, Surroundings]:
    """`function` and its awaits are from another parse of the text of `module`."""
    scope = next(x for node, x in module.scopes.items() if _place(node) == _place(function))
    own = {_place(node): node for node in ast.walk(scope.node) if isinstance(node, ast.Await)}
    return {node: _describe(own[_place(node)], scope, x) for node, x in positions.items()}


def _place(node: ast.AST) -> tuple[object, object]:
    return getattr(node, "lineno", None), getattr(node, "col_offset", None)


def _describe(wait: ast.Await, scope: Scope, position: Position) -> Surroundings:
    path = path_to(wait, scope.node)
    steps = steps_around(path, scope)
    asked = [words(node, scope) for node in _question(wait.value)]
    said = [words(node, scope)[0] for node in _said_before(path)]
    tools, offers_parameter = reach(tool_arguments(wait.value, scope), scope, only_called=True)
    lists = {
        x: reach([ast.Name(x, ast.Load())], scope, only_called=True) for x in tool_variables(scope)
    }
    return Surroundings(
        position=position._replace(
            steps=write_steps(steps),
            asked=" ".join(digest(ascii(texts)) for texts, _ in asked if texts),
            said=" ".join(digest(ascii(texts)) for texts in said if texts),
            then=_then(path, scope),
            tools=tools,
            tool_lists=" ".join(f"{name}:{text}" for name, (text, _) in lists.items()),
        ),
        steps=steps,
        words=[text for texts, _ in asked for text in texts],
        is_reply=callee_of(wait.value) == "reply",
        asks_parameter=any(parameters for _, parameters in asked),
        asks_item=any(x.is_item for _, parameters in asked for x in parameters),
        offers_parameter=offers_parameter,
        given_lists=[name for name, (_, has_parameter) in lists.items() if has_parameter],
    )


def _question(call: ast.expr) -> list[ast.expr]:
    """The arguments that may say what is asked."""
    if not isinstance(call, ast.Call) or callee_of(call) in _WAITS:
        return []
    if callee_of(call) in _ASKERS:
        return list(filter(None, [first_argument(call, callee_of(call))]))
    return [*call.args, *(k.value for k in call.keywords if k.arg not in ("label", "tools"))]


def _said_before(path: list[ast.AST]) -> list[ast.expr]:
    """What the block says after its last other await. The user reads that with the question."""
    place = max(n for n, node in enumerate(path) if isinstance(node, ast.stmt))
    blocks = [x for _, x in ast.iter_fields(path[place - 1]) if isinstance(x, list)]
    block = next(x for x in blocks if path[place] in x)
    texts: list[ast.expr] = []
    for statement in reversed(block[: block.index(path[place])]):
        match statement:
            case ast.Expr(ast.Await(ast.Call() as call)) if callee_of(call) == "say":
                texts += filter(None, [first_argument(call, "reply")])
            case _ if any(isinstance(node, ast.Await) for node in ast.walk(statement)):
                break
    return texts


def _then(path: list[ast.AST], scope: Scope) -> str:
    """A digest of the code that gets the outcome: the rest of the function, and of its loops."""
    statement = [node for node in path if isinstance(node, ast.stmt)][-1]
    rest = [part for side, part in sides_of(path) if side.letter == AFTER]
    loops = [wordless(x, scope) for x in path if isinstance(x, ast.For | ast.While)]
    return digest(f"{reach([statement, *rest], scope, only_called=False)[0]}{loops}")
