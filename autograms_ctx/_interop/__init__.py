"""Converts a history to and from the lists of messages that providers and other libraries use.

- `exporting`: writes a log as role/content dicts, for `MemoryObject.to_messages`.
- `importing`: builds a conversation from such dicts, for `MemoryObject.from_messages`.
- `foreign`: reads each library's own form of a message, a part and a file, for `importing`.
"""

from .exporting import FAILED, NO_OUTPUT, write_full_messages, write_messages
from .importing import read_messages

__all__ = ["FAILED", "NO_OUTPUT", "read_messages", "write_full_messages", "write_messages"]
