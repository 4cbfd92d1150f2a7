"""Describes each await of a function by a `Position`, and finds a stored one in today's code.

The package's docstring has an example. Positions are stored, so how their fields are computed must
never change once it is released. How they are compared may.
"""

import ast
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .._code import callee_of, first_argument
from .._errors import CannotResolve
from .hashing import WORDING_FUNCTIONS, AstHasher, Renames, digest, is_sentence, literal_label
from .numbering import Branches, Rules
from .pausing_functions import row_in_digests


class Position(NamedTuple):
    """One await, described in several ways, so that an edit is unlikely to change them all.

    It is stored as a list of its fields. Version 1 has only the fields without a default.
    """

    rules: int  # The format version whose `Rules` the other fields follow.
    source: str  # A digest of the whole function, without its name and docstring.
    number: int  # Its number among the function's awaits, from 1.
    outline: str  # Like `source`, but without wording.
    text: str  # A digest of the await and the branches around it; "" if another has the same.
    label: str  # Its `label=`; "" if it has none, or if another await has the same.
    tests: str  # The kinds of the branches around it that test something, as in "for if".

    # From version 2.
    call: str = ""  # Its callee and first argument: see `_describe_calls`.
    neighbours: str = ""  # Short digests of the awaits before and after it. Used only for advice.
    parameters: str = ""  # The function's parameters, as in "(a b)".

    # From version 3. `surroundings` fills these in.
    steps: str = ""  # What the function does before the await and after it: see `steps`.
    asked: str = ""  # A digest of the words in each argument that may hold the question.
    said: str = ""  # A digest of the words in each `say` that leads up to the await.
    then: str = ""  # A digest of the code that gets the await's result, without wording.
    tools: str = ""  # A digest of the code that gives the await its tools.
    tool_lists: str = ""  # The same for each variable that holds tools, as in "tools:3f2a...".

    def has_same_callee(self, other: "Position") -> bool:
        return _has_same_callee(self.call, other.call)

    def numbers_nearby(self, today: Sequence["Position"]) -> set[int]:
        """Return the numbers of today's awaits that stand between this await's old neighbours."""
        before, _, after = self.neighbours.partition(" ")
        marks = [_short_digest(position.call) for position in today]
        start = marks.index(before) + 1 if before in marks else 0
        end = len(marks) - 1 - marks[::-1].index(after) if after in marks else len(marks)
        indexes = range(start, end) if start <= end else range(len(marks))
        return {index + 1 for index in indexes}


def positions_in(
    function: ast.AsyncFunctionDef, rules: Rules, renames: Renames = ()
) -> dict[ast.Await, Position]:
    """Return the position of each await that `rules` count, in the order of their numbers.

    With `renames`, they are the positions that the function had before those names changed.
    """
    hasher = AstHasher(renames, rules.ignored_fields)
    awaits = list(rules.awaits(function.body))
    own_name = dict(renames).get(function.name, function.name)
    has_docstring = ast.get_docstring(function, clean=False) is not None
    whole: list[ast.AST] = [function.args, *function.body[has_docstring:]]
    # For an await of the user's own helper, as in `await confirm("Sure?")`, the sentences that the
    # helper is given count as wording. So each such helper has an outline of its own.
    calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
    helpers = {callee_of(call) for call in calls if any(map(is_sentence, call.args))}
    helpers &= {callee_of(node.value) for node, _ in awaits} - WORDING_FUNCTIONS
    source = hasher.digest(whole)
    outlines = {name: hasher.outline(whole, name) for name in {"", *helpers}}

    def text_of(node: ast.Await, branches: Branches) -> str:
        around = [(branch.kind, hasher.outline(branch.header)) for branch in branches]
        return digest(f"{own_name}{around}{hasher.canonical(node)}")

    texts = {node: text_of(node, branches) for node, branches in awaits}
    labels = {node: literal_label(node.value) for node, _ in awaits}
    uses = Counter([*texts.values(), *labels.values()])
    described = _describe_calls([node.value for node, _ in awaits], own_name, hasher)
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
            neighbours=_neighbours(described, number - 1),
            parameters=f"({' '.join(declared)})",
        )
        for number, (node, branches) in enumerate(awaits, 1)
    }


# Finding a stored position

# Each cause is a clause that stands alone. `_pausing` adds the function, the line and the remedy.
_THE_AWAIT = "the await that was paused"
_UNTESTED = "is now under a condition that the conversation never passed"


class LostPosition(CannotResolve):
    """No await is surely the stored one. `likely` has those that a person should look at first."""

    def __init__(self, cause: str, *likely: Position) -> None:
        super().__init__(cause)
        self.likely = likely


def find_position(old: Position, today: Sequence[Position]) -> Position:
    """Return the await of today's function that `old` means. Raise `LostPosition` if in doubt."""
    same_number = today[old.number - 1] if 0 < old.number <= len(today) else None
    if same_number and same_number.source == old.source:  # The function has not been edited.
        return same_number

    # A label is the author's own word on which await this is, so it overrules all else.
    for new in today:
        if old.label and new.label == old.label:
            if _has_no_new_tests(old, new):
                return new
            raise LostPosition(f"the await labelled {old.label!r} {_UNTESTED}", new)

    # Three more ways to find it. The number holds only if nothing but wording has changed.
    by_text = next((new for new in today if old.text and new.text == old.text), None)
    by_number = same_number if same_number and same_number.outline == old.outline else None
    alike = [today[n] for n in _matching_calls(old.call, [new.call for new in today])]
    alike_before = 1 + old.call.count(_TWIN)  # How many awaits had this description, with `old`.
    by_call = alike[0] if len(alike) == alike_before == 1 else None

    # If the await was reworded where it stands, one fewer await has its old words. If none has lost
    # them, and the await with its number does not have them, then two questions were swapped.
    with_old_words = [by_text] if by_text else alike if len(alike) >= alike_before else []
    if by_number and with_old_words and by_number not in with_old_words:
        cause = f"the text of {_THE_AWAIT} has moved to another await"
        raise LostPosition(cause, *with_old_words)

    # There is a new await like it. The paused await may have gained an argument, and then the await
    # that has exactly the old text is the new one.
    if by_text and not by_number and len(alike) > alike_before:
        rivals = [new for new in alike if new.tests == old.tests]
        if len(rivals) > 1:
            raise LostPosition(_why_not_found(old, len(rivals)), *rivals)

    found = by_text or by_number or by_call
    if found is None:
        raise LostPosition(_why_not_found(old, len(alike)), *alike)
    if old.label and found.label:  # Another label says that this is another question.
        raise LostPosition(f"the label {old.label!r} is gone from {_THE_AWAIT}", found)
    # The text and the outline include the branches around the await, but its call does not.
    if not (by_text or by_number or _has_no_new_tests(old, found)):
        raise LostPosition(f"{_THE_AWAIT} is gone from its branch, and {_UNTESTED}", found)
    return found


def _has_no_new_tests(old: Position, new: Position) -> bool:
    """Return whether the kinds of branch around `new` were all around `old`, in the same order."""
    remaining = iter(old.tests.split())
    return all(kind in remaining for kind in new.tests.split())


def _why_not_found(old: Position, alike: int) -> str:
    """Return the cause of the error, given how many of today's awaits have a call like `old`'s."""
    if not old.call:
        return f"{_THE_AWAIT} is gone, has changed, or cannot be told from another await"
    if alike > 1:
        return f"{_THE_AWAIT} cannot be told from another with the same callee and first argument"
    if alike:
        return (
            f"{_THE_AWAIT} is gone, or cannot be told from another: the function had several "
            "awaits with the same callee and first argument, and only one is left"
        )
    return f"{_THE_AWAIT} is gone, or its callee or an argument has changed along with other code"


# Describing an await by its call
#
# Ordinary edits leave an await's callee and first argument alone. `Position.call` has digests of
# those, in one of these forms:
#
#     "C:"          checkpoint()              C is a digest of the callee.
#     "C:A"         reply("Name?", data=x)    A is a digest of the argument that says what is asked.
#     "C:A B ..."   confirm(order, REFUND)    The question may be any argument, so each has one.
#     "C:=A ..."    menu(page=2)              There are only keywords, and none is a sentence.
#
# A "*" is added at the end for each other await in the function that the description also fits.

_TWIN = "*"
_ONLY_KEYWORDS = "="


def _describe_calls(awaited: Sequence[ast.expr], function: str, hasher: AstHasher) -> list[str]:
    """Return `Position.call` for each awaited expression in `function`; "" if it is not a call."""
    calls = [
        _describe_call(n, function, hasher) if isinstance(n, ast.Call) else "" for n in awaited
    ]
    return [call + _TWIN * (_count_matching(call, calls) - 1) if call else "" for call in calls]


def by_first_argument(positions: Sequence[Position]) -> list[Position]:
    """Describe these awaits by callee and first argument alone, so that the others may change."""
    heads = [_head(position.call) for position in positions]
    return [
        position._replace(call=head + _TWIN * (heads.count(head) - 1))
        for position, head in zip(positions, heads, strict=True)
    ]


def _count_matching(call: str, calls: Sequence[str]) -> int:
    if call == _callee(call):  # It has no arguments, so it fits every call of that callee.
        return sum(other.startswith(call) for other in calls)
    return len(_matching_calls(call, calls))


def _describe_call(call: ast.Call, function: str, hasher: AstHasher) -> str:
    callee = digest(function + hasher.canonical(call.func))
    # For one of the library's functions, we know which parameter says what is asked.
    parameter = row.first_parameter if (row := row_in_digests(call)) else ""
    first = first_argument(call, parameter)
    if first is None:
        return f"{callee}:"
    question: list[ast.AST] = [first]
    each: list[str] = []
    if not parameter and not is_sentence(first):
        # In `confirm(order, "Refund it?")`, the question is not the first argument.
        question += [argument for argument in call.args[1:] if _has_text(argument)]
        question += [k for k in call.keywords if k.value is not first and is_sentence(k.value)]
        # In `confirm(order, REFUND)` the question may be any argument, so none may change.
        each += [digest(f"{n}{hasher.canonical(x)}") for n, x in enumerate(call.args[1:])]
        each += [
            hasher.digest(k) for k in call.keywords if k.arg != "label" or not literal_label(call)
        ]
    is_optional = not call.args and not any(is_sentence(k.value) for k in call.keywords)
    mark = _ONLY_KEYWORDS * (is_optional and not parameter)
    return " ".join([f"{callee}:{mark}{hasher.digest(question)}", *each])


def _has_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def _callee(call: str) -> str:
    """Return the "C:" of a description."""
    return call[: call.find(":") + 1]


def _head(call: str) -> str:
    """Return the "C:A" of a description."""
    return call.rstrip(_TWIN).partition(" ")[0]


def _has_same_callee(old: str, new: str) -> bool:
    return bool(old) and _callee(old) == _callee(new)


def _matching_calls(old: str, calls: Sequence[str]) -> list[int]:
    """Return the indexes of the `calls` that `old` fits. A call may have gained arguments since."""
    old = old.rstrip(_TWIN)
    head, parts = _head(old), set(old.split())
    found = [
        n
        for n, call in enumerate(calls)
        if old and call.startswith(head) and parts <= set(call.rstrip(_TWIN).split())
    ]
    if found or old != _callee(old):
        return found
    # `menu()` may have become `menu(page=2)`, if that is the only call of `menu`.
    found = [n for n, call in enumerate(calls) if _has_same_callee(old, call)]
    return found if len(found) == 1 and calls[found[0]].startswith(old + _ONLY_KEYWORDS) else []


def _neighbours(calls: Sequence[str], index: int) -> str:
    """Return `Position.neighbours` for the await at `index`. "-" stands for no neighbour."""
    places = index - 1, index + 1
    return " ".join(_short_digest(calls[n]) if 0 <= n < len(calls) else "-" for n in places)


def _short_digest(call: str) -> str:
    return digest(_head(call))[:4]
