"""From a setting's text to a store."""

import os
import re

from ._postgres import PostgresStore
from ._redis import RedisStore
from ._sqlite import SQLiteStore


def open_store(location: str | os.PathLike[str]) -> SQLiteStore | PostgresStore | RedisStore:
    """The store at a `postgresql://` or `redis://` URL, or else in the SQLite file at that path.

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
