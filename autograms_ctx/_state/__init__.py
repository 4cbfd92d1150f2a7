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

from .conversation import (
    GLOBALS,
    MOST_MARKS,
    Conversation,
    Failure,
    Mark,
    Stack,
    TurnKind,
    copy_globals,
    mark_for,
    with_mark,
)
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
from .records import (
    have_same_content,
    read_json,
    read_records,
    state_checksum,
    write_json,
    write_records,
)
from .redaction import Redaction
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
    "GLOBALS",
    "MOST_MARKS",
    "BotText",
    "CheckpointWait",
    "Conversation",
    "Delivery",
    "EventWait",
    "Failure",
    "KeptEvent",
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
    "Redaction",
    "ReplyWait",
    "SourceText",
    "Stack",
    "TimeWait",
    "TurnKind",
    "Unanswered",
    "UndeliveredOutput",
    "Wait",
    "abandoned",
    "appended",
    "copy_globals",
    "earliest",
    "functions_in",
    "have_same_content",
    "joined",
    "lines_of",
    "mark_for",
    "parts_of",
    "prompt_text",
    "read_json",
    "read_records",
    "rebased",
    "retry_after",
    "retry_delay",
    "state_checksum",
    "unfinished",
    "with_mark",
    "write_json",
    "write_records",
]
