import pytest

from tests.stores.crash import crash_round

pytestmark = pytest.mark.asyncio


async def test_workers_are_killed(location, tmp_path):
    counts = await crash_round(location, tmp_path, kills=15)
    assert counts["redeliveries"] > 0


async def test_postgres_is_killed_too(postgres, tmp_path):
    counts = await crash_round(
        postgres.fresh(), tmp_path, 10, midway=lambda: (postgres.kill(), postgres.start())
    )
    assert counts["redeliveries"] > 0
