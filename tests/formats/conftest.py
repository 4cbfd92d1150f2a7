"""Opens the stored samples, from each place and in each state."""

import contextlib
import shutil

import pytest

from autograms_ctx import MemoryObject, user_globals
from tests.formats.v1 import dumps
from tests.formats.v1.catalogue import SAMPLES, STORED
from tests.formats.v1.chat import Chat
from tests.formats.v2 import catalogue as v2
from tests.formats.v2.chat import Chat as V2Chat
from tests.support.services import databases, open_store

pytest.register_assert_rewrite("tests.formats.same")


@pytest.fixture(params=["json", "sqlite", *databases()])
def place(request):
    return request.param


@pytest.fixture(params=["untouched", "aside", "copied"])
def state(request):
    """As the release left it; or written again, without being resumed, in one of two ways."""
    return request.param


@pytest.fixture(scope="session")
def restored():
    """The location of each copy of a dump, and the conversations that tests have used in it."""
    return {}


@pytest.fixture
def location_with(request, place, restored, tmp_path_factory):
    """A copy of the dump in `folder` in which no test has yet used the conversation `name`."""
    server = request.getfixturevalue(place) if place in ("postgres", "redis") else None

    def restore(folder):
        if place == "sqlite":
            return str(shutil.copy(folder / "chats.sqlite", tmp_path_factory.mktemp("samples")))
        load, file = {
            "postgres": (dumps.load_postgres, "postgres.sql"),
            "redis": (dumps.load_redis, "redis.json"),
        }[place]
        load(url := server.fresh(), (folder / file).read_bytes().decode())
        return url

    def find(folder, name):
        copies = restored.setdefault((place, folder), {})
        location = next((where for where, used in copies.items() if name not in used), None)
        location = location or restore(folder)
        copies.setdefault(location, set()).add(name)
        return location

    return find


@pytest.fixture
def opened(place, state, location_with):
    """`async with opened(name) as chat`. Tests share a database, but never a conversation."""

    @contextlib.asynccontextmanager
    async def open_sample(name):
        sample, store, memory = SAMPLES[name], None, None
        async with contextlib.AsyncExitStack() as stack:
            if place == "json":
                memory = MemoryObject.from_json((STORED / "json" / f"{name}.json").read_bytes())
            else:
                store = await stack.enter_async_context(open_store(location_with(STORED, name)))
            chat = Chat(sample, sample.bot(store), memory)
            await rewrite(chat, state)
            yield chat

    return open_sample


@pytest.fixture
def opened_v2(place, location_with):
    """Like `opened`, for a sample of version 2, which is untouched unless a `state` is given."""

    @contextlib.asynccontextmanager
    async def open_sample(name, state="untouched"):
        sample, store, memory = v2.SAMPLES[name], None, None
        async with contextlib.AsyncExitStack() as stack:
            if place == "json":
                memory = MemoryObject.from_json((v2.STORED / "json" / f"{name}.json").read_bytes())
            else:
                location = location_with(v2.STORED / sample.database, name)
                store = await stack.enter_async_context(open_store(location))
            chat = V2Chat(sample, sample.bot(store), memory)
            if sample.needs_store:
                await chat.move_to_store()
            await rewrite(chat, state)
            yield chat

    return open_sample


async def rewrite(chat, state):
    if state == "aside":
        await chat.apply(func=lambda: user_globals.update(rewritten=state))
    elif state == "copied":
        memory = await chat.load() or MemoryObject()
        memory = MemoryObject.from_json(memory.to_json())
        memory.user_globals["rewritten"] = state
        await chat.save(MemoryObject.from_json(memory.to_json()))
