"""Plain data in a form that other JSON tools pass on unchanged.

Many tools have one type of number, and write 20.0 as 20. PostgreSQL's `jsonb` refuses a NUL or a
lone surrogate, and jq replaces the surrogate. So such a value is *boxed*: its own JSON text is put
in a string, as in `{"$exact": "20.0"}`. No other object in a stored conversation has that key.
"""

import re
from typing import Any

from ..._documents import keyed, typed
from ..._jsontext import dump_json, load_json

_BOX = "$exact"
_SURROGATE = re.compile("[\ud800-\udfff]")


def box(value: Any) -> Any:
    if type(value) is str:
        is_fragile = "\0" in value or (not value.isascii() and _SURROGATE.search(value))
    elif isinstance(value, list | tuple):
        return list(map(box, value))
    elif isinstance(value, dict):
        return {key: box(item) for key, item in value.items()}
    else:
        is_fragile = type(value) is float and value.is_integer()
    return {_BOX: dump_json(value)} if is_fragile else value


def may_have_boxes(text: str) -> bool:
    """Far quicker than `unbox`. The `$` is left out, as a tool may have escaped it."""
    return f'{_BOX[1:]}"' in text


def unbox(value: Any) -> Any:
    if type(value) is list:
        return list(map(unbox, value))
    if type(value) is not dict:
        return value
    if _BOX in value:
        (text,) = keyed(value, _BOX)
        return load_json(typed(text, str))
    return {key: unbox(item) for key, item in value.items()}
