"""The four stores keep the promises of `DueIndex`, and the suite notices a store that does not."""

import anyio
import pytest

from autograms_ctx.stores import InMemoryStore, PostgresStore
from autograms_ctx.testing import DueIndexConformance
from tests.support.services import open_store


class TestInMemory(DueIndexConformance):
    def make_store(self, lease_seconds):
        return InMemoryStore(lease_seconds=lease_seconds)


class TestDurable(DueIndexConformance):
    @pytest.fixture(autouse=True)
    def _location(self, location):
        self.location = location

    def make_store(self, lease_seconds):
        return open_store(self.location, lease_seconds=lease_seconds)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
class TestSQLiteOnTrio(TestDurable):
    backend = "trio"


@pytest.mark.parametrize("url", ["pgbouncer", "serializable"], indirect=True)
class TestPostgresSetups(DueIndexConformance):
    @pytest.fixture(autouse=True)
    def _url(self, url):
        self.url = url

    def make_store(self, lease_seconds):
        return PostgresStore(self.url, lease_seconds=lease_seconds)


class Rounding(InMemoryStore):
    async def set_due(self, id, holder, at):
        await super().set_due(id, holder, at and round(at, 6))


class Unordered(InMemoryStore):
    async def claim_due(self, now, until, limit):
        return sorted(await super().claim_due(now, until, limit))


class Unfenced(InMemoryStore):
    async def set_due(self, id, holder, at):
        if await self.acquire(id, holder, None):
            await super().set_due(id, holder, at)


class ClearedByCommits(InMemoryStore):
    async def commit(self, id, holder, *arguments, replace, release):
        if replace:
            await self.set_due(id, holder, None)
        await super().commit(id, holder, *arguments, replace=replace, release=release)


class PruningSleepers(InMemoryStore):
    async def prune(self, idle_seconds):
        for id in (ids := await self.conversations()):
            await self.delete(id)
        return len(ids)


class ClaimingInTwoSteps(InMemoryStore):
    async def claim_due(self, now, until, limit):
        ids = [id for time, id in reversed(self._due) if -time <= now][:limit]
        await anyio.lowlevel.checkpoint()
        await super().claim_due(now, until, limit)
        return ids


@pytest.mark.parametrize(
    ("cls", "test"),
    [
        (Rounding, "test_a_time_that_is_set_is_kept_exactly"),
        (Unordered, "test_a_claim_takes_the_earliest_up_to_its_limit"),
        (Unfenced, "test_only_the_holder_changes_an_entry"),
        (ClearedByCommits, "test_a_commit_leaves_the_entry_alone"),
        (PruningSleepers, "test_pruning_spares_an_id_until_its_entry_is_cleared"),
        (ClaimingInTwoSteps, "test_contending_claims_get_different_ids"),
    ],
)
def test_the_suite_fails_a_faulty_index(cls, test):
    suite = DueIndexConformance()
    suite.make_store = lambda seconds: cls(lease_seconds=seconds)
    with pytest.raises(AssertionError):
        getattr(suite, test)()
