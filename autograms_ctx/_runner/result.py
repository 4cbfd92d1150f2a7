"""What the caller of a turn gets back."""

from dataclasses import dataclass
from typing import Any

from .._context import MemoryObject


@dataclass(slots=True)
class AutogramResult:
    """What one turn gave.

    `reply` is `messages`, all that the program said, joined by blank lines. `data` came with the
    question that it paused at. `func_return` is what the root, or the `func` of `apply`, returned.
    `finished` says that the program is not paused. `replayed` says that nothing ran, and that this
    is an earlier answer; `func_return` is not stored, and is then None.
    """

    reply: str
    messages: list[str]
    data: Any
    func_return: Any
    finished: bool
    replayed: bool
    memory: MemoryObject
