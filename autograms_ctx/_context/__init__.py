"""Which conversation, scope and turn the running code is in.

turn_state  the states that a turn goes through
output      the bot's messages, on their way to the log and to a stream
turn        a running turn, as the program's calls see it
keys        idempotency keys that are made from values
turn_view   `Turn`, which is what a program sees of its turn
prompt_functions  those that give prompts: naming, finding and calling them
prompt_sources    the statements that give a prompt a literal or a constant
prompt_deploys    bringing stored prompts up to today's code
frames      the ContextVar, and the frozen frames that it holds
observed    the block of a scope or a tool call, in a turn that has observers
memory      `MemoryObject`, and `use_memory`, which makes one current
"""

from .frames import (
    Frame,
    InFrame,
    InObservedFrame,
    Session,
    current_frame,
    frame_var,
    lending_scope,
)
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
from .output import Draft, Output, StreamEvent
from .prompt_functions import (
    GivesPrompt,
    add_function,
    call_for_text,
    check_prompt,
    find_prompt_functions,
    refuse_in_prompt_function,
)
from .turn import ActiveTurn, TurnStatus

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
    "TurnStatus",
    "Waiting",
    "add_function",
    "as_memory",
    "call_for_text",
    "check_prompt",
    "conversation_of",
    "current_frame",
    "find_prompt_functions",
    "frame_var",
    "get_memory",
    "lending_scope",
    "read_data",
    "refuse_in_prompt_function",
    "use_memory",
    "user_globals",
    "write_data",
]
