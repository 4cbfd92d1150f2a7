"""Each program that the release paused goes on to its right end, from every place."""

import io
import json
import pickle

import pytest

from autograms_ctx import MemoryObject, ResumeError
from tests.formats.same import assert_same
from tests.formats.v1.catalogue import SAMPLES, STORED
from tests.formats.v1.sample import KEYS
from tests.support.talk import contents

pytestmark = pytest.mark.asyncio

RELEASE_KEYS = json.loads((STORED / "keys.json").read_bytes())


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if sample.after])
async def test_a_sample_goes_on_to_its_end(name, place, state, opened):
    sample, keys = SAMPLES[name], []
    async with opened(name) as chat:
        for number, (message, text) in enumerate(sample.after, 1):
            KEYS.clear()
            result = await chat.apply(message)
            keys.append(set(KEYS))
            assert (result.reply, result.finished) == (text, number == len(sample.after))
        memory = await chat.load()
    assert_same(result.func_return, sample.returns)
    if state != "copied" or place == "json":  # The release's `save` begins a new series of keys.
        assert keys[0] == {RELEASE_KEYS[place][name]}
    assert memory.user_globals.get("rewritten", "untouched") == state
    if not sample.make:
        turns = [*sample.before, *sample.after]
        texts = [*(text for turn in turns for text in turn), sample.logs]
        assert "\n\n".join(contents(memory)) == "\n\n".join(filter(None, texts))
        assert memory.turn == len(turns)


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if not sample.after])
async def test_an_edit_that_loses_the_place_is_refused(name, opened):
    ((_, question),) = SAMPLES[name].before
    async with opened(name) as chat:
        KEYS.clear()
        with pytest.raises(ResumeError):
            await chat.apply("yes")
        memory = await chat.load()
    assert (KEYS, contents(memory), memory.pending.text) == ([], ["hi", question], question)


async def test_every_stored_sample_is_tested():
    assert {file.stem for file in (STORED / "json").iterdir()} == set(SAMPLES)


class OnlyMemories(pickle.Unpickler):
    """The sample also has a result, a `Usage` and an error, whose pickles are not promised."""

    def find_class(self, module, name):
        if name in ("Usage", "AutogramResult", "ModelError"):
            return type(name, (), {"__init__": lambda *arguments: None})
        return super().find_class(module, name)


async def test_a_pickled_memory_opens():
    memory, *_ = OnlyMemories(io.BytesIO((STORED / "objects.pickle").read_bytes())).load()
    name = "barriers-newsletter-1"
    assert (type(memory), memory.pending.text) == (MemoryObject, "Want the newsletter?")
    KEYS.clear()
    end = await SAMPLES[name].bot().apply("yes", memory)
    assert (end.func_return, KEYS) == (["tidied", "subscribed"], [RELEASE_KEYS["pickle"][name]])
