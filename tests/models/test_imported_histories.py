"""`from_messages` on histories as providers and other libraries write them."""

import pytest
from anthropic.types import TextBlock, ThinkingBlock

from autograms_ctx import MemoryObject
from tests.support.talk import contents

CITATION = {"type": "char_location", "cited_text": "Grass is green.", "document_index": 0}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def imported(*parts):
    return contents(MemoryObject.from_messages([{"role": "assistant", "content": list(parts)}]))


@pytest.mark.parametrize("cites", [{"citations": [CITATION]}, {}])
def test_an_answer_that_is_split_at_its_citations(cites):
    parts = [text("It says "), text("grass is green", **cites), text(" and "), text("wet", **cites)]
    assert imported(*parts, text(".")) == ["It says grass is green and wet."]


def test_citations_in_a_script_without_spaces():
    assert imported(text("草"), text("是绿的", citations=[CITATION])) == ["草是绿的"]


def test_other_parts_of_an_answer_are_lines():
    assert imported(text("One."), text("Two.")) == ["One.\nTwo."]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "thinking", "thinking": "hm", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
        {"type": "reasoning", "text": "hm"},
        {"reasoningContent": {"reasoningText": {"text": "hm"}}},
        {"text": "hm", "thought": True},
        ThinkingBlock(type="thinking", thinking="hm", signature="x"),
    ],
)
def test_a_part_that_is_reasoning_is_left_out(part):
    assert imported(part, TextBlock(type="text", text="Hi")) == ["Hi"]


def test_a_reasoning_item_is_left_out():
    said = {"type": "message", "role": "assistant", "content": [text("Hi", type="output_text")]}
    items = [{"type": "reasoning", "id": "rs_1", "summary": []}, said]
    assert contents(MemoryObject.from_messages(items)) == ["Hi"]


def test_a_users_think_tags_are_their_own_words():
    message = {"role": "user", "content": "<think>x</think>Hi"}
    assert MemoryObject.from_messages([message]).to_messages() == [message]


def serialized(kind, **fields):
    name = {"ai": "AI"}.get(kind, kind.title()) + "Message"
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", name], "kwargs": fields}


@pytest.mark.parametrize(
    "write",
    [
        lambda kind, words: {"type": kind, "content": words, "additional_kwargs": {}},
        lambda kind, words: {"type": kind, "data": {"content": words, "tool_calls": []}},
        lambda kind, words: serialized(kind, content=words),
        lambda kind, words: {"from": {"ai": "gpt"}.get(kind, kind), "value": words},
        lambda kind, words: {
            "role": {"ai": "model", "human": "user"}.get(kind, kind),
            "parts": [{"text": words, "inline_data": None}],
        },
    ],
    ids=["model_dump", "messages_to_dict", "dumpd", "ShareGPT", "Gemini"],
)
def test_another_librarys_history(write):
    memory = MemoryObject.from_messages(
        [write("system", "P"), write("human", "u"), write("ai", "b")]
    )
    assert memory.system_prompt == "P"
    assert [tuple(m.values()) for m in memory.to_messages()] == [("user", "u"), ("assistant", "b")]


@pytest.mark.parametrize(
    "message",
    [
        {"type": "ai", "data": {"content": "", "tool_calls": [{"id": "1"}]}},
        {"type": "ai", "content": "", "tool_calls": [], "additional_kwargs": {"tool_calls": [{}]}},
        serialized("tool", content="4"),
        serialized("human", content=[{"type": "image_url"}]),
        {"from": "function_call", "value": "{}"},
        {"from": "observation", "value": "4"},
        {"type": "function_call"},
        {"type": "function_call_output", "output": "4"},
        {"role": "assistant", "content": [{"type": "tool_use"}]},
        {"role": "user", "parts": [{"text": None, "inline_data": {"data": "x"}}]},
    ],
)
def test_an_incomplete_call_result_or_image_is_refused_in_every_form(message):
    with pytest.raises(ValueError, match=r"messages\[0\].*leave (it|the result) out"):
        MemoryObject.from_messages([message])


def test_an_unknown_form_is_refused_with_the_way_to_convert_it():
    with pytest.raises(ValueError, match=r"Convert it to \{'role'"):
        MemoryObject.from_messages([{"speaker": "me", "utterance": "hi"}])


def test_a_whole_sharegpt_record_is_refused_with_the_key_to_pass():
    with pytest.raises(TypeError, match=r"Pass its \['conversations'\]"):
        MemoryObject.from_messages({"id": "1", "conversations": []})
