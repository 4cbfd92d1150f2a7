import pytest

from tests.stores.crash import crash_round

pytestmark = pytest.mark.asyncio


async def test_workers_are_killed(location):
    counts = await crash_round(location, kills=15)
    assert counts["redeliveries"] > 0


async def test_postgres_is_killed_too(postgres):
    counts = await crash_round(
        postgres.fresh(), 10, midway=lambda: (postgres.kill(), postgres.start())
    )
    assert counts["redeliveries"] > 0
