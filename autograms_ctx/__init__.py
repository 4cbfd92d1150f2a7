"""Chatbots as ordinary coroutines, each conversation in a ContextVar of its own."""

import importlib
from typing import TYPE_CHECKING

from ._context import MemoryObject, Pending, Scope, Waiting, get_memory, use_memory, user_globals
from ._errors import (
    AutogramsError,
    ConflictError,
    DeliveryError,
    FormatError,
    LimitError,
    MissingExtraError,
    ModelError,
    NoMemoryError,
    NotWaitingError,
    PauseError,
    RedactError,
    ResumeError,
    ReusedIdError,
    RewindError,
    StaleTurnError,
    StoreError,
    ToolError,
    TurnError,
    UnstorableError,
    WaitTimeout,
)
from ._history import (
    Attachment,
    Choice,
    Message,
    MessageStart,
    ToolCall,
    ToolResult,
    UnreadAttachment,
)
from ._limits import Limits
from ._llm import Summarizer, TurnHistory, Usage
from ._pausing import PausedCall
from ._program import (
    Turn,
    append_system_prompt,
    autograms_function,
    checkpoint,
    extract_full_conv_history,
    extract_last_attachments,
    extract_last_user_reply,
    generate_fixed_dict,
    generate_list,
    generate_object,
    get_deps,
    get_system_prompt,
    get_turn,
    get_turn_history,
    log_chat_turn,
    log_thought_turn,
    multiple_choice,
    reply,
    reply_instruction,
    say,
    say_instruction,
    set_system_prompt,
    silent_thought,
    thought,
    wait_for_event,
    wait_until,
    yes_or_no,
)
from ._public import publish
from ._state import Failure
from ._tools import Tool, Toolset, tool
from ._values import storable

# Those who use only the prompt and history functions do not pay for importing these.
if TYPE_CHECKING:
    from ._bot import Autogram, AutogramResult, Stream
else:

    def __getattr__(name):
        if name not in ("Autogram", "AutogramResult", "Stream"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("._bot", __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Attachment",
    "Autogram",
    "AutogramResult",
    "AutogramsError",
    "Choice",
    "ConflictError",
    "DeliveryError",
    "Failure",
    "FormatError",
    "LimitError",
    "Limits",
    "MemoryObject",
    "Message",
    "MessageStart",
    "MissingExtraError",
    "ModelError",
    "NoMemoryError",
    "NotWaitingError",
    "PauseError",
    "PausedCall",
    "Pending",
    "RedactError",
    "ResumeError",
    "ReusedIdError",
    "RewindError",
    "Scope",
    "StaleTurnError",
    "StoreError",
    "Stream",
    "Summarizer",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "Toolset",
    "Turn",
    "TurnError",
    "TurnHistory",
    "UnreadAttachment",
    "UnstorableError",
    "Usage",
    "WaitTimeout",
    "Waiting",
    "append_system_prompt",
    "autograms_function",
    "checkpoint",
    "extract_full_conv_history",
    "extract_last_attachments",
    "extract_last_user_reply",
    "generate_fixed_dict",
    "generate_list",
    "generate_object",
    "get_deps",
    "get_memory",
    "get_system_prompt",
    "get_turn",
    "get_turn_history",
    "log_chat_turn",
    "log_thought_turn",
    "multiple_choice",
    "reply",
    "reply_instruction",
    "say",
    "say_instruction",
    "set_system_prompt",
    "silent_thought",
    "storable",
    "thought",
    "tool",
    "use_memory",
    "user_globals",
    "wait_for_event",
    "wait_until",
    "yes_or_no",
]
publish(__name__, map(globals().get, __all__))
