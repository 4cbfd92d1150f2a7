"""Which conversation, scope and turn the running code is in.

turn_state  the states that a turn goes through
output      the bot's messages, on their way to the log and to a stream
turn        a running turn, as the program's calls see it
keys        idempotency keys that are made from values
frames      the ContextVar, and the frozen frames that it holds
memory      `MemoryObject`, and `use_memory`, which makes one current
"""

from .frames import Frame, InFrame, Session, current_frame, frame_var
from .memory import (
    MemoryObject,
    Pending,
    Scope,
    as_memory,
    conversation_of,
    get_memory,
    read_data,
    use_memory,
    user_globals,
)
from .output import Draft, Output
from .turn import ActiveTurn, Turn
from .turn_state import TurnStatus

__all__ = [
    "ActiveTurn",
    "Draft",
    "Frame",
    "InFrame",
    "MemoryObject",
    "Output",
    "Pending",
    "Scope",
    "Session",
    "Turn",
    "TurnStatus",
    "as_memory",
    "conversation_of",
    "current_frame",
    "frame_var",
    "get_memory",
    "read_data",
    "use_memory",
    "user_globals",
]
