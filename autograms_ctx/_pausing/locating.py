"""Finds a stored call's function and await in today's code.

The compiler matches a stored position with the awaits of one function. This file adds what needs
the live program: functions that `was=` says were renamed, and what each await really calls.
"""

import ast
import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from .._code import first_argument, value_of
from .._compiler import (
    CURRENT_VERSION,
    PAUSING_FUNCTIONS,
    LostPosition,
    PausePoint,
    Position,
    Renames,
    Rewritten,
    functions_waiting_for,
)
from .._errors import CannotResolve
from .._public import is_ours
from .._values import References, UnresolvedReference
from .._wrappers import resumable_of, resumables_inside, without_tool
from .runtime import Resumable, renamed_functions
from .saved import SavedCall

_MOST_COMBINATIONS = 32  # Of earlier names. Each costs a rewrite of the function.

# The function.


def find_function(call: SavedCall, stored_name: str, references: References) -> Resumable:
    """Return the function in which `call` goes on: the one of its name, or one with that `was=`.

    Both can exist, as when `refund_v1` has `was="refund"` and there is also a new `refund`. Then
    the one that still has the stored code wins. The root is stored without a name, so `stored_name`
    says what the function was called.
    """
    label, named, old = call.function[0], references.find_paused(call.function), call.position
    function: Resumable | None = resumable_of(named)
    if function and (not renamed_functions or unchanged_point(function, old)):
        return function
    if isinstance(named, UnresolvedReference):
        raise CannotResolve(f"the function {stored_name} belongs to deps, and this turn has none")
    name = label.partition(":")[2] or stored_name
    renamed = map(resumable_of, references.program.formerly_called(name, label))
    candidates = list(dict.fromkeys(filter(None, [function, *renamed])))
    if not candidates:
        what = name if label else "the root function"
        raise CannotResolve(f"{what} is no longer a function with @autograms_function on top")
    if len(candidates) == 1:
        return candidates[0]
    unchanged = [x for x in candidates if _is_only_renamed(x, old)]
    fitting = unchanged or [x for x in candidates if _has_position(x, old)]
    if len(fitting) > 1:
        rivals = " and ".join(x.wrapper.__qualname__ for x in fitting)
        raise CannotResolve(
            f"{rivals} have both been called {name}, and the paused call fits either. Keep exactly "
            "one unedited copy of the version in which it paused"
        )
    # The call may have paused in the function that still has the name. So a renamed function that
    # was edited does not take the call from it, even if it has a matching await.
    return unchanged[0] if unchanged else function or (fitting or candidates)[-1]


def likely_successors(call: SavedCall, references: References) -> list[Resumable] | None:
    """Return what the function of `call`, which was not found, may have been renamed to.

    Return None if no `was=` could help: the call is the root's, or a function still has its name.
    """
    label, old = call.function[0], call.position
    if not (name := label.partition(":")[2]):
        return None
    functions = [x for x in map(resumable_of, references.program.code_beside(label)) if x]
    if any(x.wrapper.__qualname__ == name for x in functions):
        return None
    bare = name.rpartition(".")[2]
    unchanged = [x for x in functions if unchanged_point(x, old)]
    return unchanged or [x for x in functions if _has_position(x, old, {x.wrapper.__name__: bare})]


def _is_only_renamed(function: Resumable, old: Position) -> bool:
    """Return whether `function` has the stored code, apart from declared renames."""
    return any(
        _has_same_source(function.rewritten_by(old.rules, renames), old)
        for renames in _combinations(_earlier_names(function))
    )


def _has_position(
    function: Resumable, old: Position, supposing: Mapping[str, str] | None = None
) -> bool:
    with suppress(CannotResolve):
        return find_point(function, old, supposing) is not None
    return False


# The await.


def unchanged_point(function: Resumable, old: Position) -> PausePoint | None:
    """Return the await at position `old` if the function has not been edited since, or None."""
    rules = old.rules
    rewritten = function.rewritten if rules == CURRENT_VERSION else function.rewritten_by(rules)
    for point in rewritten.pause_points:
        if point.position.number == old.number and point.position.source == old.source:
            return point
    return None


def find_point(
    function: Resumable, old: Position, supposing: Mapping[str, str] | None = None
) -> PausePoint:
    """Return the await of an edited function that `old` means now, or raise `CannotResolve`.

    A position is made of digests of source text, which change when a function in that text is
    renamed. So the search is repeated under each combination of earlier names. `supposing` maps
    today's names to more earlier ones, to see whether a `was=` would help.
    """
    earlier = _earlier_names(function) | {name: [was] for name, was in (supposing or {}).items()}
    found, errors = dict[int, PausePoint](), list[CannotResolve]()
    for renames in _combinations(earlier):
        rewritten = function.rewritten_by(old.rules, renames)
        if _has_same_source(rewritten, old):
            return rewritten.pause_point_for(old)
        try:
            point = rewritten.pause_point_for(old)
        except CannotResolve as error:
            errors.append(error.with_traceback(None))
        else:
            found.setdefault(point.number, point)
    if len(found) > 1:
        raise LostPosition(
            "the paused await cannot be told from another, as two functions have had the same name",
            *(point.position for point in found.values()),
        )
    # If one set of names shows that the await's text has moved, that counts for more than a match
    # under another set, which may rest only on the await's place or label.
    with_suspects = [error for error in errors if getattr(error, "likely", ())]
    if with_suspects or not found:
        raise (with_suspects or errors)[0]
    return found.popitem()[1]


def points_with_text(function: Resumable, text: str) -> list[PausePoint]:
    """Return the awaits that `resume_at(text)` means, in source order.

    Those are the awaits with `text` as their label; or else with `text` as their whole call or
    first argument; or else with `text` anywhere in them.
    """
    points = sorted(function.rewritten.pause_points, key=lambda x: (x.line, x.node.col_offset))
    wanted = text.replace('"', "'")
    return (
        [x for x in points if x.position.label == text]
        or [x for x in points if wanted in _texts(x.node, x.literal_text)[:2]]
        or [x for x in points if any(wanted in part for part in _texts(x.node, x.literal_text))]
    )


@functools.lru_cache(maxsize=1024)
def _texts(node: ast.Await, literal_text: str) -> list[str]:
    """Return an await's call, first argument, source and literals, all with one kind of quote."""
    literals = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant)]
    texts = [ast.unparse(node.value), literal_text, ast.unparse(node), *literals]
    return [text.replace('"', "'") for text in texts if isinstance(text, str)]


def _has_same_source(rewritten: Rewritten, old: Position) -> bool:
    return bool(rewritten.positions) and rewritten.positions[0].source == old.source


# Earlier names.


def _earlier_names(function: Resumable) -> dict[str, list[str]]:
    """Return the earlier names of `function`, and of each function that its source mentions.

    For a method with `was="Shop.ask"`, the result has the earlier name of its class too.
    """
    if not (syntax := function.rewritten.syntax):
        return {}
    found = {function.function.__name__: list(function.was)}
    namespace, renamed = function.function.__globals__, list(renamed_functions)
    for node in ast.walk(syntax.node) if renamed else ():
        if not isinstance(node, ast.Name | ast.Attribute):
            continue
        name = node.id if isinstance(node, ast.Name) else node.attr
        is_global = isinstance(node, ast.Name) and name in namespace
        for other in renamed:
            has_name = getattr(other.wrapper, "__name__", "") == name
            if has_name and (not is_global or _leads_to(namespace[name], other)):
                found.setdefault(name, []).extend(other.was)
                cls = other.wrapper.__qualname__.rpartition(".")[0].rpartition(".")[2]
                old_classes = [old.rpartition(".")[0] for old in other.was if "." in old]
                found.setdefault(cls, []).extend(old_classes)
    return {
        name: list(dict.fromkeys(old.rpartition(".")[2] for old in olds))
        for name, olds in found.items()
        if name and olds
    }


def _leads_to(value: Any, resumable: Resumable) -> bool:
    """Return whether `value` is that function, perhaps inside `tool()` or decorated wrappers."""
    function = without_tool(value)
    is_wrapped = resumable_of(function) and resumable in resumables_inside(function)
    return function is resumable.wrapper or bool(is_wrapped)


def _combinations(earlier: Mapping[str, list[str]]) -> Iterator[Renames]:
    """Yield each set of names that may have been in use together.

    Today's names come first, as no renames. The other sets follow, starting with the oldest names.
    """
    choices = [[(name, old) for old in (*olds, name)] for name, olds in sorted(earlier.items())]
    yield ()
    for choice in itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS):
        if renames := {name: old for name, old in choice if name != old}:
            # If `refund_v1` was `refund`, today's `refund` is another function. Spell it apart.
            yield tuple(({old: old + "'" for old in renames.values()} | renames).items())


# What the await waits for.

_WAITING_FOR = {
    "reply": "waiting for a reply",
    "event": "waiting for an event",
    "time": "waiting for a time",
    "checkpoint": "at a checkpoint",
}


@dataclass(slots=True)
class ExpectedWait:
    """What one stored call waits for, and where, as the conversation's own record has it."""

    function: str
    line: int
    # The kind of its wait, such as "event"; or in a tool loop, the function that was given the
    # tools, such as "thought"; or that of a form. None if it awaits the next call on the stack.
    waits_for: str | None
    event: str | None  # The name of the event that it waits for.
    question: str | None  # What the user was asked, by this call or by one further in.

    @property
    def callees(self) -> tuple[str, ...]:
        """The names of the library's functions that its await could be a call of."""
        return functions_waiting_for(self.waits_for) if self.waits_for else ()

    def describe(self, inner: str) -> str:
        """Return a phrase such as "waiting for a reply". `inner` is the next function's name.

        It leaves out the question and the event's name, as errors are logged.
        """
        if self.waits_for is None:
            return f"waiting for {inner}() to return"
        return _WAITING_FOR.get(self.waits_for) or f"in {(*self.callees, self.waits_for)[0]}()"


def callee_at(function: Resumable, point: PausePoint) -> "str | Resumable | None":
    """Return what `point` awaits: the name of a library function, or a decorated function.

    Return None if it is neither, or if only the running program could tell.
    """
    call = point.node.value
    callee = value_of(function.function, call.func) if isinstance(call, ast.Call) else None
    if decorated := resumable_of(without_tool(callee)):
        return decorated  # type: ignore[no-any-return]
    return callee.__name__ if type(callee) is FunctionType and is_ours(callee.__module__) else None


def wait_mismatch(
    function: Resumable,
    point: PausePoint,
    wait: ExpectedWait,
    inner: Resumable | None,
    *,
    strict: bool,
) -> str:
    """Return how `point` waits for something other than `wait`, or "" if the source shows nothing.

    `inner` is the next function on the stack. Unless `strict`, a question may have moved into a
    helper or out of one, as it can while it keeps its label.
    """
    callee, stored = callee_at(function, point), wait.callees
    if callee is None or callee in stored or (not stored and callee is inner):
        return ""
    may_have_asked = not stored or wait.waits_for == "reply"
    may_ask = isinstance(callee, Resumable) or callee in functions_waiting_for("reply")
    if may_have_asked and may_ask and not strict:
        return ""
    old = stored[0] if stored else inner.wrapper.__name__ if inner else "another function"
    new = callee if isinstance(callee, str) else callee.wrapper.__name__
    where = f"the await at line {point.line} of the new code"
    return f"the conversation waits in {old}(), but {where} now calls {new}()"


def event_mismatch(function: Resumable, point: PausePoint, wait: ExpectedWait) -> str:
    """Return how `point` names another event than `wait`, or "" if it could be the same event."""
    call = point.node.value
    if wait.event is None or not isinstance(call, ast.Call):
        return ""
    name = first_argument(call, PAUSING_FUNCTIONS[wait.callees[0]].first_parameter)
    if name is None or re.fullmatch(_pattern(function, name), wait.event, re.DOTALL):
        return ""
    return (
        f"the await at line {point.line} of the new code names the event {ast.unparse(name)}, "
        "but the conversation waits for an event of another name"
    )


def _pattern(function: Resumable, node: ast.expr) -> str:
    """Return a regular expression for all that `node` could give: `paid:.*` for f"paid:{n}"."""
    match node:
        case ast.Constant(str(text)):
            return re.escape(text)
        case ast.JoinedStr(parts):
            return "".join(_pattern(function, part) for part in parts)
        case ast.FormattedValue(value, -1, None) if type(value_of(function.function, value)) is str:
            return _pattern(function, value)
        case ast.BinOp(left, ast.Add(), right):
            return _pattern(function, left) + _pattern(function, right)
        case ast.IfExp(_, yes, no):
            return f"(?:{_pattern(function, yes)}|{_pattern(function, no)})"
        case ast.Name(name) | ast.Attribute(attr=name) if name.isupper():  # Taken as a constant.
            if isinstance(value_now := value_of(function.function, node), str):
                return re.escape(str.__str__(value_now))
    return ".*"
