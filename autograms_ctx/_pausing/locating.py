"""What a deploy has changed around the awaits of a paused stack, once each has been found."""

import ast
import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import NamedTuple

from .._code import value_of
from .._compiler import (
    AFTER,
    BEFORE,
    CURRENT_RULES,
    INDEX,
    PAUSING_FUNCTIONS,
    RULES_BY_VERSION,
    LostPosition,
    Position,
    Rewritten,
    Side,
    Stop,
    Surroundings,
    first_argument,
    functions_waiting_for,
    read_steps,
)
from .._errors import CannotResolve
from .._public import is_ours
from .._values import Names, UnresolvedReference, former_names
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
    waits_for: str | tuple[str, ...] | None  # OLD FORM: the tuple.
    event: str | None  # The name that it waits for.
    question: str | None  # The conversation's, whichever call has asked it.

    @property
    def waits_in(self) -> tuple[str, ...]:
        """The names of the library's functions that its await could be a call of."""
        if isinstance(self.waits_for, tuple):  # OLD FORM
            return self.waits_for
        return functions_waiting_for(self.waits_for) if self.waits_for else ()


def named_by(function: Resumable, node: ast.expr) -> object:  # OLD FORM
    return value_of(function.function, node)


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
    rules = RULES_BY_VERSION[old.rules]
    rewritten = function.rewritten if rules is CURRENT_RULES else function.rewritten_by(rules)
    for stop in rewritten.stops:
        if stop.position.number == old.number and stop.position.source == old.source:
            return stop
    return None


def _is_unchanged(rewritten: Rewritten, old: Position) -> bool:
    return bool(rewritten.positions) and rewritten.positions[0].source == old.source


def find_stop(function: Resumable, old: Position, also: Mapping[str, str] | None = None) -> Stop:
    """The await that `old` means now. `also` has earlier names to try, beside those declared."""
    rules, syntax = RULES_BY_VERSION[old.rules], function.rewritten.syntax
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
    heirs = [resumable_of(x) for x in names.code_beside(label) if name in former_names(x)]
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
    rules, syntax = RULES_BY_VERSION[old.rules], function.rewritten.syntax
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


# MERGED _resume/runtime/changes: What a deploy has changed around the awaits of a paused stack, once each has been found.


class Change(NamedTuple):
    """One paused call's await, as it was stored and as it is today."""

    old: Position
    found: Position  # Today's, by the rules of `old`.
    today: Surroundings
    every: Sequence[Surroundings]  # Those of all the function's awaits.

    @staticmethod
    def of(function: Resumable, old: Position, stop: Stop) -> "Change":
        every = function.rewritten.surroundings
        return Change(old, stop.position, every[stop.number - 1], every)

    @property
    def new(self) -> Position:
        return self.today.position

    @property
    def is_described(self) -> bool:
        """Whether the release that stored it noted the surroundings."""
        return self.old.rules >= 3

    @property
    def has_new_code(self) -> bool:
        if self.is_described:
            return self.old.then != self.new.then
        return self.old.outline != self.found.outline


Stack = Sequence[Change | None]  # The outermost first. None is a call whose await is not found.


def moved_step(stack: Stack, depth: int) -> str:
    """Which step of the call at `depth` now stands on another side of the pause, or ""."""
    changes = [x for x in stack if x and x.is_described]
    if all(x.old.steps == x.new.steps and x.old.tests == x.new.tests for x in changes):
        return ""
    old, new = _counts(changes, was=True), _counts(changes, was=False)
    before, now = sum(old, Counter()), sum(new, Counter())
    own = next((n for n, x in enumerate(changes) if x is stack[depth]), None)
    if own is None:
        return ""
    lost = dict(((before - now) & (old[own] - new[own])).keys())
    gained = now - before
    for change, loops in zip(changes, _outer_loops(changes, was=False), strict=True):
        for side, steps in change.today.steps.items():
            for mark, node in steps:
                if (
                    mark in lost
                    and (mark, there := Side(side.letter, side.loops + loops)) in gained
                ):
                    return _moved(node, lost[mark], there)
    return ""


def _outer_loops(changes: Sequence[Change], *, was: bool) -> list[int]:
    tests = [(x.old if was else x.new).tests.split() for x in changes]
    own = [x.count("for") + x.count("while") for x in tests]
    return [sum(own[:depth]) for depth in range(len(own))]


def _counts(changes: Sequence[Change], *, was: bool) -> list[Counter[tuple[str, Side]]]:
    pairs = zip(changes, _outer_loops(changes, was=was), strict=True)
    return [read_steps((x.old if was else x.new).steps, loops) for x, loops in pairs]


def _moved(node: ast.AST, old: Side, new: Side) -> str:
    what = f"`{ast.unparse(node):.80}`"
    if new.letter == INDEX:
        return f"{what} has another index in its list, so the loop would skip or repeat an item"
    if (old.letter, new.letter) == (BEFORE, AFTER):
        return f"{what} has moved from before the pause to after it, and would run twice"
    if (old.letter, new.letter) == (AFTER, BEFORE):
        return f"{what} has moved from after the pause to before it, and would not run"
    return f"{what} has moved within, into or out of the loop around the pause"


def new_meaning(stack: Stack, depth: int, question: str | None) -> str:
    """Why the answer may not mean today what it meant, by the call at `depth`; or ""."""
    change = stack[depth]
    assert change is not None
    if change.old.rules == 2 and change.has_new_code:
        return "the function was edited, and release 0.2 stored too little to tell what has moved"
    has_label = change.old.label and change.old.label == change.found.label
    if has_label or not _is_reworded(stack, depth, question):
        return ""
    others = {x.position.asked for x in change.every} - {change.new.asked, ""}
    if change.old.asked in others:
        return "the text of its question has moved to another await"
    if any(x is None or x.has_new_code for x in stack):
        return "the text of its question has changed, and so has the code that gets the answer"
    return ""


def _is_reworded(stack: Stack, depth: int, question: str | None) -> bool:
    change, inner = stack[depth], stack[depth + 1 :]
    assert change is not None
    old, new, words = change.old, change.new, change.today.words
    if not change.is_described:
        pieces = [x for word in words for x in re.split(r"\{.*?\}|%.", word) if x]
        is_shown = question is None or any(x in question for x in pieces)
        return not inner and change.today.is_reply and bool(pieces) and not is_shown
    if not inner and not set(old.said.split()) <= set(new.said.split()):
        return True
    is_passed_on = all(x is None or x.today.asks_parameter for x in inner)
    is_same = set(old.asked.split()) <= set(new.asked.split()) or question in words
    if any(x and x.today.asks_item for x in inner):  # The list may have gained or lost others.
        is_same = is_same or any(word in (question or "") for word in words)
    return is_passed_on and not is_same


def has_new_tools(stack: Stack, depth: int) -> bool | None:
    """Whether the text that gives the await at `depth` its tools has changed. None if unknown."""
    for change in reversed(stack[: depth + 1]):
        if change is None:
            return True
        if not change.is_described:
            return None if change.old.source == change.found.source else True
        if change.old.tools != change.new.tools:
            return True
        if not change.today.offers_parameter:
            break
    return False


def old_tool_lists(stack: Stack, depth: int) -> list[str]:
    """The variables that hold tools, and that today's code would have set otherwise."""
    change = stack[depth]
    assert change is not None
    old, new = (
        dict(x.split(":") for x in at.tool_lists.split()) for at in (change.old, change.new)
    )
    if not change.is_described:
        return list(new) if change.has_new_code else []
    given = change.today.given_lists if depth and has_new_tools(stack, depth - 1) else ()
    return [name for name in new if old.get(name, new[name]) != new[name] or name in given]
