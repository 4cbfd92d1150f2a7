import copy
import json
import pickle
import threading

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autograms_ctx import (
    FormatError,
    MemoryObject,
    UnstorableError,
    autograms_function,
    get_turn_history,
    log_chat_turn,
    log_thought_turn,
    use_memory,
)
from tests.support.saved_json import resealed
from tests.support.services import sized


@pytest.fixture
def memory():
    with use_memory(MemoryObject("Prompt é", user_globals={"cart": [(1, 2)]})) as memory:
        memory.add_user_reply("u1 \U0001f600")
        log_thought_turn("t", "T")
        autograms_function("normal")(log_chat_turn)("hidden")
        log_chat_turn("b1")
    return memory


def everything(memory):
    with use_memory(memory):
        return get_turn_history(), memory.to_messages(), memory.user_globals, memory.usage


@pytest.mark.parametrize(
    "duplicate",
    [
        MemoryObject.fork,
        copy.copy,
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        lambda m: MemoryObject.from_json(m.to_json()),
        lambda m: MemoryObject.from_json(m.to_json()).fork(),
    ],
)
def test_a_duplicate_is_whole_and_independent(memory, duplicate):
    before, other = copy.deepcopy(everything(memory)), duplicate(memory)
    assert everything(other) == before
    other.add_user_reply("other")
    other.user_globals["cart"].append(3)
    other.system_prompt = "other"
    assert everything(memory) == before
    memory.add_user_reply("mine")
    assert [m["content"] for m in other.to_messages()[-2:]] == ["b1", "other"]
    with use_memory(other):
        assert autograms_function("local")(get_turn_history)().output_turns == []


@given(
    st.text(st.sampled_from('\ud83d\ude00\U0001f600\0"\\|ud83 é'), min_size=1) | st.text(min_size=1)
)
def test_any_text_survives_json_and_utf8(text):
    memory = MemoryObject(text, user_globals={text: [text, "\\ud83d|"]})
    memory.add_user_reply(text)
    assert everything(MemoryObject.from_json(memory.to_json().encode())) == everything(memory)


def test_a_long_conversation_can_be_saved_and_freed():
    count = sized(50_000, 200_000)
    memory = MemoryObject.from_messages([{"role": "user", "content": "u"}] * count)
    assert len(MemoryObject.from_json(memory.to_json()).to_messages()) == count
    del memory


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text + "\r\n",
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).replace("\n", "\r\n"),
    ],
)
def test_json_as_other_tools_save_it(memory, resave):
    assert everything(MemoryObject.from_json(resave(memory.to_json()))) == everything(memory)


def test_truncated_or_altered_json_is_refused(memory):
    text = memory.to_json()
    for place in range(len(text)):
        for damaged in (text[:place], text[:place] + "~" + text[place + 1 :]):
            with pytest.raises(FormatError):
                MemoryObject.from_json(damaged)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=4), "version 4.*Upgrade"),
        (lambda d: d.update(version="1"), "damaged"),
        (lambda d: d["entries"].pop(), "3 of its 4 entries"),
        (lambda d: d["entries"][0].__setitem__(2, 7), "damaged"),
        (lambda d: d["state"].pop("turn"), "'turn' is missing"),
        (lambda d: d["values"]["nodes"][0].append([99]), "refers to no value"),
    ],
)
def test_json_of_the_wrong_shape_is_refused(memory, change, message):
    change(document := json.loads(memory.to_json()))
    with pytest.raises(FormatError, match=message):
        MemoryObject.from_json(resealed(document))


def test_what_is_not_a_saved_memory():
    for text in ("[]", "{}", "null", '[{"role": "user"}]'):
        with pytest.raises(FormatError, match="from_messages"):
            MemoryObject.from_json(text)
    with pytest.raises(FormatError):
        MemoryObject.from_json("[" * 1_000_000)
    with pytest.raises(TypeError, match="takes the text"):
        MemoryObject.from_json({})


def test_user_globals_that_cannot_be_copied_or_saved():
    with pytest.raises(TypeError, match="module global"):
        MemoryObject(user_globals={"lock": threading.Lock()})
    with pytest.raises(TypeError, match="must be a dict"):
        MemoryObject(user_globals=[("a", 1)])
    memory = MemoryObject()
    memory.user_globals["db"] = {"locks": [threading.Lock()]}
    with pytest.raises(UnstorableError, match=r"user_globals\['db'\]\['locks'\]\[0\]"):
        memory.to_json()


def test_from_messages_takes_histories_as_people_have_them():
    class SdkMessage(pydantic.BaseModel):
        role: str
        content: str
        tool_calls: None = None

    memory = MemoryObject.from_messages(
        [
            {"role": "SYSTEM", "content": "one"},
            {"role": "User ", "content": [{"type": "text", "text": "a"}, "b"], "name": "x"},
            {"role": "developer", "content": [{"type": "input_text", "text": "two"}]},
            {"role": "assistant", "content": None, "tool_calls": []},
            {"role": "assistant", "content": None, "refusal": "no"},
            {"role": "user", "content": ""},
            SdkMessage(role="assistant", content="c"),
        ]
    )
    assert memory.system_prompt == "one\ntwo"
    said = [(message["role"], message["content"]) for message in memory.to_messages()]
    assert said == [("user", "a\nb"), ("assistant", "no"), ("assistant", "c")]
    assert MemoryObject.from_messages(memory.to_messages()).to_messages() == memory.to_messages()


@pytest.mark.parametrize(
    ("message", "error", "words"),
    [
        ({"role": "user", "content": [{"type": "image_url"}]}, ValueError, "image_url"),
        ({"role": "assistant", "tool_calls": [{"id": "1"}]}, ValueError, "tool_calls"),
        ({"role": "tool", "content": "4"}, ValueError, "tool result"),
        ({"role": "narrator", "content": "x"}, ValueError, "narrator"),
        ({"content": "x"}, ValueError, "role None"),
        ({"role": "user", "text": "x"}, ValueError, "no 'content'"),
        ({"role": "user", "content": 0}, TypeError, "int 0"),
        ("hello", TypeError, "must be a dict"),
    ],
)
def test_from_messages_names_what_it_cannot_hold(message, error, words):
    with pytest.raises(error, match=rf"messages\[1\].*{words}"):
        MemoryObject.from_messages([{"role": "user", "content": "fine"}, message])
