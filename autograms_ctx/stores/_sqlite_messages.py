"""`MessageStore` in SQL for SQLite.

These functions run in the file's thread. If the file is busy, they are called again from the start.
"""

import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ._protocol import Version
from ._shared import id_bytes, id_text, random_token
from ._sqlite_conversations import KEY, held, spare, write_due, write_transaction
from ._sqlite_tables import add_message_tables, has_table

_IDS_PER_QUERY = 500  # Older versions of SQLite take at most 999 parameters.
_ADD_TO_INBOXES = """
    INSERT INTO inboxes VALUES (?, 1, ?)
    ON CONFLICT (conversation) DO UPDATE SET size = size + 1, at = coalesce(at, excluded.at)"""
_FIND = """
    SELECT id, name != x'' FROM events CROSS JOIN conversations ON key = conversation
    WHERE name = x'' OR name BETWEEN ? AND ?"""


@contextmanager
def _writing(db: sqlite3.Connection) -> Iterator[None]:
    """A durable transaction, in which the tables exist."""
    with write_transaction(db, durable=True):
        add_message_tables(db)
        yield


def _column(db: sqlite3.Connection, query: str, *values: object) -> list[Any]:
    """Return the first value of each row, or nothing if the file lacks the tables."""
    return [row[0] for row in db.execute(query, values)] if has_table(db, "inbox") else []


def post(
    db: sqlite3.Connection,
    id: bytes,
    key: str,
    record: str,
    files: Mapping[str, bytes],
    at: float,
    limit: int,
) -> str | None:
    with _writing(db):
        query = f"SELECT record FROM inbox WHERE conversation = {KEY} AND key = ?"
        if earlier := db.execute(query, (id, key)).fetchone():
            return str(earlier[0])
        query = "SELECT key, size FROM conversations LEFT JOIN inboxes ON conversation = key"
        conversation, size = db.execute(f"{query} WHERE id = ?", (id,)).fetchone() or (None, 0)
        if (size or 0) >= limit:
            return None
        if conversation is None:
            conversation = db.execute(
                "INSERT INTO conversations (id, epoch, touched, holder, expires) "
                "VALUES (?, ?, ?, '', 0)",
                (id, random_token(), time.time()),
            ).lastrowid
            assert conversation is not None
        db.execute("INSERT INTO inbox VALUES (NULL, ?, ?, ?)", (conversation, key, record))
        db.execute(_ADD_TO_INBOXES, (conversation, at))
        _store_files(db, conversation, files)
        spare(db, conversation, True)
    return record


def inbox(db: sqlite3.Connection, id: bytes, limit: int) -> list[str]:
    query = f"SELECT record FROM inbox WHERE conversation = {KEY} ORDER BY number LIMIT ?"
    return _column(db, query, id, limit)


def rewrite_inbox(db: sqlite3.Connection, id: str, holder: str, records: Mapping[str, str]) -> None:
    with _writing(db):
        conversation = held(db, id, holder)
        db.executemany(
            "UPDATE inbox SET record = ? WHERE conversation = ? AND key = ?",
            [(record, conversation, key) for key, record in records.items()],
        )


def settle(
    db: sqlite3.Connection,
    id: str,
    holder: str,
    done: Collection[str],
    at: float | None,
    due: float | None,
) -> bool:
    with _writing(db):
        conversation = held(db, id, holder)
        removed = db.executemany(
            "DELETE FROM inbox WHERE conversation = ? AND key = ?",
            [(conversation, key) for key in done],
        ).rowcount
        db.execute(
            "DELETE FROM inboxes WHERE conversation = ? AND size = ?", (conversation, removed)
        )
        query = "UPDATE inboxes SET size = size - ?, at = ? WHERE conversation = ?"
        has_records = db.execute(query, (removed, at, conversation)).rowcount > 0
        write_due(db, conversation, due, has_records=has_records)
        query = "UPDATE conversations SET holder = '', expires = 0 WHERE key = ?"
        db.execute(query, (conversation,))
        if not has_records:
            query = "DELETE FROM conversations WHERE key = ? AND epoch = ? AND turns = 0"
            db.execute(query, (conversation, holder))
    return has_records


def write_files(
    db: sqlite3.Connection, id: str, holder: str, files: Mapping[str, bytes | None]
) -> None:
    with _writing(db):
        _store_files(db, held(db, id, holder), files)


def _store_files(
    db: sqlite3.Connection, conversation: int, files: Mapping[str, bytes | None]
) -> None:
    for key, data in files.items():
        if data is None:
            db.execute("DELETE FROM files WHERE conversation = ? AND key = ?", (conversation, key))
        else:
            db.execute("INSERT OR IGNORE INTO files VALUES (?, ?, ?)", (conversation, key, data))


def read_file(db: sqlite3.Connection, id: bytes, key: str) -> bytes | None:
    found = _column(db, f"SELECT data FROM files WHERE conversation = {KEY} AND key = ?", id, key)
    return found[0] if found else None


def file_keys(db: sqlite3.Connection, id: bytes) -> list[str]:
    return _column(db, f"SELECT key FROM files WHERE conversation = {KEY}", id)


def set_events(db: sqlite3.Connection, id: str, holder: str | None, names: Collection[str]) -> None:
    with _writing(db):
        unknown = f"SELECT conversation FROM events WHERE conversation = {KEY} AND name = x''"
        found = _column(db, unknown, id_bytes(id)) if holder is None else [held(db, id, holder)]
        for conversation in found:
            db.execute("DELETE FROM events WHERE conversation = ?", (conversation,))
            db.executemany(
                "INSERT OR IGNORE INTO events VALUES (?, ?)",
                [(conversation, id_bytes(name)) for name in names],
            )


def find_events(db: sqlite3.Connection, name: bytes, prefix: bool) -> dict[str, bool]:
    if not has_table(db, "events"):
        with write_transaction(db, durable=True):
            add_message_tables(db)
    last = name + b"\xff" if prefix else name  # UTF-8 never has this byte.
    return {id_text(id): bool(is_known) for id, is_known in db.execute(_FIND, (name, last))}


def versions(db: sqlite3.Connection, ids: list[bytes]) -> dict[str, Version]:
    found = {}
    with db:
        db.execute("BEGIN")
        for start in range(0, len(ids), _IDS_PER_QUERY):
            some = ids[start : start + _IDS_PER_QUERY]
            marks = ",".join("?" * len(some))
            query = f"SELECT id, epoch, turns FROM conversations WHERE turns AND id IN ({marks})"
            for id, epoch, turns in db.execute(query, some):
                found[id_text(id)] = Version(epoch, turns)
    return found
