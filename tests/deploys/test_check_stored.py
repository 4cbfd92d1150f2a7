"""`bot.check_stored()` and `autograms-ctx check --store`."""

import asyncio
import gc
import pickle
import subprocess
import sys
import types
import weakref

import anyio
import pytest

from autograms_ctx import Autogram, StoreError
from autograms_ctx.stores import InMemoryStore, SQLiteStore
from tests.deploys.deploying import pasted
from tests.support.programs import HEADER, root
from tests.support.services import open_store

pytestmark = pytest.mark.anyio

BEFORE = root("amount = 3\nawait reply('First?')\nawait reply(f'{amount}?')\nreturn 'done'")
AFTER = BEFORE.replace("amount", "total")


async def fill(site):
    """Only "a" and "b" hold the local."""
    site.deploy(BEFORE)
    for id, messages in {"a": 1, "b": 1, "ended": 3}.items():
        for _ in range(messages):
            await site.bot.reply("hi", conversation_id=id)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_it_names_each_conversation_that_would_fail(site, location):
    async with open_store(location) as site.store:
        await fill(site)
        assert await site.bot.check_stored() == []
        errors = await site.deploy(AFTER).bot.check_stored()
    cause = "the function now needs total after the pause, but no value was stored for it"
    found = [(e.conversation_id, e.function, e.line, e.cause) for e in errors]
    assert found == [("a", "main", 6, cause), ("b", "main", 6, cause)]
    assert vars(pickle.loads(pickle.dumps(errors[0]))) == vars(errors[0])


class Watched(InMemoryStore):
    """Notes each use, with the version that the caller says it has."""

    def __init__(self):
        super().__init__()
        self.uses = []

    async def acquire(self, id, holder, known):
        self.uses.append(("acquire", id, known and known.turns))
        return await super().acquire(id, holder, known)


async def test_it_takes_no_lease_and_fills_no_cache(site):
    site.store = Watched()
    await fill(site)
    await site.deploy(BEFORE).say("hi")
    site.store.uses.clear()
    await site.bot.check_stored()
    for id in "ab":
        await site.bot.reply("hi", conversation_id=id)
    assert site.store.uses == [("acquire", "a", 2), ("acquire", "b", None)]


async def test_other_tasks_run_between_conversations(site):
    await fill(site)
    events = []

    async def other():
        for _ in range(100):
            events.append("other")
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(other)
        await site.bot.check_stored(on_progress=lambda *counts: events.append(counts))
    assert [event for event in events if event != "other"] == [(1, 3), (2, 3), (3, 3)]
    assert "other" in events[events.index((1, 3)) : events.index((3, 3))]


async def test_an_error_keeps_no_conversation_alive(site):
    source = "@dataclasses.dataclass\nclass Box: ...\n" + BEFORE.replace("3", "Box()")
    await site.deploy(source).say("hi")
    mend = "SEEN = []\ndef mend(call):\n SEEN.append(ref(call.locals['amount']))\n call.nothing\n"
    site.deploy(mend + source.replace("amount", "total").replace("n()", "n(migrate=mend)", 1))
    site.module["ref"] = weakref.ref
    (error,) = await site.bot.check_stored()
    gc.collect()
    assert ([ref() for ref in site.module["SEEN"]], "AttributeError" in error.cause) == (
        [None],
        True,
    )


async def test_a_damaged_conversation_is_listed_and_the_check_goes_on(site):
    await fill(site)
    record = await site.store.acquire("a", "h", None)
    state = record.state.replace("First", "Worst")
    await site.store.commit("a", "h", record.version, state, "[]", replace=False, release=True)
    damaged, other = await site.deploy(AFTER).bot.check_stored()
    assert (damaged.conversation_id, damaged.function, other.conversation_id) == ("a", "", "b")
    assert damaged.cause.startswith("it is damaged")


async def test_a_conversation_that_is_deleted_meanwhile(site):
    class Listing(InMemoryStore):
        async def conversations(self):
            return ["gone"]

    assert await Autogram(lambda: "", store=Listing()).check_stored() == []


async def test_a_failure_of_the_store_is_raised(site):
    class Down(InMemoryStore):
        async def read(self, id, known):
            raise StoreError("down")

    site.store = Down()
    await fill(site)
    with pytest.raises(StoreError, match="down"):
        await site.bot.check_stored()


async def test_user_globals_are_checked_too(site):
    source = "@dataclasses.dataclass\nclass Box: ...\n" + root("user_globals['b'] = Box()")
    await site.deploy(source).say("hi")
    error = await site.deploy(source.replace("Box", "Crate"), on_code_change="restart").refusal()
    assert (error.function, error.cause) == ("", "the module bot no longer has 'Box'")


class Client:
    def send(self, text):
        return text


LOST = "a value computed earlier in the statement (`client.send`) cannot be loaded"


@pytest.mark.parametrize(
    ("deps", "causes"),
    [
        (None, []),
        (lambda id: types.SimpleNamespace(client=Client()), []),
        (
            lambda id: types.SimpleNamespace(mailer=Client()),
            [f"{LOST}: @deps.client is gone"],
        ),
        (lambda id: None, [f"{LOST}: this turn has no deps"]),
    ],
)
async def test_a_local_that_is_part_of_deps(site, deps, causes):
    body = (
        "turn = get_turn()\nclient = turn.deps.client\nclient.send(await reply('?'))\nturn, client"
    )
    await site.deploy(root(body)).say("hi", deps=types.SimpleNamespace(client=Client()))
    assert [error.cause for error in await site.bot.check_stored(deps=deps)] == causes


@pytest.mark.parametrize("name", ["deps", "on_progress"])
async def test_bad_arguments(name):
    with pytest.raises(TypeError, match=f"{name} must be a function"):
        await Autogram(lambda: "").check_stored(**{name: Client()})


def check(folder, source, store="chats.db"):
    (folder / "bot.py").write_text(HEADER + source)
    command = [sys.executable, "-Bm", "autograms_ctx", "check", "bot.py:main", "--store", store]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_command_groups_by_cause_and_passes_once_mended(site):
    async def store():
        site.store = SQLiteStore(site.folder / "chats.db")
        await fill(site)
        await site.store.aclose()

    asyncio.run(store())
    failed = check(site.folder, AFTER)
    _, heading, ids, *migration, summary = failed.stdout.splitlines()
    assert heading.startswith(
        "2 conversations paused in main at line 6: the function now needs total"
    )
    assert (ids, summary) == ("    'a', 'b'", "3 stored conversations, 2 would not resume")
    assert (failed.returncode, failed.stderr.splitlines()[-1]) == (1, "checked 3 of 3")
    passed = check(site.folder, pasted(AFTER, "\n".join(line[4:] for line in migration)))
    assert (passed.returncode, passed.stdout.endswith(", 0 would not resume\n")) == (0, True)


def test_the_command_makes_no_store(tmp_path):
    done = check(tmp_path, BEFORE, "typo.db")
    assert (done.returncode, (tmp_path / "typo.db").exists()) == (2, False)
    assert "There is no file typo.db" in done.stderr
