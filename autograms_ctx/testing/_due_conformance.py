"""The promises of the `DueIndex` protocol, as tests."""

import math
import sys
from typing import Protocol

import anyio

from .._errors import ConflictError
from ..stores import DueIndex, Store
from ._suite import AWKWARD, Suite, append, on_new_store, take

_SHORT = 0.3
_TIMES = [-1e300, -1.5, 0.0, 5e-324, 0.1 + 0.2, 1_800_000_000.1234567, 2.0**53 + 2, 1e300]
_NEVER = sys.float_info.max


class _Indexed(Store, DueIndex, Protocol):
    """A store with the index."""


async def _sleep(store: _Indexed, id: str, at: float | None, holder: str = "sleeper") -> None:
    """A turn that sets the entry, and then commits."""
    read = (await take(store, id, holder)).version
    await store.set_due(id, holder, at)
    await store.commit(id, holder, read, "state", "turn", replace=False, release=True)


async def _is_refused(store: _Indexed, id: str, holder: str) -> bool:
    for at in (1.0, None):
        try:
            await store.set_due(id, holder, at)
        except ConflictError:
            continue
        return False
    return True


async def _is_only_entry(store: _Indexed, id: str, at: float) -> bool:
    """Whether the index has just this entry, at exactly that time. It claims the entry."""
    early = await store.claim_due(math.nextafter(at, -math.inf), _NEVER, 10)
    on_time = await store.claim_due(at, _NEVER, 10)
    return (early, on_time, await _entries(store)) == ([], [id], [])


async def _entries(store: _Indexed) -> list[str]:
    """Claims all that are not at `_NEVER`."""
    return await store.claim_due(math.nextafter(_NEVER, 0), _NEVER, 1000)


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
        assert await _entries(store) == []
        await append(store, "a", "h1", "turn")
        await _sleep(store, "b", None)
        assert await _entries(store) == []

    @on_new_store()
    async def test_a_claim_takes_the_earliest_up_to_its_limit(self, store: _Indexed) -> None:
        for id, at in {"a": 4.0, "b": 0.0, "c": 11.0, "d": 10.0, "e": -1.0, "f": 2.0}.items():
            await _sleep(store, id, at)
        assert await store.claim_due(10.0, 20.0, 3) == ["e", "b", "f"]
        assert await store.claim_due(10.0, 20.0, 3) == ["a", "d"]
        assert await store.claim_due(10.0, 20.0, 3) == []

    @on_new_store()
    async def test_the_limit_holds_among_equal_times(self, store: _Indexed) -> None:
        for id in "abc":
            await _sleep(store, id, 1.0)
        first, second = [await store.claim_due(1.0, 2.0, 2) for _ in range(2)]
        assert (len(first), sorted(first + second)) == (2, ["a", "b", "c"])

    @on_new_store()
    async def test_an_id_has_one_entry(self, store: _Indexed) -> None:
        for number, at in enumerate((5.0, 1.0, 9.0, 9.0)):
            await _sleep(store, "a", at, f"h{number}")
        assert await _is_only_entry(store, "a", 9.0)

    @on_new_store()
    async def test_none_clears_the_entry(self, store: _Indexed) -> None:
        for id in "ab":
            await _sleep(store, id, 1.0)
        await _sleep(store, "a", None, "waker")
        assert await _is_only_entry(store, "b", 1.0)

    @on_new_store()
    async def test_a_time_that_is_set_is_kept_exactly(self, store: _Indexed) -> None:
        await take(store, "a", "h")
        for at in _TIMES:
            await store.set_due("a", "h", at)
            assert await _is_only_entry(store, "a", at), at

    @on_new_store()
    async def test_a_claimed_entry_is_due_again_at_exactly_until(self, store: _Indexed) -> None:
        await _sleep(store, "a", now := -1e301)
        for until in _TIMES:
            assert await store.claim_due(now, until, 10) == ["a"], now
            assert await store.claim_due(math.nextafter(until, -math.inf), _NEVER, 10) == [], until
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
        assert await _entries(store) == []

    @on_new_store()
    async def test_only_the_holder_changes_an_entry(self, store: _Indexed) -> None:
        await _sleep(store, "a", 5.0, "h1")
        assert await _is_refused(store, "a", "h1")
        await take(store, "a", "h2")
        assert await _is_refused(store, "a", "h1")
        assert await _is_refused(store, "unknown", "h2")
        assert await _is_only_entry(store, "a", 5.0)

    @on_new_store(_SHORT)
    async def test_a_holder_that_was_taken_over_sets_no_entry(self, store: _Indexed) -> None:
        await take(store, "a", "stalled")
        await take(store, "a", "next")
        assert await _is_refused(store, "a", "stalled")
        assert await _entries(store) == []

    @on_new_store()
    async def test_a_claim_leaves_the_lease_and_the_records_alone(self, store: _Indexed) -> None:
        await _sleep(store, "a", 1.0)
        before = await take(store, "a", "h1")
        assert await store.claim_due(1.0, 9.0, 10) == ["a"]
        assert (await store.acquire("a", "h2", None), await store.read("a", None)) == (None, before)
        await store.set_due("a", "h1", 2.0)
        await store.commit("a", "h1", before.version, "state", "turn", replace=False, release=True)
        assert await _is_only_entry(store, "a", 2.0)

    @on_new_store()
    async def test_a_commit_leaves_the_entry_alone(self, store: _Indexed) -> None:
        await _sleep(store, "a", 1.0)
        for replace in (False, True):
            await append(store, "a", f"h{replace}", "turn", replace)
            assert await store.prune(0) == 0
        assert await _is_only_entry(store, "a", 1.0)

    @on_new_store()
    async def test_deleting_clears_the_entry(self, store: _Indexed) -> None:
        for id in "ab":
            await _sleep(store, id, 1.0)
        await store.delete("b")
        assert await _is_only_entry(store, "a", 1.0)
        await append(store, "b", "again", "turn")
        assert (await store.prune(0), await store.conversations()) == (1, ["a"])

    @on_new_store()
    async def test_pruning_spares_an_id_until_its_entry_is_cleared(self, store: _Indexed) -> None:
        for id, at in {"overdue": -1.0, "claimed": -2.0, "far": 1e300, "awake": None}.items():
            await _sleep(store, id, at)
        assert await store.claim_due(-2.0, 0.0, 10) == ["claimed"]
        assert await store.prune(0) == 1
        assert await store.conversations() == ["claimed", "far", "overdue"]
        await take(store, "far", "waker")
        await store.set_due("far", "waker", None)
        await store.release("far", "waker")
        assert (await store.prune(3600), await store.prune(0)) == (0, 1)
        assert await _entries(store) == ["overdue", "claimed"]

    @on_new_store()
    async def test_contending_claims_get_different_ids(self, store: _Indexed) -> None:
        ids, claimed = [str(number) for number in range(30)], []
        for id in ids:
            await _sleep(store, id, float(id))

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
        for number, id in enumerate(AWKWARD):
            await _sleep(store, id, float(number))
        await store.aclose()
        assert await _entries(store) == AWKWARD
