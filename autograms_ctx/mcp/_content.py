"""From a server's words to ours: the names of its tools, and their results."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .._errors import ToolError
from .._history import SAFE_NAME, Attachment

_ANY_FILE = "application/octet-stream"


def safe_name(name: str) -> str:
    """A name that every provider accepts. It depends on `name` alone, so it is always the same."""
    if SAFE_NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])", "_", name)
    return f"{plain[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def value_of(result: Any) -> str | list[str | Attachment]:
    """What a tool of ours would return for this `CallToolResult`, or raise."""
    parts = list(map(_part, result.content))
    texts = [part for part in parts if isinstance(part, str)]
    if result.structured_content is not None:
        texts += _data(result.structured_content, result.content)
    if result.is_error:
        raise ToolError("\n".join(texts) or "The tool failed, and gave no reason.")
    attachments = [part for part in parts if isinstance(part, Attachment)]
    return [*texts, *attachments] if attachments else "\n".join(texts)


def _data(data: Any, blocks: list[Any]) -> list[str]:
    """`structuredContent` as JSON, without the files' bytes; nothing if `blocks` say it all."""
    canonical = json.JSONEncoder(sort_keys=True).encode
    fields = [set(_leaves(block.model_dump(mode="json"))) for block in blocks]
    for place, block in enumerate(blocks):
        if block.type == "resource_link":  # The model is shown no more of it.
            fields[place] = {block.type, block.name, str(block.uri)}
    texts = [block.text for block in blocks if block.type == "text"]
    files = [block.data for block in blocks if block.type in ("image", "audio")]
    files += [getattr(block.resource, "blob", "") for block in blocks if block.type == "resource"]
    said = set(map(canonical, texts + files))
    for text in texts:
        with suppress(ValueError, RecursionError):
            said.add(canonical(json.loads(text)))

    def is_repeated(value: Any) -> bool:
        """It is a block's content or a copy of a block; or a list of such, or under a lone key."""
        if canonical(value) in said:
            return True
        if isinstance(value, dict) and len(value) == 1:
            return is_repeated(*value.values())
        if isinstance(value, list):
            return bool(value) and all(map(is_repeated, value))
        leaves = set(_leaves(value))
        return len(leaves) > 1 and any(map(leaves.issubset, fields))

    if is_repeated(data):
        return []
    text = json.dumps(data, ensure_ascii=False)
    for file in filter(None, files):
        text = text.replace(json.dumps(file)[1:], '[attached]"')  # Also at the end of a data URL.
    return [text]


def _leaves(value: Any) -> Iterator[object]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _part(block: Any) -> str | Attachment:
    match block.type:
        case "text":
            return str(block.text)
        case "image" | "audio":
            return _file(block.mime_type, block.data, None)
        case "resource" if hasattr(block.resource, "text"):
            return str(block.resource.text)
        case "resource":
            name = str(block.resource.uri).rstrip("/").rpartition("/")[2]
            return _file(block.resource.mime_type, block.resource.blob, name)
        case "resource_link":
            return f"[Link: {block.name}, {block.uri}]"
    return f"[Content of the type {block.type}, not shown]"


def _file(media_type: str | None, text: str, name: str | None) -> str | Attachment:
    try:
        data = base64.b64decode(text)
    except ValueError:
        return "[A file that could not be decoded]"
    try:
        return Attachment(media_type or _ANY_FILE, data=data, name=name)
    except ValueError:
        return Attachment(_ANY_FILE, data=data, name=name)
