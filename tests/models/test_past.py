"""Past turns are formatted once and kept. No model may be able to tell."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autograms_ctx import (
    Autogram,
    MemoryObject,
    autograms_function,
    get_turn_history,
    log_chat_turn,
    say_instruction,
    silent_thought,
    thought,
    use_memory,
)
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import FunctionModel

pytestmark = pytest.mark.anyio


def long_memory():
    roles = ["user", "assistant"] * 20 + ["user"]
    return MemoryObject.from_messages({"role": r, "content": f"m{n}"} for n, r in enumerate(roles))


async def test_each_request_has_plain_messages_of_its_own():
    kept = []

    def keep(request):
        kept.append(request.messages if len(kept) % 2 else request.messages[:])
        model.requests.clear()
        return "x"

    memory, model = long_memory(), FunctionModel(keep)
    for _ in range(3):
        for each in (memory, memory.fork()):
            with use_memory(each, model=model):
                await say_instruction("I")
    dicts = [message for messages in kept for message in messages]
    assert len(set(map(id, dicts))) == len(dicts) > 240
    assert set(map(type, [*kept, *dicts])) == {list, dict}


async def test_a_subclass_of_str_does_not_enter_the_history():
    class Text(str): ...

    model = FunctionModel(lambda _: ModelResponse(Text("hello")))
    result = await Autogram(lambda: say_instruction("I"), model=model).apply()
    assert type(result.memory.to_messages()[0]["content"]) is type(result.messages[0]) is str


STEPS = ["user", "bot", "blank user", "blank bot", "thought", "scope", "fork", "back", "change"]


@given(st.lists(st.sampled_from(STEPS), min_size=20, max_size=60))
async def test_requests_match_the_history_however_it_grew(steps):
    def look(request):
        seen.append([dict(message) for message in request.messages])
        for message in request.messages * (step == "change"):
            message["content"] = "changed by the model"
        return "x"

    async def ask():
        await silent_thought("I")
        await silent_thought("I", max_turns=999)
        expected = get_turn_history("I").messages()
        if expected[1]["role"] != "user":
            expected.insert(1, {"role": "user", "content": "INSTRUCTION: Reply to the user."})
        assert seen[-2] == seen[-1] == expected

    memory, earlier, seen = MemoryObject("P"), MemoryObject("P"), []
    for number, step in enumerate(steps):
        if step in ("fork", "back"):
            memory, earlier = (memory.fork() if step == "fork" else earlier), memory
        with use_memory(memory, model=FunctionModel(look)):
            if step.endswith("user"):
                memory.add_user_reply(f"u{number}" if step == "user" else " ")
            elif step == "blank bot":
                log_chat_turn(" ")
            elif step == "scope":
                await autograms_function("normal")(ask)()
            else:
                await (thought if step == "thought" else say_instruction)("T")
            await ask()
