"""Reads the forms in which other libraries write a message, its parts and its files.

`each_message` turns the messages of LangChain, ShareGPT, Gemini and Pydantic AI into role/content
dicts, like those of OpenAI and Anthropic. `read_parts` then turns any provider's content into four
kinds of `Part`: text, a file, a tool call and a tool result.

Throughout, `where` is the place that is being read, such as `messages[2]['content'][0]`. It is used
only in error messages.
"""

import base64
import json
import math
import mimetypes
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from .._arguments import check_text, describe
from .._history import Attachment
from .exporting import FAILED, NO_OUTPUT, ONLY_FILES


@dataclass(slots=True)
class Text:
    """A piece of text. `cites` is true if the provider has attached citations to it."""

    text: str
    cites: bool = False


@dataclass(slots=True, kw_only=True)
class Call:
    """A tool call, with its arguments as JSON text. `id` is "" if the call came without one."""

    name: str
    arguments: str
    id: str


@dataclass(slots=True, kw_only=True)
class Result:
    """A tool's result. `id` and `name` identify its call, and either or both may be ""."""

    where: str
    id: str
    name: str
    text: str
    is_error: bool
    attachments: tuple[Attachment, ...]


Part = Text | Attachment | Call | Result


def _fields_of(value: Any, where: str) -> Mapping[str, Any]:
    """Return a message or a part as a dict."""
    if hasattr(value, "model_dump"):  # An SDK's own object, appended to the list as it came.
        value = value.model_dump()
    if not isinstance(value, Mapping):
        raise TypeError(f"{where} must be a dict, not {describe(value)}.")
    # Rows from a data frame have NaN for each key that a message lacks.
    return {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in value.items()}


def cannot_hold(where: str, what: str) -> ValueError:
    """Return the error for content that a memory has no place for."""
    return ValueError(
        f"{where} has {what}, which a memory cannot hold. Leave it out, or describe it in words."
    )


# Messages

_ROLE_ALIASES = {
    "human": "user",
    "ai": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "observation": "tool",
    "function": "tool",
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function", "chat")
_PYDANTIC_AI_ROLES = {"system-prompt": "system", "user-prompt": "user", "text": "assistant"}
_PYDANTIC_AI_FILES = ("binary", "image-url", "document-url", "audio-url", "video-url")


def each_message(messages: Iterable[Any]) -> Iterator[tuple[Mapping[str, Any], str]]:
    """Yield each message as a role/content dict or an item of the Responses API, and `where`."""
    for place, message in enumerate(messages):
        where = f"messages[{place}]"
        if type(message).__module__.startswith("pydantic_ai."):
            raise TypeError(
                f"{where} is an object of Pydantic AI's. Pass the history as that library saves "
                "it: json.loads(result.all_messages_json())."
            )
        fields = _fields_of(message, where)
        if fields.get("kind") in ("request", "response") and isinstance(fields.get("parts"), list):
            for number, part in enumerate(fields["parts"]):  # Its parts have different roles.
                at = f"{where}['parts'][{number}]"
                yield _from_pydantic_ai(_fields_of(part, at), at), at
        else:
            yield _as_role_content(fields), where


def _as_role_content(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Convert a message of ShareGPT, Gemini or LangChain. Any other keeps its fields."""
    if "from" in fields and "value" in fields and "role" not in fields:  # ShareGPT
        fields = {**fields, "role": fields["from"], "content": fields["value"]}
        if fields["from"] == "function_call":
            return {"role": "assistant", "function_call": fields["value"]}
    elif "parts" in fields and "content" not in fields:  # Gemini
        fields = {**fields, "content": fields["parts"]}
    elif "role" not in fields:
        fields = _from_langchain(fields)
    role = fields.get("role")
    return {**fields, "role": _ROLE_ALIASES.get(str(role).strip().lower(), role)}


def _from_langchain(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Convert what LangChain's `model_dump()`, `messages_to_dict()` or `dumpd()` made."""
    kind, inner = fields.get("type"), fields.get("data", fields)
    if "lc" in fields and isinstance(path := fields.get("id"), list) and path:
        kind, inner = path[-1], fields.get("kwargs")
    kind = str(kind).removesuffix("Chunk").removesuffix("Message").lower()
    if kind not in _LANGCHAIN_TYPES or not isinstance(inner, Mapping):
        return fields
    extra = inner.get("additional_kwargs")  # Older versions keep tool calls there.
    filled = {name: value for name, value in inner.items() if value or name == "content"}
    return {**(extra if isinstance(extra, Mapping) else {}), "role": kind, **filled}


def _from_pydantic_ai(part: Mapping[str, Any], where: str) -> Mapping[str, Any]:
    """Convert one part of a Pydantic AI request or response into a message of its own."""
    kind, content, id = str(part.get("part_kind")), part.get("content"), part.get("tool_call_id")
    items = content if isinstance(content, list) else [content]
    if kind == "user-prompt" or any(_kind(item) in _PYDANTIC_AI_FILES for item in items):
        content = [_pydantic_ai_part(item) for item in items if _kind(item) != "cache-point"]
    if kind in _PYDANTIC_AI_ROLES:
        return {"role": _PYDANTIC_AI_ROLES[kind], "content": content}
    if kind == "tool-call":
        return {**part, "type": "function_call", "name": part.get("tool_name"), "call_id": id}
    if kind in ("tool-return", "retry-prompt") and part.get("tool_name"):
        has_failed = kind == "retry-prompt" or part.get("outcome", "success") != "success"
        return {**part, "type": "tool_result", "content": content, "is_error": has_failed}
    if kind in ("thinking", "retry-prompt", "retry-feedback"):  # No user saw or wrote these.
        return {"type": "reasoning"}
    raise cannot_hold(where, f"a part of kind {kind!r}")


def _kind(item: object) -> object:
    return item.get("kind") if isinstance(item, Mapping) else None


def _pydantic_ai_part(item: Any) -> Any:
    """Convert an item of Pydantic AI's content into a part that `read_parts` knows."""
    if _kind(item) in _PYDANTIC_AI_FILES:
        return {**item, "type": "file"}
    return item.get("content") if _kind(item) == "text-content" else item


# Parts

# The values of a part's "type", in any provider's form.
_IMAGE_PARTS = {"image_url", "input_image", "image"}
_DOCUMENT_PARTS = {"file", "input_file", "document"}
_GEMINI_FILES = ("inline_data", "inlineData", "file_data", "fileData")
_FILE_PARTS = {*_IMAGE_PARTS, *_DOCUMENT_PARTS, *_GEMINI_FILES, "input_audio", "audio", "video"}
REASONING = {"thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoningContent"}
CALLS = {"tool_use", "tool_call", "function_call", "functionCall", "custom_tool_call"}
RESULTS = {"tool_result", "function_call_output", "custom_tool_call_output"}
_GEMINI_RESULTS = ("function_response", "functionResponse")
# Gemini's parts have no "type". The first of these keys that is set says what the part is.
_KEYS_AS_TYPES = ("function_call", "functionCall", *_GEMINI_RESULTS, *_GEMINI_FILES, "text")
_SIGNATURES = ("thought_signature", "thoughtSignature")
# For each type of text part, the key that holds the text.
_TEXT_FIELD = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def read_parts(content: object, where: str, key: str = "content") -> list[Part]:
    """Read `content`, the value of a message's `key`. Reasoning and empty texts are left out."""
    if content is None:
        return []
    if not isinstance(content, list | tuple):
        text = check_text(content, f"The content of {where}, unless it is a list of parts or None,")
        return [Text(text)] if text else []
    parts = (_read_part(part, f"{where}[{key!r}][{place}]") for place, part in enumerate(content))
    return [part for part in parts if part]


def _read_part(part: object, where: str) -> Part | None:
    fields = {"text": part} if isinstance(part, str) else _fields_of(part, where)
    filled = [str(name) for name, value in fields.items() if value is not None]
    kind = str(
        fields.get("type") or next((x for x in _KEYS_AS_TYPES if x in filled), "/".join(filled))
    )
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
        return _gemini_result(_fields_of(fields.get(kind), where), where)
    if kind not in _FILE_PARTS:
        raise cannot_hold(where, f"a part of type {kind!r}")
    try:
        return _read_file(kind, fields)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{where} has a part of type {kind!r} that cannot be read: {str(error).rstrip('.')}. "
            "Give the file's data or an http(s) URL, or leave it out."
        ) from None


def read_calls(calls: object, where: str) -> list[Call]:
    """Read a list of calls, or a single call. Either may be JSON text, as from a database."""
    if isinstance(calls, str):
        try:
            calls = json.loads(calls)
        except ValueError as error:
            raise ValueError(f"{where} is text, and not the JSON of calls: {error}.") from None
    if isinstance(calls, list | tuple):
        return [read_call(call, f"{where}[{place}]") for place, call in enumerate(calls)]
    return [] if calls is None else [read_call(calls, where)]


def read_call(call: object, where: str) -> Call:
    """Read one tool call, in any provider's form."""
    outer = _fields_of(call, where)
    fields = _fields_of(outer.get("function") or outer.get("custom") or outer, where)
    if not (name := fields.get("name")):
        raise ValueError(f"{where} is a call with no name. Add the tool's name, or leave it out.")
    arguments = fields.get("arguments") or fields.get("args") or fields.get("input") or {}
    if outer.get("type") in ("custom", "custom_tool_call"):  # Such a tool takes free text.
        arguments = {"input": fields.get("input") or ""}
    return Call(
        name=check_text(name, f"The name of {where}"),
        arguments=_as_text(arguments, where),
        id=_id(outer, "call_id", "id"),
    )


def read_result(fields: Mapping[str, Any], where: str) -> Result:
    """Read one tool result, and remove the markers that `exporting` puts in its text."""
    key = "output" if fields.get("content") is None else "content"
    content = fields.get(key)
    if isinstance(content, list | tuple) and any(map(_is_part, content)):
        parts = read_parts(content, where, key)
    else:  # The tool's own return value, such as a dict or a list of rows.
        parts = [] if content is None else [Text(_as_text(content, where))]
    if any(isinstance(part, Call | Result) for part in parts):
        raise cannot_hold(where, "a call or a result inside a result")
    text = "\n".join(part.text for part in parts if isinstance(part, Text))
    is_error = bool(fields.get("is_error")) or fields.get("status") == "error"
    # In a form that can flag an error, a successful result may really begin with "Error: ".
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
    return isinstance(kind, str) and (kind in _TEXT_FIELD or kind in _FILE_PARTS)


def _id(fields: Mapping[str, Any], *names: str) -> str:
    return next((str(fields[name]) for name in names if fields.get(name) is not None), "")


def _as_text(value: object, where: str) -> str:
    """Return a string as it is, and anything else as JSON."""
    if isinstance(value, str):
        return str.__str__(value)
    try:
        return json.dumps(value, ensure_ascii=False, default=_json_default)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{where} must hold text or JSON data: {error}.") from None


def _json_default(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it has {describe(value)}")


# Files

_CONTENT_KEYS = (
    "url",
    "image_url",
    "file_url",
    "file_uri",
    "fileUri",
    "file_data",
    "data",
    "base64",
)
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*?(;base64)?,(.*)", re.DOTALL | re.IGNORECASE)
_PROVIDER_HOSTED = ("gs://", "https://generativelanguage.googleapis.com/")


def _read_file(kind: str, part: Mapping[str, Any]) -> Attachment:
    """Read a file from a part of type `kind`. A `ValueError` or `TypeError` says why it cannot."""
    inner = part.get("source") or part.get(kind)
    fields = {**part, kind: None, **inner} if isinstance(inner, Mapping) else part
    content, name = (
        _first(fields, *_CONTENT_KEYS),
        _first(fields, "filename", "title", "display_name"),
    )
    media_type = _first(fields, "media_type", "mime_type", "mimeType")
    if fields.get("file_id") and content is None:
        raise ValueError("it is only the id of a file that the provider keeps")
    if content is None:
        raise ValueError("it has neither data nor a URL")
    if not isinstance(content, str):
        return Attachment(media_type or _guess_media_type(kind, fields, name), content, name=name)
    if "text" in (fields.get("type"), fields.get("source_type")):
        return Attachment(media_type or "text/plain", content.encode(errors="replace"), name=name)
    if (content := content.strip()).startswith(_PROVIDER_HOSTED):
        raise ValueError("it is only the address of a file that the provider keeps")
    if match := _DATA_URL.fullmatch(content):
        media_type, data = match[1] or media_type, unquote_to_bytes(match[3])
        data = _decode_base64(data) if match[2] else data
    elif ":" in content:
        media_type = media_type or _guess_media_type(kind, fields, name or urlsplit(content).path)
        return Attachment(media_type, url=content, name=name)
    else:
        data = _decode_base64(content.encode())
    return Attachment(media_type or _guess_media_type(kind, fields, name), data, name=name)


def _first(fields: Mapping[str, Any], *names: str) -> Any:
    """Return the first value under `names` that is not empty, or None."""
    return next((fields[name] for name in names if fields.get(name)), None)


def _decode_base64(text: bytes) -> bytes:
    """Decode base64 that may have line breaks, lack padding, or be URL-safe as Gemini's is."""
    text = b"".join(text.split()).rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError("its data is not base64") from None


def _guess_media_type(kind: str, fields: Mapping[str, Any], name: object) -> str:
    """Guess the media type of a part that gives none. For an image, a rough guess is enough."""
    if kind in _IMAGE_PARTS:
        suffix = str(name).lower().rpartition(".")[2]
        return f"image/{suffix if suffix in ('png', 'gif', 'webp') else 'jpeg'}"
    if kind == "input_audio":
        return "audio/mpeg" if fields.get("format") == "mp3" else "audio/wav"
    if kind == "document":
        return "application/pdf"
    unknown = "application/pdf" if kind in _DOCUMENT_PARTS else "application/octet-stream"
    return mimetypes.guess_type(str(name))[0] or unknown
