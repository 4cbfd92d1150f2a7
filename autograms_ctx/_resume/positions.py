"""Describes an await so that it can be found again after the function was edited.

The descriptions are stored, so they must not change with the version of Python or of this library.
"""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from .sites import Branches
from .values.kinds import Gone

_IGNORED = {"ctx", "kind", "type_comment", "simple"}
_SENTENCE = re.compile(r"[.?!:。？！]\s*$")  # noqa: RUF001


class Position(NamedTuple):
    version: str  # A digest of the whole function.
    number: int
    outline: str  # A digest of the function without the wording of what it says.
    text: str  # A digest of the call and the branches around it; "" if another has the same.
    label: str  # "" if it has none, or shares it.
    tests: str  # The kinds of the tested branches around it.


class Describer:
    """`speakers` are the names of the functions whose first argument is only wording."""

    def __init__(self, speakers: Collection[str]) -> None:
        self._speakers = speakers
        self._spelt: dict[tuple[ast.AST, str | None], str] = {}

    def outline(self, nodes: Iterable[ast.AST | None], helper: str = "") -> str:
        """A digest without wording, nor the sentences that are passed to the function `helper`."""
        return _digest(self._spell(list(nodes), helper))

    def text(self, node: ast.AST) -> str:
        return _digest(self._spell(node, None))

    def positions(
        self, function: ast.AsyncFunctionDef, awaits: Sequence[tuple[ast.Await, Branches]]
    ) -> list[Position]:
        has_docstring = ast.get_docstring(function, clean=False) is not None
        whole = [function.args, *function.body[has_docstring:]]
        version = _digest(self._spell(whole, None))
        calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
        helpers = {_callee(call) for call in calls if any(map(_is_sentence, call.args))}
        helpers &= {_callee(node.value) for node, _ in awaits}.difference(self._speakers)
        outlines = {name: self.outline(whole, name) for name in {"", *helpers}}
        texts = [self._text(function.name, *site) for site in awaits]
        labels = [_label(node.value) for node, _ in awaits]
        uses = Counter(texts + labels)
        return [
            Position(
                version,
                number,
                outlines.get(_callee(node.value), outlines[""]),
                text if uses[text] == 1 else "",
                label if uses[label] == 1 else "",
                " ".join(branch.kind for branch in branches if branch.kind != "always"),
            )
            for number, ((node, branches), text, label) in enumerate(
                zip(awaits, texts, labels, strict=True), 1
            )
        ]

    def _text(self, function: str, node: ast.Await, branches: Branches) -> str:
        around = [(branch.kind, self.outline(branch.header)) for branch in branches]
        return _digest(f"{function}{around}{self._spell(node, None)}")

    def _spell(self, node: object, helper: str | None) -> str:
        """The tree as text, without layout. Wording is left out too, unless `helper` is None."""
        if isinstance(node, list):
            return f"[{','.join(self._spell(item, helper) for item in node)}]"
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
            if _label(node):
                fields["keywords"] = [k for k in node.keywords if k.arg != "label"]
            if helper is not None:
                self._drop_wording(_callee(node), fields, helper)
        parts = [
            f"{name}={self._spell(value, helper)}"
            for name, value in sorted(fields.items())
            if name not in _IGNORED and value is not None and value != []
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
            fields["args"] = [_wordless(a) if _is_sentence(a) else a for a in arguments]


def find(old: Position, positions: Sequence[Position]) -> Position:
    """The await that `old` has become in an edited function. Raises `Gone` rather than guess."""
    at_place = positions[old.number - 1] if 0 < old.number <= len(positions) else None
    for new in positions:
        if old.label and new.label == old.label:
            remaining = iter(old.tests.split())
            if all(kind in remaining for kind in new.tests.split()):
                return new
            raise Gone(f"the await labelled {old.label!r} is now under a test that it never passed")
    if at_place and at_place.outline != old.outline:
        at_place = None
    by_text = next((new for new in positions if old.text and new.text == old.text), None)
    if by_text and at_place and by_text is not at_place:
        raise Gone("the text of the await that it stands at has moved to another await")
    found = by_text or at_place
    if found is None or (old.label and found.label):
        raise Gone(
            "the await that it stands at is gone, or cannot be told from another (label= marks one)"
        )
    return found


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def _callee(node: ast.expr) -> str:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def _label(node: ast.expr) -> str:
    for keyword in node.keywords if isinstance(node, ast.Call) else ():
        match keyword:
            case ast.keyword("label", ast.Constant(str(label))):
                return label
    return ""


def _is_sentence(node: ast.expr) -> bool:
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
