"""What is remembered about a conversation, and the forms in which it is stored.

entries   the kinds of thing that history is made of
log       the entries in order, each on a track that says who can see it
waits     what a paused program can be waiting for
outbox    the results that wait to be delivered, and when to try again
prompts   text, or lines of which some are given by functions
pauses    where it is paused
recent    the last failure, and what turns that were on their way need to know
state     the whole: the log, prompts, values and the pause
messages  to and from role/content dicts; `full_messages` also writes calls and attachments
foreign_* read other libraries' messages, parts and files; `pairing` joins calls with results
thinking  keeps a reasoning model's <think> sections out of what is said
redaction passes all content through a function; `stored_attachments` finds those in values
formats/  to and from JSON and a store's records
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
from .calls import SAFE_NAME, StoredCall, ToolCall, ToolResult, read_arguments
from .entries import (
    BotMessage,
    Entry,
    Receipt,
    Summary,
    Thought,
    ToolUse,
    UserMessage,
    attachments_of,
    is_said,
    size_of,
)
from .formats import (
    have_same_content,
    read_json,
    read_records,
    state_checksum,
    write_json,
    write_records,
)
from .full_messages import FAILED, NO_OUTPUT, write_full_messages
from .log import Log, log_lock
from .messages import read_messages, write_messages
from .outbox import EMPTY_OUTBOX, Delivery, earliest, retry_after, retry_delay
from .pauses import (
    Pause,
    PausedBuiltin,
    PausedHandler,
    PausedLoop,
    PausedScope,
    Purpose,
    abandoned,
    unfinished,
)
from .prompts import (
    BASE_PROMPT,
    BotText,
    Prompt,
    PromptFunction,
    PromptPart,
    SourceText,
    appended,
    functions_in,
    joined,
    lines_of,
    parts_of,
    prompt_text,
    rebased,
)
from .recent import MOST_MARKS, Failure, Mark, TurnKind, mark_for, with_mark
from .redaction import Redaction
from .state import GLOBALS, Conversation, Stack, copy_globals
from .thinking import ThinkFilter, without_leading_thinking, without_thinking
from .usage import NO_USAGE, Usage, counted
from .waits import (
    CheckpointWait,
    EventWait,
    KeptEvent,
    ReplyWait,
    TimeWait,
    Unanswered,
    UndeliveredOutput,
    Wait,
)

__all__ = [
    "BASE_PROMPT",
    "EMPTY_OUTBOX",
    "FAILED",
    "GLOBALS",
    "MOST_MARKS",
    "NO_OUTPUT",
    "NO_USAGE",
    "SAFE_NAME",
    "Attachment",
    "BotMessage",
    "BotText",
    "CheckpointWait",
    "Conversation",
    "Delivery",
    "Entry",
    "EventWait",
    "Failure",
    "KeptEvent",
    "Log",
    "Mark",
    "Pause",
    "PausedBuiltin",
    "PausedHandler",
    "PausedLoop",
    "PausedScope",
    "Prompt",
    "PromptFunction",
    "PromptPart",
    "Purpose",
    "Receipt",
    "Redaction",
    "ReplyWait",
    "SourceText",
    "Stack",
    "StoredCall",
    "Summary",
    "ThinkFilter",
    "Thought",
    "TimeWait",
    "ToolCall",
    "ToolResult",
    "ToolUse",
    "TurnKind",
    "Unanswered",
    "UndeliveredOutput",
    "Usage",
    "UserMessage",
    "Wait",
    "abandoned",
    "appended",
    "attachments_of",
    "base64_of",
    "check_attachments",
    "check_within",
    "copy_globals",
    "counted",
    "earliest",
    "functions_in",
    "have_same_content",
    "is_said",
    "joined",
    "lines_of",
    "log_lock",
    "mark_for",
    "note_for",
    "parts_of",
    "prompt_text",
    "read_arguments",
    "read_json",
    "read_messages",
    "read_records",
    "rebased",
    "retry_after",
    "retry_delay",
    "size_of",
    "state_checksum",
    "unfinished",
    "url_of",
    "with_mark",
    "with_notes",
    "without_leading_thinking",
    "without_thinking",
    "write_full_messages",
    "write_json",
    "write_messages",
    "write_records",
]
