"""All that a program calls, and the driver that runs it to its next pause.

scopes          `@autograms_function`
prompts         the prompt and history functions
prompt_deploys  brings the prompts of a stored conversation up to today's code
current_turn    `get_turn` and `get_deps`, and idempotency keys
speaking        `say`
asking          `say_instruction`, thoughts, decisions and generated objects
model_call      one question to a model, with its retries
waits           `reply`, `wait_for_event`, `wait_until` and `checkpoint`
pausing         the request to pause, which those send to the driver
driver          starts or resumes a program, steps it, and reads it when it pauses
waking          what a message, an event or a deadline does at the paused await; message handlers
tool_loop       calls the model and its tools; `tool_calls` has the steps that never pause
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
from .driver import Root, Snapshot, check_callable, drive, resume, start
from .model_call import ModelCall, intercept_models
from .pausing import could_pause, prepare_pause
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
from .scopes import autograms_function
from .speaking import say
from .tool_loop import ToolLoop, lost_approval
from .waits import ask_user, checkpoint, reply, reply_instruction, wait_for_event, wait_until
from .waking import Heard, Waking, wait_again

__all__ = [
    "Heard",
    "ModelCall",
    "Root",
    "Snapshot",
    "ToolLoop",
    "Turn",
    "Waking",
    "append_system_prompt",
    "ask_user",
    "autograms_function",
    "check_callable",
    "checkpoint",
    "could_pause",
    "digest",
    "digest_values",
    "drive",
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
    "lost_approval",
    "multiple_choice",
    "prepare_pause",
    "reply",
    "reply_instruction",
    "resume",
    "say",
    "say_instruction",
    "set_system_prompt",
    "silent_thought",
    "start",
    "thought",
    "wait_again",
    "wait_for_event",
    "wait_until",
    "yes_or_no",
]
