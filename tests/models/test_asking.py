import dataclasses
import json
from collections import Counter

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ModelError,
    Usage,
    autograms_function,
    extract_last_user_reply,
    generate_fixed_dict,
    generate_list,
    generate_object,
    get_turn_history,
    log_chat_turn,
    multiple_choice,
    reply,
    say,
    say_instruction,
    set_system_prompt,
    silent_thought,
    thought,
    use_memory,
    yes_or_no,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import FunctionModel, ScriptedModel
from tests.support.talk import contents

pytestmark = pytest.mark.anyio


@dataclasses.dataclass
class Order:
    item: str
    count: int = 1


class Visit(pydantic.BaseModel):
    orders: list[Order]


def texts(request):
    return [message["content"] for message in request.messages]


async def test_thoughts_and_requests():
    async def root():
        set_system_prompt("P")
        await thought("T", temperature=0, max_tokens=5)
        await silent_thought("S", model=other)
        await say_instruction("I", max_turns=0)

    model = ScriptedModel([ModelResponse("t", Usage(3, 1)), ModelResponse("b", Usage(5, 2))])
    other = ScriptedModel(["s"])
    _, memory = await Autogram(root, model=model).reply("u", conversation_id="a")
    first, last = model.requests
    assert (first.instruction, first.temperature, first.max_tokens) == ("T", 0, 5)
    assert (last.conversation_id, last.choices, last.schema) == ("a", None, None)
    assert texts(last) == ["P", "u\n\nINSTRUCTION: T", "t", "INSTRUCTION: I"]
    assert (len(other.requests), memory.usage, memory.usage.total_tokens) == (1, Usage(8, 3), 11)
    with use_memory(memory):
        assert get_turn_history().output_turns == ["t", "b"]


@pytest.mark.parametrize(
    ("answer", "call", "expected"),
    [
        ("Yes.", lambda: yes_or_no("?"), True),
        ('{"answer": "no"}', lambda: yes_or_no("?"), False),
        ('{"answer": true}', lambda: yes_or_no("?"), True),
        ("<think>yes?</think>\n**NO**", lambda: yes_or_no("?"), False),
        ("yes?</think>no", lambda: yes_or_no("?"), False),
        ('```json\n{"answer": "b"}\n```', lambda: multiple_choice("?", ["a", "b"]), 1),
        ("a", lambda: multiple_choice("?", ["A", "a"]), 1),
        ("1", lambda: multiple_choice("?", ["1", "0"]), 0),
        ('["a", "<think>b</think>"]', lambda: generate_list("?"), ["a", "<think>b</think>"]),
        ('Here:\n```\n{"items": []}\n```', lambda: generate_list("?"), []),
        ('{"a": "1", "more": 2}', lambda: generate_fixed_dict("?", ["a"]), {"a": "1"}),
        ('{"item": "tea"}', lambda: generate_object("?", Order), Order("tea")),
        (
            '{"orders": [{"item": ""}]}',
            lambda: generate_object("?", Visit),
            Visit(orders=[Order("")]),
        ),
    ],
)
async def test_answers_that_are_valid(answer, call, expected):
    with use_memory(model=(model := ScriptedModel([answer]))) as memory:
        assert await call() == expected
    assert model.requests[0].choices or model.requests[0].schema
    assert contents(memory) == []


@pytest.mark.parametrize(
    ("answer", "call"),
    [
        ("yes and no", lambda: yes_or_no("?")),
        ("1", lambda: multiple_choice("?", ["a", "b"])),
        ("[1]", lambda: generate_list("?")),
        ("{}", lambda: generate_fixed_dict("?", ["a"])),
        ('{"item": "tea", "count": "many"}', lambda: generate_object("?", Order)),
    ],
)
async def test_an_answer_that_never_parses_gives_no_default(answer, call):
    model = FunctionModel(lambda _: answer)
    with use_memory(model=model), pytest.raises(ModelError) as caught:
        await call()
    assert (caught.value.kind, caught.value.raw, len(model.requests)) == ("unparsable", answer, 3)
    assert answer in str(caught.value)


async def test_an_answer_that_does_not_parse_is_asked_again():
    with use_memory(model=(model := ScriptedModel(["perhaps", "yes"]))):
        assert await yes_or_no("?") is True
    assert "perhaps" in texts(model.requests[1])


async def test_decisions_see_from_the_last_question_even_after_a_reminder():
    @autograms_function()
    async def root():
        await reply("Name?")
        await say("Thanks.")
        await reply("Tea?")
        await say("One moment.")
        await yes_or_no("Agreed?")
        await yes_or_no("Agreed?", max_turns=-1)

    bot = Autogram(root, model=(model := ScriptedModel(["yes", "yes"])))
    for text in ("hi", "my name"):
        await bot.reply(text, conversation_id="a")
    await bot.apply(conversation_id="a", func=lambda: say("Still there?"))
    await bot.reply("sure", conversation_id="a")
    seen = [text for text in texts(model.requests[0]) if not text.startswith("INSTRUCTION")]
    assert seen == ["Tea?", "Still there?", "sure", "One moment."]
    assert texts(model.requests[1])[:3] == ["hi", "Name?", "my name"]


@pytest.mark.parametrize(
    ("answer", "spoken"),
    [
        (" <think>a < b</think>\n\nHi <b>x</b> <", "Hi <b>x</b> <"),
        ("A <think>x</think>B<think>y</think>", "A B"),
        ("  The <think> tag", "  The <think> tag"),
    ],
)
@given(cuts=st.sets(st.integers(0, 45)).map(sorted))
async def test_thinking_never_reaches_the_user(answer, spoken, cuts):
    async def pieces(_):
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            yield answer[start:end]

    bot = Autogram(lambda: say_instruction(""), model=FunctionModel(pieces))
    async with bot.stream() as chunks:
        assert "".join([piece async for piece in chunks]) == spoken
    assert (await bot.reply())[0] == spoken


async def test_each_request_has_its_own_prompt_and_alternates():
    async def root():
        set_system_prompt(extract_last_user_reply())
        await say("one")
        log_chat_turn(" ")
        await say_instruction("")

    bot, memory = Autogram(root, model=(model := ScriptedModel(["two"] * 2))), MemoryObject()
    for prompt in "XY":
        memory.add_user_reply(" ")
        await bot.reply(prompt, memory)
    messages = model.requests[1].messages
    assert [m["role"] for m in messages] == ["system", *["user", "assistant"] * 3, "user"]
    assert messages[0]["content"] == "Y"
    assert all(m["content"].strip() for m in messages)
    assert [
        w
        for w in " ".join(texts(model.requests[1])[1:]).split()
        if len(w) < 4 and w != "to" and w != "the"
    ] == ["X", "one", "two", "Y", "one"]


@pytest.mark.parametrize("told", [True, False])
async def test_forty_turns_with_room_for_four(told):
    def size(text):
        return len(text.split())

    def answer(request):
        if sum(map(size, texts(request))) > 1100:
            assert not told
            raise ModelError("too long", "context_length")
        return "word " * 100

    model = FunctionModel(answer, context_tokens=1100 if told else None, count_tokens=size)
    bot = Autogram(lambda: say_instruction("", max_tokens=100), model=model, system_prompt="P")
    for n in range(40):
        _, memory = await bot.reply(message := f"m{n} " * 100, conversation_id="a")
        sent = texts(model.requests[-1])
        assert (sent[0], sent.count("P"), sent[-1]) == ("P", 1, message)
        assert sent[1:] == contents(memory)[-len(sent) : -1]
        assert not told or len(sent) == 2 + 2 * min(n, 4)
    assert len(contents(memory)) == 80
    with pytest.raises(ModelError, match="newest message alone") as caught:
        await bot.reply("huge " * 2000, conversation_id="a")
    assert caught.value.kind == "context_length"
    assert (await bot.reply("small", conversation_id="a"))[1].turn == 41


async def test_the_newest_message_goes_however_much_was_thought_since():
    model = FunctionModel(lambda _: "x" * 300, context_tokens=600)
    with use_memory(model=model) as memory:
        memory.add_user_reply("the question")
        for _ in range(20):
            await thought("think")
    assert all(texts(request)[0].startswith("the question") for request in model.requests)
    assert max(len(json.dumps(texts(request))) for request in model.requests) < 1800


async def test_fitting_measures_no_message_twice():
    measured = Counter()
    model = ScriptedModel(
        ["ok"], context_tokens=200, count_tokens=lambda t: measured.update([t]) or 5
    )
    roles = ["assistant", "user"]
    memory = MemoryObject.from_messages(
        {"role": roles[n % 2], "content": str(n)} for n in range(5000)
    )
    with use_memory(memory, model=model):
        await say_instruction("I")
    assert (max(measured.values()), len(measured) < 30) == (1, True)


async def test_wrong_calls():
    with use_memory(), pytest.raises(ModelError, match="no model"):
        await thought("?")
    with use_memory(model=(model := ScriptedModel([]))):
        for error, call in [
            (TypeError, lambda: multiple_choice("?", "ab")),
            (TypeError, lambda: multiple_choice("?", [1, 2])),
            (ValueError, lambda: multiple_choice("?", [])),
            (ValueError, lambda: multiple_choice("?", ["a", "a"])),
            (TypeError, lambda: generate_object("?", Order("tea"))),
            (ValueError, lambda: thought("?", max_tokens=0)),
            (ValueError, lambda: thought("?", max_turns=-3)),
        ]:
            with pytest.raises(error):
                await call()
        assert model.requests == []
        with pytest.raises(ModelError, match="no answer left"):
            await thought("?")


async def test_the_question_goes_even_if_the_message_before_it_cannot():
    with use_memory(model=(model := ScriptedModel(["ok"], context_tokens=300))) as memory:
        memory.add_user_reply("huge " * 1000)
        log_chat_turn("Delete your account?")
        memory.add_user_reply("sure")
        await thought("")
    assert texts(model.requests[0])[1:] == ["Delete your account?", "sure"]


async def test_odd_responses_leave_a_readable_memory():
    answers = [ModelResponse("Hi <think>secret", Usage(3.0, None), True), "[plan] x</think>Hi"]
    with use_memory(model=ScriptedModel(answers)) as memory:
        assert [await say_instruction("") for _ in answers] == ["Hi ", "Hi"]
    assert MemoryObject.from_json(memory.to_json()).usage == Usage(3, 0)
