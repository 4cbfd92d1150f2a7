"""JSON for stored data: exact conversion to and from text, and checks on what was read.

A reader never skips anything. Data of the wrong shape is damaged, and raises `ValueError`. Data of
the right shape with an unknown key or field comes from a later release, and raises
`FromLaterRelease`.
"""

import json
import re
from typing import Any, NoReturn, TypeVar

from ._arguments import describe

T = TypeVar("T")

# A Python string may hold lone surrogates, which UTF-8 cannot encode, so they are written as JSON
# escapes. But JSON reads the two escapes "\ud83d\ude00" as the one emoji that they spell together.
# To keep them apart, each escape of a high surrogate is marked with a "|" after it: "\ud83d|".
_SURROGATE = re.compile("[\ud800-\udfff]")
_MARKED = re.compile(r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\|")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_decode = json.JSONDecoder(parse_constant=_refuse_constant).decode


def _escape(match: re.Match[str]) -> str:
    point = ord(match[0])
    return f"\\u{point:x}|" if point < 0xDC00 else f"\\u{point:x}"


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1], 16)) if match[1] else match[0]


def dump_json(value: object) -> str:
    """Return compact JSON that can be encoded as UTF-8, whatever strings `value` holds."""
    text = _encode(value)
    return text if text.isascii() else _SURROGATE.sub(_escape, text)


def load_json(text: str) -> Any:
    """Read what `dump_json` wrote. Every string comes back exactly as it was."""
    if "\\u" in text:
        text = _MARKED.sub(_unescape, text)
    return _decode(text)


def utf8_size(text: str) -> int:
    """Return the length of `text` in UTF-8. A lone surrogate counts as one byte."""
    return len(text.encode(errors="replace"))


class FromLaterRelease(Exception):
    """Stored data has something from a later release. The message names it: "the key 'x'"."""


def typed(value: object, cls: type[T]) -> T:
    """Return `value`, after checking that its type is exactly `cls`. A bool is not an int."""
    if type(value) is not cls:
        raise ValueError(f"expected a value of type {cls.__name__}, but found {describe(value)}")
    return value


def each(values: object, cls: type[T]) -> tuple[T, ...]:
    """Return the items of a JSON list, after checking that each has the type `cls`."""
    return tuple(typed(value, cls) for value in typed(values, list))


def keyed(document: object, *required: str, **optional: object) -> list[Any]:
    """Return the values of a JSON object in the order asked for, and refuse any other key.

    For example, `keyed({"a": 1}, "a", b=0)` is `[1, 0]`. A missing required key is a `KeyError`.
    """
    found = typed(document, dict)
    for key in found:
        if key not in required and key not in optional:
            raise FromLaterRelease(f"the key {key!r:.40}")
    return [found[key] for key in required] + [found.get(*item) for item in optional.items()]


def listed(row: object, *classes: type) -> list[Any]:
    """Return the items of a JSON list, after checking that their types are `classes`, in order.

    For example, `listed(["a", 1], str, int)` is `["a", 1]`.
    """
    if len(items := typed(row, list)) > len(classes):
        raise FromLaterRelease(f"the extra field {items[len(classes)]!r:.40}")
    return [typed(item, cls) for item, cls in zip(items, classes, strict=True)]
