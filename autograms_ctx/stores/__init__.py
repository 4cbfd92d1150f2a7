"""Places that keep conversations between turns. Each opens on first use."""

from .._public import publish
from ._memory import InMemoryStore
from ._opening import open_store
from ._postgres import PostgresStore
from ._protocol import DueIndex, Record, Store, Version
from ._redis import RedisStore
from ._sqlite import SQLiteStore

__all__ = [
    "DueIndex",
    "InMemoryStore",
    "PostgresStore",
    "Record",
    "RedisStore",
    "SQLiteStore",
    "Store",
    "Version",
    "open_store",
]
publish(__name__, map(globals().get, __all__))
