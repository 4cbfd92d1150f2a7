"""What `check` and `simulate` know of a program from its source, without running it."""

from .outline import Outline

__all__ = ["Outline"]
