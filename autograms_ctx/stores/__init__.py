"""Places that keep conversations between turns."""

from .._core.store import Record, Store, Version
from ._memory import InMemoryStore

__all__ = ["InMemoryStore", "Record", "Store", "Version"]
