"""What a deploy has changed around the awaits of a paused stack, once each has been found.

It compares the digests that `surroundings` stored with those that it gives for today's source.
"""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .positions import Position
from .rewriting import Rewritten, Stop
from .surroundings import AFTER, BEFORE, INDEX, Side, Surroundings, read_steps


class _Change(NamedTuple):
    """One paused call's await, as it was stored and as it is today."""

    old: Position
    found: Position  # Today's, by the rules of `old`.
    today: Surroundings
    every: Sequence[Surroundings]  # Those of all the function's awaits.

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


class CallChanges:
    """What has changed for one paused call. Its callers and callees count too."""

    def __init__(
        self, stack: Sequence[tuple[Rewritten, Position, Stop | None]], depth: int
    ) -> None:
        """`stack` has each call's function, stored position and await, the outermost first.

        The await is None if it was not found. `depth` is the index of the call to ask about.
        """
        self._depth = depth
        self._stack = [
            _Change(old, stop.position, code.surroundings[stop.number - 1], code.surroundings)
            if stop
            else None
            for code, old, stop in stack
        ]

    def moved_step(self) -> str:
        """Which step of this call now stands on another side of the pause, or ""."""
        stack, depth = self._stack, self._depth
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

    def new_meaning(self, question: str | None) -> str:
        """Why the answer may not mean today what it meant, by this call; or ""."""
        stack, depth = self._stack, self._depth
        change = stack[depth]
        assert change is not None
        if change.old.rules == 2 and change.has_new_code:
            return (
                "the function was edited, and release 0.2 stored too little to tell what has moved"
            )
        has_label = change.old.label and change.old.label == change.found.label
        if has_label or not self._is_reworded(question):
            return ""
        others = {x.position.asked for x in change.every} - {change.new.asked, ""}
        if change.old.asked in others:
            return "the text of its question has moved to another await"
        if any(x is None or x.has_new_code for x in stack):
            return "the text of its question has changed, and so has the code that gets the answer"
        return ""

    def _is_reworded(self, question: str | None) -> bool:
        stack, depth = self._stack, self._depth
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

    def has_new_tools(self) -> bool | None:
        """Whether the text that gives the await its tools has changed. None if that is unknown."""
        return self._has_new_tools_at(self._depth)

    def _has_new_tools_at(self, depth: int) -> bool | None:
        for change in reversed(self._stack[: depth + 1]):
            if change is None:
                return True
            if not change.is_described:
                return None if change.old.source == change.found.source else True
            if change.old.tools != change.new.tools:
                return True
            if not change.today.offers_parameter:
                break
        return False

    def old_tool_lists(self) -> list[str]:
        """The variables that hold tools, and that today's code would have set otherwise."""
        stack, depth = self._stack, self._depth
        change = stack[depth]
        assert change is not None
        old, new = (
            dict(x.split(":") for x in at.tool_lists.split()) for at in (change.old, change.new)
        )
        if not change.is_described:
            return list(new) if change.has_new_code else []
        given = change.today.given_lists if depth and self._has_new_tools_at(depth - 1) else ()
        return [name for name in new if old.get(name, new[name]) != new[name] or name in given]


def _outer_loops(changes: Sequence[_Change], *, was: bool) -> list[int]:
    tests = [(x.old if was else x.new).tests.split() for x in changes]
    own = [x.count("for") + x.count("while") for x in tests]
    return [sum(own[:depth]) for depth in range(len(own))]


def _counts(changes: Sequence[_Change], *, was: bool) -> list[Counter[tuple[str, Side]]]:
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
