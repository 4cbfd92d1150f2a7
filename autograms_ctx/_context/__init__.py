"""Which conversation, scope and turn the running code is in.

turn_state  the states that a turn goes through
output      the bot's messages, on their way to the log and to a stream
turn        a running turn, as the program's calls see it
keys        idempotency keys that are made from values
turn_view   `Turn`, which is what a program sees of its turn
prompt_functions  those that give prompts: naming, finding and calling them
frames      the ContextVar, and the frozen frames that it holds
observed    the block of a scope or a tool call, in a turn that has observers
memory      `MemoryObject`, and `use_memory`, which makes one current
"""

from .frames import Frame, InFrame, Session, current_frame, frame_var
from .keys import digest, digest_values
from .memory import (
    MemoryObject,
    Pending,
    Scope,
    Waiting,
    as_memory,
    conversation_of,
    get_memory,
    read_data,
    use_memory,
    user_globals,
    write_data,
)
from .observed import InObservedFrame
from .output import Draft, Output, StreamEvent
from .prompt_functions import (
    GivesPrompt,
    add_function,
    call_for_text,
    check_prompt,
    find_prompt_functions,
)
from .turn import ActiveTurn
from .turn_state import TurnStatus
from .turn_view import Turn

__all__ = [
    "ActiveTurn",
    "Draft",
    "Frame",
    "GivesPrompt",
    "InFrame",
    "InObservedFrame",
    "MemoryObject",
    "Output",
    "Pending",
    "Scope",
    "Session",
    "StreamEvent",
    "Turn",
    "TurnStatus",
    "Waiting",
    "add_function",
    "as_memory",
    "call_for_text",
    "check_prompt",
    "conversation_of",
    "current_frame",
    "digest",
    "digest_values",
    "find_prompt_functions",
    "frame_var",
    "get_memory",
    "read_data",
    "use_memory",
    "user_globals",
    "write_data",
]
