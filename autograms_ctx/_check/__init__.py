"""What the library can tell a program's author from the source, without running the program.

call_graph  which of the program's functions and tools each call may run
outline     where the program can pause, and which pauses would be refused: for `check`
advice      the error for a conversation that no longer fits the code, and a migration for it
"""

from .advice import with_advice
from .outline import Outline

__all__ = ["Outline", "with_advice"]
