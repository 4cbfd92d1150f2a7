import pytest

from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import StoreConformance
from tests.support.services import open_store


class TestInMemory(StoreConformance):
    def make_store(self, lease_seconds):
        return InMemoryStore(lease_seconds=lease_seconds)


class TestDurable(StoreConformance):
    @pytest.fixture(autouse=True)
    def _location(self, location):
        self.location = location

    def make_store(self, lease_seconds):
        return open_store(self.location, lease_seconds=lease_seconds)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
class TestSQLiteOnTrio(TestDurable):
    backend = "trio"


def test_the_suite_fails_a_store_that_ignores_leases():
    class Careless(InMemoryStore):
        async def release(self, id, holder):
            await self.delete(id)

    suite = StoreConformance()
    suite.make_store = lambda seconds: Careless(lease_seconds=seconds)
    with pytest.raises(AssertionError):
        suite.test_an_id_is_absent_until_its_first_commit()
