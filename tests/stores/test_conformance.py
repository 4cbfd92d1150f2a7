"""The four stores pass the conformance suites, and the suites notice a store that is faulty."""

import math

import anyio
import pytest

from autograms_ctx import ConflictError
from autograms_ctx.stores import InMemoryStore, PostgresStore
from autograms_ctx.testing import DueIndexConformance, StoreConformance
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


class Forgetful(InMemoryStore):
    """Loses a lease when it expires, as a key with a time to live does. That is allowed."""

    def __init__(self, lease_seconds):
        super().__init__(lease_seconds=lease_seconds)
        self.ends = {}

    def lasts(self, id, holder):
        return anyio.current_time() < self.ends.get((id, holder), -math.inf)

    async def acquire(self, id, holder, known):
        if record := await super().acquire(id, holder, known):
            self.ends[id, holder] = anyio.current_time() + self.lease_seconds
        return record

    async def renew(self, id, holder):
        if self.lasts(id, holder):
            await super().renew(id, holder)
            self.ends[id, holder] = anyio.current_time() + self.lease_seconds

    async def commit(self, id, holder, *args, **options):
        if not self.lasts(id, holder):
            raise ConflictError("The lease has expired.")
        await super().commit(id, holder, *args, **options)


def suite_for(cls):
    suite = StoreConformance()
    suite.make_store = lambda seconds: cls(lease_seconds=seconds)
    return suite


@pytest.mark.parametrize(
    "test",
    ["test_a_renewed_lease_lasts", "test_a_lease_expires_and_its_holder_is_then_refused"],
)
def test_the_suite_passes_a_sound_store_through_a_stall(test):
    class Stalling(Forgetful):
        stalled = False

        async def renew(self, id, holder):
            if not self.stalled:
                self.stalled = True
                await anyio.sleep(self.lease_seconds * 1.1)
            await super().renew(id, holder)

    getattr(suite_for(Stalling), test)()


def test_the_suite_fails_a_store_that_does_not_renew():
    class Idle(InMemoryStore):
        async def renew(self, id, holder):
            pass

    with pytest.raises(AssertionError, match="just been renewed"):
        suite_for(Idle).test_a_renewed_lease_lasts()


@pytest.fixture
def hurried(monkeypatch):
    """The suite waits 20 seconds for a lease to come free. This makes it 2."""
    sleep = anyio.sleep
    monkeypatch.setattr(anyio, "sleep", lambda seconds: sleep(seconds / 10))


def test_the_suite_fails_a_store_whose_leases_never_expire(hurried):
    def endless(lease_seconds):
        return InMemoryStore(lease_seconds=math.inf)

    suite_for(InMemoryStore).test_a_lease_expires_and_its_holder_is_then_refused()
    with pytest.raises(AssertionError, match="never came free"):
        suite_for(endless).test_a_lease_expires_and_its_holder_is_then_refused()


def test_the_suite_fails_a_store_that_leaves_a_cancelled_turn_its_lease(hurried):
    class Clinging(InMemoryStore):
        async def commit(self, *args, replace, release):
            await anyio.lowlevel.checkpoint()
            await super().commit(*args, replace=replace, release=False)

        async def release(self, id, holder):
            pass

    with pytest.raises(AssertionError, match="never came free"):
        suite_for(Clinging).test_a_cancelled_turn_leaves_the_conversation_free()


def test_the_suite_fails_a_store_that_ignores_leases():
    class Careless(InMemoryStore):
        async def release(self, id, holder):
            await self.delete(id)

    with pytest.raises(AssertionError):
        suite_for(Careless).test_an_id_is_absent_until_its_first_commit()


# The due index


class TestDueIndexInMemory(DueIndexConformance):
    def make_store(self, lease_seconds):
        return InMemoryStore(lease_seconds=lease_seconds)


class TestDueIndexDurable(DueIndexConformance):
    @pytest.fixture(autouse=True)
    def _location(self, location):
        self.location = location

    def make_store(self, lease_seconds):
        return open_store(self.location, lease_seconds=lease_seconds)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
class TestDueIndexSQLiteOnTrio(TestDueIndexDurable):
    backend = "trio"


@pytest.mark.parametrize("url", ["pgbouncer", "serializable"], indirect=True)
class TestDueIndexPostgresSetups(DueIndexConformance):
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
        ids = [id for id, time in self._due.times.items() if time <= now][:limit]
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
