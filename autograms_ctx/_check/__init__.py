"""What the library can tell a program's author from the source, without running the program.

outline  where the program can pause, and which pauses would be refused: `check` and `simulate`
advice   the error for a conversation that no longer fits the code, and a migration to mend it
"""

from .advice import explained
from .outline import Outline

__all__ = ["Outline", "explained"]
