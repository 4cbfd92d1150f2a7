"""A form that was stored in format version 3 goes on, from each of its stages."""

import pytest

from autograms_ctx import MemoryObject
from tests.formats.v3.forms import FORMS, SAMPLES, talk


@pytest.mark.anyio
@pytest.mark.parametrize("name", SAMPLES)
async def test_a_stored_form_goes_on(name):
    _, messages, last_reply = SAMPLES[name]
    memory = MemoryObject.from_json((FORMS / f"{name}.json").read_bytes())
    assert (await talk(memory, messages)).reply == last_reply
