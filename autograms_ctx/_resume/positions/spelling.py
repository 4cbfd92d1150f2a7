"""Syntax as digests that ignore layout, and that can ignore wording too.

These digests are in stored data of every format version, so nothing here may change, nor differ
between versions of Python. A new way to describe an await goes beside them.
"""

import ast
import hashlib
import re
from collections.abc import Collection, Iterable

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


def callee_of(node: ast.expr) -> str:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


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
