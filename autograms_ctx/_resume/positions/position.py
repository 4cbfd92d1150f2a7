"""Describes each await of a function, and finds a stored description among today's."""

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import CannotResolve
from .spelling import Speller, callee_of, digest, is_sentence, literal_label


class Branch(NamedTuple):
    """One of the branches and loops around an await."""

    kind: str  # if, else, for, while, case, except, or "always" where nothing is tested.
    header: tuple[ast.AST | None, ...]


Branches = tuple[Branch, ...]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Rules:
    """What one format version means by a position. Once released, its rules never change."""

    version: int
    speakers: frozenset[str]  # Rewording what these functions are given changes no outline.
    awaits: Callable[[Sequence[ast.AST]], Iterable[tuple[ast.Await, Branches]]]  # In number order.


class Position(NamedTuple):
    """One await, described in several ways, of which an edit is unlikely to change all.

    It is stored as a list of its fields.
    """

    rules: int  # The version of the `Rules` that the other fields follow.
    source: str  # A digest of the whole function.
    number: int  # Among the function's awaits, from 1.
    outline: str  # A digest of the function without the wording of what it says.
    text: str  # A digest of the call and the branches around it; "" if another has the same.
    label: str  # "" if it has none, or shares it.
    tests: str  # The kinds of the tested branches around it.


def positions_in(function: ast.AsyncFunctionDef, rules: Rules) -> dict[ast.Await, Position]:
    """The position of each await that `rules` count, in the order of their numbers."""
    speller, awaits = Speller(rules.speakers), list(rules.awaits(function.body))
    has_docstring = ast.get_docstring(function, clean=False) is not None
    whole: list[ast.AST] = [function.args, *function.body[has_docstring:]]
    calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
    helpers = {callee_of(call) for call in calls if any(map(is_sentence, call.args))}
    helpers &= {callee_of(node.value) for node, _ in awaits} - rules.speakers
    source = speller.text(whole)
    outlines = {name: speller.outline(whole, name) for name in {"", *helpers}}

    def text_of(node: ast.Await, branches: Branches) -> str:
        around = [(branch.kind, speller.outline(branch.header)) for branch in branches]
        return digest(f"{function.name}{around}{speller.spell(node, None)}")

    texts = {node: text_of(node, branches) for node, branches in awaits}
    labels = {node: literal_label(node.value) for node, _ in awaits}
    uses = Counter([*texts.values(), *labels.values()])
    return {
        node: Position(
            rules=rules.version,
            source=source,
            number=number,
            outline=outlines.get(callee_of(node.value), outlines[""]),
            text=texts[node] if uses[texts[node]] == 1 else "",
            label=labels[node] if uses[labels[node]] == 1 else "",
            tests=" ".join(branch.kind for branch in branches if branch.kind != "always"),
        )
        for number, (node, branches) in enumerate(awaits, 1)
    }


def find_position(old: Position, positions: Sequence[Position]) -> Position:
    """The await that `old` is in today's function. Raises `CannotResolve` rather than guess."""
    at_place = positions[old.number - 1] if 0 < old.number <= len(positions) else None
    if at_place and at_place.source == old.source:
        return at_place
    for new in positions:
        if old.label and new.label == old.label:
            remaining = iter(old.tests.split())
            if all(kind in remaining for kind in new.tests.split()):
                return new
            raise CannotResolve(
                f"the await labelled {old.label!r} is now under a test that it never passed"
            )
    if at_place and at_place.outline != old.outline:
        at_place = None
    by_text = next((new for new in positions if old.text and new.text == old.text), None)
    if by_text and at_place and by_text is not at_place:
        raise CannotResolve("the text of the await that it stands at has moved to another await")
    found = by_text or at_place
    if found is None or (old.label and found.label):
        raise CannotResolve(
            "the await that it stands at is gone, or cannot be told from another (label= marks one)"
        )
    return found
