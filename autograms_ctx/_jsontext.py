r"""JSON text that gives back any Python string exactly, and can itself be encoded as UTF-8.

Plain JSON cannot tell the two code points "\ud83d\ude00" from the one that they spell. So each
high surrogate that is a code point of its own is written as an escape with a "|" after it.
"""

import json
import re
from typing import Any, NoReturn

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
