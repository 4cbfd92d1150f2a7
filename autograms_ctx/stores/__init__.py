"""Places that keep conversations between turns. Each opens on first use.

_protocol  what the library asks of a store
_shared    the base class, checks and encodings of the four stores
_memory    `InMemoryStore`, the default, and the plainest statement of the rules
_sqlite    `SQLiteStore`, with `_sqlite_file` for its thread and connection, and its SQL in
           `_sqlite_tables`, `_sqlite_conversations` and `_sqlite_messages`
_server    what the two stores on a server share: time-outs, the order of calls, paged reads
_postgres  `PostgresStore`, with its `_postgres_sql`, `_postgres_tables` and `_postgres_pool`
_redis     `RedisStore`, with its keys and its Lua in `_redis_script`
"""

import os
import re

from .._public import publish
from ._memory import InMemoryStore
from ._postgres import PostgresStore
from ._protocol import DueIndex, MessageStore, Record, Store, Version
from ._redis import RedisStore
from ._sqlite import SQLiteStore

__all__ = [
    "DueIndex",
    "InMemoryStore",
    "MessageStore",
    "PostgresStore",
    "Record",
    "RedisStore",
    "SQLiteStore",
    "Store",
    "Version",
    "open_store",
]


def open_store(location: str | os.PathLike[str]) -> SQLiteStore | PostgresStore | RedisStore:
    """Return the store at a `postgresql://` or `redis://` URL, or in the SQLite file at a path.

    It has the default options, and connects on first use. Any other URL is a `ValueError`.
    """
    location = os.fspath(location)
    scheme, is_url, _ = location.partition("://")
    if is_url and scheme in ("postgres", "postgresql"):
        return PostgresStore(location)
    if is_url and scheme in ("redis", "rediss", "unix"):
        return RedisStore(location)
    if is_url or re.search(r"^(postgres(ql)?|rediss?):/|\b(host|dbname|password)\s*=", location):
        # The location is left out of the message, as it may have a password in it.
        raise ValueError("A store is a SQLite file's path, or a postgresql:// or redis:// URL.")
    return SQLiteStore(location)


publish(__name__, map(globals().get, __all__))
