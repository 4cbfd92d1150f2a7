"""Checks on stored JSON, for the code that reads it.

Data of the wrong shape is damaged, which is a `ValueError`. Data of a good shape that has
something unknown in it comes from a later release, which is `NotKnown`. Neither is ever skipped.
"""

import json
import re
from typing import Any, NoReturn, TypeVar

from ._arguments import describe

# MERGED _jsontext: r"""JSON text that gives back any Python string exactly, and can itself be encoded as UTF-8.
#
# Plain JSON cannot tell the two code points "\ud83d\ude00" from the one that they spell. So each
# high surrogate that is a code point of its own is written as an escape with a "|" after it.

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
    text = _encode(value)
    return text if text.isascii() else _SURROGATE.sub(_escape, text)


def load_json(text: str) -> Any:
    if "\\u" in text:
        text = _MARKED.sub(_unescape, text)
    return _decode(text)


def utf8_size(text: str) -> int:
    return len(text.encode(errors="replace"))


# MERGED _documents: Checks on stored JSON, for the code that reads it.
#
# Data of the wrong shape is damaged, which is a `ValueError`. Data of a good shape that has
# something unknown in it comes from a later release, which is `NotKnown`. Neither is ever skipped.

T = TypeVar("T")


class NotKnown(Exception):
    """The message names what the data has, as in "the key 'x'"."""


def typed(value: object, cls: type[T]) -> T:
    if type(value) is not cls:
        raise ValueError(f"{describe(value)} stands where a {cls.__name__} belongs")
    return value


def each(values: object, cls: type[T]) -> tuple[T, ...]:
    return tuple(typed(value, cls) for value in typed(values, list))


def keyed(document: object, *required: str, **optional: object) -> list[Any]:
    """The values of an object that has no other keys. An optional one comes with its default."""
    found = typed(document, dict)
    for key in found:
        if key not in required and key not in optional:
            raise NotKnown(f"the key {key!r:.40}")
    return [found[key] for key in required] + [found.get(*item) for item in optional.items()]


def listed(row: object, *classes: type) -> list[Any]:
    """The items of a list that has exactly one of each class."""
    if len(items := typed(row, list)) > len(classes):
        raise NotKnown(f"the extra field {items[len(classes)]!r:.40}")
    return [typed(item, cls) for item, cls in zip(items, classes, strict=True)]
