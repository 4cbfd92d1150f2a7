"""Calls, results and attachments through `to_messages(full=True)` and `from_messages`."""

import base64
import json
import math

import pytest
from anthropic.types import ToolUseBlock
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall

from autograms_ctx import (
    Attachment,
    Autogram,
    MemoryObject,
    ToolCall,
    ToolError,
    autograms_function,
    extract_last_attachments,
    reply,
    reply_instruction,
    say_instruction,
    thought,
    use_memory,
)
from autograms_ctx.testing import ScriptedModel, play
from tests.support.providers.strict import ROUTES, Strict, check

pytestmark = pytest.mark.anyio

PNG = b"\x89PNG\r\n\xfb\xff"
B64 = base64.b64encode(PNG).decode()
PNG_URL = f"data:image/png;base64,{B64}"
PHOTO, PDF = Attachment("image/png", PNG), Attachment("application/pdf", b"%PDF", name="a.pdf")
HI = {"role": "user", "content": "Hi"}


def call(id="c1", name="find", arguments='{"n": 1}'):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, text=None):
    return {"role": "assistant", "content": text, "tool_calls": list(calls)}


def result(id="c1", text="4"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def full(messages):
    stored = MemoryObject.from_messages(messages).to_json()
    return MemoryObject.from_json(stored).to_messages(full=True)


def scan():
    return [PHOTO, PDF]


def broken():
    raise ToolError("No stock.")


@autograms_function()
async def refund():
    await reply("A photo, please.")


@autograms_function()
async def support():
    await thought("Ponder.")
    while True:
        await reply_instruction("Help.", tools=[scan, broken, refund])


@pytest.fixture
async def memory():
    model = ScriptedModel(
        [
            "A secret thought.",
            [ToolCall("scan", {}, "0"), ToolCall("broken", {}, "0"), ToolCall("refund", {}, "0")],
            [ToolCall("no such", "{", "x" * 99), ToolCall("scan")],
            "Done.",
            ToolCall("refund"),
        ]
    )
    others = Attachment("text/csv", b"1"), Attachment("application/pdf", url="https://a.test/a")
    [played] = await play(Autogram(support, model=model), [["Hi", PHOTO, ("More", PDF, *others)]])
    played.memory.add_user_reply("Hello?")
    return played.memory


async def test_a_full_history_is_valid_for_chat_completions(memory):
    seen = check("chat", {"model": "m", "messages": memory.to_messages(full=True)})
    names = [event[1] for event in seen.history if event[0] == "call"]
    assert names == ["scan", "broken", "refund", "no_such", "scan"]
    png, pdf = "image/png", "application/pdf"
    assert seen.files == [png, pdf, png, png, pdf, pdf]
    assert ("result", "Error: No stock.") in seen.history
    assert "secret" not in str(seen.history) and "https://a.test/a" in str(seen.history)


async def test_a_full_history_comes_back_as_it_went(memory):
    messages = memory.to_messages(full=True)
    assert full(json.loads(json.dumps(messages))) == messages


async def test_plain_messages_are_only_what_was_said(memory):
    again = MemoryObject.from_messages(memory.to_messages(full=True))
    said = ["Hi", "A photo, please.", "", "Done."]
    assert [message["content"] for message in memory.to_messages()][:4] == said
    assert again.to_messages()[:4] == memory.to_messages()[:4]


@pytest.mark.parametrize("route", ROUTES)
async def test_an_imported_history_can_be_sent_to_every_provider(memory, route):
    provider = Strict(route)
    history = [*memory.to_messages(full=True), calling(call(), call("c2")), result("c2")]
    with use_memory(MemoryObject.from_messages(history), model=provider.model):
        await say_instruction("Go on.", tools=[scan])
    assert provider.refused == []
    assert ("call", "find", {"n": 1}) in provider.seen[0].history


def test_full_must_be_a_bool():
    with pytest.raises(TypeError, match="full must be True or False"):
        MemoryObject().to_messages(full="no")


ITEM = {"type": "function_call", "id": "fc", "call_id": "c1", "name": "find"}
ITEM |= {"arguments": '{"n":1}'}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "4"}
USE = {"type": "tool_use", "id": "c1", "name": "find", "input": {"n": 1}}
BLOCK = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "4"}]}
LANGCHAIN = {"content": [USE], "tool_calls": [{"name": "find", "args": {"n": 1}, "id": "c1"}]}
FORMS = {
    "chat": [calling(call()), result()],
    "chat objects": [ChatCompletionMessage(**calling(call())), result()],
    "decoded": [calling(call(arguments={"n": 1})), result(text=4)],
    "rows": [
        {"role": "assistant", "content": math.nan, "tool_calls": json.dumps([call()])},
        result() | {"tool_calls": math.nan},
    ],
    "no content": [{"role": "assistant", "tool_calls": [call()]}, result()],
    "Responses": [ITEM, OUTPUT],
    "Responses objects": [ResponseFunctionToolCall(**ITEM), OUTPUT],
    "Anthropic": [{"role": "assistant", "content": [USE]}, user(BLOCK)],
    "Anthropic objects": [{"role": "assistant", "content": [ToolUseBlock(**USE)]}, user(BLOCK)],
    "LangChain": [
        {"type": "ai", "data": LANGCHAIN},
        {"type": "tool", "data": {"content": "4", "tool_call_id": "c1", "status": "success"}},
    ],
}
WITHOUT_IDS = {
    "functions": [
        {"role": "assistant", "content": None, "function_call": call()["function"]},
        {"role": "function", "name": "find", "content": "4"},
    ],
    "Ollama": [
        calling({"function": {"name": "find", "arguments": {"n": 1}}}),
        {"role": "tool", "tool_name": "find", "content": "4"},
    ],
    "ShareGPT": [
        {"from": "function_call", "value": '{"name": "find", "arguments": {"n": 1}}'},
        {"from": "observation", "value": "4"},
    ],
    "Gemini": [
        {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {"n": 1}}}]},
        {"role": "user", "parts": [{"function_response": {"name": "find", "response": 4}}]},
    ],
}


@pytest.mark.parametrize("form", [*FORMS, *WITHOUT_IDS])
def test_a_call_and_its_result_in_each_form(form):
    id = "c1" if form in FORMS else "call_1"
    assert full([HI, *(FORMS | WITHOUT_IDS)[form]]) == [HI, calling(call(id)), result(id)]


def test_results_in_another_order_find_their_calls():
    asked = calling(call("a"), call("b"), text="Looking.")
    one, two = result("a", "1"), result("b", "2")
    assert full([HI, asked, two, one]) == [HI, asked, one, two]


def test_a_call_with_no_result_gets_an_error_and_not_a_later_calls_result():
    messages = full([HI, calling(call()), HI, calling(call()), result()])
    assert messages[2]["content"].startswith("Error: The history has no result")
    assert messages[-1]["content"] == "4"


def test_a_call_stands_where_its_result_came():
    asked = {"role": "assistant", "content": "Sure?"}
    expected = [HI, asked, HI, calling(call()), result()]
    assert full([HI, calling(call()), asked, HI, result()]) == expected


def test_a_failure_stays_one():
    messages = [HI, {"role": "assistant", "content": [USE]}, user(BLOCK | {"is_error": True})]
    assert full(messages)[-1] == result(text="Error: 4")


def test_a_result_that_is_data_becomes_json():
    rows = [{"type": "shoe", "size": 9}]
    assert full([HI, calling(call()), result(text=rows)])[-1] == result(text=json.dumps(rows))


@pytest.mark.parametrize("before", [[], [calling(call("other"))], [calling(call()), result()]])
def test_a_result_with_no_call_is_refused(before):
    with pytest.raises(ValueError, match=rf"messages\[{len(before)}\].*no call 'c1'"):
        MemoryObject.from_messages([*before, result()])


LINK = Attachment("image/png", url="https://a.test/a.PNG?x=1")
PDF_URL = "data:application/pdf;base64,JVBERg=="


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"type": "image_url", "image_url": {"url": PNG_URL, "detail": "low"}}, PHOTO),
        ({"type": "image_url", "image_url": LINK.url}, LINK),
        ({"type": "input_image", "image_url": f"{PNG_URL[:26]}\r\n{PNG_URL[26:-1]}"}, PHOTO),
        ({"type": "image", "source": {"media_type": "image/png", "data": B64}}, PHOTO),
        ({"type": "image", "source": {"type": "url", "url": LINK.url}}, LINK),
        ({"type": "image", "base64": B64, "mime_type": "image/png"}, PHOTO),
        ({"inline_data": {"mime_type": "image/png", "data": PNG}, "text": None}, PHOTO),
        ({"inlineData": {"mimeType": "image/png", "data": "iVBORw0K-_8="}}, PHOTO),
        ({"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}}, PDF),
        ({"type": "input_file", "filename": "a.pdf", "file_data": "JVBERg=="}, PDF),
        ({"type": "document", "title": "a.pdf", "source": {"data": "JVBERg=="}}, PDF),
        (
            {"type": "document", "source": {"type": "text", "data": "a: b"}},
            Attachment("text/plain", b"a: b"),
        ),
        (
            {"type": "input_audio", "input_audio": {"data": B64, "format": "wav"}},
            Attachment("audio/wav", PNG),
        ),
    ],
)
def test_a_file_in_each_form(part, expected):
    with use_memory(MemoryObject.from_messages([user(part)])):
        assert list(extract_last_attachments()) == [expected]


def test_an_image_in_a_result_stays_the_results():
    image = {"type": "image", "source": {"media_type": "image/png", "data": B64}}
    messages = [HI, {"role": "assistant", "content": [USE]}, user(BLOCK | {"content": [image]})]
    assert PNG_URL in str(full(messages)[-1])
    assert MemoryObject.from_messages(full(messages)).to_messages() == [HI]


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (user({"type": "input_file", "file_id": "f"}), r"\['content'\]\[0\].*provider keeps"),
        (user({"type": "image_url", "image_url": "data:image/png;base64,<cut>"}), "not base64"),
        (user({"type": "image_url", "image_url": "file:///a.png"}), r"http\(s\)"),
        ({"type": "web_search_call", "id": "w"}, "web_search_call"),
        ({"role": "assistant", "content": [{"type": "server_tool_use"}]}, "server_tool_use"),
        (user({"type": "image_url", "image_url": PNG_URL}) | {"role": "assistant"}, "a file"),
        (user(USE), "a call in the role 'user'"),
        (calling() | {"tool_calls": "[{'id': 1}]"}, "not the JSON"),
    ],
)
def test_what_a_memory_cannot_hold_is_named_with_its_place(message, words):
    with pytest.raises(ValueError, match=rf"messages\[1\].*{words}"):
        MemoryObject.from_messages([HI, message])
