"""What is remembered about a conversation, and the forms in which it is stored.

entries   the kinds of thing that history is made of
log       the entries in order, each on a track that says who can see it
waits     what a paused program can be waiting for
state     the whole: the log, prompts, values and the pause
messages  to and from role/content dicts; `foreign_messages` reads other libraries' forms
thinking  keeps a reasoning model's <think> sections out of what is said
formats/  to and from JSON and a store's records
"""

from .entries import BotMessage, Entry, Receipt, Thought, UserMessage
from .formats import (
    have_same_content,
    read_json,
    read_records,
    state_checksum,
    write_json,
    write_records,
)
from .log import Log, log_lock
from .messages import read_messages, write_messages
from .state import GLOBALS, NOTHING_UNDELIVERED, Conversation, copy_globals
from .thinking import ThinkFilter, without_leading_thinking, without_thinking
from .usage import NO_USAGE, Usage
from .waits import CheckpointWait, Pause, PausedScope, ReplyWait, UndeliveredOutput, Wait

__all__ = [
    "GLOBALS",
    "NOTHING_UNDELIVERED",
    "NO_USAGE",
    "BotMessage",
    "CheckpointWait",
    "Conversation",
    "Entry",
    "Log",
    "Pause",
    "PausedScope",
    "Receipt",
    "ReplyWait",
    "ThinkFilter",
    "Thought",
    "UndeliveredOutput",
    "Usage",
    "UserMessage",
    "Wait",
    "copy_globals",
    "have_same_content",
    "log_lock",
    "read_json",
    "read_messages",
    "read_records",
    "state_checksum",
    "without_leading_thinking",
    "without_thinking",
    "write_json",
    "write_messages",
    "write_records",
]
