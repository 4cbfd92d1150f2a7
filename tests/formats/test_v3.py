"""Each conversation that was stored in format version 3 goes on to its right end."""

import json

import pytest

from autograms_ctx import MemoryObject
from tests.formats.same import goes_on_to_its_end
from tests.formats.v2.chat import Chat
from tests.formats.v3.programs import SAMPLES, STORED

pytestmark = [
    pytest.mark.asyncio,
    pytest.mark.filterwarnings("ignore:The `PaymentCardNumber` class is deprecated"),
]


@pytest.mark.parametrize("name", sorted(file.stem for file in STORED.iterdir()))
async def test_a_sample_goes_on_to_its_end(name):
    sample, stored = SAMPLES[name], json.loads((STORED / f"{name}.json").read_bytes())
    chat = Chat(sample, sample.bot(), MemoryObject.from_json(json.dumps(stored["memory"])))
    if sample.needs_store:
        await chat.move_to_store()
    keys = await goes_on_to_its_end(chat)
    assert sample.needs_store or keys == stored["keys"]
