"""The stored forms of a conversation, which docs/reference/formats.md describes.

    envelopes  `to_json()` and a store's records: the version and the checksums around the rest
    portable   the values that other JSON tools would alter, in a form that they leave alone
    v3         a conversation as plain data, and back; the `v3_` files have parts of it
    v1         the plain data of version 1, as that of version 3

Version 3 only adds to version 2, so `v3` reads both. A released version never changes: what it
stored must still open, if need be through a file like `v1`.
"""

from .attachments import (
    Attachment,
    base64_of,
    check_attachments,
    check_within,
    note_for,
    url_of,
    with_notes,
)
from .entries import (
    SAFE_NAME,
    BotMessage,
    Entry,
    Receipt,
    StoredCall,
    Summary,
    Thought,
    ToolCall,
    ToolResult,
    ToolUse,
    UserMessage,
    attachments_of,
    is_said,
    read_arguments,
    size_of,
)
from .log import Log, log_lock

__all__ = [
    "SAFE_NAME",
    "Attachment",
    "BotMessage",
    "Entry",
    "Log",
    "Receipt",
    "StoredCall",
    "Summary",
    "Thought",
    "ToolCall",
    "ToolResult",
    "ToolUse",
    "UserMessage",
    "attachments_of",
    "base64_of",
    "check_attachments",
    "check_within",
    "is_said",
    "log_lock",
    "note_for",
    "read_arguments",
    "size_of",
    "url_of",
    "with_notes",
]
