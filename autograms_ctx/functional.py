"""What a program calls. Each function acts on the current conversation."""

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

__all__ = [
    "append_system_prompt",
    "extract_full_conv_history",
    "extract_last_user_reply",
    "get_system_prompt",
    "get_turn_history",
    "log_chat_turn",
    "log_thought_turn",
    "set_system_prompt",
]
