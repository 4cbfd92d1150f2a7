import json

import openai
import pytest

from examples import openai_handler


@pytest.mark.asyncio
async def test_each_request_holds_its_own_conversation_and_no_other(model_url):
    sent = []

    async def note(request):
        sent.append(json.loads(request.content)["messages"])

    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [note]})
    client = openai.AsyncOpenAI(base_url=f"{model_url}/v1", api_key="unused", http_client=http)
    memories = await openai_handler.main(client, "smol")

    assert len(sent) == 2 * len(memories)
    for city, memory in zip(openai_handler.CITIES, memories, strict=True):
        prompt = f"You are a tour guide in {city}.\nAnswer in one sentence."
        system, history = {"role": "system", "content": prompt}, memory.to_messages()
        assert [m["role"] for m in history] == ["user", "assistant"] * 2
        assert all(m["content"].strip() for m in history)
        assert all(city in m["content"] for m in history[::2])
        own = [request for request in sent if request[0] == system]
        assert own == [[system, *history[:1]], [system, *history[:3]]]
