"""Describes each await of a function."""

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .calls import describe_calls, neighbours_of
from .renaming import Renames, RenamingSpeller
from .spelling import callee_of, digest, is_sentence, literal_label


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
    ignored: frozenset[str] = frozenset()  # Fields of nodes that only some Pythons have.


class Position(NamedTuple):
    """One await, described in several ways, of which an edit is unlikely to change all.

    It is stored as a list of its fields. Version 1 has none of those that have a default, and
    version 2 none of the last six, which `v3` fills in.
    """

    rules: int  # The version of the `Rules` that the other fields follow.
    source: str  # A digest of the whole function.
    number: int  # Among the function's awaits, from 1.
    outline: str  # A digest of the function without the wording of what it says.
    text: str  # A digest of the call and the branches around it; "" if another has the same.
    label: str  # "" if it has none, or shares it.
    tests: str  # The kinds of the tested branches around it.
    call: str = ""  # Its callee and first argument: see `calls`.
    neighbours: str = ""  # Marks of the awaits before and after it. Only advice is based on them.
    parameters: str = ""  # The function's, as in "(a b)".
    steps: str = ""  # What stands before it and after it: see `sides`.
    asked: str = ""  # For each argument that may hold its question, a digest of the words.
    said: str = ""  # Likewise for each `say` that leads up to it.
    then: str = ""  # A digest of the code that gets its outcome, without wording.
    tools: str = ""  # A digest of the text that gives it tools.
    tool_lists: str = ""  # Likewise for each variable that holds tools, as in "tools:3f2a...".


def positions_in(
    function: ast.AsyncFunctionDef, rules: Rules, renames: Renames = ()
) -> dict[ast.Await, Position]:
    """The position of each await that `rules` count, in the order of their numbers."""
    speller = RenamingSpeller(rules.speakers, renames, rules.ignored)
    awaits = list(rules.awaits(function.body))
    own_name = dict(renames).get(function.name, function.name)
    has_docstring = ast.get_docstring(function, clean=False) is not None
    whole: list[ast.AST] = [function.args, *function.body[has_docstring:]]
    calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
    helpers = {callee_of(call) for call in calls if any(map(is_sentence, call.args))}
    helpers &= {callee_of(node.value) for node, _ in awaits} - rules.speakers
    source = speller.text(whole)
    outlines = {name: speller.outline(whole, name) for name in {"", *helpers}}

    def text_of(node: ast.Await, branches: Branches) -> str:
        around = [(branch.kind, speller.outline(branch.header)) for branch in branches]
        return digest(f"{own_name}{around}{speller.spell(node, None)}")

    texts = {node: text_of(node, branches) for node, branches in awaits}
    labels = {node: literal_label(node.value) for node, _ in awaits}
    uses = Counter([*texts.values(), *labels.values()])
    described = describe_calls([node.value for node, _ in awaits], own_name, speller)
    declared = [n.arg for n in ast.iter_child_nodes(function.args) if isinstance(n, ast.arg)]
    return {
        node: Position(
            rules=rules.version,
            source=source,
            number=number,
            outline=outlines.get(callee_of(node.value), outlines[""]),
            text=texts[node] if uses[texts[node]] == 1 else "",
            label=labels[node] if uses[labels[node]] == 1 else "",
            tests=" ".join(branch.kind for branch in branches if branch.kind != "always"),
            call=described[number - 1],
            neighbours=neighbours_of(described, number - 1),
            parameters=f"({' '.join(declared)})",
        )
        for number, (node, branches) in enumerate(awaits, 1)
    }
