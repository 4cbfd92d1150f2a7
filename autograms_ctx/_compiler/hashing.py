"""Digests of syntax trees that ignore layout and comments, and that can ignore wording too.

*Wording* is literal text that is only said to the user or put in a prompt. `reply("Name?")` and
`reply("Your name?")` have different digests, but the same *outline*: the digest without wording.

These digests are in the stored data of every format version. So what goes into them must never
change, nor differ between versions of Python. Add a new kind of digest beside them instead.
"""

import ast
import hashlib
import re
from collections.abc import Collection, Iterable

from .._code import callee_of

# The library's functions whose first argument is wording.
WORDING_FUNCTIONS = frozenset(
    {"reply", "reply_instruction", "say", "say_instruction", "log_chat_turn"}
    | {"set_system_prompt", "append_system_prompt"}
)
_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "simple"}
_SENTENCE_END = re.compile(r"[.?!:。？！]\s*$")  # noqa: RUF001

Renames = tuple[tuple[str, str], ...]  # Pairs of a name in today's code and its earlier name.


def digest(text: str) -> str:
    """Return a hash of `text`, as 12 hexadecimal digits."""
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


class AstHasher:
    """Turns syntax into a canonical text, such as "Name(id='x')", and into digests of that text.

    It caches the text of every node, so use one hasher for all the parts of a function.
    """

    def __init__(self, renames: Renames = (), ignored_fields: Collection[str] = ()) -> None:
        """With `renames`, the results are what they were before those functions were renamed."""
        self._earlier_names = dict(renames)
        self._ignored_fields = _IGNORED_FIELDS.union(ignored_fields)
        self._cache: dict[tuple[ast.AST, str | None], str] = {}

    def canonical(self, node: ast.AST) -> str:
        """Return the canonical text of `node`, with its wording."""
        return self._text(node, None)

    def digest(self, node: ast.AST | list[ast.AST]) -> str:
        """Return a digest of `node`, with its wording."""
        return digest(self._text(node, None))

    def outline(self, nodes: Iterable[ast.AST | None], helper: str = "") -> str:
        """Return a digest of `nodes` without their wording.

        `helper` may name a function of the user's, such as `confirm`. The sentences that are
        passed to that function then count as wording too.
        """
        return digest(self._text(list(nodes), helper))

    def _text(self, node: object, helper: str | None) -> str:
        """Return the canonical text. `helper` is as in `outline`, or None to keep all wording."""
        if isinstance(node, list):
            return f"[{','.join(self._text(item, helper) for item in node)}]"
        if not isinstance(node, ast.AST):
            return hex(node) if type(node) is int else ascii(node)
        if (node, helper) not in self._cache:
            self._cache[node, helper] = self._node_text(node, helper)
        return self._cache[node, helper]

    def _node_text(self, node: ast.AST, helper: str | None) -> str:
        fields = dict(ast.iter_fields(node))
        if isinstance(node, ast.Name):
            fields["id"] = self._earlier_names.get(node.id, node.id)
        elif isinstance(node, ast.Attribute):
            fields["attr"] = self._earlier_names.get(node.attr, node.attr)
        elif isinstance(node, ast.JoinedStr):  # Some versions of Python add empty pieces.
            fields["values"] = [v for v in node.values if getattr(v, "value", None) != ""]
        elif isinstance(node, ast.Call):
            if literal_label(node):  # So adding a label is not an edit.
                fields["keywords"] = [k for k in node.keywords if k.arg != "label"]
            if helper is not None:
                self._drop_wording(callee_of(node), fields, helper)
        # Empty fields are left out, so that a field which a later Python adds changes nothing.
        parts = [
            f"{name}={self._text(value, helper)}"
            for name, value in sorted(fields.items())
            if name not in self._ignored_fields and value is not None and value != []
        ]
        return f"{type(node).__name__}({','.join(parts)})"

    def _drop_wording(self, callee: str, fields: dict[str, list[ast.expr]], helper: str) -> None:
        """Replace the arguments in `fields`, which are a call's, with versions without wording."""
        arguments = fields["args"]
        if callee in WORDING_FUNCTIONS and arguments:
            fields["args"] = [_without_words(arguments[0]), *arguments[1:]]
        elif callee in WORDING_FUNCTIONS:
            fields["keywords"] = [
                _without_words(k.value) if k.arg in ("text", "instruction") else k  # type: ignore[attr-defined]
                for k in fields["keywords"]
            ]
        elif callee and callee == helper:
            fields["args"] = [_without_words(a) if is_sentence(a) else a for a in arguments]


def loop_key(loop: ast.For) -> str:
    """Return the key that `lowering` stores the loop's iterator under, without any primes."""
    return f".for:{AstHasher().outline([loop.target])}"


def literal_label(node: ast.expr) -> str:
    """Return "name" for a call with `label="name"`, and "" for any other expression."""
    for keyword in node.keywords if isinstance(node, ast.Call) else ():
        match keyword:
            case ast.keyword("label", ast.Constant(str(label))):
                return label
    return ""


def is_sentence(node: ast.expr) -> bool:
    """Return whether `node` is a string literal or f-string that ends in ".", "?", "!" or ":"."""
    match node:
        case ast.Constant(str(text)) | ast.JoinedStr([*_, ast.Constant(str(text))]):
            return _SENTENCE_END.search(text) is not None
    return False


def _without_words(node: ast.expr) -> ast.expr:
    """Return a text expression without its literal words: `f"Hi {name}!"` becomes `f"{name}"`."""
    match node:
        case ast.Constant(str()):
            return ast.JoinedStr([])
        case ast.JoinedStr(values):
            return ast.JoinedStr([v for v in values if not isinstance(v, ast.Constant)])
        case ast.BinOp(left, op, right):
            return ast.BinOp(_without_words(left), op, _without_words(right))
        case ast.IfExp(test, yes, no):
            return ast.IfExp(test, _without_words(yes), _without_words(no))
        case ast.Call(ast.Attribute(text, "format"), arguments, keywords):
            return ast.Call(ast.Attribute(_without_words(text), "format"), arguments, keywords)
    return node
