"""A turn that finds its program edited lets go of its deps without the garbage collector."""

import gc
import weakref

import pytest

from autograms_ctx import Autogram
from tests.support.programs import converse, module, root

pytestmark = pytest.mark.anyio


class Deps:
    pass


@pytest.mark.parametrize(
    "edited",
    ["n = 1\nawait reply('Name?')\nreturn str(n)", "await wait_for_event('paid')"],
    ids=["a local is missing", "the await is gone"],
)
async def test_the_reason_for_a_restart_holds_no_deps(edited, tmp_path):
    _, memory = await converse(module(tmp_path, root("await reply('Name?')"))["main"], "Hi")
    bot = Autogram(module(tmp_path, root(edited))["main"], on_code_change="restart")
    deps = Deps()
    watched = weakref.ref(deps)
    gc.disable()
    try:
        _, memory = await bot.reply("Ann", memory, deps=deps)
        del deps
        assert watched() is None
    finally:
        gc.enable()
    assert memory.stack
