"""Finds a stored position among today's."""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from typing_extensions import override

from .._errors import CannotResolve
from .pausing_functions import callee_of, first_argument, row_in_digests

# MERGED _resume/positions/spelling: Syntax as digests that ignore layout, and that can ignore wording too.
#
# These digests are in stored data of every format version, so nothing here may change, nor differ
# between versions of Python. A new way to describe an await goes beside them.

_IGNORED = {"ctx", "kind", "type_comment", "simple"}
_SENTENCE = re.compile(r"[.?!:。？！]\s*$")  # noqa: RUF001


class Speller:
    """Spells the syntax of one function, and remembers each node that it has spelt.

    `speakers` are the names of the functions whose first argument is only wording. `ignored` are
    more fields of nodes to leave out.
    """

    def __init__(self, speakers: Collection[str], ignored: Collection[str] = ()) -> None:
        self._speakers, self._ignored = speakers, _IGNORED.union(ignored)
        self._spelt: dict[tuple[ast.AST, str | None], str] = {}

    def outline(self, nodes: Iterable[ast.AST | None], helper: str = "") -> str:
        """A digest without wording, nor the sentences that are passed to the function `helper`."""
        return digest(self.spell(list(nodes), helper))

    def text(self, node: ast.AST | list[ast.AST]) -> str:
        """A digest with the wording."""
        return digest(self.spell(node, None))

    def spell(self, node: object, helper: str | None) -> str:
        """The tree as text, without layout. Wording is left out too, unless `helper` is None."""
        if isinstance(node, list):
            return f"[{','.join(self.spell(item, helper) for item in node)}]"
        if not isinstance(node, ast.AST):
            return hex(node) if type(node) is int else ascii(node)
        if (node, helper) not in self._spelt:
            self._spelt[node, helper] = self._spell_node(node, helper)
        return self._spelt[node, helper]

    def _spell_node(self, node: ast.AST, helper: str | None) -> str:
        fields = dict(ast.iter_fields(node))
        if isinstance(node, ast.JoinedStr):  # Some versions of Python add empty pieces.
            fields["values"] = [v for v in node.values if getattr(v, "value", None) != ""]
        elif isinstance(node, ast.Call):
            if literal_label(node):
                fields["keywords"] = [k for k in node.keywords if k.arg != "label"]
            if helper is not None:
                self._drop_wording(callee_of(node), fields, helper)
        parts = [
            f"{name}={self.spell(value, helper)}"
            for name, value in sorted(fields.items())
            if name not in self._ignored and value is not None and value != []
        ]
        return f"{type(node).__name__}({','.join(parts)})"

    def _drop_wording(self, callee: str, fields: dict[str, list[ast.expr]], helper: str) -> None:
        arguments = fields["args"]
        if callee in self._speakers and arguments:
            fields["args"] = [_wordless(arguments[0]), *arguments[1:]]
        elif callee in self._speakers:
            fields["keywords"] = [
                _wordless(k.value) if k.arg in ("text", "instruction") else k  # type: ignore[attr-defined]
                for k in fields["keywords"]
            ]
        elif callee and callee == helper:
            fields["args"] = [_wordless(a) if is_sentence(a) else a for a in arguments]


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def loop_key(loop: ast.For) -> str:
    """Return the key that the loop's iterator is stored under, before any primes are added."""
    return f".for:{Speller(()).outline([loop.target])}"


def literal_label(node: ast.expr) -> str:
    for keyword in node.keywords if isinstance(node, ast.Call) else ():
        match keyword:
            case ast.keyword("label", ast.Constant(str(label))):
                return label
    return ""


def is_sentence(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str(text)) | ast.JoinedStr([*_, ast.Constant(str(text))]):
            return _SENTENCE.search(text) is not None
    return False


def _wordless(node: ast.expr) -> ast.expr:
    """What is left of a text without its literal words."""
    match node:
        case ast.Constant(str()):
            return ast.JoinedStr([])
        case ast.JoinedStr(values):
            return ast.JoinedStr([v for v in values if not isinstance(v, ast.Constant)])
        case ast.BinOp(left, op, right):
            return ast.BinOp(_wordless(left), op, _wordless(right))
        case ast.IfExp(test, yes, no):
            return ast.IfExp(test, _wordless(yes), _wordless(no))
        case ast.Call(ast.Attribute(text, "format"), arguments, keywords):
            return ast.Call(ast.Attribute(_wordless(text), "format"), arguments, keywords)
    return node


# MERGED _resume/positions/renaming: Spells today's syntax as it was before some functions were renamed.

Renames = tuple[tuple[str, str], ...]  # Each of today's names, with the one to spell in its place.


class RenamingSpeller(Speller):
    """With no `renames`, it spells just what a `Speller` does."""

    def __init__(
        self, speakers: Collection[str], renames: Renames, ignored: Collection[str] = ()
    ) -> None:
        super().__init__(speakers, ignored)
        self._earlier = dict(renames)

    @override
    def _spell_node(self, node: ast.AST, helper: str | None) -> str:
        if isinstance(node, ast.Name) and node.id in self._earlier:
            node = ast.Name(self._earlier[node.id], node.ctx)
        elif isinstance(node, ast.Attribute) and node.attr in self._earlier:
            node = ast.Attribute(node.value, self._earlier[node.attr], node.ctx)
        return super()._spell_node(node, helper)


# MERGED _resume/positions/calls: Describes an await by its callee and first argument, which ordinary edits leave alone.
#
# A description is "callee:arguments", as two digests. Where the first argument does not say what is
# asked, a digest of each argument follows, after a space. It ends in one `SHARED` for each other
# await that it also describes. Descriptions are stored, so once released none of this may change.

SHARED = "*"
_BY_KEYWORD = "="  # Before the digest of arguments that are all keywords, and ask nothing.


def describe_calls(awaited: Sequence[ast.expr], function: str, speller: Speller) -> list[str]:
    """A description of each, or "" for what is not a call."""
    calls = [_describe(n, function, speller) if isinstance(n, ast.Call) else "" for n in awaited]
    return [call + SHARED * (_uses(call, calls) - 1) if call else "" for call in calls]


def _uses(call: str, calls: Sequence[str]) -> int:
    if call == _callee(call):  # With no arguments it is known by its callee alone.
        return sum(other.startswith(call) for other in calls)
    return len(same_calls(call, calls))


def _describe(call: ast.Call, function: str, speller: Speller) -> str:
    callee = digest(function + speller.spell(call.func, None))
    # Whatever else the library's functions are given, this parameter alone says what is asked.
    parameter = row.first_parameter if (row := row_in_digests(call)) else ""
    first = first_argument(call, parameter)
    if first is None:
        return f"{callee}:"
    telling: list[ast.AST] = [first]
    each: list[str] = []
    if not parameter and not is_sentence(first):
        # In `confirm(order, "Refund it?")`, the question is not the first argument.
        telling += [argument for argument in call.args[1:] if _has_text(argument)]
        telling += [k for k in call.keywords if k.value is not first and is_sentence(k.value)]
        # In `confirm(order, REFUND)` it may be any of them, so none may change.
        each += [digest(f"{n}{speller.spell(x, None)}") for n, x in enumerate(call.args[1:])]
        each += [
            speller.text(k) for k in call.keywords if k.arg != "label" or not literal_label(call)
        ]
    is_optional = not call.args and not any(is_sentence(k.value) for k in call.keywords)
    mark = _BY_KEYWORD * (is_optional and not parameter)
    return " ".join([f"{callee}:{mark}{speller.text(telling)}", *each])


def _has_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def _callee(call: str) -> str:
    return call[: call.find(":") + 1]


def _head(call: str) -> str:
    return call.rstrip(SHARED).partition(" ")[0]


def _has_same_callee(old: str, new: str) -> bool:
    return bool(old) and _callee(old) == _callee(new)


def same_calls(old: str, calls: Sequence[str]) -> list[int]:
    """The indexes of the `calls` that `old` describes. A call may have gained arguments."""
    old = old.rstrip(SHARED)
    head, parts = _head(old), set(old.split())
    found = [
        n
        for n, call in enumerate(calls)
        if old and call.startswith(head) and parts <= set(call.rstrip(SHARED).split())
    ]
    if found or old != _callee(old):
        return found
    found = [n for n, call in enumerate(calls) if _has_same_callee(old, call)]
    return found if len(found) == 1 and calls[found[0]].startswith(old + _BY_KEYWORD) else []


def _mark(calls: Sequence[str], index: int) -> str:
    return digest(_head(calls[index]))[:4] if 0 <= index < len(calls) else "-"


def neighbours_of(calls: Sequence[str], index: int) -> str:
    return f"{_mark(calls, index - 1)} {_mark(calls, index + 1)}"


def _between_neighbours(neighbours: str, calls: Sequence[str]) -> range:
    """The indexes at which an await that had those neighbours would stand among `calls`."""
    before, _, after = neighbours.partition(" ")
    marks = [_mark(calls, index) for index in range(len(calls))]
    start = marks.index(before) + 1 if before in marks else 0
    end = len(marks) - 1 - marks[::-1].index(after) if after in marks else len(marks)
    return range(start, end) if start <= end else range(len(marks))


# MERGED _resume/positions/position: Describes each await of a function.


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

    def has_same_callee(self, other: "Position") -> bool:
        return _has_same_callee(self.call, other.call)

    def numbers_nearby(self, today: Sequence["Position"]) -> set[int]:
        """Return the numbers of today's awaits that stand between this one's old neighbours."""
        calls = [position.call for position in today]
        return {index + 1 for index in _between_neighbours(self.neighbours, calls)}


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


# MERGED _resume/positions/finding: Finds a stored position among today's.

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
