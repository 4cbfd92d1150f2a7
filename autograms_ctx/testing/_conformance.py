"""The promises of the `Store` and `DueIndex` protocols, as tests that users run on their stores."""

import math
from typing import Protocol

import anyio

from .._bot import Autogram
from .._errors import ConflictError
from .._program import autograms_function, reply
from ..stores import DueIndex, Store, Version
from ._suite import (
    AWKWARD_IDS,
    NEVER,
    SHORT_LEASE,
    TIMES,
    Stalled,
    Suite,
    commit_turn,
    on_new_store,
    take,
    take_timed,
)

_RENEWED_LEASE = 2
_RELEASE_SECONDS = 4  # A release that takes longer may be given up, and the lease left to expire.


# The store


async def _is_commit_refused(
    store: Store, holder: str, read: Version, replace: bool = False
) -> bool:
    """Whether a commit to "a" raises `ConflictError` and changes nothing."""
    before = await store.read("a", None)
    try:
        await store.commit("a", holder, read, "bad", "bad", replace=replace, release=True)
    except ConflictError:
        return await store.read("a", None) == before
    return False


@autograms_function()
async def _parrot() -> None:
    heard = "hello"
    while True:
        heard = await reply(heard)


class StoreConformance(Suite):
    """Tests for a store. Subclass it under a name that pytest collects, and give it `make_store`:

    ```
    class TestMyStore(StoreConformance):
        def make_store(self, lease_seconds):
            return MyStore(empty_database(), lease_seconds=lease_seconds)
    ```

    A test that a stall of the machine leaves undecided is tried again, and in the end skipped.

    Attributes:
        backend (str): What the tests run on: "asyncio" unless you set it to "trio".
    """

    @on_new_store()
    async def test_an_id_is_absent_until_its_first_commit(self, store: Store) -> None:
        assert await store.read("a", None) is None
        assert await store.acquire("a", "h1", None) == (("h1", 0), "", [])
        await store.release("a", "h1")
        assert (await store.read("a", None), await store.conversations()) == (None, [])
        await commit_turn(store, "a", "h2", "one")
        assert await store.read("a", None) == (("h1", 1), "after one", ["one"])

    @on_new_store()
    async def test_a_reader_gets_only_the_turns_that_it_lacks(self, store: Store) -> None:
        turns = [f'{n} é\U0001f600 "\\' for n in range(12)]
        for number, turn in enumerate(turns):
            await commit_turn(store, "a", f"h{number}", turn)
        for epoch, count, start in ("h0", 9, 9), ("h0", 12, 12), ("h0", 13, 0), ("other", 9, 0):
            expected = ("h0", 12), f"after {turns[-1]}", turns[start:]
            assert await store.read("a", Version(epoch, count)) == expected
            assert await store.acquire("a", "reader", Version(epoch, count)) == expected
            await store.release("a", "reader")

    @on_new_store()
    async def test_one_holder_at_a_time(self, store: Store) -> None:
        read = (await take(store, "a", "h1")).version
        await store.release("a", "stranger")
        await store.commit("a", "h1", read, "state", "turn", replace=False, release=False)
        assert await store.acquire("a", "h2", None) is None
        assert await store.read("a", None) == (("h1", 1), "state", ["turn"])
        assert await store.acquire("b", "h3", None)
        await store.release("a", "h1")
        assert await store.acquire("a", "h2", None)

    @on_new_store()
    async def test_a_commit_names_its_version_and_its_lease(self, store: Store) -> None:
        await commit_turn(store, "a", "h1", "one")
        read = (await take(store, "a", "h2")).version
        for replace in (False, True):
            assert await _is_commit_refused(store, "h2", Version("h1", 0), replace)
            assert await _is_commit_refused(store, "h2", Version("other", 1), replace)
            assert await _is_commit_refused(store, "stranger", read, replace)

    @on_new_store(SHORT_LEASE)
    async def test_a_lease_expires_and_its_holder_is_then_refused(self, store: Store) -> None:
        read = (await take(store, "a", "stalled")).version
        _, taken = await take_timed(store, "a", "next")
        await store.renew("a", "stalled")
        await store.release("a", "stalled")
        assert await _is_commit_refused(store, "stalled", read)
        try:
            await store.commit("a", "next", read, "state", "turn", replace=False, release=True)
        except ConflictError:  # A store may refuse an expired lease that no one else has taken.
            if anyio.current_time() - taken >= SHORT_LEASE:
                raise Stalled from None
            raise

    @on_new_store(_RENEWED_LEASE)
    async def test_a_renewed_lease_lasts(self, store: Store) -> None:
        extended = anyio.current_time()
        await take(store, "a", "h1")
        for _ in range(25):
            await anyio.sleep(_RENEWED_LEASE / 20)
            renewing = anyio.current_time()
            await store.renew("a", "h1")
            taken = await store.acquire("a", "h2", None)
            # A stall is measured from the renewal before this one, as a store need not revive an
            # expired lease. Half a lease counts as one, as a store's clock may have whole seconds.
            if taken is not None and anyio.current_time() - extended >= _RENEWED_LEASE / 2:
                raise Stalled
            assert taken is None, "a lease was taken over although it had just been renewed"
            extended = renewing

    @on_new_store()
    async def test_replacing_or_deleting_changes_the_epoch(self, store: Store) -> None:
        for number in range(2):
            await commit_turn(store, "a", f"h{number}", "old")
        await commit_turn(store, "a", "h2", "new", replace=True)
        assert await store.read("a", Version("h0", 1)) == (("h2", 1), "after new", ["new"])
        read = (await take(store, "a", "h3")).version
        for _ in range(2):
            await store.delete("a")
        assert await _is_commit_refused(store, "h3", read)
        await commit_turn(store, "a", "h4", "again")
        assert await store.read("a", read) == (("h4", 1), "after again", ["again"])

    @on_new_store()
    async def test_pruning_spares_the_recent_and_the_busy(self, store: Store) -> None:
        for id in ("busy", "idle"):
            await commit_turn(store, id, f"first {id}", "turn")
        await take(store, "never committed", "h")
        await store.release("never committed", "h")
        await take(store, "busy", "h")
        assert await store.prune(3600) == 0
        assert await store.conversations() == ["busy", "idle"]
        assert await store.prune(0) == 1
        assert (await store.conversations(), await store.read("idle", None)) == (["busy"], None)

    @on_new_store()
    async def test_contending_writers_lose_nothing(self, store: Store) -> None:
        async with anyio.create_task_group() as tasks:
            for number in range(20):
                tasks.start_soon(commit_turn, store, "a", f"h{number}", str(number))
        record = await store.read("a", None)
        assert record and sorted(map(int, record.turns)) == list(range(20))

    @on_new_store()
    async def test_any_id_and_any_text_come_back_exactly(self, store: Store) -> None:
        for id in AWKWARD_IDS:
            for text in ("", id):
                await Autogram(_parrot, store=store).reply(text, conversation_id=id)
        await store.aclose()
        assert await store.conversations() == sorted(AWKWARD_IDS)
        for id in AWKWARD_IDS:
            memory = await Autogram(_parrot, store=store).load(id)
            assert memory and [m["content"] for m in memory.to_messages()] == ["hello", id, id]

    @on_new_store()
    async def test_a_cancelled_turn_leaves_the_conversation_free(self, store: Store) -> None:
        bot, slowest = Autogram(_parrot, store=store), 0.0
        for step in range(30):
            began = anyio.current_time()
            with anyio.move_on_after(step / 10_000):
                await bot.reply("maybe", conversation_id="a")
            slowest = max(slowest, anyio.current_time() - began)
        try:
            await take(store, "a", "next")
        except AssertionError:
            if slowest >= _RELEASE_SECONDS:
                raise Stalled from None
            raise
        await store.release("a", "next")
        _, memory = await bot.reply("surely", conversation_id="a")
        assert len(memory.to_messages()) == 2 * memory.turn


# The due index


class _Indexed(Store, DueIndex, Protocol):
    """A store with the index."""


async def _commit_with_entry(
    store: _Indexed, id: str, at: float | None, holder: str = "sleeper"
) -> None:
    """Do what a turn with a deadline does: set the entry in the index, and then commit."""
    read = (await take(store, id, holder)).version
    await store.set_due(id, holder, at)
    await store.commit(id, holder, read, "state", "turn", replace=False, release=True)


async def _is_set_due_refused(store: _Indexed, id: str, holder: str) -> bool:
    for at in (1.0, None):
        try:
            await store.set_due(id, holder, at)
        except ConflictError:
            continue
        return False
    return True


async def _is_only_entry(store: _Indexed, id: str, at: float) -> bool:
    """Whether the index has only this entry, at exactly the time `at`. It claims the entry."""
    early = await store.claim_due(math.nextafter(at, -math.inf), NEVER, 10)
    on_time = await store.claim_due(at, NEVER, 10)
    return (early, on_time, await _claim_all(store)) == ([], [id], [])


async def _claim_all(store: _Indexed) -> list[str]:
    """Claim every entry that is before `NEVER`, which moves it there, and return the ids."""
    return await store.claim_due(math.nextafter(NEVER, 0), NEVER, 1000)


class DueIndexConformance(Suite):
    """Tests for a store that has the `DueIndex`. Subclass it as you do `StoreConformance`:

    ```
    class TestMyIndex(DueIndexConformance):
        def make_store(self, lease_seconds):
            return MyStore(empty_database(), lease_seconds=lease_seconds)
    ```

    No test measures time, so it is for you to check that a claim costs the same in a large store.

    Attributes:
        backend (str): What the tests run on: "asyncio" unless you set it to "trio".
    """

    @on_new_store()
    async def test_nothing_is_due_without_an_entry(self, store: _Indexed) -> None:
        assert await _claim_all(store) == []
        await commit_turn(store, "a", "h1", "turn")
        await _commit_with_entry(store, "b", None)
        assert await _claim_all(store) == []

    @on_new_store()
    async def test_a_claim_takes_the_earliest_up_to_its_limit(self, store: _Indexed) -> None:
        for id, at in {"a": 4.0, "b": 0.0, "c": 11.0, "d": 10.0, "e": -1.0, "f": 2.0}.items():
            await _commit_with_entry(store, id, at)
        assert await store.claim_due(10.0, 20.0, 3) == ["e", "b", "f"]
        assert await store.claim_due(10.0, 20.0, 3) == ["a", "d"]
        assert await store.claim_due(10.0, 20.0, 3) == []

    @on_new_store()
    async def test_the_limit_holds_among_equal_times(self, store: _Indexed) -> None:
        for id in "abc":
            await _commit_with_entry(store, id, 1.0)
        first, second = [await store.claim_due(1.0, 2.0, 2) for _ in range(2)]
        assert (len(first), sorted(first + second)) == (2, ["a", "b", "c"])

    @on_new_store()
    async def test_an_id_has_one_entry(self, store: _Indexed) -> None:
        for number, at in enumerate((5.0, 1.0, 9.0, 9.0)):
            await _commit_with_entry(store, "a", at, f"h{number}")
        assert await _is_only_entry(store, "a", 9.0)

    @on_new_store()
    async def test_none_clears_the_entry(self, store: _Indexed) -> None:
        for id in "ab":
            await _commit_with_entry(store, id, 1.0)
        await _commit_with_entry(store, "a", None, "waker")
        assert await _is_only_entry(store, "b", 1.0)

    @on_new_store()
    async def test_a_time_that_is_set_is_kept_exactly(self, store: _Indexed) -> None:
        await take(store, "a", "h")
        for at in TIMES:
            await store.set_due("a", "h", at)
            assert await _is_only_entry(store, "a", at), at

    @on_new_store()
    async def test_a_claimed_entry_is_due_again_at_exactly_until(self, store: _Indexed) -> None:
        await _commit_with_entry(store, "a", now := -1e301)
        for until in TIMES:
            assert await store.claim_due(now, until, 10) == ["a"], now
            assert await store.claim_due(math.nextafter(until, -math.inf), NEVER, 10) == [], until
            now = until
        assert await _is_only_entry(store, "a", now)

    @on_new_store()
    async def test_an_entry_needs_no_commit(self, store: _Indexed) -> None:
        await take(store, "a", "failed")
        await store.set_due("a", "failed", 1.0)
        await store.release("a", "failed")
        assert (await store.read("a", None), await store.conversations()) == (None, [])
        assert await store.claim_due(1.0, 2.0, 10) == ["a"]
        assert await take(store, "a", "waker") == (("failed", 0), "", [])
        await store.set_due("a", "waker", None)
        assert await _claim_all(store) == []

    @on_new_store()
    async def test_only_the_holder_changes_an_entry(self, store: _Indexed) -> None:
        await _commit_with_entry(store, "a", 5.0, "h1")
        assert await _is_set_due_refused(store, "a", "h1")
        await take(store, "a", "h2")
        assert await _is_set_due_refused(store, "a", "h1")
        assert await _is_set_due_refused(store, "unknown", "h2")
        assert await _is_only_entry(store, "a", 5.0)

    @on_new_store(SHORT_LEASE)
    async def test_a_holder_that_was_taken_over_sets_no_entry(self, store: _Indexed) -> None:
        await take(store, "a", "stalled")
        await take(store, "a", "next")
        assert await _is_set_due_refused(store, "a", "stalled")
        assert await _claim_all(store) == []

    @on_new_store()
    async def test_a_claim_leaves_the_lease_and_the_records_alone(self, store: _Indexed) -> None:
        await _commit_with_entry(store, "a", 1.0)
        before = await take(store, "a", "h1")
        assert await store.claim_due(1.0, 9.0, 10) == ["a"]
        assert (await store.acquire("a", "h2", None), await store.read("a", None)) == (None, before)
        await store.set_due("a", "h1", 2.0)
        await store.commit("a", "h1", before.version, "state", "turn", replace=False, release=True)
        assert await _is_only_entry(store, "a", 2.0)

    @on_new_store()
    async def test_a_commit_leaves_the_entry_alone(self, store: _Indexed) -> None:
        await _commit_with_entry(store, "a", 1.0)
        for replace in (False, True):
            await commit_turn(store, "a", f"h{replace}", "turn", replace)
            assert await store.prune(0) == 0
        assert await _is_only_entry(store, "a", 1.0)

    @on_new_store()
    async def test_deleting_clears_the_entry(self, store: _Indexed) -> None:
        for id in "ab":
            await _commit_with_entry(store, id, 1.0)
        await store.delete("b")
        assert await _is_only_entry(store, "a", 1.0)
        await commit_turn(store, "b", "again", "turn")
        assert (await store.prune(0), await store.conversations()) == (1, ["a"])

    @on_new_store()
    async def test_pruning_spares_an_id_until_its_entry_is_cleared(self, store: _Indexed) -> None:
        for id, at in {"overdue": -1.0, "claimed": -2.0, "far": 1e300, "awake": None}.items():
            await _commit_with_entry(store, id, at)
        assert await store.claim_due(-2.0, 0.0, 10) == ["claimed"]
        assert await store.prune(0) == 1
        assert await store.conversations() == ["claimed", "far", "overdue"]
        await take(store, "far", "waker")
        await store.set_due("far", "waker", None)
        await store.release("far", "waker")
        assert (await store.prune(3600), await store.prune(0)) == (0, 1)
        assert await _claim_all(store) == ["overdue", "claimed"]

    @on_new_store()
    async def test_contending_claims_get_different_ids(self, store: _Indexed) -> None:
        ids, claimed = [str(number) for number in range(30)], []
        for id in ids:
            await _commit_with_entry(store, id, float(id))

        async def work() -> None:
            for _ in ids:
                if not (taken := await store.claim_due(100.0, 200.0, 2)):
                    return
                claimed.extend(taken)

        async with anyio.create_task_group() as tasks:
            for _ in range(6):
                tasks.start_soon(work)
        assert sorted(claimed, key=int) == ids

    @on_new_store()
    async def test_entries_of_any_id_outlast_closing(self, store: _Indexed) -> None:
        for number, id in enumerate(AWKWARD_IDS):
            await _commit_with_entry(store, id, float(number))
        await store.aclose()
        assert await _claim_all(store) == AWKWARD_IDS
