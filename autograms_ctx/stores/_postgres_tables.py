"""The tables of `PostgresStore`, and the SQL that adds those that an older database lacks.

Ids, keys, names and records are bytea, so that they do not depend on the database's encoding or
collation. All of an id's rows go with its conversation, by cascade, which needs no rights on them.
"""

from collections.abc import Collection

from ._shared import SCHEMA

_CORE = f"""
    CREATE TABLE autograms_conversations (
        id bytea PRIMARY KEY, epoch text NOT NULL, turns bigint NOT NULL DEFAULT 0,
        state bytea NOT NULL DEFAULT '', touched timestamptz NOT NULL DEFAULT clock_timestamp(),
        holder text NOT NULL, expires timestamptz NOT NULL);
    CREATE TABLE autograms_turns (
        id bytea REFERENCES autograms_conversations ON DELETE CASCADE, number bigint,
        record bytea NOT NULL, PRIMARY KEY (id, number));
    CREATE TABLE autograms_schema (version integer NOT NULL);
    INSERT INTO autograms_schema VALUES ({SCHEMA});"""

# The *added* tables, which a database may lack, and a role may have no rights on. They are tables
# of their own, because adding an indexed column would lock and read every conversation.
_ADDED = {
    "autograms_due": """\
CREATE TABLE {schema}autograms_due (
    id bytea PRIMARY KEY REFERENCES {schema}autograms_conversations ON DELETE CASCADE,
    due float8 NOT NULL);
CREATE INDEX autograms_due_order ON {schema}autograms_due (due);
""",
    # An inbox's entry is `due`, or NULL for none. It has `size` records, and has had `posted`. The
    # reference is checked at the commit, as `settle` may add this row and delete the id in one go.
    "autograms_inboxes": """\
CREATE TABLE {schema}autograms_inboxes (
    id bytea PRIMARY KEY REFERENCES {schema}autograms_conversations ON DELETE CASCADE
        DEFERRABLE INITIALLY DEFERRED,
    due float8, size bigint NOT NULL, posted bigint NOT NULL);
CREATE INDEX autograms_inboxes_order ON {schema}autograms_inboxes (due) WHERE due IS NOT NULL;
""",
    # Every number is above 0. The condition keeps a search by key from using this index, with which
    # it would read the whole inbox.
    "autograms_inbox": """\
CREATE TABLE {schema}autograms_inbox (
    id bytea REFERENCES {schema}autograms_conversations ON DELETE CASCADE, key bytea,
    number bigint NOT NULL, record bytea NOT NULL, PRIMARY KEY (id, key));
CREATE INDEX autograms_inbox_order ON {schema}autograms_inbox (id, number) WHERE number > 0;
""",
    # EXTERNAL turns compression off. Most attachments are compressed already.
    "autograms_files": """\
CREATE TABLE {schema}autograms_files (
    id bytea REFERENCES {schema}autograms_conversations ON DELETE CASCADE, key bytea,
    data bytea NOT NULL, PRIMARY KEY (id, key));
ALTER TABLE {schema}autograms_files ALTER data SET STORAGE EXTERNAL;
""",
    # The empty name marks an id whose names are unknown. Writers wait while this runs, so the keys
    # come after the rows, which is several times faster.
    "autograms_events": """\
CREATE TABLE {schema}autograms_events AS
    SELECT id, ''::bytea AS name FROM {schema}autograms_conversations WHERE turns > 0;
ALTER TABLE {schema}autograms_events ADD PRIMARY KEY (id, name),
    ADD FOREIGN KEY (id) REFERENCES {schema}autograms_conversations ON DELETE CASCADE;
CREATE INDEX autograms_events_name ON {schema}autograms_events (name);
""",
}

CREATE_ALL = _CORE + "".join(_ADDED.values()).format(schema="")
SCHEMA_VERSION = "SELECT coalesce(max(version), 0) FROM autograms_schema"
# The conversations' schema, which may not be first on the search path; the role; the tables there.
LAYOUT = """
    SELECT convert_to(relnamespace::regnamespace || '.', 'UTF8'),
        convert_to(quote_ident(current_user), 'UTF8'),
        ARRAY(SELECT convert_to(relname, 'UTF8') FROM pg_class
            WHERE relnamespace = c.relnamespace AND relname LIKE 'autograms%')
    FROM pg_class c WHERE oid = 'autograms_conversations'::regclass"""


def add_missing(schema: str, present: Collection[str]) -> str:
    """Return the statements that add the missing tables.

    Run them as one READ COMMITTED transaction. The first keeps writers out, and at that level the
    last then sees every conversation.
    """
    return "".join(sql for name, sql in _ADDED.items() if name not in present).format(schema=schema)


def for_owner(schema: str, role: str, present: Collection[str]) -> str:
    """Return what the tables' owner must run so that `role` can use all of the added tables."""
    if script := add_missing(schema, present):
        script = f"BEGIN ISOLATION LEVEL READ COMMITTED;\n{script}COMMIT;\n"
    tables = ",\n    ".join(schema + name for name in _ADDED)
    return f"{script}GRANT SELECT, INSERT, UPDATE, DELETE ON\n    {tables} TO {role};"
