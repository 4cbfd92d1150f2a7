"""The promises of the `Store` protocol, as tests."""

import anyio

from .._bot import Autogram
from .._errors import ConflictError
from .._program import autograms_function, reply
from ..stores import Store, Version
from ._suite import AWKWARD, Stalled, Suite, append, on_new_store, take, take_timed

_SHORT = 0.3
_RENEWED = 2
_PATIENCE = 4  # A release that takes longer may be given up, and the lease left to expire.


async def _is_refused(store: Store, holder: str, read: Version, replace: bool = False) -> bool:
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
        await append(store, "a", "h2", "one")
        assert await store.read("a", None) == (("h1", 1), "after one", ["one"])

    @on_new_store()
    async def test_a_reader_gets_only_the_turns_that_it_lacks(self, store: Store) -> None:
        turns = [f'{n} é\U0001f600 "\\' for n in range(12)]
        for number, turn in enumerate(turns):
            await append(store, "a", f"h{number}", turn)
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
        await append(store, "a", "h1", "one")
        read = (await take(store, "a", "h2")).version
        for replace in (False, True):
            assert await _is_refused(store, "h2", Version("h1", 0), replace)
            assert await _is_refused(store, "h2", Version("other", 1), replace)
            assert await _is_refused(store, "stranger", read, replace)

    @on_new_store(_SHORT)
    async def test_a_lease_expires_and_its_holder_is_then_refused(self, store: Store) -> None:
        read = (await take(store, "a", "stalled")).version
        _, taken = await take_timed(store, "a", "next")
        await store.renew("a", "stalled")
        await store.release("a", "stalled")
        assert await _is_refused(store, "stalled", read)
        try:
            await store.commit("a", "next", read, "state", "turn", replace=False, release=True)
        except ConflictError:  # A store may refuse an expired lease that no one else has taken.
            if anyio.current_time() - taken >= _SHORT:
                raise Stalled from None
            raise

    @on_new_store(_RENEWED)
    async def test_a_renewed_lease_lasts(self, store: Store) -> None:
        extended = anyio.current_time()
        await take(store, "a", "h1")
        for _ in range(25):
            await anyio.sleep(_RENEWED / 20)
            renewing = anyio.current_time()
            await store.renew("a", "h1")
            taken = await store.acquire("a", "h2", None)
            # From the renewal before this one: a store need not revive a lease that has expired.
            # And half of the lease is enough, since a store's clock may count whole seconds.
            if taken is not None and anyio.current_time() - extended >= _RENEWED / 2:
                raise Stalled
            assert taken is None, "a lease was taken over although it had just been renewed"
            extended = renewing

    @on_new_store()
    async def test_replacing_or_deleting_changes_the_epoch(self, store: Store) -> None:
        for number in range(2):
            await append(store, "a", f"h{number}", "old")
        await append(store, "a", "h2", "new", replace=True)
        assert await store.read("a", Version("h0", 1)) == (("h2", 1), "after new", ["new"])
        read = (await take(store, "a", "h3")).version
        for _ in range(2):
            await store.delete("a")
        assert await _is_refused(store, "h3", read)
        await append(store, "a", "h4", "again")
        assert await store.read("a", read) == (("h4", 1), "after again", ["again"])

    @on_new_store()
    async def test_pruning_spares_the_recent_and_the_busy(self, store: Store) -> None:
        for id in ("busy", "idle"):
            await append(store, id, f"first {id}", "turn")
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
                tasks.start_soon(append, store, "a", f"h{number}", str(number))
        record = await store.read("a", None)
        assert record and sorted(map(int, record.turns)) == list(range(20))

    @on_new_store()
    async def test_any_id_and_any_text_come_back_exactly(self, store: Store) -> None:
        for id in AWKWARD:
            for text in ("", id):
                await Autogram(_parrot, store=store).reply(text, conversation_id=id)
        await store.aclose()
        assert await store.conversations() == sorted(AWKWARD)
        for id in AWKWARD:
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
            if slowest >= _PATIENCE:
                raise Stalled from None
            raise
        await store.release("a", "next")
        _, memory = await bot.reply("surely", conversation_id="a")
        assert len(memory.to_messages()) == 2 * memory.turn
