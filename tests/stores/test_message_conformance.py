"""The stores pass the suite for `MessageStore`, and the suite notices a store that is faulty."""

import anyio
import pytest

from autograms_ctx.stores import InMemoryStore, SQLiteStore
from autograms_ctx.testing import MessageStoreConformance
from tests.support.services import open_store


class TestInMemory(MessageStoreConformance):
    def make_store(self, lease_seconds):
        return InMemoryStore(lease_seconds=lease_seconds)


class TestDurable(MessageStoreConformance):
    @pytest.fixture(autouse=True)
    def _location(self, location):
        self.location = location

    def make_store(self, lease_seconds):
        return open_store(self.location, lease_seconds=lease_seconds)


class TestSQLiteOnTrio(MessageStoreConformance):
    backend = "trio"

    @pytest.fixture(autouse=True)
    def _path(self, tmp_path):
        self.path = tmp_path / "chats.db"

    def make_store(self, lease_seconds):
        return SQLiteStore(self.path, lease_seconds=lease_seconds)


class SettlingInTwoSteps(InMemoryStore):
    async def settle(self, id, holder, done, at, due):
        is_left = len(await self.inbox(id, 1000)) > len(done)
        await anyio.lowlevel.checkpoint()
        return await super().settle(id, holder, done, at if is_left else None, due)


class CountingFirst(InMemoryStore):
    async def post(self, id, key, record, files, at, limit):
        is_full = len(await self.inbox(id, limit)) == limit
        await anyio.lowlevel.checkpoint()
        return await super().post(id, key, record, files, at, 0 if is_full else 1000)


class Sorting(InMemoryStore):
    async def inbox(self, id, limit):
        return sorted(await super().inbox(id, limit))


class LosingEmptyFiles(InMemoryStore):
    async def read_file(self, id, key):
        return await super().read_file(id, key) or None


class EndingNamesAtNul(InMemoryStore):
    async def find_events(self, name, *, prefix):
        return await super().find_events(name.partition("\0")[0], prefix=prefix)


class PruningInboxes(InMemoryStore):
    async def prune(self, idle_seconds):
        for id in (ids := await self.conversations()):
            await self.delete(id)
        return len(ids)


@pytest.mark.parametrize(
    ("cls", "test"),
    [
        (SettlingInTwoSteps, "test_a_post_that_races_a_settle_is_never_stranded"),
        (CountingFirst, "test_contending_posts_respect_the_limit"),
        (Sorting, "test_contending_posts_keep_each_senders_order"),
        (LosingEmptyFiles, "test_any_bytes_come_back_exactly"),
        (EndingNamesAtNul, "test_a_name_or_a_prefix_is_matched_exactly"),
        (PruningInboxes, "test_pruning_spares_an_inbox_that_has_a_record"),
    ],
)
def test_the_suite_fails_a_faulty_store(cls, test):
    suite = MessageStoreConformance()
    suite.make_store = lambda seconds: cls(lease_seconds=seconds)
    with pytest.raises(AssertionError):
        getattr(suite, test)()
