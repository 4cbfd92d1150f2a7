"""The parts of a message, in any provider's form, as text, files, calls and results.

`where` is always the place of what is being read, as in `messages[2]['content'][0]`.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._arguments import check_text, describe
from .attachments import Attachment
from .foreign_files import FILE_PARTS, GEMINI_FILES, read_file
from .full_messages import FAILED, NO_OUTPUT, ONLY_FILES

REASONING = {"thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoningContent"}
CALLS = {"tool_use", "tool_call", "function_call", "functionCall", "custom_tool_call"}
RESULTS = {"tool_result", "function_call_output", "custom_tool_call_output"}
_GEMINI_RESULTS = ("function_response", "functionResponse")
_UNTYPED = ("function_call", "functionCall", *_GEMINI_RESULTS, *GEMINI_FILES, "text")
_SIGNATURES = ("thought_signature", "thoughtSignature")
_TEXT_FIELD = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


@dataclass(slots=True)
class Text:
    """Words that are not reasoning, and whether they cite a source."""

    text: str
    cites: bool = False


@dataclass(slots=True, kw_only=True)
class Call:
    """A call. Its `id` is "" if it came with none."""

    name: str
    arguments: str
    id: str


@dataclass(slots=True, kw_only=True)
class Result:
    """A result, with whatever it says of its call: an `id`, a `name`, both or neither."""

    where: str
    id: str
    name: str
    text: str
    is_error: bool
    attachments: tuple[Attachment, ...]


Part = Text | Attachment | Call | Result


def fields_of(value: Any, where: str) -> Mapping[str, Any]:
    if hasattr(value, "model_dump"):  # An SDK's own object, appended to the list as it came.
        value = value.model_dump()
    if not isinstance(value, Mapping):
        raise TypeError(f"{where} must be a dict, not {describe(value)}.")
    # A table of messages has NaN wherever one of them lacks a key.
    return {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in value.items()}


def cannot_hold(where: str, what: str) -> ValueError:
    return ValueError(
        f"{where} has {what}, which a memory cannot hold. Leave it out, or describe it in words."
    )


def read_parts(content: object, where: str, key: str = "content") -> list[Part]:
    """All but reasoning and empty texts. `content` is what the message has under `key`."""
    if content is None:
        return []
    if not isinstance(content, list | tuple):
        text = check_text(content, f"The content of {where}, unless it is a list of parts or None,")
        return [Text(text)] if text else []
    parts = (_read_part(part, f"{where}[{key!r}][{place}]") for place, part in enumerate(content))
    return [part for part in parts if part]


def _read_part(part: object, where: str) -> Part | None:
    fields = {"text": part} if isinstance(part, str) else fields_of(part, where)
    filled = [str(name) for name, value in fields.items() if value is not None]
    kind = str(fields.get("type") or next((x for x in _UNTYPED if x in filled), "/".join(filled)))
    if kind in REASONING or kind in _SIGNATURES or fields.get("thought") is True:
        return None
    if kind in _TEXT_FIELD:
        text = check_text(fields.get(_TEXT_FIELD[kind]), f"The text of {where}")
        return Text(text, bool(fields.get("citations"))) if text else None
    if kind in CALLS:
        return read_call(fields.get(kind) or fields, where)
    if kind in RESULTS:
        return read_result(fields, where)
    if kind in _GEMINI_RESULTS:
        return _gemini_result(fields_of(fields.get(kind), where), where)
    if kind not in FILE_PARTS:
        raise cannot_hold(where, f"a part of type {kind!r}")
    try:
        return read_file(kind, fields)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{where} has a part of type {kind!r} that cannot be read: {str(error).rstrip('.')}. "
            "Give the file's data or an http(s) URL, or leave it out."
        ) from None


def read_calls(calls: object, where: str) -> list[Call]:
    """A list of calls or just one; or the JSON of those, as a database's column has it."""
    if isinstance(calls, str):
        try:
            calls = json.loads(calls)
        except ValueError as error:
            raise ValueError(f"{where} is text, and not the JSON of calls: {error}.") from None
    if isinstance(calls, list | tuple):
        return [read_call(call, f"{where}[{place}]") for place, call in enumerate(calls)]
    return [] if calls is None else [read_call(calls, where)]


def read_call(call: object, where: str) -> Call:
    outer = fields_of(call, where)
    fields = fields_of(outer.get("function") or outer.get("custom") or outer, where)
    if not (name := fields.get("name")):
        raise ValueError(f"{where} is a call with no name. Give it its tool's, or leave it out.")
    arguments = fields.get("arguments") or fields.get("args") or fields.get("input") or {}
    if outer.get("type") in ("custom", "custom_tool_call"):  # Such a tool takes free text.
        arguments = {"input": fields.get("input") or ""}
    return Call(
        name=check_text(name, f"The name of {where}"),
        arguments=_as_text(arguments, where),
        id=_id(outer, "call_id", "id"),
    )


def read_result(fields: Mapping[str, Any], where: str) -> Result:
    key = "output" if fields.get("content") is None else "content"
    content = fields.get(key)
    if isinstance(content, list | tuple) and any(map(_is_part, content)):
        parts = read_parts(content, where, key)
    else:  # What the tool returned, saved as it was.
        parts = [] if content is None else [Text(_as_text(content, where))]
    if any(isinstance(part, Call | Result) for part in parts):
        raise cannot_hold(where, "a call or a result inside a result")
    text = "\n".join(part.text for part in parts if isinstance(part, Text))
    is_error = bool(fields.get("is_error")) or fields.get("status") == "error"
    has_flag = fields.get("type") == "tool_result" or fields.get("status") == "success"
    if text.startswith(FAILED) and (is_error or not has_flag):
        text, is_error = text.removeprefix(FAILED), True
    return Result(
        where=where,
        id=_id(fields, "tool_call_id", "tool_use_id", "call_id"),
        name=str(fields.get("name") or fields.get("tool_name") or ""),
        text="" if text in (NO_OUTPUT, ONLY_FILES) else text,
        is_error=is_error,
        attachments=tuple(part for part in parts if isinstance(part, Attachment)),
    )


def _gemini_result(fields: Mapping[str, Any], where: str) -> Result:
    response = fields.get("response")
    files = read_parts(fields.get("parts"), where, "parts")
    return Result(
        where=where,
        id=_id(fields, "id"),
        name=str(fields.get("name") or ""),
        text="" if response is None else _as_text(response, where),
        is_error=isinstance(response, Mapping) and bool(response.get("error")),
        attachments=tuple(file for file in files if isinstance(file, Attachment)),
    )


def _is_part(item: Any) -> bool:
    kind = item.get("type") if isinstance(item, Mapping) else getattr(item, "type", None)
    return isinstance(kind, str) and (kind in _TEXT_FIELD or kind in FILE_PARTS)


def _id(fields: Mapping[str, Any], *names: str) -> str:
    return next((str(fields[name]) for name in names if fields.get(name) is not None), "")


def _as_text(value: object, where: str) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    try:
        return json.dumps(value, ensure_ascii=False, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{where} must hold text or JSON data: {error}.") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it has {describe(value)}")
