"""Whether an await of today's code may be given the outcome that a stored call waits for."""

import ast
import inspect
import re
from dataclasses import dataclass
from types import FunctionType, ModuleType

from ..._public import is_ours
from ..compiler import Stop
from ..positions import first_argument
from ..values import cell_contents, function_in, is_a, resumable_of
from .function import Resumable


@dataclass(slots=True)
class Standing:
    """What the conversation knows of one stored call, besides its position and locals."""

    function: str
    line: int
    # The library's functions that could be what it awaits; none if it awaits the next call.
    waits_in: tuple[str, ...]
    event: str | None  # The name that it waits for.
    question: str | None  # The conversation's, whichever call has asked it.


def named_by(function: Resumable, node: ast.expr) -> object:
    """What a global or closure variable, or an attribute of a module or class, is now; or None."""
    plain = function.function
    match node:
        case ast.Name(name) if name in plain.__code__.co_freevars:
            cell = plain.__closure__[plain.__code__.co_freevars.index(name)]
            return next(iter(cell_contents(cell)), None)
        case ast.Name(name) if name not in plain.__code__.co_varnames + plain.__code__.co_cellvars:
            return plain.__globals__.get(name)
        case ast.Attribute(inner, name):
            if is_a(owner := named_by(function, inner), type | ModuleType):
                return inspect.getattr_static(owner, name, None)
    return None


def callee_at(function: Resumable, stop: Stop) -> "str | Resumable | None":
    """The name of the library's function that `stop` awaits, or the decorated function."""
    call = stop.node.value
    callee = named_by(function, call.func) if isinstance(call, ast.Call) else None
    if decorated := resumable_of(function_in(callee)):
        return decorated  # type: ignore[no-any-return]
    return callee.__name__ if type(callee) is FunctionType and is_ours(callee.__module__) else None


def other_wait(
    function: Resumable, stop: Stop, standing: Standing, inner: Resumable | None, *, strict: bool
) -> str:
    """Why `stop` waits for something else than the stored call does, or "" if that is not seen.

    `inner` is the next function on the stack. Unless `strict`, a question may have moved into a
    helper or out of one, as a label has always allowed.
    """
    callee, stored = callee_at(function, stop), standing.waits_in
    if callee is None or callee in stored or (not stored and callee is inner):
        return ""
    asked = not stored or "reply" in stored
    may_ask = isinstance(callee, Resumable) or callee in ("reply", "reply_instruction")
    if asked and may_ask and not strict:
        return ""
    old = stored[0] if stored else inner.wrapper.__name__ if inner else "another function"
    new = callee if isinstance(callee, str) else callee.wrapper.__name__
    return f"it waits in {old}(), and that await now calls {new}()"


def other_event(function: Resumable, stop: Stop, standing: Standing) -> str:
    """Why the event that `stop` names cannot be the stored one, or "" if it can."""
    call = stop.node.value
    if standing.event is None or not isinstance(call, ast.Call):
        return ""
    name = first_argument(call, "wait_for_event")
    if name is None or re.fullmatch(_pattern(function, name), standing.event, re.DOTALL):
        return ""
    return f"it waits for an event of another name than {ast.unparse(name)}"


def _pattern(function: Resumable, node: ast.expr) -> str:
    """A regular expression for all that a text could come to."""
    match node:
        case ast.Constant(str(text)):
            return re.escape(text)
        case ast.JoinedStr(parts):
            return "".join(_pattern(function, part) for part in parts)
        case ast.FormattedValue(value, -1, None) if type(named_by(function, value)) is str:
            return _pattern(function, value)
        case ast.BinOp(left, ast.Add(), right):
            return _pattern(function, left) + _pattern(function, right)
        case ast.IfExp(_, yes, no):
            return f"(?:{_pattern(function, yes)}|{_pattern(function, no)})"
        case ast.Name(name) | ast.Attribute(attr=name) if name.isupper():  # A constant, by custom.
            if isinstance(value_now := named_by(function, node), str):
                return re.escape(str.__str__(value_now))
    return ".*"
