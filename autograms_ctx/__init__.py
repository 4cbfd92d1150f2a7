"""Chatbots as ordinary coroutines, each conversation in a ContextVar of its own."""

import importlib
from typing import TYPE_CHECKING

from ._context import MemoryObject, Pending, Scope, Turn, get_memory, use_memory, user_globals
from ._conversation import Usage
from ._errors import (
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
from ._limits import Limits
from ._program import (
    append_system_prompt,
    autograms_function,
    checkpoint,
    extract_full_conv_history,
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
    yes_or_no,
)
from ._prompting import TurnHistory
from ._public import keep_old_pickles_loading, publish
from ._resume import storable

# Those who use only the prompt and history functions do not pay for importing these.
if TYPE_CHECKING:
    from ._runner import Autogram, AutogramResult, Stream
else:

    def __getattr__(name):
        if name not in ("Autogram", "AutogramResult", "Stream"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("._runner", __name__), name)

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
    "use_memory",
    "user_globals",
    "yes_or_no",
]
publish(__name__, map(globals().get, __all__))
keep_old_pickles_loading()
