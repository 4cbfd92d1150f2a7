"""`Store` and `DueIndex` in SQL for SQLite.

These functions run in the file's thread. If the file is busy, they are called again from the start.
"""

import sqlite3
import time
from typing import Any, Literal

from ._protocol import Record, Version
from ._shared import NEVER_IDLE, conflict, id_bytes, id_text, turns_known
from ._sqlite_tables import add_due_table, has_table

KEY = "(SELECT key FROM conversations WHERE id = ?)"
_COMMIT = f"""
    UPDATE conversations SET epoch = ?, turns = ?, state = ?,
        touched = CASE WHEN touched = {NEVER_IDLE} THEN touched ELSE ? END,
        holder = CASE WHEN ? THEN '' ELSE holder END, expires = CASE WHEN ? THEN 0 ELSE expires END
    WHERE id = ? AND holder = ? AND epoch = ? AND turns = ?"""


def write_transaction(db: sqlite3.Connection, *, durable: bool) -> sqlite3.Connection:
    """Begin a write transaction. Use the result in `with`, which commits or rolls back.

    Only a `durable` one waits for the disk. A lease, for instance, need not outlive a power cut.
    """
    db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
    db.execute("BEGIN IMMEDIATE")
    return db


def acquire(
    db: sqlite3.Connection, id: bytes, holder: str, known: Version | None, seconds: float
) -> Record | None:
    with write_transaction(db, durable=False):
        now = time.time()
        taken = db.execute(
            "UPDATE conversations SET holder = ?, expires = ? "
            "WHERE id = ? AND (holder = ? OR expires <= ?)",
            (holder, now + seconds, id, holder, now),
        ).rowcount
    if taken:  # Read after the transaction, so that a long history does not block other writers.
        return _select_record(db, id, known)
    # The id is new, or another holder has it. A new row must be durable, as idempotency keys are
    # made from its epoch.
    with write_transaction(db, durable=True):
        now = time.time()
        created = db.execute(
            "INSERT OR IGNORE INTO conversations (id, epoch, touched, holder, expires) "
            "VALUES (?, ?, ?, ?, ?)",
            (id, holder, now, holder, now + seconds),
        ).rowcount
    return Record(Version(holder, 0), "", []) if created else None


def renew(db: sqlite3.Connection, id: bytes, holder: str, seconds: float) -> None:
    with write_transaction(db, durable=False):
        db.execute(
            "UPDATE conversations SET expires = ? WHERE id = ? AND holder = ?",
            (time.time() + seconds, id, holder),
        )


def release(db: sqlite3.Connection, id: bytes, holder: str) -> None:
    with write_transaction(db, durable=False):
        db.execute(
            "UPDATE conversations SET holder = '', expires = 0 WHERE id = ? AND holder = ?",
            (id, holder),
        )


def commit(
    db: sqlite3.Connection,
    id: str,
    holder: str,
    read: Version,
    state: str,
    turn: str,
    replace: bool,
    release: bool,
) -> None:
    epoch, number = (holder, 1) if replace else (read.epoch, read.turns + 1)
    with write_transaction(db, durable=True):
        name, now = id_bytes(id), time.time()
        values = epoch, number, state, now, release, release, name, holder, *read
        if not db.execute(_COMMIT, values).rowcount:
            raise conflict(id)
        if replace:
            db.execute(f"DELETE FROM turns WHERE conversation = {KEY}", (name,))
        db.execute(f"INSERT INTO turns VALUES ({KEY}, ?, ?)", (name, number, turn))


def read(db: sqlite3.Connection, id: bytes, known: Version | None) -> Record | None:
    record = _select_record(db, id, known)
    return record if record and record.version.turns else None


def _select_record(db: sqlite3.Connection, id: bytes, known: Version | None) -> Record | None:
    with db:
        db.execute("BEGIN")
        query = "SELECT key, epoch, turns, state FROM conversations WHERE id = ?"
        if (row := db.execute(query, (id,)).fetchone()) is None:
            return None
        key, epoch, count, state = row
        version = Version(epoch, count)
        rows: Any = ()
        if (skipped := turns_known(version, known)) < count:
            query = "SELECT record FROM turns WHERE conversation = ? AND number > ? ORDER BY number"
            rows = db.execute(query, (key, skipped))
        return Record(version, state, [record for (record,) in rows])


def delete(db: sqlite3.Connection, id: bytes) -> None:
    with write_transaction(db, durable=True):
        db.execute("DELETE FROM conversations WHERE id = ?", (id,))


def vacuum(db: sqlite3.Connection) -> None:
    """Rewrite the file. `secure_delete` would miss the copy left by a row that changed pages."""
    db.execute("PRAGMA synchronous = FULL")
    db.execute("VACUUM")


def empty_log(db: sqlite3.Connection) -> bool:
    """Empty the write-ahead log. Returns False if another connection is still reading it."""
    is_busy, *_ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_busy


def conversations(db: sqlite3.Connection) -> list[str]:
    rows = db.execute("SELECT id FROM conversations WHERE turns > 0")
    return sorted(id_text(id) for (id,) in rows)


def prune(db: sqlite3.Connection, idle_seconds: float) -> int:
    with write_transaction(db, durable=True):
        now = time.time()
        idle = "FROM conversations WHERE touched <= ? AND expires <= ?"
        times = now - idle_seconds, now
        (count,) = db.execute(f"SELECT count(*) {idle} AND turns > 0", times).fetchone()
        db.execute(f"DELETE {idle}", times)
    return int(count)


def held(db: sqlite3.Connection, id: str, holder: str) -> int:
    """Return the number of the conversation's row, or raise if the lease is not `holder`'s."""
    query = "SELECT key FROM conversations WHERE id = ? AND holder = ?"
    if (row := db.execute(query, (id_bytes(id), holder)).fetchone()) is None:
        raise conflict(id)
    return int(row[0])


def spare(db: sqlite3.Connection, conversation: int, is_spared: bool) -> None:
    """Keep `prune` off a conversation, or let its idle time start again if it was kept off."""
    db.execute(
        f"UPDATE conversations SET touched = ? WHERE key = ? AND (touched = {NEVER_IDLE}) != ?",
        (NEVER_IDLE if is_spared else time.time(), conversation, is_spared),
    )


def set_due(db: sqlite3.Connection, id: str, holder: str, at: float | None) -> None:
    with write_transaction(db, durable=True):
        conversation = held(db, id, holder)
        add_due_table(db)
        query = "SELECT 1 FROM inboxes WHERE conversation = ?"
        has_records = has_table(db, "inboxes") and db.execute(query, (conversation,)).fetchall()
        write_due(db, conversation, at, has_records=bool(has_records))


def write_due(
    db: sqlite3.Connection, conversation: int, at: float | None, *, has_records: bool
) -> None:
    """Set or clear the entry in the due index. `has_records` says whether the inbox has any."""
    if at is None:
        db.execute("DELETE FROM due WHERE conversation = ?", (conversation,))
    else:
        db.execute("INSERT OR REPLACE INTO due VALUES (?, ?)", (conversation, at))
    spare(db, conversation, has_records or at is not None)


def claim(
    db: sqlite3.Connection, table: Literal["due", "inboxes"], now: float, until: float, limit: int
) -> list[str]:
    query = f"""
        SELECT key, id FROM {table} CROSS JOIN conversations ON key = conversation
        WHERE at <= ? ORDER BY at LIMIT ?"""
    # Look first, so that an idle worker takes no write lock.
    if not (has_table(db, table) and db.execute(query, (now, 1)).fetchall()):
        return []
    # If a power cut undoes a claim, the entry is due again. So a claim need not be durable.
    with write_transaction(db, durable=False):
        rows = db.execute(query, (now, limit)).fetchall()
        db.executemany(
            f"UPDATE {table} SET at = ? WHERE conversation = ?", [(until, key) for key, _ in rows]
        )
    return [id_text(id) for _, id in rows]
