"""Copies the contents of PostgreSQL and Redis to text and back, without the library."""

import json

_TABLES = """\
CREATE TABLE autograms_conversations (
    id bytea PRIMARY KEY, epoch text NOT NULL, turns bigint NOT NULL DEFAULT 0,
    state bytea NOT NULL DEFAULT '', touched timestamptz NOT NULL DEFAULT clock_timestamp(),
    holder text NOT NULL, expires timestamptz NOT NULL);
CREATE TABLE autograms_turns (
    id bytea REFERENCES autograms_conversations ON DELETE CASCADE, number bigint,
    record bytea NOT NULL, PRIMARY KEY (id, number));
CREATE TABLE autograms_schema (version integer NOT NULL);
"""
_ROWS = {
    "autograms_schema": "version",
    "autograms_conversations": "id, epoch, turns, state, touched::text, holder, expires::text",
    "autograms_turns": "id, number, record",
}


def _literal(value):
    if isinstance(value, bytes):
        return f"convert_to({_literal(value.decode())}, 'UTF8')"
    return str(value) if isinstance(value, int) else "'" + value.replace("'", "''") + "'"


def dump_postgres(url):
    import psycopg

    with psycopg.connect(url) as connection:
        return _TABLES + "".join(
            f"INSERT INTO {table} VALUES ({', '.join(map(_literal, row))});\n"
            for table, columns in _ROWS.items()
            for row in sorted(connection.execute(f"SELECT {columns} FROM {table}"))
        )


def load_postgres(url, text):
    import psycopg

    with psycopg.connect(url, client_encoding="UTF8") as connection:
        connection.execute(text)


def dump_redis(url):
    import redis

    with redis.Redis.from_url(url, decode_responses=True) as client:
        readers = {
            "string": client.get,
            "hash": client.hgetall,
            "list": lambda key: client.lrange(key, 0, -1),
            "zset": lambda key: dict(client.zrange(key, 0, -1, withscores=True)),
        }
        keys = {kind: {} for kind in readers}
        for key in sorted(client.keys()):
            kind = client.type(key)
            keys[kind][key] = readers[kind](key)
    return json.dumps(keys, indent=1) + "\n"


def load_redis(url, text):
    import redis

    keys = json.loads(text)
    with redis.Redis.from_url(url) as client, client.pipeline() as pipeline:
        pipeline.mset(keys["string"])
        for key, fields in keys["hash"].items():
            pipeline.hset(key, mapping=fields)
        for key, items in keys["list"].items():
            pipeline.rpush(key, *items)
        for key, scores in keys["zset"].items():
            pipeline.zadd(key, scores)
        pipeline.execute()
