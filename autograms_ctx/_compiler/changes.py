"""Judges whether a deploy has left it safe to resume a paused stack, once its awaits are found.

It compares the surroundings that were stored in each position with those of today's source, and
looks for three things: a statement that has moved across the pause, an answer that would get a new
meaning, and a list of tools that has changed. Positions of versions 1 and 2 have no surroundings,
so for those it can tell less.
"""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .positions import Position
from .rewriting import PausePoint, Rewritten
from .steps import AFTER, BEFORE, LIST_ITEM, Timing, read_steps
from .surroundings import Surroundings


class _Call(NamedTuple):
    """The await of one paused call, as it was stored and as it is today."""

    old: Position
    found: Position  # Today's position, by the same version of the rules as `old`.
    today: Surroundings
    all_awaits: Sequence[Surroundings]  # Those of every await in today's function.

    @property
    def new(self) -> Position:
        """Today's position, by the current rules."""
        return self.today.position

    @property
    def has_stored_surroundings(self) -> bool:
        return self.old.rules >= 3

    @property
    def has_new_code(self) -> bool:
        """Whether the code that gets the answer may have changed, other than in its wording."""
        if self.has_stored_surroundings:
            return self.old.then != self.new.then
        return self.old.outline != self.found.outline


class CallChanges:
    """What a deploy has changed for one paused call.

    The whole stack matters: a statement may have moved into a caller, and the question that a
    helper asks may be written in its caller.
    """

    def __init__(
        self, stack: Sequence[tuple[Rewritten, Position, PausePoint | None]], depth: int
    ) -> None:
        """`stack` has each call's function, stored position and await, the outermost first.

        An await is None if it was not found. `depth` is the index of the call to ask about, whose
        await must have been found.
        """
        self._stack = [
            _Call(old, point.position, code.surroundings[point.number - 1], code.surroundings)
            if point
            else None
            for code, old, point in stack
        ]
        self._depth = depth
        call = self._stack[depth]
        assert call is not None
        self._call = call

    def moved_step(self) -> str:
        """Return a message if a step of this call has moved across the pause, or else ""."""
        if not self._call.has_stored_surroundings:
            return ""
        calls = [x for x in self._stack if x and x.has_stored_surroundings]
        if all(x.old.steps == x.new.steps and x.old.tests == x.new.tests for x in calls):
            return ""
        old, new = _count_steps([x.old for x in calls]), _count_steps([x.new for x in calls])
        all_old, all_new = sum(old, Counter()), sum(new, Counter())
        own = next(n for n, x in enumerate(calls) if x is self._call)
        # A step has moved if this call lost it at one timing, and the stack gained it at another.
        # One that only went to another function, and kept its timing, cancels out in the totals.
        lost_timings = dict(((all_old - all_new) & (old[own] - new[own])).keys())
        gained = all_new - all_old
        for call, outer_loops in zip(calls, _outer_loops([x.new for x in calls]), strict=True):
            for (when, loops), steps in call.today.steps.items():
                timing = Timing(when, loops + outer_loops)
                for fingerprint, node in steps:
                    if fingerprint in lost_timings and (fingerprint, timing) in gained:
                        return _describe_move(node, lost_timings[fingerprint], timing)
        return ""

    def new_meaning(self, question: str | None) -> str:
        """Return why the user's answer might mean something else to today's code, or else "".

        `question` is what the user was shown. Either the question or the code that gets the answer
        may change in one deploy, but not both, unless a label vouches for the await.
        """
        call = self._call
        if call.old.rules == 2 and call.has_new_code:
            return (
                "the function was edited, and release 0.2 stored too little to tell what has moved"
            )
        has_label = call.old.label and call.old.label == call.found.label
        if has_label or not self._is_reworded(question):
            return ""
        other_questions = {x.position.asked for x in call.all_awaits} - {call.new.asked, ""}
        if call.old.asked in other_questions:
            return "the text of the question has moved to another await"
        if any(x is None or x.has_new_code for x in self._stack):
            return "the text of the question has changed, and so has the code that gets the answer"
        return ""

    def _is_reworded(self, question: str | None) -> bool:
        """Return whether this call's part of the question has changed."""
        call, callees = self._call, self._stack[self._depth + 1 :]
        old, new, words = call.old, call.new, call.today.words
        if not call.has_stored_surroundings:
            # All that we have is the question as it was shown. See whether it has any of today's
            # literal text, between placeholders such as "{name}" and "%s".
            pieces = [x for word in words for x in re.split(r"\{.*?\}|%.", word) if x]
            is_shown = question is None or any(x in question for x in pieces)
            return not callees and call.today.is_reply and bool(pieces) and not is_shown
        if not callees and not set(old.said.split()) <= set(new.said.split()):
            return True
        # This call's arguments are part of the question only if each callee passes them on.
        is_passed_on = all(x is None or x.today.asks_parameter for x in callees)
        is_same = set(old.asked.split()) <= set(new.asked.split()) or question in words
        if any(x and x.today.asks_item for x in callees):
            # A callee asks the items of a list in turn. Only the item being asked has to remain.
            is_same = is_same or any(word in (question or "") for word in words)
        return is_passed_on and not is_same

    def has_new_tools(self) -> bool | None:
        """Return whether the code that gives the await its tools has changed; None if unknown."""
        return self._has_new_tools_at(self._depth)

    def _has_new_tools_at(self, depth: int) -> bool | None:
        """Check the call at `depth`, and then its callers for as long as they supply tools."""
        for call in reversed(self._stack[: depth + 1]):
            if call is None:
                return True
            if not call.has_stored_surroundings:
                return None if call.old.source == call.found.source else True
            if call.old.tools != call.new.tools:
                return True
            if not call.today.offers_parameter:
                break
        return False

    def old_tool_lists(self) -> list[str]:
        """Return the variables that hold tools, and that today's code would set differently."""
        call, depth = self._call, self._depth
        old, new = _tool_lists(call.old), _tool_lists(call.new)
        if not call.has_stored_surroundings:
            return list(new) if call.has_new_code else []
        has_caller_changed = depth > 0 and self._has_new_tools_at(depth - 1)
        given = call.today.given_lists if has_caller_changed else ()
        return [name for name in new if old.get(name, new[name]) != new[name] or name in given]


def _tool_lists(position: Position) -> dict[str, str]:
    """Return the digest of each variable that holds tools, by the variable's name."""
    return dict(entry.split(":") for entry in position.tool_lists.split())


def _outer_loops(stack: Sequence[Position]) -> list[int]:
    """Return, for each call on a stack, how many loops its callers are in."""
    own = [sum(kind in ("for", "while") for kind in x.tests.split()) for x in stack]
    return [sum(own[:depth]) for depth in range(len(own))]


def _count_steps(stack: Sequence[Position]) -> list[Counter[tuple[str, Timing]]]:
    """Return, for each call on a stack, how often each fingerprint has each timing."""
    return [read_steps(x.steps, n) for x, n in zip(stack, _outer_loops(stack), strict=True)]


def _describe_move(node: ast.AST, old: Timing, new: Timing) -> str:
    what = f"`{ast.unparse(node):.80}`"
    if new.when == LIST_ITEM:
        return f"{what} has another index in its list, so the loop would skip or repeat an item"
    if (old.when, new.when) == (BEFORE, AFTER):
        return f"{what} has moved from before the pause to after it, and would run twice"
    if (old.when, new.when) == (AFTER, BEFORE):
        return f"{what} has moved from after the pause to before it, and would not run"
    return f"{what} has moved within, into or out of the loop around the pause"
