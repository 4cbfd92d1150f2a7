"""The due index on PostgreSQL: its table and its statements.

It is a table of its own, as a new column and its index would lock and read every conversation.
No other statement names it, so a role that cannot make it or use it can do all else.
"""

from ._shared import ASLEEP

TABLE = """\
CREATE TABLE IF NOT EXISTS {schema}autograms_due (
    id bytea PRIMARY KEY REFERENCES {schema}autograms_conversations ON DELETE CASCADE,
    due float8 NOT NULL);
CREATE INDEX IF NOT EXISTS autograms_due_order ON {schema}autograms_due (due);"""
# The table goes beside the conversations, which need not be first on this role's search path.
SCHEMA_AND_ROLE = """
    SELECT convert_to(relnamespace::regnamespace || '.', 'UTF8'),
        convert_to(quote_ident(current_user), 'UTF8')
    FROM pg_class WHERE oid = 'autograms_conversations'::regclass"""

TOUCH = f"CASE WHEN touched = to_timestamp({ASLEEP}) THEN touched ELSE clock_timestamp() END"
# Each of these two locks the conversation's row, so the lease cannot change hands under it.
SET = f"""
    WITH held AS (
        UPDATE autograms_conversations SET touched = to_timestamp({ASLEEP})
        WHERE id = %(id)s AND holder = %(holder)s RETURNING id)
    INSERT INTO autograms_due SELECT id, %(at)s FROM held
    ON CONFLICT (id) DO UPDATE SET due = excluded.due RETURNING id"""
CLEAR = """
    WITH held AS (
        UPDATE autograms_conversations SET touched = least(touched, clock_timestamp())
        WHERE id = %(id)s AND holder = %(holder)s RETURNING id),
    cleared AS (DELETE FROM autograms_due WHERE id = (SELECT id FROM held))
    SELECT id FROM held"""
ANY_DUE = "SELECT id FROM autograms_due WHERE due <= %(now)s ORDER BY due LIMIT 1"
# An array, since the planner may serve a join by reading the whole table.
CLAIM = """
    WITH taken AS (
        SELECT id, due FROM autograms_due WHERE due <= %(now)s
        ORDER BY due LIMIT %(limit)s FOR UPDATE SKIP LOCKED),
    moved AS (
        UPDATE autograms_due SET due = %(until)s WHERE id = ANY (ARRAY(SELECT id FROM taken)))
    SELECT id FROM taken ORDER BY due"""


def refusal(cause: str, schema: str, role: str) -> str:
    return (
        f"PostgresStore: deadlines need the table autograms_due, which the role {role} may not "
        f"create or use ({cause}). Have the owner of the store's tables run:\n\n"
        f"{TABLE.format(schema=schema)}\n"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON {schema}autograms_due TO {role};"
    )
