import pytest

from tests.stores.crash import crash_round
from tests.stores.crash_serving import serving_round
from tests.support.services import sized

pytestmark = pytest.mark.asyncio


async def test_workers_are_killed(location, tmp_path):
    counts = await crash_round(location, tmp_path, kills=15)
    assert counts["redeliveries"] > 0


async def test_postgres_is_killed_too(postgres, tmp_path):
    counts = await crash_round(
        postgres.fresh(), tmp_path, 10, midway=lambda: (postgres.kill(), postgres.start())
    )
    assert counts["redeliveries"] > 0


async def test_workers_that_serve_are_killed(location, tmp_path):
    counts = await serving_round(location, tmp_path, kills=sized(3, 15), conversations=sized(6, 24))
    assert counts["bot messages"] > 0
