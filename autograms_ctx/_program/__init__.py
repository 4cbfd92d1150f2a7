"""The decorator, and all that a program calls.

scopes      `@autograms_function`
prompts     the prompt and history functions
turn_access `get_turn` and `get_deps`
model_call  one question to a model, with its retries
speaking    `say` and `say_instruction`
thoughts    thoughts, decisions and generated objects
waiting     `reply` and `checkpoint`, which stop the program
"""

from .model_call import intercept_models
from .prompts import (
    append_system_prompt,
    extract_full_conv_history,
    extract_last_user_reply,
    get_system_prompt,
    get_turn_history,
    log_chat_turn,
    log_thought_turn,
    set_system_prompt,
)
from .scopes import autograms_function, resume_call
from .speaking import say, say_instruction
from .thoughts import (
    generate_fixed_dict,
    generate_list,
    generate_object,
    multiple_choice,
    silent_thought,
    thought,
    yes_or_no,
)
from .turn_access import get_deps, get_turn
from .waiting import PauseRequest, checkpoint, reply, reply_instruction

__all__ = [
    "PauseRequest",
    "append_system_prompt",
    "autograms_function",
    "checkpoint",
    "extract_full_conv_history",
    "extract_last_user_reply",
    "generate_fixed_dict",
    "generate_list",
    "generate_object",
    "get_deps",
    "get_system_prompt",
    "get_turn",
    "get_turn_history",
    "intercept_models",
    "log_chat_turn",
    "log_thought_turn",
    "multiple_choice",
    "reply",
    "reply_instruction",
    "resume_call",
    "say",
    "say_instruction",
    "set_system_prompt",
    "silent_thought",
    "thought",
    "yes_or_no",
]
