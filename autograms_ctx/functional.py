"""What a program calls. Each function acts on the current conversation."""

from ._program.pausing import checkpoint, reply, reply_instruction
from ._program.prompts import (
    append_system_prompt,
    extract_full_conv_history,
    extract_last_user_reply,
    get_system_prompt,
    get_turn_history,
    log_chat_turn,
    log_thought_turn,
    set_system_prompt,
)
from ._program.speaking import get_turn, say, say_instruction
from ._program.thoughts import (
    generate_fixed_dict,
    generate_list,
    generate_object,
    multiple_choice,
    silent_thought,
    thought,
    yes_or_no,
)

__all__ = [
    "append_system_prompt",
    "checkpoint",
    "extract_full_conv_history",
    "extract_last_user_reply",
    "generate_fixed_dict",
    "generate_list",
    "generate_object",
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
    "thought",
    "yes_or_no",
]
