"""Places that keep conversations between turns. Each opens on first use."""

from .._core.store import Record, Store, Version
from ._memory import InMemoryStore
from ._postgres import PostgresStore
from ._redis import RedisStore
from ._sqlite import SQLiteStore

__all__ = [
    "InMemoryStore",
    "PostgresStore",
    "Record",
    "RedisStore",
    "SQLiteStore",
    "Store",
    "Version",
]
