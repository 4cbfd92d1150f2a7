"""Which conversation, scope and turn the running code is in.

frames            the ContextVar, and the frozen frames that it holds
memory            `MemoryObject`, and `use_memory`, which makes one current
turn              a running turn as the program's calls see it, and its states
output            the bot's messages, on their way to the log and to a stream
prompt_functions  functions that give a prompt: naming, finding and calling them
builtin_frames    the protocol of the library's own loops that a program can pause in
"""

from .builtin_frames import BuiltinFrame, Outcome, Restoring, may_pause, pausable_code
from .frames import Frame, InFrame, Session, current_frame, frame_var, lending_scope
from .memory import (
    MemoryObject,
    Pending,
    Scope,
    Waiting,
    as_memory,
    conversation_of,
    get_memory,
    use_memory,
    user_globals,
    waiting_of,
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
    "BuiltinFrame",
    "Draft",
    "Frame",
    "GivesPrompt",
    "InFrame",
    "MemoryObject",
    "Outcome",
    "Output",
    "Pending",
    "Restoring",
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
    "may_pause",
    "pausable_code",
    "refuse_in_prompt_function",
    "use_memory",
    "user_globals",
    "waiting_of",
]
