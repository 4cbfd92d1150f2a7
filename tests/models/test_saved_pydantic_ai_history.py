"""`from_messages` on histories that Pydantic AI itself has written."""

import json

import pydantic_ai as ai
import pytest
from pydantic_ai.models.function import FunctionModel

from autograms_ctx import MemoryObject

PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe"
PNG_URL = "data:image/png;base64,iVBORw0KGgr7//4="


def imported(*messages):
    saved = json.loads(ai.ModelMessagesTypeAdapter.dump_json(list(messages)))
    return MemoryObject.from_messages(saved).to_messages(full=True)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_run_of_an_agent():
    def find(order: int) -> dict:
        return {"order": order, "state": "shipped"}

    answers = [
        [ai.ThinkingPart("Hm."), ai.ToolCallPart("find", {"order": "one"}, "c1")],
        [ai.TextPart("Let me see."), ai.ToolCallPart("find", '{"order": 1}', "c2")],
        [ai.TextPart("It is on its way.")],
    ]
    model = FunctionModel(lambda *_: ai.ModelResponse(answers.pop(0)))
    agent = ai.Agent(model, system_prompt="Be kind.", instructions="Be brief.", tools=[find])
    memory = MemoryObject.from_messages(json.loads((await agent.run("Where?")).all_messages_json()))
    asked, _, failed, call, result, said = memory.to_messages(full=True)
    assert memory.system_prompt == "Be kind."
    assert (asked["content"], said["content"]) == ("Where?", "It is on its way.")
    assert failed["content"].startswith("Error: ")
    assert call["content"] == "Let me see."
    assert call["tool_calls"][0]["function"] == {"name": "find", "arguments": '{"order": 1}'}
    assert (result["tool_call_id"], result["content"]) == ("c2", '{"order": 1, "state": "shipped"}')


def test_a_users_files():
    photo, link = ai.BinaryContent(PNG, media_type="image/png"), ai.ImageUrl("https://a.test/a.png")
    content = ["Look", ai.CachePoint(), ai.TextContent("here"), photo, link]
    (message,) = imported(ai.ModelRequest([ai.UserPromptPart(content)]))
    text, *images = message["content"]
    assert text["text"] == "Look\nhere"
    assert [image["image_url"]["url"] for image in images] == [PNG_URL, "https://a.test/a.png"]


def test_a_tools_image():
    photo = ai.BinaryContent(PNG, media_type="image/png")
    *_, files = imported(
        ai.ModelResponse([ai.ToolCallPart("camera", None, "c")]),
        ai.ModelRequest([ai.ToolReturnPart("camera", photo, "c")]),
    )
    assert files["content"][1]["image_url"]["url"] == PNG_URL


def test_a_retry_as_older_versions_saved_it():
    call = {"part_kind": "tool-call", "tool_name": "f", "args": "{}", "tool_call_id": "c"}
    retry = {"part_kind": "retry-prompt", "tool_name": "f", "content": "No.", "tool_call_id": "c"}
    saved = [{"kind": "response", "parts": [call]}, {"kind": "request", "parts": [retry]}]
    assert MemoryObject.from_messages(saved).to_messages(full=True)[-1]["content"] == "Error: No."


def test_a_tool_that_the_provider_ran_is_named_with_its_place():
    parts = [ai.TextPart("One moment."), ai.NativeToolCallPart("web_search", {})]
    with pytest.raises(ValueError, match=r"\[0\]\['parts'\]\[1\] has .*'builtin-tool-call'"):
        imported(ai.ModelResponse(parts))


def test_its_objects_are_named_with_the_way_to_convert_them():
    with pytest.raises(TypeError, match=r"json.loads\(result.all_messages_json\(\)\)"):
        MemoryObject.from_messages([ai.ModelRequest([ai.UserPromptPart("Hi")])])
