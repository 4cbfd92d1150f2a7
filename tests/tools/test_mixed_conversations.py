import pytest

from tests.tools import mixed

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("seed", range(3))
async def test_requests_are_valid_and_each_call_runs_and_ends_once(seed, anyio_backend):
    outcomes = await mixed.check(2 * seed + (anyio_backend == "trio"))
    assert len(outcomes) > 3
