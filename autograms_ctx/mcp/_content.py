"""From a server's words to ours: the names of its tools, and their results."""

import base64
import hashlib
import json
import re
from typing import Any

from .._conversation import SAFE_NAME, Attachment
from .._errors import ToolError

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
    if not texts and result.structured_content is not None:
        texts = [json.dumps(result.structured_content, ensure_ascii=False)]
    if result.is_error:
        raise ToolError("\n".join(texts) or "The tool failed, and gave no reason.")
    attachments = [part for part in parts if isinstance(part, Attachment)]
    return [*texts, *attachments] if attachments else "\n".join(texts)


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
