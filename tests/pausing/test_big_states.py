"""A state that is too big is refused before it is written out."""

import tracemalloc

import pytest

from autograms_ctx import (
    Autogram,
    LimitError,
    append_system_prompt,
    autograms_function,
    reply,
    set_system_prompt,
)

pytestmark = pytest.mark.asyncio


async def test_one_long_string_many_times():
    @autograms_function()
    async def root():
        kept = ["x" * 1_000_000] * 300
        return await reply("?"), kept

    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="state_bytes"):
            await Autogram(root).reply()
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


def nested(outer_chars, change):
    @autograms_function()
    async def inner():
        change("Short.")
        await reply("?")

    @autograms_function()
    async def root():
        set_system_prompt("x" * outer_chars)
        await inner()

    return Autogram(root)


async def test_the_prompt_of_an_outer_scope_counts():
    with pytest.raises(LimitError, match="state_bytes"):
        await nested(20_000_000, set_system_prompt).reply()


async def test_what_two_prompts_share_counts_once():
    assert (await nested(10_000_000, append_system_prompt).reply())[0] == "?"
