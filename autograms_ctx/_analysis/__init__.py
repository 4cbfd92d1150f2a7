"""What `check` and `simulate` know of a program from its source, without running it."""

from .notes import notes_on
from .outline import Outline

__all__ = ["Outline", "notes_on"]
