"""Describes an await by its callee and first argument, which ordinary edits leave alone.

A description is "callee:arguments", as two digests. Where the first argument does not say what is
asked, a digest of each argument follows, after a space. It ends in one `SHARED` for each other
await that it also describes. Descriptions are stored, so once released none of this may change.
"""

import ast
from collections.abc import Sequence

from .spelling import Speller, callee_of, digest, is_sentence, literal_label

SHARED = "*"
_BY_KEYWORD = "="  # Before the digest of arguments that are all keywords, and ask nothing.
# Whatever else these are given, their first argument alone says what is asked or awaited.
_FIRST_PARAMETER = {
    "reply": "text",
    "reply_instruction": "instruction",
    "say_instruction": "instruction",
    "thought": "instruction",
    "wait_for_event": "name",
    "wait_until": "when",
}


def first_argument(call: ast.Call, callee: str) -> ast.expr | None:
    """`callee` is the name of the function that is called."""
    name = _FIRST_PARAMETER.get(callee)
    keywords = [k.value for k in call.keywords if (k.arg == name if name else k.arg != "label")]
    return next(iter([*call.args, *keywords]), None)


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
    first = first_argument(call, callee_of(call))
    if first is None:
        return f"{callee}:"
    telling: list[ast.AST] = [first]
    each: list[str] = []
    if callee_of(call) not in _FIRST_PARAMETER and not is_sentence(first):
        # In `confirm(order, "Refund it?")`, the question is not the first argument.
        telling += [argument for argument in call.args[1:] if _has_text(argument)]
        telling += [k for k in call.keywords if k.value is not first and is_sentence(k.value)]
        # In `confirm(order, REFUND)` it may be any of them, so none may change.
        each += [digest(f"{n}{speller.spell(x, None)}") for n, x in enumerate(call.args[1:])]
        each += [
            speller.text(k) for k in call.keywords if k.arg != "label" or not literal_label(call)
        ]
    is_optional = not call.args and not any(is_sentence(k.value) for k in call.keywords)
    mark = _BY_KEYWORD * (is_optional and callee_of(call) not in _FIRST_PARAMETER)
    return " ".join([f"{callee}:{mark}{speller.text(telling)}", *each])


def _has_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def _callee(call: str) -> str:
    return call[: call.find(":") + 1]


def _head(call: str) -> str:
    return call.rstrip(SHARED).partition(" ")[0]


def has_same_callee(old: str, new: str) -> bool:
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
    found = [n for n, call in enumerate(calls) if has_same_callee(old, call)]
    return found if len(found) == 1 and calls[found[0]].startswith(old + _BY_KEYWORD) else []


def _mark(calls: Sequence[str], index: int) -> str:
    return digest(_head(calls[index]))[:4] if 0 <= index < len(calls) else "-"


def neighbours_of(calls: Sequence[str], index: int) -> str:
    return f"{_mark(calls, index - 1)} {_mark(calls, index + 1)}"


def between_neighbours(neighbours: str, calls: Sequence[str]) -> range:
    """The indexes at which an await that had those neighbours would stand among `calls`."""
    before, _, after = neighbours.partition(" ")
    marks = [_mark(calls, index) for index in range(len(calls))]
    start = marks.index(before) + 1 if before in marks else 0
    end = len(marks) - 1 - marks[::-1].index(after) if after in marks else len(marks)
    return range(start, end) if start <= end else range(len(marks))
