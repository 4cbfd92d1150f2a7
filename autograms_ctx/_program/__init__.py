"""The decorator, and all that a program calls.

scopes      `@autograms_function`
prompts     the prompt and history functions
turn_access `get_turn` and `get_deps`
model_call  one question to a model, with its retries
speaking    `say`; and `instructions` has `say_instruction`
tool_loop   calls the model and its tools; `tool_calls` has its steps, `tool_resume` the way back
thoughts    thoughts, decisions and generated objects; `choice_call` asks a multiple choice
times       durations and moments, as users give them
stopping    how a program asks to be paused
waiting     `reply`, `wait_for_event`, `wait_until` and `checkpoint`
handlers    `on_message=`
waking      what a message, an event or a deadline does at the await
"""

from .asking import (
    generate_fixed_dict,
    generate_list,
    generate_object,
    multiple_choice,
    say_instruction,
    silent_thought,
    thought,
    yes_or_no,
)
from .current_turn import Turn, digest, digest_values, get_deps, get_turn
from .model_call import intercept_models
from .prompt_deploys import find_old_sources, follow_deploy
from .prompts import (
    append_system_prompt,
    extract_full_conv_history,
    extract_last_attachments,
    extract_last_user_reply,
    get_system_prompt,
    get_turn_history,
    log_chat_turn,
    log_thought_turn,
    set_system_prompt,
)
from .scopes import Root, autograms_function, check_callable, resume_call
from .speaking import say
from .stopping import PauseRequest, check_now
from .tool_loop import LOOP_COROUTINES, loop_again, lost_approval
from .waiting import checkpoint, reply, reply_instruction, wait_for_event, wait_until
from .waking import (
    WAKING_COROUTINES,
    Interruption,
    Outcome,
    on_checkpoint,
    on_deadline,
    on_event,
    on_message,
    on_nothing,
    on_overtaken,
)

__all__ = [
    "LOOP_COROUTINES",
    "WAKING_COROUTINES",
    "Interruption",
    "Outcome",
    "PauseRequest",
    "Root",
    "Turn",
    "append_system_prompt",
    "autograms_function",
    "check_callable",
    "check_now",
    "checkpoint",
    "digest",
    "digest_values",
    "extract_full_conv_history",
    "extract_last_attachments",
    "extract_last_user_reply",
    "find_old_sources",
    "follow_deploy",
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
    "loop_again",
    "lost_approval",
    "multiple_choice",
    "on_checkpoint",
    "on_deadline",
    "on_event",
    "on_message",
    "on_nothing",
    "on_overtaken",
    "reply",
    "reply_instruction",
    "resume_call",
    "say",
    "say_instruction",
    "set_system_prompt",
    "silent_thought",
    "thought",
    "wait_for_event",
    "wait_until",
    "yes_or_no",
]
