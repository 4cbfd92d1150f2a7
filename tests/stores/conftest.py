"""PostgreSQL as it is found in use: behind a pooler, and with other defaults."""

import pytest

from tests.support import services


@pytest.fixture(scope="module")
def pgbouncer(postgres):
    with services.pgbouncer(postgres) as url:
        yield url


@pytest.fixture(params=["pgbouncer", "SQL_ASCII", "LATIN1", "serializable", "repeatable read"])
def url(request, postgres):
    import psycopg

    if request.param == "pgbouncer":
        return postgres.fresh().replace(postgres.url, request.getfixturevalue("pgbouncer"))
    if request.param.isupper():
        return postgres.fresh(f"ENCODING '{request.param}' LOCALE 'C' TEMPLATE template0")
    url = postgres.fresh()
    with psycopg.connect(url, autocommit=True) as connection:
        setting = f"default_transaction_isolation = '{request.param}'"
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET {setting}")
    return url
