"""Each conversation that was stored in a call to an MCP server goes on to its right end."""

import pytest

from autograms_ctx import MemoryObject
from tests.formats.v3.server_calls import FOLDER, main
from tests.mcp.askers import Asker, Chat

pytestmark = pytest.mark.anyio


async def go_on(name, text, **options):
    async with Chat(server := Asker(), main) as chat:
        chat.memory = MemoryObject.from_json((FOLDER / f"{name}.json").read_text())
        return await chat.send(text, **options), server


async def test_a_form_that_is_half_filled():
    text, server = await go_on("fields", "large")
    responses = {
        "age": {"action": "accept", "content": {"age": 30}},
        "order": {"action": "accept", "content": {"count": 2, "size": "large"}},
    }
    assert (text, server.rounds) == ("Paid.", [("second", responses)])
    assert server.arguments == [{"to": "Ann"}]


async def test_a_link():
    text, server = await go_on("link", "yes")
    assert (text, server.rounds) == ("Paid.", [("first", {"q": {"action": "accept"}})])


async def test_an_answer_that_may_have_been_sent():
    text, server = await go_on("sent", "yes", message_id="1")
    assert "It may have had some of its effects" in text and server.rounds == []
