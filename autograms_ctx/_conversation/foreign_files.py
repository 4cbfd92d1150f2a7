"""A part of a message that is an image or another file, in any provider's form."""

import base64
import mimetypes
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from .attachments import Attachment

_IMAGE_PARTS = {"image_url", "input_image", "image"}
_DOCUMENT_PARTS = {"file", "input_file", "document"}
GEMINI_FILES = ("inline_data", "inlineData", "file_data", "fileData")
FILE_PARTS = {*_IMAGE_PARTS, *_DOCUMENT_PARTS, *GEMINI_FILES, "input_audio", "audio", "video"}

_CONTENT = ("url", "image_url", "file_url", "file_uri", "fileUri", "file_data", "data", "base64")
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*?(;base64)?,(.*)", re.DOTALL | re.IGNORECASE)
_PROVIDERS_OWN = ("gs://", "https://generativelanguage.googleapis.com/")


def read_file(kind: str, part: Mapping[str, Any]) -> Attachment:
    """Raises `ValueError` or `TypeError`, with a reason."""
    inner = part.get("source") or part.get(kind)
    fields = {**part, kind: None, **inner} if isinstance(inner, Mapping) else part
    content, name = _first(fields, *_CONTENT), _first(fields, "filename", "title", "display_name")
    media_type = _first(fields, "media_type", "mime_type", "mimeType")
    if fields.get("file_id") and content is None:
        raise ValueError("it is only the id of a file that the provider keeps")
    if content is None:
        raise ValueError("it has neither data nor a URL")
    if not isinstance(content, str):
        return Attachment(media_type or _guess(kind, fields, name), content, name=name)
    if "text" in (fields.get("type"), fields.get("source_type")):
        return Attachment(media_type or "text/plain", content.encode(errors="replace"), name=name)
    if (content := content.strip()).startswith(_PROVIDERS_OWN):
        raise ValueError("it is only the address of a file that the provider keeps")
    if match := _DATA_URL.fullmatch(content):
        media_type, data = match[1] or media_type, unquote_to_bytes(match[3])
        data = _decoded(data) if match[2] else data
    elif ":" in content:
        media_type = media_type or _guess(kind, fields, name or urlsplit(content).path)
        return Attachment(media_type, url=content, name=name)
    else:
        data = _decoded(content.encode())
    return Attachment(media_type or _guess(kind, fields, name), data, name=name)


def _first(fields: Mapping[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name)), None)


def _decoded(text: bytes) -> bytes:
    """It may be wrapped, unpadded, or in the alphabet for URLs, as Gemini's SDK writes it."""
    text = b"".join(text.split()).rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError("its data is not base64") from None


def _guess(kind: str, fields: Mapping[str, Any], name: object) -> str:
    """The media type of a part that gives none. Providers go by an image's bytes in any case."""
    if kind in _IMAGE_PARTS:
        suffix = str(name).lower().rpartition(".")[2]
        return f"image/{suffix if suffix in ('png', 'gif', 'webp') else 'jpeg'}"
    if kind == "input_audio":
        return "audio/mpeg" if fields.get("format") == "mp3" else "audio/wav"
    if kind == "document":
        return "application/pdf"
    unknown = "application/pdf" if kind in _DOCUMENT_PARTS else "application/octet-stream"
    return mimetypes.guess_type(str(name))[0] or unknown
