"""Opens the version 1 samples, from each place and in each state."""

import contextlib
import shutil

import pytest

from autograms_ctx import MemoryObject, user_globals
from tests.formats.v1 import dumps
from tests.formats.v1.catalogue import SAMPLES, STORED
from tests.formats.v1.chat import Chat
from tests.support.services import open_store

pytest.register_assert_rewrite("tests.formats.same")


@pytest.fixture(params=["json", "sqlite", "postgres", "redis"])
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
def opened(request, place, state, restored, tmp_path_factory):
    """`async with opened(name) as chat`. Tests share a database, but never a conversation."""
    server = request.getfixturevalue(place) if place in ("postgres", "redis") else None

    def restore():
        if place == "sqlite":
            return str(shutil.copy(STORED / "chats.sqlite", tmp_path_factory.mktemp("v1")))
        load, file = {
            "postgres": (dumps.load_postgres, "postgres.sql"),
            "redis": (dumps.load_redis, "redis.json"),
        }[place]
        load(url := server.fresh(), (STORED / file).read_bytes().decode())
        return url

    def location_with(name):
        copies = restored.setdefault(place, {})
        location = next((where for where, used in copies.items() if name not in used), None)
        location = location or restore()
        copies.setdefault(location, set()).add(name)
        return location

    @contextlib.asynccontextmanager
    async def open_sample(name):
        sample, store, memory = SAMPLES[name], None, None
        async with contextlib.AsyncExitStack() as stack:
            if place == "json":
                memory = MemoryObject.from_json((STORED / "json" / f"{name}.json").read_bytes())
            else:
                store = await stack.enter_async_context(open_store(location_with(name)))
            chat = Chat(sample, sample.bot(store), memory)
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
