"""A conversation's history: what was said, thought and done, in order.

- `attachments`: a file that comes with a message or with a tool's result.
- `entries`: the kinds of thing that a history is made of.
- `log`: the entries in order, each on a track that says which scopes can see it.
"""

from .attachments import (
    Attachment,
    base64_of,
    check_attachments,
    label_for,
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
    "base64_of",
    "check_attachments",
    "is_said",
    "label_for",
    "log_lock",
    "note_for",
    "read_arguments",
    "size_of",
    "url_of",
    "with_notes",
]
