"""What is remembered about a conversation, and the forms in which it is stored.

conversation  the whole: the log, the prompts, the stored values and the pause
waits         what a paused program can be waiting for
pauses        where it is paused, in the user's functions and in the library's loops
forms         the state and the arguments of a paused form
server_calls  the state of a call to an MCP server that has asked the user a question
inbox         the messages that wait for their turn
outbox        the messages that wait to be delivered, and when to try again
undo          the points that a rewind can go back to
redaction     passes all content through a function
records       to and from JSON, and a store's records
format_3      a conversation as plain data; `format_1` upgrades the oldest form to that
"""

from .conversation import (
    GLOBALS,
    Conversation,
    Failure,
    Stack,
    TurnId,
    TurnKind,
    UnfinishedTurns,
    copy_globals,
)
from .forms import FormArguments, FormFunction, FormStage, PausedForm
from .inbox import InboxRetry, Letter
from .outbox import Delivery, Outbox, Retry, earliest
from .pauses import (
    LoopValues,
    Pause,
    PausedBuiltin,
    PausedHandler,
    PausedLoop,
    PausedScope,
    ToolLoopFunction,
    unfinished_call,
)
from .records import (
    awaited_events,
    have_same_content,
    read_inbox_record,
    read_json,
    read_records,
    read_undo_point,
    state_checksum,
    write_inbox_record,
    write_json,
    write_records,
    write_undo_point,
)
from .redaction import Redaction
from .server_calls import PausedServerCall
from .undo import Barrier, Undo, UndoPoint
from .waits import CheckpointWait, EventWait, ReplyWait, TimeWait, Wait, WaitKind

__all__ = [
    "GLOBALS",
    "Barrier",
    "CheckpointWait",
    "Conversation",
    "Delivery",
    "EventWait",
    "Failure",
    "FormArguments",
    "FormFunction",
    "FormStage",
    "InboxRetry",
    "Letter",
    "LoopValues",
    "Outbox",
    "Pause",
    "PausedBuiltin",
    "PausedForm",
    "PausedHandler",
    "PausedLoop",
    "PausedScope",
    "PausedServerCall",
    "Redaction",
    "ReplyWait",
    "Retry",
    "Stack",
    "TimeWait",
    "ToolLoopFunction",
    "TurnId",
    "TurnKind",
    "Undo",
    "UndoPoint",
    "UnfinishedTurns",
    "Wait",
    "WaitKind",
    "awaited_events",
    "copy_globals",
    "earliest",
    "have_same_content",
    "read_inbox_record",
    "read_json",
    "read_records",
    "read_undo_point",
    "state_checksum",
    "unfinished_call",
    "write_inbox_record",
    "write_json",
    "write_records",
    "write_undo_point",
]
