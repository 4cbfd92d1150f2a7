"""The tables of a SQLite file, and how they are added when they are first needed."""

import sqlite3

from .._errors import StoreError
from ._shared import SCHEMA, check_schema

_APPLICATION_ID = int.from_bytes(b"AGCX")  # Marks the file as ours.

# `turns` is not WITHOUT ROWID, which would give each record over 1,000 bytes a page to itself.
# Older files do declare it WITHOUT ROWID. The same statements work on both kinds.
_TABLES = (
    """CREATE TABLE conversations (
        key INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, epoch TEXT NOT NULL,
        turns INTEGER NOT NULL DEFAULT 0, touched REAL NOT NULL,
        holder TEXT NOT NULL, expires REAL NOT NULL, state TEXT NOT NULL DEFAULT '')""",
    """CREATE TABLE turns (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        number INTEGER NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (conversation, number))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA}",
)
_DUE_TABLE = (
    """CREATE TABLE due (
        conversation INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
        at REAL NOT NULL)""",
    "CREATE INDEX due_order ON due (at)",
)
# `inboxes` has a row for each inbox that has records. Its `size` saves a post from counting them.
_INBOX_AND_FILE_TABLES = (
    """CREATE TABLE inbox (
        number INTEGER PRIMARY KEY,
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        key TEXT NOT NULL, record TEXT NOT NULL, UNIQUE (conversation, key))""",
    "CREATE INDEX inbox_order ON inbox (conversation, number)",
    """CREATE TABLE inboxes (
        conversation INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
        size INTEGER NOT NULL, at REAL)""",
    "CREATE INDEX inboxes_order ON inboxes (at)",
    """CREATE TABLE files (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        key TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (conversation, key))""",
)
# The empty name marks a conversation whose names are unknown. A new file gets this table at once,
# so that it never has any such. The other tables take no room until they are needed.
_EVENT_TABLE = (
    """CREATE TABLE events (
        conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
        name BLOB NOT NULL, PRIMARY KEY (conversation, name)) WITHOUT ROWID""",
    "CREATE INDEX events_order ON events (name)",
    "INSERT INTO events SELECT key, x'' FROM conversations WHERE turns > 0",
)


def prepare(db: sqlite3.Connection, path: str) -> None:
    """Set up a new connection, and give an empty file its first tables."""
    is_new = _is_new(db, path)  # First, so that another program's file is left unchanged.
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA foreign_keys = ON")
    if is_new:
        with db:
            db.execute("BEGIN IMMEDIATE")
            if _is_new(db, path):  # Another process may have made the tables meanwhile.
                for statement in _TABLES + _EVENT_TABLE:
                    db.execute(statement)


def _is_new(db: sqlite3.Connection, path: str) -> bool:
    """Whether the file is empty. Raises if it is another program's, or a later release's."""
    owner, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != _APPLICATION_ID and (owner or version or tables):
        raise StoreError(f"{path} is another program's database. Give the store a file of its own.")
    check_schema(version, path)
    return not owner


def has_table(db: sqlite3.Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())


def add_due_table(db: sqlite3.Connection) -> None:
    """Add the due index if it is missing. Call this in a write transaction."""
    _add(db, "due", _DUE_TABLE)


def add_message_tables(db: sqlite3.Connection) -> None:
    """Add what a `MessageStore` needs if it is missing. Call this in a write transaction."""
    add_due_table(db)
    _add(db, "events", _EVENT_TABLE)
    _add(db, "inbox", _INBOX_AND_FILE_TABLES)


def _add(db: sqlite3.Connection, table: str, statements: tuple[str, ...]) -> None:
    if not has_table(db, table):
        for statement in statements:
            db.execute(statement)
