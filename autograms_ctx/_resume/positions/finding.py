"""Finds a stored position among today's."""

from collections.abc import Sequence

from ..errors import CannotResolve
from .calls import SHARED, same_calls
from .position import Position

_IT = "the await that it stands at"
_UNTESTED = "is now under a test that it never passed"


class LostPosition(CannotResolve):
    """No await is surely the stored one. `likely` has those that a person should look at first."""

    def __init__(self, cause: str, *likely: Position) -> None:
        super().__init__(cause)
        self.likely = likely


def find_position(old: Position, positions: Sequence[Position]) -> Position:
    """The await that `old` is in today's function. Raises `LostPosition` rather than guess."""
    at_place = positions[old.number - 1] if 0 < old.number <= len(positions) else None
    if at_place and at_place.source == old.source:
        return at_place
    for new in positions:
        if old.label and new.label == old.label:
            if _passed_its_tests(old, new):
                return new
            raise LostPosition(f"the await labelled {old.label!r} {_UNTESTED}", new)
    if at_place and at_place.outline != old.outline:
        at_place = None
    by_text = next((new for new in positions if old.text and new.text == old.text), None)
    alike = [positions[n] for n in same_calls(old.call, [new.call for new in positions])]
    by_call = alike[0] if len(alike) == 1 and not old.call.endswith(SHARED) else None
    # An await that was reworded in its place leaves one fewer with its old text.
    unchanged = [by_text] if by_text else alike if len(alike) > old.call.count(SHARED) else []
    if at_place and unchanged and at_place not in unchanged:
        raise LostPosition(f"the text of {_IT} has moved to another await", *unchanged)
    if by_text and not at_place and len(alike) > old.call.count(SHARED) + 1:
        # It may have gained an argument, and the one with its old text be the newcomer.
        rivals = [new for new in alike if new.tests == old.tests]
        if len(rivals) > 1:
            raise LostPosition(_why_not(old, len(rivals)), *rivals)
    found = by_text or at_place or by_call
    if found is None:
        raise LostPosition(_why_not(old, len(alike)), *alike)
    if old.label and found.label:
        raise LostPosition(f"the label {old.label!r} is gone from {_IT}", found)
    if not (by_text or at_place or _passed_its_tests(old, found)):
        raise LostPosition(f"{_IT} is gone from its branch, and {_UNTESTED}", found)
    return found


def _passed_its_tests(old: Position, new: Position) -> bool:
    remaining = iter(old.tests.split())
    return all(kind in remaining for kind in new.tests.split())


def _why_not(old: Position, alike: int) -> str:
    if not old.call:
        return f"{_IT} is gone, has changed, or cannot be told from another"
    if alike > 1:
        return f"{_IT} cannot be told from another with the same callee and first argument"
    if alike:
        return f"{_IT} is gone, or cannot be told from the one like it that the function had"
    return f"{_IT} is gone, or its callee or an argument has changed along with other code"
