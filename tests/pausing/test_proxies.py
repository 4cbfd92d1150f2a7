"""Objects whose class has no name in `__module__`, as Cython's functions and many proxies have."""

import threading

import pytest

from autograms_ctx import Autogram, MemoryObject, PauseError, autograms_function, get_turn, reply
from autograms_ctx.testing import simulate

pytestmark = pytest.mark.anyio


class Proxy:
    @property
    def __module__(self):
        return "elsewhere"

    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self):
        return "called"


PROXY = Proxy()


@autograms_function()
async def from_a_global():
    held = PROXY
    await reply("Ready?")
    return held()


@autograms_function()
async def from_deps():
    held = get_turn().deps
    await reply("Ready?")
    return held()


@autograms_function()
async def from_nowhere():
    held = Proxy()
    await reply("Ready?")
    return held()


@pytest.mark.parametrize("root", [from_a_global, from_deps])
async def test_one_is_held_across_a_pause(root):
    _, memory = await Autogram(root).reply(deps=Proxy())
    memory = MemoryObject.from_json(memory.to_json())
    assert (await Autogram(root).reply("yes", memory, deps=Proxy()))[0] == "called"


async def test_one_that_has_no_name_is_refused_like_any_other_object():
    with pytest.raises(PauseError, match="held"):
        await Autogram(from_nowhere).reply()


async def test_a_program_that_reaches_one_can_be_simulated():
    simulation = await simulate(Autogram(from_a_global), conversations=2, turn_seconds=60)
    assert (simulation.findings, simulation.unreached) == ([], [])
