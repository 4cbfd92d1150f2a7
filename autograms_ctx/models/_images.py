"""What the first bytes of an image say of it. Nothing is decoded."""

import re
import struct

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MOST_SEGMENTS = 1000


def image_type(data: bytes) -> str | None:
    return next((name for name, signature in _SIGNATURES.items() if signature.match(data)), None)


def longest_side(data: bytes) -> int:
    """In pixels, for a PNG or a JPEG: what screens and cameras give. Otherwise 0."""
    kind, at = image_type(data), 2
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
