"""Chatbots as ordinary coroutines, each conversation in a ContextVar of its own."""

import importlib
from typing import TYPE_CHECKING

from ._base.errors import (
    AutogramsError,
    ConflictError,
    FormatError,
    LimitError,
    MissingExtraError,
    ModelError,
    NoMemoryError,
    PauseError,
    ResumeError,
    StaleTurnError,
    StoreError,
    TurnError,
    UnstorableError,
)
from ._context.memory import MemoryObject, Pending, Scope, get_memory, use_memory, user_globals
from ._context.turn import Turn
from ._core.conversation import Usage
from ._core.history import TurnHistory
from ._core.limits import Limits
from ._program.scopes import autograms_function
from ._resume.values.instances import storable
from .functional import (
    append_system_prompt,
    checkpoint,
    extract_full_conv_history,
    extract_last_user_reply,
    generate_fixed_dict,
    generate_list,
    generate_object,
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
    yes_or_no,
)

# Those who use only the prompt and history functions do not pay for importing these.
if TYPE_CHECKING:
    from ._autogram.bot import Autogram
    from ._autogram.stream import Stream
    from ._autogram.transaction import AutogramResult
else:

    def __getattr__(name):
        if name not in ("Autogram", "AutogramResult", "Stream"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("._autogram.bot", __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Autogram",
    "AutogramResult",
    "AutogramsError",
    "ConflictError",
    "FormatError",
    "LimitError",
    "Limits",
    "MemoryObject",
    "MissingExtraError",
    "ModelError",
    "NoMemoryError",
    "PauseError",
    "Pending",
    "ResumeError",
    "Scope",
    "StaleTurnError",
    "StoreError",
    "Stream",
    "Turn",
    "TurnError",
    "TurnHistory",
    "UnstorableError",
    "Usage",
    "append_system_prompt",
    "autograms_function",
    "checkpoint",
    "extract_full_conv_history",
    "extract_last_user_reply",
    "generate_fixed_dict",
    "generate_list",
    "generate_object",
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
    "use_memory",
    "user_globals",
    "yes_or_no",
]
