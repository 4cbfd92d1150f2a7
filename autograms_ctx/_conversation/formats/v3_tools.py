"""Format version 3: attachments, calls and a paused tool loop as plain data, and back."""

import base64
from collections.abc import Iterable
from typing import Any, get_args

from ..._arguments import describe
from ..._documents import NotKnown, keyed, listed, typed
from ..._resume import Saved
from ..attachments import Attachment, base64_of
from ..calls import StoredCall, ToolResult
from ..entries import ToolUse
from ..pauses import PausedLoop, Purpose, Stage


def write_attachments(attachments: Iterable[Attachment]) -> list[Any]:
    return [
        {
            "type": one.media_type,
            "data": None if one.data is None else base64_of(one),
            "url": one.url,
            "name": one.name,
        }
        for one in attachments
    ]


def read_attachments(rows: Any) -> tuple[Attachment, ...]:
    attachments = []
    for row in typed(rows, list):
        media_type, data, url, name = keyed(row, "type", "data", "url", "name")
        data = None if data is None else base64.b64decode(data, validate=True)
        attachments.append(Attachment(media_type, data, url, name))
    return tuple(attachments)


def write_use(use: ToolUse) -> dict[str, Any]:
    """All but the text of the result."""
    details: dict[str, Any] = {"call": _write_call(use.call)}
    if use.result.is_error:
        details["error"] = True
    if use.result.attachments:
        details["attachments"] = write_attachments(use.result.attachments)
    if use.key:
        details["key"] = use.key
    return details


def read_use(track: int, text: str, details: Any) -> ToolUse:
    row, error, attachments, key = keyed(details, "call", error=False, attachments=[], key="")
    call, attachments = _read_call(row), read_attachments(attachments)
    result = ToolResult(call.name, text, typed(error, bool), attachments, call.id)
    return ToolUse(track, call, result, typed(key, str))


def _write_call(call: StoredCall) -> dict[str, Any]:
    row: dict[str, Any] = {"name": call.name, "arguments": call.arguments, "id": call.id}
    if call.follows:
        row["follows"] = True
    if call.opaque:
        row["opaque"] = call.opaque
    return row


def _read_call(row: Any) -> StoredCall:
    found = keyed(row, "name", "arguments", "id", follows=False, opaque="")
    name, arguments, id, follows, opaque = listed(found, str, str, str, bool, str)
    return StoredCall(name=name, arguments=arguments, id=id, follows=follows, opaque=opaque)


# The fields of a loop that are stored as they are, each with the classes that it may have.
_NONE = type(None)
_LOOP_FIELDS: dict[str, tuple[type, ...]] = {
    "depth": (int,),
    "purpose": (str,),
    "instruction": (str,),
    "max_turns": (int, str, _NONE),
    "temperature": (int, float, _NONE),
    "max_tokens": (int, _NONE),
    "timeout": (float, _NONE),
    "start": (int,),
    "steps": (int,),
    "stage": (str,),
    "unsure": (int,),
    "salt": (str,),
    "own_key": (str,),
    "key": (str,),
    "checkpoint": (bool,),
    "is_withdrawn": (bool,),
}


def write_loop(loop: PausedLoop) -> dict[str, Any]:
    fields = {name: getattr(loop, name) for name in _LOOP_FIELDS}
    data, calls = loop.data and loop.data.document(), list(map(_write_call, loop.calls))
    return {"kind": "tools", "data": data, "calls": calls, **fields}


def read_loop(document: Any) -> PausedLoop:
    # Version 2 lacks these. After a checkpoint, it began any call with no commit to say so.
    unsure = len(document["calls"]) if document["stage"] == "checkpoint" else 0
    document = {"unsure": unsure, "own_key": "", "key": "", "is_withdrawn": False} | document
    _, data, calls, *values = keyed(document, "kind", "data", "calls", *_LOOP_FIELDS)
    fields = dict(zip(_LOOP_FIELDS, values, strict=True))
    for name, classes in _LOOP_FIELDS.items():
        if type(fields[name]) not in classes:
            raise ValueError(f"the {name} of a tool loop is {describe(fields[name])}")
    for name, known in ("purpose", Purpose), ("stage", Stage):
        if fields[name] not in get_args(known):
            raise NotKnown(f"a tool loop with the {name} {fields[name]!r:.40}")
    data = None if data is None else Saved.read(data)
    return PausedLoop(data=data, calls=tuple(map(_read_call, typed(calls, list))), **fields)
