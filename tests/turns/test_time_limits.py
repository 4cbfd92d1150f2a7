"""`turn_seconds` and cancellation end a turn, whatever the program or the store is doing."""

import contextlib

import anyio
import pytest

from autograms_ctx import Autogram, LimitError, Limits, MemoryObject, get_turn, say
from autograms_ctx.stores import InMemoryStore
from tests.support.talk import contents, only_failure

pytestmark = pytest.mark.anyio

SHORT = Limits(turn_seconds=0.05)


async def ended(how, program):
    """Run `program` until it calls its deps, and then end the turn in one of three ways."""
    bot = Autogram(program, limits=SHORT if how == "limit" else Limits())
    if how == "limit":
        with pytest.raises(LimitError, match="ran too long"):
            await bot.reply(conversation_id="a", deps=lambda: None)
    elif how == "scope":
        with anyio.CancelScope() as scope:
            await bot.reply(conversation_id="a", deps=scope.cancel)
    else:
        async with bot.stream(conversation_id="a", deps=lambda: chunks.cancel()) as chunks:
            pass
    memory = await bot.load("a")
    assert only_failure(memory) == "LimitError" if how == "limit" else memory is None


@pytest.mark.parametrize("how", ["limit", "scope", "stream"])
async def test_shielded_work_is_finished_first(how):
    done = []

    async def transfer():
        with anyio.CancelScope(shield=True):
            done.append("debit")
            get_turn().deps()
            await anyio.sleep(0.2)
            done.append("credit")
        await anyio.sleep(30)
        done.append("more")

    await ended(how, transfer)
    assert done == ["debit", "credit"]


@pytest.mark.parametrize("how", ["limit", "scope", "stream"])
async def test_a_program_that_swallows_the_cancellation_does_not_run_on(how):
    done = []

    async def stubborn():
        get_turn().deps()
        with contextlib.suppress(anyio.get_cancelled_exc_class()):
            await anyio.sleep(30)
        await anyio.sleep(0.01)
        done.append("more")

    await ended(how, stubborn)
    assert done == []


@pytest.mark.parametrize("how", ["limit", "stream"])
async def test_a_program_that_swallows_the_cancellation_and_returns_is_not_kept(how):
    async def stubborn():
        get_turn().deps()
        with contextlib.suppress(anyio.get_cancelled_exc_class()):
            await anyio.sleep(30)
        return "Done."

    await ended(how, stubborn)


@pytest.mark.parametrize("how", ["limit", "scope", "stream"])
async def test_a_shield_in_a_task_group_holds(how):
    done = []

    async def transfer():
        with anyio.CancelScope(shield=True):
            await anyio.sleep(0.2)
            done.append("credit")

    async def root():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(transfer)
            await anyio.lowlevel.checkpoint()
            get_turn().deps()
            await anyio.sleep(30)

    await ended(how, root)
    assert done == ["credit"]


class Hanging:
    """A user's store, whose methods in `before` or `after` never return."""

    def __init__(self, *before, after=(), lease_seconds=float("inf")):
        self.inner = InMemoryStore(lease_seconds=lease_seconds)
        self.before, self.after, self.lease_seconds = before, after, lease_seconds
        self.on_hang = lambda: None

    def __getattr__(self, name):
        method = getattr(self.inner, name)

        async def call(*args, **kwargs):
            await self._hang_if(name in self.before)
            result = await method(*args, **kwargs)
            await self._hang_if(name in self.after)
            return result

        return call

    async def _hang_if(self, condition):
        if condition:
            self.on_hang()
            await anyio.sleep_forever()


async def given_up(call, store):
    """The error of a call that hung in `store`. On a stalled machine, time may run out sooner."""
    hangs = []
    store.on_hang = lambda: hangs.append(True)
    for _ in range(100):
        with anyio.fail_after(20), pytest.raises(LimitError) as caught:
            await call(Autogram(lambda: "ok", store=store, limits=SHORT))
        if hangs:
            break
    return caught.value


CALLS = {
    "reply": lambda bot: bot.reply("hi", conversation_id="a"),
    "apply": lambda bot: bot.apply(conversation_id="a", func=lambda: None),
    "load": lambda bot: bot.load("a"),
    "save": lambda bot: bot.save("a", MemoryObject()),
    "restart": lambda bot: bot.restart("a"),
    "delete": lambda bot: bot.delete("a"),
}


@pytest.mark.parametrize(
    ("call", "method"),
    [
        ("reply", "acquire"),
        ("reply", "commit"),
        ("apply", "commit"),
        ("load", "read"),
        ("save", "commit"),
        ("restart", "acquire"),
        ("delete", "delete"),
    ],
)
async def test_a_store_that_hangs_is_given_up(call, method):
    error = await given_up(CALLS[call], store := Hanging(method))
    assert (error.limit, "store did not answer" in str(error)) == ("turn_seconds", True)
    store.before = ()
    _, memory = await CALLS["reply"](Autogram(lambda: "ok", store=store))
    assert contents(memory) == ["hi", "ok"]


async def test_a_release_that_hangs_holds_a_cancelled_caller_only_briefly_and_is_tried_again():
    bot = Autogram(lambda: "ok", store=(store := Hanging("commit", "release")))
    waits = []

    def on_hang():
        waits.append(anyio.current_effective_deadline() - anyio.current_time())
        scope.cancel()
        store.before = ("release",) if len(waits) == 1 else ()

    store.on_hang = on_hang
    with anyio.CancelScope() as scope:
        await CALLS["reply"](bot)
    assert waits[1] <= 1
    with anyio.fail_after(20):
        assert contents((await CALLS["reply"](bot))[1]) == ["hi", "ok"]


async def test_a_renewal_that_cannot_be_cancelled_does_not_hold_the_caller():
    began, may_end, renewed = anyio.Event(), anyio.Event(), anyio.Event()

    async def renew(id, holder):
        began.set()
        with anyio.move_on_after(20, shield=True):
            await may_end.wait()
        renewed.set()

    store = Hanging(lease_seconds=0.03)
    store.renew = renew
    await Autogram(began.wait, store=store).reply(conversation_id="a")
    assert not renewed.is_set()
    may_end.set()
    await renewed.wait()


@pytest.mark.parametrize("kept", [True, False])
@pytest.mark.parametrize("how", ["limit", "scope"])
async def test_a_turn_that_ends_in_its_commit_is_answered_once_when_sent_again(kept, how):
    store = Hanging(after=["commit"]) if kept else Hanging("commit")
    bot = Autogram(lambda: say("ok"), store=store)
    message = {"user_reply": "hi", "conversation_id": "a", "message_id": "m"}
    if how == "limit":
        error = await given_up(lambda hasty: hasty.apply(**message), store)
        assert "whole or not at all" in str(error)
    else:
        with anyio.CancelScope() as scope:
            store.on_hang = scope.cancel
            await bot.apply(**message)
    store.before = store.after = ()
    result = await bot.apply(**message)
    assert (result.replayed, result.reply, contents(result.memory)) == (kept, "ok", ["hi", "ok"])


async def test_the_wait_behind_a_turn_that_cannot_be_cancelled_ends():
    began, may_end = anyio.Event(), anyio.Event()

    async def stuck():
        with anyio.move_on_after(30, shield=True):
            began.set()
            await may_end.wait()

    async def first():
        with pytest.raises(LimitError, match="ran too long"):
            await bot.reply(conversation_id="a")

    bot = Autogram(stuck, limits=SHORT)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(first)
        await began.wait()
        with pytest.raises(LimitError, match="earlier turn"):
            await bot.reply(conversation_id="a")
        may_end.set()
