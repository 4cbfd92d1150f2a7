"""What pydantic's validators make or raise. Found by name, as pydantic is optional."""

import sys
from collections.abc import Callable
from typing import Any

from ..errors import CannotEncode, CannotResolve
from .instances import fill_instance, split_instance
from .kinds import Kind, define, define_other, exactly, pairs, unpair


def kind_of_pydantic(value: object) -> Kind | None:
    cls = type(value)
    is_pydantic = str(cls.__module__).partition(".")[0] in ("pydantic", "pydantic_core")
    return _BY_NAME.get(cls.__name__) if is_pydantic else None


def _find(name: str, module: str = "pydantic_core") -> Any:
    if module not in sys.modules:
        raise CannotResolve(f"the data holds pydantic values, and {module} is not imported")
    return getattr(sys.modules[module], name)


def _maker(name: str, part: type, module: str = "pydantic_core") -> Callable[[Any], Any]:
    return lambda value: _find(name, module)(exactly(value, part))


def _text(value: object) -> list[str]:
    return [str(value)]


def _split_error(error: Any) -> list[Any]:
    """Its own parts are tuples, so that within a cycle none is read before it is whole."""
    title, _, *options = error.__reduce__()[1]
    rows = tuple(
        ("url" in line, line["type"], line["msg"], line["loc"], line["input"], *pairs(context))
        for line in error.errors()
        for context in [line.get("ctx", {})]
    )
    parts: list[Any] = [title, rows, *options, *split_instance(error)[1:]]
    try:
        is_same = _messages(_error(*parts)) == _messages(error)
    except (TypeError, ValueError, KeyError):
        is_same = False
    if not is_same or _leads_to_itself(error):
        raise CannotEncode("a ValidationError that cannot be made again", "Keep its errors().")
    return parts


def _messages(error: Any) -> object:
    return error.errors(include_input=False, include_context=False)


def _leads_to_itself(error: Any) -> bool:
    """By way of its like alone, none of which could then be made first."""
    found = [error]
    for link in found:
        linked = [part for part in split_instance(link) if type(part) is type(error)]
        if error in linked:
            return True
        found += [part for part in linked if part not in found]
    return False


def _line(known: bool, kind: Any, message: str, place: Any, given: Any, *context: Any) -> Any:
    details = unpair(context) or None
    kind = kind if known else _find("PydanticCustomError")(kind, message, details)
    return {"type": kind, "loc": place, "input": given} | ({"ctx": details} if details else {})


def _error(title: str, rows: Any, input_type: str, hide_input: bool, *attributes: Any) -> Any:
    lines = [_line(*exactly(row, tuple)) for row in exactly(rows, tuple)]
    error = _find("ValidationError").from_exception_data(title, lines, input_type, hide_input)
    fill_instance(error, list(attributes))
    return error


_TYPES = "pydantic.types"
_BY_NAME = {
    "TzInfo": define(
        Kind(
            "pydantic-zone",
            lambda zone: [zone.utcoffset(None).total_seconds()],
            lambda seconds: _find("TzInfo")(seconds),
        )
    ),
    "Url": define(Kind("pydantic-url", _text, _maker("Url", str))),
    "MultiHostUrl": define(Kind("pydantic-hosts", _text, _maker("MultiHostUrl", str))),
    "ByteSize": define(Kind("pydantic-size", lambda n: [int(n)], _maker("ByteSize", int, _TYPES))),
    "PaymentCardNumber": define(
        Kind("pydantic-card", _text, _maker("PaymentCardNumber", str, _TYPES))
    ),
    "ValidationError": define_other(Kind("pydantic-error", _split_error, _error, late=True)),
}
