"""The promises of the `MessageStore` protocol, as tests that users run on their stores."""

import math
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Protocol

import anyio

from .._errors import ConflictError
from ..stores import MessageStore, Store, Version
from ._suite import AWKWARD_IDS, NEVER, SHORT_LEASE, TIMES, Suite, commit_turn, on_new_store, take

_MANY = 1000  # A limit that no test reaches.
# Keys that a careless store would confuse with each other, or sort.
_AWKWARD_KEYS = ["z", "Z", "1", "01", "1e0", "-", "--", "a-b", "k" * 128, "k" * 127]
# Names that a careless search would take for a pattern, or put on the wrong side of a prefix.
_AWKWARD_NAMES = [
    *AWKWARD_IDS,
    *("\0", "_", "a_", "a%", "ab", "a:", "b", "?", "[a]", "\x7f", "\xff", "\ud7ff", "\ud83d"),
    *("\ue000", "\uffff", "\U0010ffff", "\U0010ffff" * 2, "a\U0010ffff", "a\U0010ffffz"),
]


class _Full(Store, MessageStore, Protocol):
    """A store with inboxes, files and the event index."""


async def _post(store: _Full, id: str, *keys: str, at: float = 1.0) -> None:
    """Post a record under each key. Its text is the key."""
    for key in keys:
        assert await store.post(id, key, key, {}, at, _MANY) == key


async def _visit(
    store: _Full, id: str, done: Collection[str], at: float | None, due: float | None = None
) -> bool:
    """Do what a worker does: take the lease, and settle."""
    await take(store, id, "visitor")
    return await store.settle(id, "visitor", done, at, due)


async def _set_events(store: _Full, id: str, *names: str) -> None:
    await take(store, id, "waiter")
    await store.set_events(id, "waiter", names)
    await store.release(id, "waiter")


async def _fill(store: _Full, id: str) -> None:
    """Give the id a commit, a record with its entry, a file and a name."""
    await commit_turn(store, id, "first", "turn")
    await store.post(id, "k", "record", {"f": b"data"}, 1.0, _MANY)
    await _set_events(store, id, "paid")


async def _contents(store: _Full, id: str) -> tuple[list[str], list[str], bytes | None, bool]:
    """The id's records, its files' keys, its file "f", and whether it has the name "paid"."""
    has_name = id in await store.find_events("paid", prefix=False)
    keys = await store.file_keys(id)
    return await store.inbox(id, _MANY), keys, await store.read_file(id, "f"), has_name


_FILLED = ["record"], ["f"], b"data", True
_EMPTY: tuple[object, ...] = [], [], None, False


async def _claim_all(store: _Full) -> list[str]:
    """Claim every inbox's entry that is before `NEVER`, which moves it there."""
    return await store.claim_inboxes(math.nextafter(NEVER, 0), NEVER, _MANY)


async def _is_only_entry(store: _Full, id: str, at: float) -> bool:
    """Whether only this inbox has an entry, at exactly the time `at`. It claims the entry."""
    early = await store.claim_inboxes(math.nextafter(at, -math.inf), NEVER, _MANY)
    on_time = await store.claim_inboxes(at, NEVER, _MANY)
    return (early, on_time, await _claim_all(store)) == ([], [id], [])


async def _are_writes_refused(store: _Full, id: str, holder: str) -> bool:
    """Whether each method that takes a holder raises `ConflictError`."""
    writes: list[Callable[[], Awaitable[object]]] = [
        partial(store.rewrite_inbox, id, holder, {"k": "bad"}),
        partial(store.write_files, id, holder, {"f": None, "bad": b"bad"}),
        partial(store.set_events, id, holder, ["bad"]),
        partial(store.settle, id, holder, ["k"], 9.0, 9.0),
        partial(store.rewrite_inbox, id, holder, {}),
        partial(store.write_files, id, holder, {}),
        partial(store.set_events, id, holder, []),
        partial(store.settle, id, holder, [], None, None),
    ]
    for write in writes:
        try:
            await write()
        except ConflictError:
            continue
        return False
    return True


async def _at_once(*calls: Callable[[], Awaitable[object]]) -> list[object]:
    """Run the calls concurrently, and return their results in the order of the calls."""
    results: list[object] = [None] * len(calls)

    async def run(place: int) -> None:
        results[place] = await calls[place]()

    async with anyio.create_task_group() as tasks:
        for place in range(len(calls)):
            tasks.start_soon(run, place)
    return results


class MessageStoreConformance(Suite):
    """Tests for a store that is a `MessageStore`. Subclass it as you do `StoreConformance`:

    ```
    class TestMyMessages(MessageStoreConformance):
        def make_store(self, lease_seconds):
            return MyStore(empty_database(), lease_seconds=lease_seconds)
    ```

    Each test starts with an empty store, and none measures time. So it is for you to check what
    each call costs in a large store, and that older conversations get their names marked unknown.

    Attributes:
        backend (str): What the tests run on: "asyncio" unless you set it to "trio".
    """

    @on_new_store()
    async def test_a_new_store_has_nothing(self, store: _Full) -> None:
        assert (await store.inbox("a", _MANY), await _claim_all(store)) == ([], [])
        assert (await store.read_file("a", "f"), await store.file_keys("a")) == (None, [])
        assert (await store.versions(["a"]), await store.find_events("", prefix=True)) == ({}, {})

    # Posting

    @on_new_store()
    async def test_records_keep_their_order_of_arrival(self, store: _Full) -> None:
        for number, key in enumerate(_AWKWARD_KEYS):
            await _post(store, "a", key, at=-float(number))
        for limit in (0, 1, 3, _MANY):
            assert await store.inbox("a", limit) == _AWKWARD_KEYS[:limit]

    @on_new_store()
    async def test_a_record_comes_back_exactly(self, store: _Full) -> None:
        records = ["", " ", "1.0", "é\U0001f600 \"'\\\n%s", "long " * 50_000]
        for number, record in enumerate(records):
            for text in (record, "again"):
                assert await store.post("a", str(number), text, {}, 1.0, _MANY) == record
        assert await store.inbox("a", _MANY) == records

    @on_new_store()
    async def test_a_repeated_key_changes_nothing(self, store: _Full) -> None:
        await _post(store, "a", "one", "two")
        await _visit(store, "a", [], None)
        for limit in (0, 2, _MANY):
            assert await store.post("a", "one", "other", {"f": b"data"}, 1.0, limit) == "one"
        assert await store.inbox("a", _MANY) == ["one", "two"]
        assert (await store.file_keys("a"), await _claim_all(store)) == ([], [])

    @on_new_store()
    async def test_a_full_inbox_changes_nothing(self, store: _Full) -> None:
        await _post(store, "a", "one", "two")
        await _visit(store, "a", [], None)
        for limit in (1, 2):
            assert await store.post("a", "three", "three", {"f": b"data"}, 1.0, limit) is None
        assert await store.inbox("a", _MANY) == ["one", "two"]
        assert (await store.file_keys("a"), await _claim_all(store)) == ([], [])

    @on_new_store()
    async def test_a_refused_post_creates_no_id(self, store: _Full) -> None:
        assert await store.post("a", "k", "record", {"f": b"data"}, 1.0, 0) is None
        assert (await take(store, "a", "h")).version == ("h", 0)

    @on_new_store()
    async def test_a_settled_record_frees_its_key_and_its_room(self, store: _Full) -> None:
        await _post(store, "a", "one", "two", "three")
        await _visit(store, "a", ["one", "one", "unknown"], 1.0)
        assert await store.post("a", "one", "again", {}, 1.0, 3) == "again"
        assert await store.post("a", "four", "four", {}, 1.0, 3) is None
        assert await store.inbox("a", _MANY) == ["two", "three", "again"]

    @on_new_store()
    async def test_a_post_creates_an_absent_id_with_a_random_epoch(self, store: _Full) -> None:
        epochs = set()
        for id in "aab":
            await store.delete(id)
            await _post(store, id, "k")
            assert (await store.read(id, None), await store.versions([id])) == (None, {})
            record = await store.acquire(id, "h", None)
            assert record and (record.version.turns, record.state, record.turns) == (0, "", [])
            assert await store.inbox(id, _MANY) == ["k"]
            epochs.add(record.version.epoch)
        assert (len(epochs - {"h"}), await store.conversations()) == (3, [])

    @on_new_store()
    async def test_a_post_leaves_the_lease_and_the_records_alone(self, store: _Full) -> None:
        await commit_turn(store, "a", "h1", "one")
        before = await take(store, "a", "h2")
        await store.post("a", "k", "record", {"f": b"data"}, 1.0, _MANY)
        assert await _contents(store, "a") == (["record"], ["f"], b"data", False)
        assert await _claim_all(store) == ["a"]
        assert (await store.acquire("a", "h3", None), await store.read("a", None)) == (None, before)
        await store.commit("a", "h2", before.version, "state", "two", replace=False, release=True)

    @on_new_store()
    async def test_contending_posts_keep_each_senders_order(self, store: _Full) -> None:
        senders = [[f"{name}-{number}" for number in range(6, 0, -1)] for name in "vwxyz"]
        await _at_once(*(partial(_post, store, "a", *keys) for keys in senders))
        inbox = await store.inbox("a", _MANY)
        assert [[key for key in inbox if key in keys] for keys in senders] == senders

    @on_new_store()
    async def test_contending_posts_of_one_key_agree_on_its_record(self, store: _Full) -> None:
        for id in "abc":
            posts = [partial(store.post, id, "k", n, {n: b""}, 1.0, _MANY) for n in "01234567"]
            results = await _at_once(*posts)
            [record] = await store.inbox(id, _MANY)
            assert (results, await store.file_keys(id)) == ([record] * 8, [record])

    @on_new_store()
    async def test_contending_posts_respect_the_limit(self, store: _Full) -> None:
        for id in "abc":
            posts = [partial(store.post, id, n, n, {}, 1.0, 3) for n in "0123456789"]
            accepted = set(await _at_once(*posts)) - {None}
            assert (len(accepted), set(await store.inbox(id, _MANY))) == (3, accepted)

    @on_new_store()
    async def test_a_rewritten_record_keeps_its_place(self, store: _Full) -> None:
        await _post(store, "b", "one")
        await _post(store, "a", "one", "two", "three")
        await take(store, "a", "h")
        await store.rewrite_inbox("a", "h", {"two": "2", "unknown": "?", "one": ""})
        await store.rewrite_inbox("a", "h", {})
        assert [await store.inbox(id, _MANY) for id in "ab"] == [["", "2", "three"], ["one"]]
        assert await store.post("a", "two", "other", {}, 1.0, _MANY) == "2"
        assert await store.acquire("a", "other", None) is None

    # The inboxes' entries

    @on_new_store()
    async def test_a_post_leaves_an_entry_that_is_there(self, store: _Full) -> None:
        for key, at in {"one": 5.0, "earlier": 1.0, "later": 9.0}.items():
            await _post(store, "a", key, at=at)
        assert await _is_only_entry(store, "a", 5.0)
        await _post(store, "a", "claimed")
        assert await _claim_all(store) == []

    @on_new_store()
    async def test_a_claim_takes_the_earliest_up_to_its_limit(self, store: _Full) -> None:
        for id, at in {"a": 4.0, "b": 0.0, "c": 11.0, "d": 10.0, "e": -1.0, "f": 2.0}.items():
            await _post(store, id, "k", at=at)
        claims = [await store.claim_inboxes(10.0, 20.0, 3) for _ in range(3)]
        assert claims == [["e", "b", "f"], ["a", "d"], []]

    @on_new_store()
    async def test_times_are_kept_exactly(self, store: _Full) -> None:
        for number, at in enumerate(TIMES):
            await _post(store, "a", str(number), at=at)
            assert await _is_only_entry(store, "a", at), at
            await _visit(store, "a", [], at, at)
            assert await _is_only_entry(store, "a", at), at
            assert await store.claim_due(math.nextafter(at, -math.inf), NEVER, _MANY) == [], at
            assert await store.claim_due(at, NEVER, _MANY) == ["a"], at
            await _visit(store, "a", [], -1e301)
            assert await store.claim_inboxes(-1e301, at, _MANY) == ["a"]
            assert await _is_only_entry(store, "a", at), at
            await _visit(store, "a", [], None)

    @on_new_store()
    async def test_the_entries_are_apart_from_the_due_index(self, store: _Full) -> None:
        await _post(store, "a", "k")
        for id, at in {"a": None, "b": 1.0}.items():
            await take(store, id, "h")
            await store.set_due(id, "h", at)
        assert await store.claim_due(1.0, 2.0, _MANY) == ["b"]
        assert await _is_only_entry(store, "a", 1.0)

    @on_new_store()
    async def test_contending_claims_get_different_ids(self, store: _Full) -> None:
        ids, claimed = [str(number) for number in range(24)], []
        for id in ids:
            await _post(store, id, "k", at=float(id))

        async def work() -> None:
            for _ in ids:
                if not (taken := await store.claim_inboxes(100.0, 200.0, 2)):
                    return
                claimed.extend(taken)

        await _at_once(*[work] * 6)
        assert sorted(claimed, key=int) == ids

    # Settling

    @on_new_store()
    async def test_settling_some_records_moves_the_entry(self, store: _Full) -> None:
        await _post(store, "a", "one", "two", "three")
        assert await _visit(store, "a", {"two"}, 7.0) is True
        assert await store.inbox("a", _MANY) == ["one", "three"]
        assert await _is_only_entry(store, "a", 7.0)

    @on_new_store()
    async def test_settling_every_record_clears_the_entry(self, store: _Full) -> None:
        for id in "ab":
            await _post(store, id, "one", "two")
        assert await _visit(store, "a", ["one", "two"], 7.0) is False
        assert [await store.inbox(id, _MANY) for id in "ab"] == [[], ["one", "two"]]
        assert await _is_only_entry(store, "b", 1.0)

    @on_new_store()
    async def test_settling_with_none_clears_the_entry_until_a_post(self, store: _Full) -> None:
        await _post(store, "a", "one")
        assert await _visit(store, "a", [], None) is True
        assert await _claim_all(store) == []
        await _post(store, "a", "two", at=3.0)
        assert await _is_only_entry(store, "a", 3.0)

    @on_new_store()
    async def test_settling_leaves_the_records_files_and_names(self, store: _Full) -> None:
        await _fill(store, "a")
        before = await store.read("a", None)
        await _visit(store, "a", ["k"], 1.0)
        assert await _contents(store, "a") == ([], ["f"], b"data", True)
        assert await store.read("a", None) == before

    @on_new_store()
    async def test_settling_sets_or_clears_the_due_entry(self, store: _Full) -> None:
        for id in "ab":
            await commit_turn(store, id, "h", "turn")
            assert await _visit(store, id, [], 1.0, 5.0) is False
        await _visit(store, "b", [], 1.0, None)
        assert (await store.claim_due(5.0, 6.0, _MANY), await _claim_all(store)) == (["a"], [])
        assert (await store.prune(0), await store.conversations()) == (1, ["a"])

    @on_new_store()
    async def test_settling_ends_the_lease(self, store: _Full) -> None:
        await _post(store, "a", "k")
        await _visit(store, "a", [], 1.0)
        assert await _are_writes_refused(store, "a", "visitor")
        assert await store.acquire("a", "next", None)

    @on_new_store()
    async def test_settling_deletes_an_id_that_the_visit_made(self, store: _Full) -> None:
        await take(store, "a", "h1")
        await store.post("a", "k", "record", {"f": b"data"}, 1.0, _MANY)
        await store.set_events("a", "h1", ["paid"])
        assert await store.settle("a", "h1", ["k"], 1.0, 1.0) is False
        assert await _contents(store, "a") == _EMPTY
        assert (await _claim_all(store), await store.claim_due(1.0, 2.0, _MANY)) == ([], [])
        assert (await take(store, "a", "h2")).version == ("h2", 0)

    @on_new_store()
    async def test_settling_keeps_any_other_id(self, store: _Full) -> None:
        ids = "posted to", "committed", "made earlier"
        reads = [(await take(store, id, "h1")).version for id in ids]
        await _post(store, "posted to", "k")
        await store.commit("committed", "h1", reads[1], "", "turn", replace=False, release=False)
        await store.release("made earlier", "h1")
        await take(store, "made earlier", "h2")
        for id, holder in zip(ids, ("h1", "h1", "h2"), strict=True):
            await store.settle(id, holder, [], 1.0, None)
            assert (await take(store, id, "h3")).version.epoch == "h1", id

    @on_new_store()
    async def test_a_post_that_races_a_settle_is_never_stranded(self, store: _Full) -> None:
        for number in range(24):
            id = str(number)
            if number % 2:  # Without a commit, the post also races the deletion of the id.
                await commit_turn(store, id, "first", "turn")
            await take(store, id, "h")
            await _post(store, id, "old")
            assert await _claim_all(store) == [id]
            settle = partial(store.settle, id, "h", ["old"], 2.0, None)
            post = partial(store.post, id, "new", "new", {"f": b"data"}, 3.0, _MANY)
            if number % 4 < 2:
                was_left, posted = await _at_once(settle, post)
            else:
                posted, was_left = await _at_once(post, settle)
            assert (posted, await store.inbox(id, _MANY)) == ("new", ["new"])
            assert await store.read_file(id, "f") == b"data"
            assert await _is_only_entry(store, id, 2.0 if was_left else 3.0)
        assert await store.prune(0) == 0

    # Files

    @on_new_store()
    async def test_any_bytes_come_back_exactly(self, store: _Full) -> None:
        files = {"empty": b"", "nul": b"\0", "text": b"1.0", "large": bytes(range(256)) * 4096}
        files |= {key: key.encode() for key in _AWKWARD_KEYS}
        await store.post("a", "k", "record", files, 1.0, _MANY)
        await take(store, "b", "h")
        await store.write_files("b", "h", files)
        for id in "ab":
            assert sorted(await store.file_keys(id)) == sorted(files)
            assert {key: await store.read_file(id, key) for key in files} == files
            assert await store.read_file(id, "unknown") is None

    @on_new_store()
    async def test_a_file_may_be_stored_again(self, store: _Full) -> None:
        await take(store, "a", "h")
        for key in ("one", "two"):
            await store.write_files("a", "h", {"f": b"data"})
            await store.post("a", key, key, {"f": b"data"}, 1.0, _MANY)
        assert await _contents(store, "a") == (["one", "two"], ["f"], b"data", False)

    @on_new_store()
    async def test_none_removes_a_file_of_that_id_alone(self, store: _Full) -> None:
        for id in "ab":
            await _fill(store, id)
        await take(store, "a", "h")
        await store.write_files("a", "h", {"f": None, "unknown": None, "new": b""})
        await store.write_files("a", "h", {})
        assert await _contents(store, "a") == (["record"], ["new"], None, True)
        assert await _contents(store, "b") == _FILLED

    # The event index, and versions

    @on_new_store()
    async def test_names_are_replaced(self, store: _Full) -> None:
        for id in "ab":
            await _set_events(store, id, "old", "kept")
        await _set_events(store, "a", "kept", "new", "new")
        found = [await store.find_events(name, prefix=False) for name in ("old", "kept", "new")]
        assert found == [{"b": True}, {"a": True, "b": True}, {"a": True}]
        await _set_events(store, "a")
        assert await store.find_events("", prefix=True) == {"b": True}

    @on_new_store()
    async def test_a_name_or_a_prefix_is_matched_exactly(self, store: _Full) -> None:
        names = {str(number): name for number, name in enumerate(_AWKWARD_NAMES)}
        for id, name in names.items():
            await _set_events(store, id, name)
        for asked in ("", "e", "\U0001f600" * 255, "unknown", *_AWKWARD_NAMES):
            same = {id: True for id, name in names.items() if name == asked}
            longer = {id: True for id, name in names.items() if name.startswith(asked)}
            assert await store.find_events(asked, prefix=False) == same, ascii(asked)
            assert await store.find_events(asked, prefix=True) == longer, ascii(asked)

    @on_new_store()
    async def test_a_new_conversations_names_are_not_unknown(self, store: _Full) -> None:
        await commit_turn(store, "a", "h", "turn")
        assert await store.find_events("", prefix=True) == {}

    @on_new_store()
    async def test_known_names_are_not_set_without_a_holder(self, store: _Full) -> None:
        await commit_turn(store, "a", "h", "turn")
        await _fill(store, "b")
        for id in ("a", "b", "unknown"):
            await store.set_events(id, None, ["late"])
        assert await store.find_events("late", prefix=False) == {}
        assert await store.find_events("paid", prefix=False) == {"b": True}

    @on_new_store()
    async def test_versions_leaves_out_what_is_absent(self, store: _Full) -> None:
        for id, holder in ("a", "h1"), ("a", "h2"), ("b", "h3"), ("not asked", "h4"):
            await commit_turn(store, id, holder, "turn")
        for id in ("a", "never committed"):
            await take(store, id, "h5")
        found = await store.versions(["a", "a", "never committed", *map(str, range(2500)), "b"])
        assert found == {"a": Version("h1", 2), "b": Version("h3", 1)}
        assert (found["a"].turns, await store.versions([])) == (2, {})

    # Together with the rest of the store

    @on_new_store()
    async def test_only_the_holder_writes(self, store: _Full) -> None:
        await _fill(store, "a")
        assert await _are_writes_refused(store, "a", "first")
        await take(store, "a", "h")
        assert await _are_writes_refused(store, "a", "first")
        assert await _are_writes_refused(store, "unknown", "h")
        assert await _contents(store, "a") == _FILLED
        assert await _is_only_entry(store, "a", 1.0)
        assert await store.claim_due(9.0, 10.0, _MANY) == []
        assert await store.acquire("a", "other", None) is None

    @on_new_store(SHORT_LEASE)
    async def test_a_holder_that_was_taken_over_writes_nothing(self, store: _Full) -> None:
        await _post(store, "a", "k")
        await take(store, "a", "stalled")
        await take(store, "a", "next")
        assert await _are_writes_refused(store, "a", "stalled")
        assert await _contents(store, "a") == (["k"], [], None, False)

    @on_new_store()
    async def test_a_commit_leaves_all_three_alone(self, store: _Full) -> None:
        await _fill(store, "a")
        for replace in (False, True):
            await commit_turn(store, "a", f"h{replace}", "turn", replace)
            assert (await store.prune(0), await _contents(store, "a")) == (0, _FILLED)
        assert await _is_only_entry(store, "a", 1.0)

    @on_new_store()
    async def test_deleting_removes_all_three(self, store: _Full) -> None:
        for id in "ab":
            await _fill(store, id)
        await store.delete("b")
        assert [await _contents(store, id) for id in "ab"] == [_FILLED, _EMPTY]
        await commit_turn(store, "b", "again", "turn")
        assert await _contents(store, "b") == _EMPTY
        assert await _is_only_entry(store, "a", 1.0)
        assert await store.post("b", "k", "new", {}, 1.0, 1) == "new"

    @on_new_store()
    async def test_pruning_spares_an_inbox_that_has_a_record(self, store: _Full) -> None:
        await _post(store, "never committed", "k")
        for id in (ids := ["due cleared", "no entry", "waiting"]):
            await _fill(store, id)
        await _visit(store, "no entry", [], None)
        await take(store, "due cleared", "h")
        for at in (1.0, None):
            await store.set_due("due cleared", "h", at)
        await store.release("due cleared", "h")
        assert (await store.prune(0), await store.conversations()) == (0, ids)
        assert await store.inbox("never committed", _MANY) == ["k"]

    @on_new_store()
    async def test_pruning_removes_all_three_once_the_inbox_is_empty(self, store: _Full) -> None:
        await _fill(store, "a")
        await store.post("never committed", "k", "record", {"f": b"data"}, 1.0, _MANY)
        for id in (ids := ["a", "never committed"]):
            await _visit(store, id, ["k"], 1.0)
        assert (await store.prune(3600), await store.prune(0)) == (0, 1)
        assert [await _contents(store, id) for id in ids] == [_EMPTY, _EMPTY]

    @on_new_store()
    async def test_all_three_outlast_closing_for_any_id(self, store: _Full) -> None:
        for number, id in enumerate(AWKWARD_IDS):
            await commit_turn(store, id, f"h{number}", "turn")
            await store.post(id, "k", str(number), {"f": b"%d" % number}, float(number), 1)
            await _set_events(store, id, "paid")
        await store.aclose()
        assert await _claim_all(store) == AWKWARD_IDS
        versions = await store.versions(AWKWARD_IDS)
        for number, id in enumerate(AWKWARD_IDS):
            assert await _contents(store, id) == ([str(number)], ["f"], b"%d" % number, True)
            assert versions[id] == (f"h{number}", 1)
