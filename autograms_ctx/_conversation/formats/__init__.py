"""The stored forms of a conversation, which docs/reference/formats.md describes.

    envelopes  `to_json()` and a store's records: the version and the checksums around the rest
    portable   the values that other JSON tools would alter, in a form that they leave alone
    v3         a conversation as plain data, and back; the `v3_` files have parts of it
    v1         the plain data of version 1, as that of version 3

Version 3 only adds to version 2, so `v3` reads both. A released version never changes: what it
stored must still open, if need be through a file like `v1`.
"""

from .envelopes import (
    have_same_content,
    read_json,
    read_records,
    state_checksum,
    write_json,
    write_records,
)

__all__ = [
    "have_same_content",
    "read_json",
    "read_records",
    "state_checksum",
    "write_json",
    "write_records",
]
