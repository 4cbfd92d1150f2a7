"""Finds a stored call's function and await in today's code, under any names that they have had."""

import ast
import functools
from collections.abc import Mapping
from contextlib import suppress

from ..compiler import Rewritten, Stop
from ..errors import CannotResolve
from ..positions import CURRENT_RULES, RULES_BY_VERSION, LostPosition, Position, first_argument
from ..values import Names, UnresolvedReference, former_names, resumable_of
from .edits import earlier_names, is_any_renamed, spellings
from .function import Resumable
from .saved import SavedCall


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
    fitting = unchanged or [x for x in both if has_position(x, old)]
    if len(fitting) > 1:
        rivals = " and ".join(x.wrapper.__qualname__ for x in fitting)
        cause = f"{rivals} have both been called {name}, and the call fits either"
        raise CannotResolve(f"{cause}: keep one unchanged copy of the version that it paused in")
    # The call may have paused in the function that has the name now, so a likeness is not enough.
    return unchanged[0] if unchanged else function or (fitting or both)[-1]


def _is_only_renamed(function: Resumable, old: Position) -> bool:
    rules, syntax = RULES_BY_VERSION[old.rules], function.rewritten.syntax
    earlier = earlier_names(function, syntax.node) if syntax else {}
    return any(_is_unchanged(function.rewritten_by(rules, x), old) for x in spellings(earlier))


def has_position(function: Resumable, old: Position, also: Mapping[str, str] | None = None) -> bool:
    with suppress(CannotResolve):
        return find_stop(function, old, also) is not None
    return False


def stops_with(function: Resumable, text: str) -> list[Stop]:
    """The awaits with that label; or else that are just that text; or else that have it in them."""
    stops = sorted(function.rewritten.stops, key=lambda stop: (stop.line, stop.node.col_offset))
    wanted = text.replace('"', "'")
    return (
        [stop for stop in stops if stop.position.label == text]
        or [stop for stop in stops if wanted in _texts(stop.node)[:2]]
        or [stop for stop in stops if any(wanted in each for each in _texts(stop.node))]
    )


def literal_text(node: ast.Await) -> str:
    """The first argument, if that is a literal text."""
    call = node.value
    first = first_argument(call, "") if isinstance(call, ast.Call) else None
    return first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else ""


@functools.lru_cache(maxsize=1024)
def _texts(node: ast.Await) -> list[str]:
    """Its call, its literal first argument, its source and its texts, with one kind of quote."""
    literals = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant)]
    texts = [ast.unparse(node.value), literal_text(node), ast.unparse(node), *literals]
    return [text.replace('"', "'") for text in texts if isinstance(text, str)]
