"""What each provider documents that a request may hold."""

import math
import re
import struct
from collections.abc import Collection
from dataclasses import dataclass, replace

from .._history import Attachment
from .._llm import sendable

TOOLS = "tools"
PDF = "application/pdf"

_MB = 1_000_000
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MOST_SEGMENTS = 1000
_PHOTOS = frozenset({"image/png", "image/jpeg", "image/webp"})


@dataclass(frozen=True, kw_only=True)
class Route:
    """One provider's API. A size is in bytes as they are sent, which for a file is base64."""

    supports: frozenset[str] = _PHOTOS | {"image/gif", PDF, TOOLS}
    call_id: re.Pattern[str] = re.compile(r"[!-~]{1,64}")
    pdf_urls: bool = True
    images: int = 1500
    image_side: float = math.inf
    image_size: float = math.inf
    pdfs_size: float = 50 * _MB
    request_size: int = 512 * _MB


RESPONSES = Route()
CHAT = Route(call_id=re.compile(r"[!-~]{1,40}"), pdf_urls=False)
GEMINI = Route(
    supports=_PHOTOS | {"image/heic", "image/heif", TOOLS}, pdf_urls=False, image_size=7 * _MB
)
# It takes 100 images, but past 20 none may be over 2,000 pixels, and a phone's photos are.
ANTHROPIC = Route(
    call_id=re.compile(r"[A-Za-z0-9_-]{1,64}"),
    images=20,
    image_side=8000,
    image_size=10 * _MB,
    request_size=32 * _MB,
)
LOCAL = Route(supports=frozenset({TOOLS}))


class Room:
    """What is left for attachments in one request, beside `text_size` bytes of text."""

    def __init__(self, route: Route, supports: Collection[str], text_size: int) -> None:
        self._route, self._supports = route, supports
        self._images, self._pdfs_size = route.images, route.pdfs_size
        self._size = route.request_size - text_size - _MB  # The rest is for tools and markup.

    def admit(self, file: Attachment) -> Attachment | None:
        """The file as it is to be sent, or None if it cannot be."""
        route, data = self._route, file.data or b""
        file = replace(file, name=sendable(file.name), url=sendable(file.url))
        if file.media_type not in self._supports or file.data == b"":
            return None
        if (size := math.ceil(len(data) / 3) * 4) > self._size:
            return None
        if is_image(file):
            too_big = size > route.image_size or _longest_side(file) > route.image_side
            if too_big or not self._images:
                return None
            self._images -= 1
        elif file.media_type == PDF and size <= self._pdfs_size and (data or route.pdf_urls):
            self._pdfs_size -= size
        else:
            return None
        self._size -= size
        return file


def _longest_side(file: Attachment) -> int:
    """In pixels, for a PNG or a JPEG: what screens and cameras give. Otherwise 0."""
    kind, data, at = file.media_type, file.data or b"", 2
    if kind == "image/png" and data[12:16] == b"IHDR" and len(data) >= 24:
        return int(max(struct.unpack_from(">II", data, 16)))
    for _ in range(_MOST_SEGMENTS):
        if kind != "image/jpeg" or at + 9 > len(data) or data[at] != 0xFF:
            break
        marker, length, height, width = struct.unpack_from(">xBHxHH", data, at)
        if marker in _JPEG_FRAMES:
            return int(max(height, width))
        at += 2 + length
    return 0


def is_image(file: Attachment) -> bool:
    return file.media_type.startswith("image/")


def pdf_name(file: Attachment) -> str:
    """OpenAI wants a name with a file's data, and tells the file's type by it."""
    stem = " ".join((file.name or "").split())[:200] or "document"
    return stem if stem.lower().endswith(".pdf") else f"{stem}.pdf"
