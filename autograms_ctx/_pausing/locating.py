"""Finds a stored call's function and await in today's code, and checks what that waits for."""

import ast
import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType

from .._code import value_of
from .._compiler import (
    CURRENT_VERSION,
    PAUSING_FUNCTIONS,
    LostPosition,
    Position,
    Rewritten,
    Stop,
    first_argument,
    functions_waiting_for,
)
from .._errors import CannotResolve
from .._public import is_ours
from .._values import Names, UnresolvedReference
from .._wrappers import resumable_of, without_tool
from .runtime import Resumable, earlier_names, is_any_renamed, spellings
from .saving import SavedCall

# MERGED _resume/runtime/outcomes: Whether an await of today's code may be given the outcome that a stored call waits for.


@dataclass(slots=True)
class Standing:
    """What the conversation knows of one stored call, besides its position and locals."""

    function: str
    line: int
    # The kind of its wait, such as "event"; or in a tool loop, the function that was given the
    # tools, such as "thought". None if it awaits the next call on the stack.
    waits_for: str | None
    event: str | None  # The name that it waits for.
    question: str | None  # The conversation's, whichever call has asked it.

    @property
    def waits_in(self) -> tuple[str, ...]:
        """The names of the library's functions that its await could be a call of."""
        return functions_waiting_for(self.waits_for) if self.waits_for else ()


def callee_at(function: Resumable, stop: Stop) -> "str | Resumable | None":
    """The name of the library's function that `stop` awaits, or the decorated function."""
    call = stop.node.value
    callee = value_of(function.function, call.func) if isinstance(call, ast.Call) else None
    if decorated := resumable_of(without_tool(callee)):
        return decorated  # type: ignore[no-any-return]
    return callee.__name__ if type(callee) is FunctionType and is_ours(callee.__module__) else None


def other_wait(
    function: Resumable, stop: Stop, standing: Standing, inner: Resumable | None, *, strict: bool
) -> str:
    """Why `stop` waits for something else than the stored call does, or "" if that is not seen.

    `inner` is the next function on the stack. Unless `strict`, a question may have moved into a
    helper or out of one, as a label has always allowed.
    """
    callee, stored = callee_at(function, stop), standing.waits_in
    if callee is None or callee in stored or (not stored and callee is inner):
        return ""
    askers = functions_waiting_for("reply")
    asked = not stored or stored == askers
    may_ask = isinstance(callee, Resumable) or callee in askers
    if asked and may_ask and not strict:
        return ""
    old = stored[0] if stored else inner.wrapper.__name__ if inner else "another function"
    new = callee if isinstance(callee, str) else callee.wrapper.__name__
    return f"it waits in {old}(), and that await now calls {new}()"


def other_event(function: Resumable, stop: Stop, standing: Standing) -> str:
    """Why the event that `stop` names cannot be the stored one, or "" if it can."""
    call = stop.node.value
    if standing.event is None or not isinstance(call, ast.Call):
        return ""
    name = first_argument(call, PAUSING_FUNCTIONS[standing.waits_in[0]].first_parameter)
    if name is None or re.fullmatch(_pattern(function, name), standing.event, re.DOTALL):
        return ""
    return f"it waits for an event of another name than {ast.unparse(name)}"


def _pattern(function: Resumable, node: ast.expr) -> str:
    """A regular expression for all that a text could come to."""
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
        case ast.Name(name) | ast.Attribute(attr=name) if name.isupper():  # A constant, by custom.
            if isinstance(value_now := value_of(function.function, node), str):
                return re.escape(str.__str__(value_now))
    return ".*"


# MERGED _resume/runtime/locating: Finds a stored call's function and await in today's code, under any names that they have had.


def unchanged_stop(function: Resumable, old: Position) -> Stop | None:
    """The await, if the function is just as it was."""
    rules = old.rules
    rewritten = function.rewritten if rules == CURRENT_VERSION else function.rewritten_by(rules)
    for stop in rewritten.stops:
        if stop.position.number == old.number and stop.position.source == old.source:
            return stop
    return None


def _is_unchanged(rewritten: Rewritten, old: Position) -> bool:
    return bool(rewritten.positions) and rewritten.positions[0].source == old.source


def find_stop(function: Resumable, old: Position, also: Mapping[str, str] | None = None) -> Stop:
    """The await that `old` means now. `also` has earlier names to try, beside those declared."""
    rules, syntax = old.rules, function.rewritten.syntax
    earlier = earlier_names(function, syntax.node) if syntax else {}
    earlier |= {name: [was] for name, was in (also or {}).items()}
    found, errors = dict[int, Stop](), list[CannotResolve]()
    for renames in spellings(earlier):
        rewritten = function.rewritten_by(rules, renames)
        if _is_unchanged(rewritten, old):
            return rewritten.stop_at(old)
        try:
            stop = rewritten.stop_at(old)
        except CannotResolve as error:
            errors.append(error)
        else:
            found.setdefault(stop.number, stop)
    if len(found) > 1:
        cause = "the await that it stands at cannot be told from another, as a name was used twice"
        raise LostPosition(cause, *(stop.position for stop in found.values()))
    # Names that show the await to have moved overrule any that find it only by its place or label.
    telling = [error for error in errors if getattr(error, "likely", ())]
    if telling or not found:
        raise (telling or errors)[0]
    return found.popitem()[1]


def find_function(call: SavedCall, stored_name: str, names: Names) -> Resumable:
    """The function of that name, or an *heir*: one that says it had the name.

    The root is stored with no label, so `stored_name` says what it was called.
    """
    label, named, old = call.function[0], names.find_paused(call.function), call.position
    function: Resumable | None = resumable_of(named)
    if function and (not is_any_renamed() or unchanged_stop(function, old)):
        return function
    if isinstance(named, UnresolvedReference):
        raise CannotResolve(f"{label} is found by way of deps, and none were given")
    name = label.partition(":")[2] or stored_name
    heirs = map(resumable_of, names.formerly_called(name, label))
    both = list(dict.fromkeys(filter(None, [function, *heirs])))
    if not both:
        what = label or "the root"
        raise CannotResolve(f"{what} is not a function with @autograms_function on top")
    if len(both) == 1:
        return both[0]
    unchanged = [x for x in both if _is_only_renamed(x, old)]
    fitting = unchanged or [x for x in both if _has_position(x, old)]
    if len(fitting) > 1:
        rivals = " and ".join(x.wrapper.__qualname__ for x in fitting)
        cause = f"{rivals} have both been called {name}, and the call fits either"
        raise CannotResolve(f"{cause}: keep one unchanged copy of the version that it paused in")
    # The call may have paused in the function that has the name now, so a likeness is not enough.
    return unchanged[0] if unchanged else function or (fitting or both)[-1]


def likely_successors(call: SavedCall, names: Names) -> list[Resumable] | None:
    """Return the functions that the call's own, which was not found, may have been renamed to.

    None if no `was=` could help: the call is the root's, or a function still has its name.
    """
    label, old = call.function[0], call.position
    if not (name := label.partition(":")[2]):
        return None
    functions = [x for x in map(resumable_of, names.code_beside(label)) if x]
    if any(x.wrapper.__qualname__ == name for x in functions):
        return None
    bare = name.rpartition(".")[2]
    unchanged = [x for x in functions if unchanged_stop(x, old)]
    return unchanged or [x for x in functions if _has_position(x, old, {x.wrapper.__name__: bare})]


def _is_only_renamed(function: Resumable, old: Position) -> bool:
    rules, syntax = old.rules, function.rewritten.syntax
    earlier = earlier_names(function, syntax.node) if syntax else {}
    return any(_is_unchanged(function.rewritten_by(rules, x), old) for x in spellings(earlier))


def _has_position(
    function: Resumable, old: Position, also: Mapping[str, str] | None = None
) -> bool:
    with suppress(CannotResolve):
        return find_stop(function, old, also) is not None
    return False


def stops_with(function: Resumable, text: str) -> list[Stop]:
    """The awaits with that label; or else that are just that text; or else that have it in them."""
    stops = sorted(function.rewritten.stops, key=lambda stop: (stop.line, stop.node.col_offset))
    wanted = text.replace('"', "'")
    return (
        [stop for stop in stops if stop.position.label == text]
        or [stop for stop in stops if wanted in _texts(stop.node, stop.literal_text)[:2]]
        or [
            stop
            for stop in stops
            if any(wanted in each for each in _texts(stop.node, stop.literal_text))
        ]
    )


@functools.lru_cache(maxsize=1024)
def _texts(node: ast.Await, literal_text: str) -> list[str]:
    """Its call, its literal first argument, its source and its texts, with one kind of quote."""
    literals = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant)]
    texts = [ast.unparse(node.value), literal_text, ast.unparse(node), *literals]
    return [text.replace('"', "'") for text in texts if isinstance(text, str)]
