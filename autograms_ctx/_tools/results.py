"""What a model is told of the value that a tool has returned."""

import dataclasses
import functools
from collections import deque
from typing import Any

from .._arguments import check_text, describe, extra
from .._conversation import Attachment

_SCALARS = frozenset({str, int, float, bool, type(None)})


def result_of(value: object) -> tuple[str, tuple[Attachment, ...]]:
    """The text and the attachments. Text stays as it is, and anything else becomes JSON.

    A list of attachments and texts gives those texts, one to a line. In any other value, each
    attachment leaves a note in its place, with its number.
    """
    if isinstance(value, str):
        return check_text(value, "A result"), ()
    if isinstance(value, Attachment):
        return "", (value,)
    if type(value) in (list, tuple) and isinstance(value, list | tuple):
        attachments = tuple(item for item in value if isinstance(item, Attachment))
        texts = [item for item in value if isinstance(item, str)]
        if attachments and len(attachments) + len(texts) == len(value):
            return "\n".join(texts), attachments
    to_json, found = _to_json(), list[Attachment]()
    try:
        return to_json(_with_notes(value, found), inf_nan_mode="strings").decode(), tuple(found)
    except (ValueError, RecursionError) as error:
        raise TypeError(
            f"A tool returned {describe(value)}, which cannot be JSON ({error}). Return text, "
            "plain data, a dataclass or a pydantic model; and a file as an Attachment."
        ) from None


@functools.cache
def _to_json() -> Any:
    with extra("tools", "A tool"):
        from pydantic_core import to_json
    return to_json


def _with_notes(value: Any, found: list[Attachment]) -> Any:
    """`value`, with a note in place of each attachment, which is added to `found`."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Attachment):
        found.append(value)
        return f"[Attachment {len(found)}: {value.name or value.media_type}]"
    before = len(found)
    if isinstance(value, dict):
        copy: Any = {key: _with_notes(item, found) for key, item in value.items()}
    elif isinstance(value, list | tuple | set | frozenset | deque):
        copy = [_with_notes(item, found) for item in value]
    else:
        copy = _fields_with_notes(value, found)
    return copy if len(found) > before else value


def _fields_with_notes(value: Any, found: list[Attachment]) -> Any:
    """A model or dataclass that holds attachments, as a dict. pydantic writes its other fields."""
    from pydantic_core import to_jsonable_python

    if (fields := getattr(type(value), "__pydantic_fields__", None)) is not None:
        keys = {n: f.serialization_alias or n for n, f in fields.items() if not f.exclude}
    elif dataclasses.is_dataclass(type(value)):
        keys = {field.name: field.name for field in dataclasses.fields(value)}
    else:
        return value
    changed = {}
    for name in keys:
        item = getattr(value, name, None)
        if (noted := _with_notes(item, found)) is not item:
            changed[name] = noted
    if not changed:
        return value
    if getattr(type(value), "__pydantic_root_model__", False):
        return changed["root"]
    rest = to_jsonable_python(value, exclude=set(changed))
    return {**rest, **{keys[name]: noted for name, noted in changed.items()}}
