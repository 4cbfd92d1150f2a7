import pytest

from autograms_ctx.stores import InMemoryStore
from tests.support.services import databases, open_store

LOOPS = "asyncio", "trio"


def pytest_generate_tests(metafunc):
    """A test that takes `store` runs on each store, in each event loop that the store supports."""
    if "store" in metafunc.fixturenames:
        pairs = [(kind, loop) for kind in ("memory", "sqlite") for loop in LOOPS]
        pairs += [(kind, "asyncio") for kind in databases()]
        metafunc.parametrize(("kind", "anyio_backend"), pairs)
    elif "location" in metafunc.fixturenames:
        metafunc.parametrize("anyio_backend", ["asyncio"])
    elif "anyio_backend" in metafunc.fixturenames:
        metafunc.parametrize("anyio_backend", LOOPS)


@pytest.fixture
def anyio_backend():
    """Takes the place of the shared fixture, whose parameters would clash with those above."""


@pytest.fixture(scope="session")
def redis_url(redis):
    """One database for all these tests, since the server has only so many."""
    return redis.fresh()


@pytest.fixture(scope="session")
def postgres_url(postgres):
    """One database for all these tests, since each takes long to make and to remove."""
    return postgres.fresh()


@pytest.fixture
def address(kind, request, tmp_path):
    """The path or URL of `store`, or None for the one in memory."""
    if kind == "postgres":
        import psycopg

        with psycopg.connect(url := request.getfixturevalue("postgres_url")) as connection:
            if connection.execute("SELECT to_regclass('autograms_conversations')").fetchone()[0]:
                connection.execute("DELETE FROM autograms_conversations")
        return url
    if kind == "redis":
        import redis

        with redis.Redis.from_url(url := request.getfixturevalue("redis_url")) as client:
            client.flushdb()
        return url
    return str(tmp_path / "chats.db") if kind == "sqlite" else None


@pytest.fixture
async def store(address):
    async with open_store(address) if address else InMemoryStore() as store:
        yield store
