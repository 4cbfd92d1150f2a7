"""The statements of `PostgresStore`. Each is a whole transaction.

A statement that changes an id's rows first locks its conversation's row, so there is no deadlock.
Only a claim does not, and it waits for no lock. The parts of a statement run in no set order, so
each takes the id from the part that must come before it. A statement that needs the lease returns
no row without it.

Under READ COMMITTED, a statement that has waited for that lock still reads from the snapshot that
it began with. It sees the latest version only of a row that it locks, updates or conflicts with.
So whatever must be exact is kept in such a row: the lease, `touched`, and an inbox's `size`.
"""

from ._server import PAGE_BYTES
from ._shared import NEVER_IDLE

# Two values of `touched` keep `prune` away. The later one stands while the inbox has records. They
# differ so that `set_due` need not ask the inbox, which the role may have no right to read.
_HAS_DUE = f"to_timestamp({NEVER_IDLE})"
_HAS_RECORDS = f"to_timestamp({NEVER_IDLE + 1})"

_HELD = "WHERE id = %(id)s AND holder = %(holder)s"
_NO_LEASE = "holder = '', expires = '-infinity'"

# Conversations. These name none of the added tables, so a role needs no rights on them.

_EXPIRY = "clock_timestamp() + make_interval(secs => %(lease)s)"
# psycopg gives `text` as bytes from a SQL_ASCII database and as str from others. This is bytes.
_EPOCH = "convert_to(epoch, 'UTF8')"
# The row stays locked until the answer is sent. So that a frozen worker cannot keep it locked, the
# answer must fit in a socket's buffer. It has the state if that is small, and the small ones among
# the next few turns that the snapshot has. If that is not everything, `READ` follows.
ACQUIRE = f"""
    INSERT INTO autograms_conversations AS c (id, epoch, holder, expires)
    VALUES (%(id)s, %(holder)s, %(holder)s, {_EXPIRY})
    ON CONFLICT (id) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
    WHERE c.holder = excluded.holder OR c.expires <= clock_timestamp()
    RETURNING {_EPOCH}, turns, CASE WHEN octet_length(state) <= 16384 THEN state END, ARRAY(
        SELECT record FROM autograms_turns t WHERE t.id = c.id AND c.epoch = %(epoch)s
        AND number > %(turns)s AND number <= %(turns)s::bigint + 8 AND octet_length(record) <= 4096
        ORDER BY number)"""
RENEW = f"UPDATE autograms_conversations SET expires = {_EXPIRY} {_HELD}"
RELEASE = f"UPDATE autograms_conversations SET {_NO_LEASE} {_HELD}"
# The state and one page of the turns that the reader lacks. The CASE is `turns_known` in SQL.
READ = f"""
    SELECT {_EPOCH}, turns, state, ARRAY(
        SELECT record FROM (
            SELECT number, record, sum(octet_length(record)) OVER (ORDER BY number) AS total
            FROM autograms_turns t WHERE t.id = c.id AND t.number >
                CASE WHEN %(epoch)s = '*' THEN c.turns
                WHEN c.epoch = %(epoch)s AND c.turns >= %(turns)s THEN %(turns)s ELSE 0 END
        ) AS lacking WHERE total - octet_length(record) < {PAGE_BYTES} ORDER BY number)
    FROM autograms_conversations c WHERE id = %(id)s AND turns > 0"""
# The first half of a commit. `moved` has no row if the lease or the version is not as expected.
_UPDATE_CONVERSATION = f"""
    WITH moved AS (
        UPDATE autograms_conversations
        SET epoch = %(new_epoch)s, turns = %(number)s, state = %(state)s,
            touched = CASE WHEN touched >= {_HAS_DUE} THEN touched ELSE clock_timestamp() END,
            holder = CASE WHEN %(release)s THEN '' ELSE holder END,
            expires = CASE WHEN %(release)s THEN '-infinity' ELSE expires END
        {_HELD} AND epoch = %(epoch)s AND turns = %(turns)s RETURNING id, turns)"""
APPEND = f"""{_UPDATE_CONVERSATION}
    INSERT INTO autograms_turns SELECT id, turns, %(turn)s FROM moved RETURNING number"""
# The condition is always true. It makes the DELETE run before the INSERT, which reuses number 1.
REPLACE = f"""{_UPDATE_CONVERSATION},
    dropped AS (DELETE FROM autograms_turns WHERE id = (SELECT id FROM moved) RETURNING 1)
    INSERT INTO autograms_turns SELECT id, turns, %(turn)s FROM moved
    WHERE (SELECT count(*) FROM dropped) >= 0 RETURNING number"""
PRUNE = """
    WITH gone AS (
        DELETE FROM autograms_conversations WHERE expires <= clock_timestamp()
        AND extract(epoch FROM clock_timestamp() - touched)::float8 >= %(idle)s RETURNING turns)
    SELECT count(*) FROM gone WHERE turns > 0"""
DELETE = "DELETE FROM autograms_conversations WHERE id = %(id)s"
CONVERSATIONS = "SELECT id FROM autograms_conversations WHERE turns > 0"
VERSIONS = f"""
    SELECT id, {_EPOCH}, turns FROM autograms_conversations
    WHERE id = ANY (%(ids)b::bytea[]) AND turns > 0"""

# The due index

SET_DUE = f"""
    WITH held AS (
        UPDATE autograms_conversations SET touched = greatest(touched, {_HAS_DUE})
        {_HELD} RETURNING id)
    INSERT INTO autograms_due SELECT id, %(at)s FROM held
    ON CONFLICT (id) DO UPDATE SET due = excluded.due RETURNING id"""
CLEAR_DUE = f"""
    WITH held AS (
        UPDATE autograms_conversations
        SET touched = CASE WHEN touched = {_HAS_DUE} THEN clock_timestamp() ELSE touched END
        {_HELD} RETURNING id),
    cleared AS (DELETE FROM autograms_due WHERE id = (SELECT id FROM held))
    SELECT id FROM held"""
ANY_DUE = "SELECT id FROM autograms_due WHERE due <= %(now)s ORDER BY due LIMIT 1"
# The UPDATE takes its ids from an array, as the planner may scan the whole table for a join.
_CLAIM = """
    WITH taken AS (
        SELECT id, due FROM {table} WHERE due <= %(now)s
        ORDER BY due LIMIT %(limit)s FOR UPDATE SKIP LOCKED),
    moved AS (UPDATE {table} SET due = %(until)s WHERE id = ANY (ARRAY(SELECT id FROM taken)))
    SELECT id FROM taken ORDER BY due"""
CLAIM_DUE = _CLAIM.format(table="autograms_due")

# Files

_LOCK = f"held AS (SELECT id FROM autograms_conversations {_HELD} FOR UPDATE)"
_STORE_FILES = """stored AS (
        INSERT INTO autograms_files SELECT id, key, data
        FROM {source}, unnest(%(keys)b::bytea[], %(files)b::bytea[]) AS file (key, data)
        ON CONFLICT DO NOTHING)"""
WRITE_FILES = f"""
    WITH {_LOCK}, {_STORE_FILES.format(source="held")},
    removed AS (
        DELETE FROM autograms_files
        WHERE id = (SELECT id FROM held) AND key = ANY (%(removed)b::bytea[]))
    SELECT id FROM held"""
READ_FILE = "SELECT data FROM autograms_files WHERE id = %(id)s AND key = %(key)s"
FILE_KEYS = "SELECT key FROM autograms_files WHERE id = %(id)s"

# The inbox

# A post that the snapshot shows to be a repeat, or past the limit, locks and changes nothing. One
# that another post overtakes finds no room in `counted`, or breaks the key's constraint.
_POST = f"""
    WITH seen AS (
        SELECT (SELECT record FROM autograms_inbox WHERE id = %(id)s AND key = %(key)s) AS earlier,
            coalesce((SELECT size FROM autograms_inboxes WHERE id = %(id)s), 0) >= %(limit)s
                AS is_full),
    locked AS (
        INSERT INTO autograms_conversations (id, epoch, touched, holder, expires)
        SELECT %(id)s, %(epoch)s, {_HAS_RECORDS}, '', '-infinity' FROM seen
        WHERE earlier IS NULL AND NOT is_full
        ON CONFLICT (id) DO UPDATE SET touched = excluded.touched RETURNING id),
    counted AS (
        INSERT INTO autograms_inboxes AS i SELECT id, %(at)s, 1, 1 FROM locked
        ON CONFLICT (id) DO UPDATE
        SET due = coalesce(i.due, excluded.due), size = i.size + 1, posted = i.posted + 1
        WHERE i.size < %(limit)s RETURNING id, posted),
    added AS (INSERT INTO autograms_inbox SELECT id, %(key)s, posted, %(record)s FROM counted)"""
_POSTED = "SELECT EXISTS (SELECT FROM counted), earlier, is_full FROM seen"
POST = f"{_POST} {_POSTED}"
POST_WITH_FILES = f"{_POST}, {_STORE_FILES.format(source='counted')} {_POSTED}"
# The planner expects a short inbox, and would sort all of it. A limit that it cannot see makes it
# follow the index.
INBOX = """
    SELECT record FROM autograms_inbox WHERE id = %(id)s AND number > 0
    ORDER BY number LIMIT (SELECT %(limit)s)"""
# For the same reason, the planner would find records by the id alone and then test every key. So
# the id and the key come together, from a subquery that it cannot merge and expects one row of:
# it sees neither the length of the array nor that the limit is none.
_GIVEN = """(
            SELECT id, given.* FROM held, unnest({arrays}) AS given ({columns})
            LIMIT (SELECT NULL::bigint)) AS given
        WHERE (i.id, i.key) = (given.id, given.key)"""
_GIVEN_KEYS = _GIVEN.format(arrays="(SELECT %(done)b::bytea[])", columns="key")
_GIVEN_RECORDS = _GIVEN.format(
    arrays="(SELECT %(keys)b::bytea[]), (SELECT %(records)b::bytea[])", columns="key, record"
)
REWRITE_INBOX = f"""
    WITH {_LOCK},
    rewritten AS (UPDATE autograms_inbox i SET record = given.record FROM {_GIVEN_RECORDS})
    SELECT id FROM held"""
CLAIM_INBOXES = _CLAIM.format(table="autograms_inboxes")
_IS_NEW = "epoch = holder AND turns = 0 AS is_new"
# `counted` is an INSERT, because an UPDATE would miss a row that is newer than the snapshot.
SETTLE = f"""
    WITH held AS (SELECT id, {_IS_NEW} FROM autograms_conversations {_HELD} FOR UPDATE),
    removed AS (DELETE FROM autograms_inbox i USING {_GIVEN_KEYS} RETURNING 1),
    counted AS (
        INSERT INTO autograms_inboxes AS i SELECT id, NULL, 0, 0 FROM held
        ON CONFLICT (id) DO UPDATE SET (size, due) = (
            SELECT i.size - count(*), CASE WHEN i.size > count(*) THEN %(at)s::float8 END
            FROM removed)
        RETURNING size > 0 AS has_records),
    visit AS (SELECT id, has_records, has_records OR NOT is_new AS stays FROM held, counted),
    due_set AS (
        INSERT INTO autograms_due SELECT id, %(due)s::float8 FROM visit
        WHERE stays AND %(due)s::float8 IS NOT NULL
        ON CONFLICT (id) DO UPDATE SET due = excluded.due),
    due_cleared AS (
        DELETE FROM autograms_due WHERE id = (SELECT id FROM visit) AND %(due)s::float8 IS NULL),
    released AS (
        UPDATE autograms_conversations SET {_NO_LEASE}, touched = CASE
            WHEN (SELECT has_records FROM visit) THEN {_HAS_RECORDS}
            WHEN %(due)s::float8 IS NOT NULL THEN {_HAS_DUE}
            ELSE least(touched, clock_timestamp()) END
        WHERE id = (SELECT id FROM visit WHERE stays)),
    deleted AS (
        DELETE FROM autograms_conversations WHERE id = (SELECT id FROM visit WHERE NOT stays))
    SELECT has_records FROM visit"""
# The same without the added tables. It acts, and gives True, only if they have no entry or record.
SETTLE_IDLE = f"""
    WITH held AS (
        SELECT id, {_IS_NEW}, touched < {_HAS_DUE} AS is_idle
        FROM autograms_conversations {_HELD} FOR UPDATE),
    released AS (
        UPDATE autograms_conversations SET {_NO_LEASE}
        WHERE id = (SELECT id FROM held WHERE is_idle AND NOT is_new)),
    deleted AS (
        DELETE FROM autograms_conversations
        WHERE id = (SELECT id FROM held WHERE is_idle AND is_new))
    SELECT is_idle FROM held"""

# The event index

# If the snapshot has the mark "unknown" and this statement was not the one to remove it, the names
# are newer than the snapshot. Then it changes nothing, and gives False.
SET_EVENTS = """
    WITH held AS (
        SELECT id FROM autograms_conversations
        WHERE id = %(id)s AND holder = coalesce(%(holder)s, holder) FOR UPDATE),
    unmarked AS (
        DELETE FROM autograms_events WHERE id = (SELECT id FROM held) AND name = '' RETURNING 1),
    allowed AS (
        SELECT id FROM held WHERE EXISTS (SELECT FROM unmarked) OR %(holder)s::text IS NOT NULL
        AND NOT EXISTS (SELECT FROM autograms_events WHERE id = %(id)s AND name = '')),
    removed AS (
        DELETE FROM autograms_events
        WHERE id = (SELECT id FROM allowed) AND name <> '' AND name <> ALL (%(names)b::bytea[])),
    added AS (
        INSERT INTO autograms_events SELECT id, unnest(%(names)b::bytea[]) FROM allowed
        ON CONFLICT DO NOTHING)
    SELECT EXISTS (SELECT FROM allowed) FROM held"""
FIND_EVENTS = """
    SELECT id, name <> '' FROM autograms_events
    WHERE name = '' OR name BETWEEN %(first)s AND %(last)s"""
