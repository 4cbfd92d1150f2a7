"""The rules that this release can read, and those that it writes by."""

import ast
import base64
import functools
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from .definitions import Binding, Function, Module, Scope, called, origins, words
from .old_positions import V1_RULES, V2_RULES
from .pausing_functions import callee_of, first_argument, row_in_digests
from .positions import Position, Speller, digest, is_sentence

# MERGED _resume/positions/reach: Digests of some code together with the definitions that it uses, without their wording.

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


# MERGED _resume/positions/sides: What a function has run when it stands at an await, and what it has still to run.
#
# A *step* is a call, the test of a block, or a statement that has no call. Its *side* of the await
# is a letter, and the number of loops that it shares with the await: "b1" is before it, in its loop.

BEFORE, AFTER = "b", "a"
BESIDE = "s"  # In another branch. That matters only in a loop, where it may have had its turn.
INDEX = "i"  # An item of a list that a loop goes through by index. Its number is that index.
_MARK_SIZE, _MOST_ITEMS = 4, 200


class Side(NamedTuple):
    letter: str
    loops: int


class Step(NamedTuple):
    mark: str  # A short digest.
    node: ast.AST


def path_to(wait: ast.Await, function: ast.AST) -> list[ast.AST]:
    """The nodes from `function` down to `wait`."""
    parents, path = _parents(function), list[ast.AST]([wait])
    while path[-1] is not function:
        path.append(parents[path[-1]])
    return path[::-1]


@functools.lru_cache(maxsize=16)
def _parents(function: ast.AST) -> dict[ast.AST, ast.AST]:
    return {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}


def sides_of(path: list[ast.AST]) -> Iterator[tuple[Side, ast.AST]]:
    """Each piece of the function that is not on `path`, with its side."""
    loops = 0
    for node, inner in itertools.pairwise(path):
        parts, branches = _in_order(node), _branches(node)
        is_loop = isinstance(node, ast.For) or (
            isinstance(node, ast.While) and not isinstance(node.test, ast.Constant)
        )
        repeated = node.body if is_loop and inner in node.body else []  # type: ignore[attr-defined]
        own = next((branch for branch in branches if inner in branch), None)
        others = {x for branch in branches if own and branch is not own for x in branch}
        letter = BEFORE
        for part in parts:
            if part is inner:
                letter = AFTER
            elif part not in others or loops:
                yield Side(BESIDE if part in others else letter, loops + (part in repeated)), part
        loops += bool(repeated)
    call = path[-1].value  # type: ignore[attr-defined]
    for argument in [*call.args, *call.keywords] if isinstance(call, ast.Call) else ():
        yield Side(BEFORE, loops), argument


def _in_order(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.AsyncFunctionDef(body=body):
            return list(body)
        case ast.Assign(targets, value):
            return [value, *targets]
        case ast.AnnAssign(target, _, ast.expr() as value):
            return [value, target]
        case ast.Dict(keys, values):
            return [x for pair in zip(keys, values, strict=True) for x in pair if x]
    return list(ast.iter_child_nodes(node))


def _branches(node: ast.AST) -> list[list[ast.AST]]:
    """The groups of children of which only one runs."""
    match node:
        case ast.If(_, body, orelse):
            return [[*body], [*orelse]]
        case ast.IfExp(_, yes, no):
            return [[yes], [no]]
        case ast.Match(_, cases):
            return [[case] for case in cases]
        case ast.Try(_, handlers, orelse):
            caught: list[list[ast.AST]] = [[handler] for handler in handlers]
            return [*caught, [*orelse]]
    return []


def steps_around(path: list[ast.AST], scope: Scope) -> dict[Side, list[Step]]:
    """The steps on each side, with those of the program's functions that are called there."""
    steps: dict[Side, list[Step]] = {}
    calls: dict[Side, list[ast.AST]] = {}
    tests = {getattr(node, name, None) for node in path for name in ("test", "iter", "subject")}
    loops = 0
    for side, part in sides_of(path):
        found = _steps(part, is_test=part in tests, is_own=True)
        steps.setdefault(side, []).extend(found)
        calls.setdefault(side, []).append(part)
        loops = max(loops, side.loops)
    for call in path:  # In `charge(await ...)`, the call is still to come.
        if isinstance(call, ast.Call):
            steps.setdefault(Side(AFTER, loops), []).append(_callee_step(call))
    for side, parts in calls.items():
        helpers = list(dict.fromkeys(x for part in parts for x in _helpers(part, scope)))
        seen = {scope, *helpers}
        for helper in helpers:
            for statement in helper.node.body if helper is not scope else ():
                with suppress(RecursionError):  # A helper may be too deeply nested to be read.
                    steps[side] += _steps(statement, is_test=False, is_own=False)
                helpers += (new := [x for x in _helpers(statement, helper) if x not in seen])
                seen.update(new)
    for items in _counted_lists(path, scope):
        for index, item in enumerate(items[:_MOST_ITEMS]):
            mark = _mark(f"item {Speller(()).spell(item, None)}")
            steps.setdefault(Side(INDEX, index), []).append(Step(mark, item))
    return steps


def _counted_lists(path: list[ast.AST], scope: Scope) -> Iterator[list[ast.expr]]:
    """The items of each global list whose `len` bounds a loop around the await."""
    headers = [x.iter for x in path if isinstance(x, ast.For)]
    headers += [x.test for x in path if isinstance(x, ast.While)]
    for call in (x for header in headers for x in ast.walk(header) if isinstance(x, ast.Call)):
        for found in origins(call.args[0], scope) if callee_of(call) == "len" and call.args else ():
            if isinstance(found.node, ast.List | ast.Tuple) and found.scope is not scope:
                yield found.node.elts


@functools.lru_cache(maxsize=32768)
def _helpers(node: ast.AST, scope: Scope) -> list[Scope]:
    calls = [] if isinstance(node, Function) else [x for x in ast.walk(node) if type(x) is ast.Call]
    return list(dict.fromkeys(helper for call in calls for helper in called(call, scope)))


@functools.lru_cache(maxsize=32768)
def _steps(node: ast.AST, *, is_test: bool, is_own: bool) -> list[Step]:
    """The paused function's own calls count by callee too, as their arguments may be edited."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Constant():
            return []
        case ast.stmt() | ast.match_case() | ast.ExceptHandler() if _has_block(node):
            parts = ast.iter_child_nodes(node)
            tests = [getattr(node, name, None) for name in ("test", "iter", "subject")]
            return [x for p in parts for x in _steps(p, is_test=p in tests, is_own=is_own)]
    calls = list(_outer_calls(node, is_outer=True))
    steps = [_step(call) for call in calls] + [_callee_step(call) for call in calls if is_own]
    sets_a_local = isinstance(node, ast.Assign) and type(node.targets[0]) is ast.Name
    does_more = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete)
    if not calls and (is_test or isinstance(node, ast.Assert) or does_more):
        return [_step(node)] if is_own or not sets_a_local else []
    return steps


def _has_block(node: ast.AST) -> bool:
    return hasattr(node, "body") or isinstance(node, ast.Match)


def _outer_calls(node: ast.AST, *, is_outer: bool) -> Iterator[ast.Call]:
    """The calls that are awaited, or are not part of another."""
    if isinstance(node, ast.Call) and is_outer:
        yield node
    is_outer = isinstance(node, ast.Await) or (is_outer and not isinstance(node, ast.Call))
    for child in () if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node):
        yield from _outer_calls(child, is_outer=is_outer)


def _step(node: ast.AST) -> Step:
    return Step(_mark(Speller(()).spell(node, None)), node)


def _callee_step(call: ast.Call) -> Step:
    return Step(_mark(f"call of {Speller(()).spell(call.func, None)}"), call)


def _mark(text: str) -> str:
    return base64.b64encode(hashlib.blake2b(text.encode(), digest_size=3).digest()).decode()


def write_steps(steps: dict[Side, list[Step]]) -> str:
    """As in "a0:Xk3fA9bc b0:7Hq2": each side, and the marks of its steps."""
    marks = {side: "".join(sorted(step.mark for step in steps[side])) for side in sorted(steps)}
    return " ".join(f"{side.letter}{side.loops}:{text}" for side, text in marks.items() if text)


def read_steps(text: str, outer_loops: int) -> Counter[tuple[str, Side]]:
    """How often each mark stands on each side, if the function is called inside that many loops."""
    counts = Counter[tuple[str, Side]]()
    for group in text.split():
        name, _, marks = group.partition(":")
        side = Side(name[0], int(name[1:]) + outer_loops)
        counts.update((marks[n : n + _MARK_SIZE], side) for n in range(0, len(marks), _MARK_SIZE))
    return counts


# MERGED _resume/positions/tool_lists: Which of a function's arguments and variables may hold tools.

_OPTIONS = {"instruction", "data", "label", "timeout"}
_OPTIONS |= {"model", "max_turns", "temperature", "max_tokens"}


def tool_arguments(call: ast.expr, scope: Scope) -> list[ast.expr]:
    """The callee may be an alias, or a helper that has the loop."""
    row = row_in_digests(call)
    if not isinstance(call, ast.Call) or (row and not row.takes_tools):
        return []
    keywords = [k.value for k in call.keywords if k.arg not in _OPTIONS]
    if called(call, scope):
        return [*call.args, *keywords]
    return [call.func, *keywords]  # It may be a `partial` that has them.


@functools.lru_cache(maxsize=1024)
def tool_variables(scope: Scope, *, by_helpers: bool = True) -> list[str]:
    """The variables and parameters whose values become `tools=`, or items of it."""
    todo = [x for call in _awaited_calls(scope) for x in _given(call, scope, by_helpers)]
    names: list[str] = []
    for node in todo:
        if not isinstance(node, ast.Name):
            todo += _items_of(node)
        elif node.id not in names and (
            own := [x for x in scope.bindings(node) if x.scope is scope]
        ):
            names.append(node.id)
            todo += [binding.value for binding in own if binding.value]
    return sorted(names)


def _awaited_calls(scope: Scope) -> list[ast.Call]:
    awaited = [node.value for node in ast.walk(scope.node) if isinstance(node, ast.Await)]
    return [node for node in awaited if isinstance(node, ast.Call)]


def _given(call: ast.Call, scope: Scope, by_helpers: bool) -> list[ast.expr]:
    """What `call` is given as tools, itself or by way of one helper."""
    helpers = called(call, scope)
    given = [k.value for k in call.keywords if k.arg == "tools" or not (k.arg or helpers)]
    for helper in helpers if by_helpers else ():
        assert isinstance(helper.node, Function)
        wanted, declared = tool_variables(helper, by_helpers=False), helper.node.args
        names = [x.arg for x in (*declared.posonlyargs, *declared.args)]
        names = names[1:] if names[:1] in (["self"], ["cls"]) else names
        pairs = [*zip(names, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
        given += [value for name, value in pairs if name in wanted]
    return given


def _items_of(node: ast.expr) -> list[ast.expr]:
    """The parts of `node` that are tools or lists of them, and not values that are bound to one."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.BoolOp(_, items) | ast.Dict(_, items):
            return items
        case ast.BinOp(first, _, second) | ast.IfExp(_, first, second):
            return [first, second]
        case ast.Starred(value) | ast.Subscript(value):
            return [value]
        case ast.Call(_, arguments) if callee_of(node) in ("tool", "partial", "list", "tuple"):
            return arguments[:1]
        case ast.ListComp(_, loops):
            return [loop.iter for loop in loops]
    return []


# MERGED _resume/positions/v3: The rules of format version 3: those of version 2, and the *surroundings* of each await.
#
# Those say whether an edit has left it safe to go on there. Their digests are stored, so once
# released nothing may change in how `definitions`, `flow`, `reach`, `sides` and `tool_lists`
# come to them.

V3_RULES = replace(V2_RULES, version=3)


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
        is_reply=bool((row := row_in_digests(wait.value)) and row.shows_text),
        asks_parameter=any(parameters for _, parameters in asked),
        asks_item=any(x.is_item for _, parameters in asked for x in parameters),
        offers_parameter=offers_parameter,
        given_lists=[name for name, (_, has_parameter) in lists.items() if has_parameter],
    )


def _question(call: ast.expr) -> list[ast.expr]:
    """The arguments that may say what is asked."""
    if not isinstance(call, ast.Call):
        return []
    if (row := row_in_digests(call)) and row.wait:
        first = first_argument(call, row.first_parameter)
        return [first] if first and row.wait == "reply" else []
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
                texts += filter(None, [first_argument(call, "text")])
            case _ if any(isinstance(node, ast.Await) for node in ast.walk(statement)):
                break
    return texts


def _then(path: list[ast.AST], scope: Scope) -> str:
    """A digest of the code that gets the outcome: the rest of the function, and of its loops."""
    statement = [node for node in path if isinstance(node, ast.stmt)][-1]
    rest = [part for side, part in sides_of(path) if side.letter == AFTER]
    loops = [wordless(x, scope) for x in path if isinstance(x, ast.For | ast.While)]
    return digest(f"{reach([statement, *rest], scope, only_called=False)[0]}{loops}")


# MERGED _resume/positions/versions: The rules that this release can read, and those that it writes by.

RULES_BY_VERSION = {rules.version: rules for rules in (V1_RULES, V2_RULES, V3_RULES)}
CURRENT_RULES = V3_RULES
CURRENT_VERSION = CURRENT_RULES.version
