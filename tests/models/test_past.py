"""Past turns are formatted once and lent to requests. No model may be able to tell."""

import copy
import dataclasses
import json
import operator
import pickle

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autograms_ctx import (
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

CHANGES = {
    "set": lambda m: operator.setitem(m, "content", "changed"),
    "del": lambda m: operator.delitem(m, "role"),
    "or": lambda m: operator.ior(m, {"name": "changed"}),
    "update": lambda m: m.update(role="model"),
    "pop": lambda m: m.pop("content"),
    "popitem": lambda m: m.popitem(),
    "clear": lambda m: m.clear(),
    "setdefault": lambda m: m.setdefault("name", "changed"),
}


class Forgetful:
    """Unlike a FunctionModel it keeps no request, so every request can borrow."""

    def __init__(self, look):
        self.look = look

    async def generate(self, request, on_text=None):
        await self.look(request)
        return ModelResponse("x")


def long_memory():
    roles = ["user", "assistant"] * 20 + ["user"]
    return MemoryObject.from_messages({"role": r, "content": f"m{n}"} for n, r in enumerate(roles))


@pytest.mark.parametrize("change", CHANGES)
async def test_a_model_may_change_any_message(change):
    seen = []

    async def look(request):
        seen.append(json.loads(json.dumps(request.messages)))
        if len(seen) == 2:
            for message in request.messages:
                CHANGES[change](message)
            assert all(map(operator.ne, request.messages, seen[0]))

    with use_memory(long_memory(), model=Forgetful(look)):
        for _ in range(4):
            await silent_thought("I")
        assert seen == [get_turn_history("I").messages()] * 4


async def test_forks_that_ask_at_once_do_not_see_each_others_changes():
    memory, started, seen = long_memory(), [], []

    async def look(request):
        messages = request.messages = request.messages[1:]  # As a wrapper that trims would.
        started.append(request.instruction)
        await anyio.sleep(0)
        for message in messages * (request.instruction != "warm"):
            message["content"] += request.instruction
        await anyio.sleep(0)
        seen.append((len(started), request.instruction, messages[3]["content"]))

    async def ask(memory, mark):
        with use_memory(memory, model=Forgetful(look)):
            await silent_thought(mark)

    await ask(memory, "warm")
    async with anyio.create_task_group() as tasks:
        for mark in "abc":
            tasks.start_soon(ask, memory.fork(), mark)
    assert sorted(seen[1:]) == [(4, mark, f"m4{mark}") for mark in "abc"]


async def test_requests_that_are_kept_share_nothing():
    with use_memory(long_memory(), model=(model := FunctionModel(lambda _: "x"))):
        for _ in range(3):
            await silent_thought("I")
        model.requests[0].messages[4]["content"] = "changed"
        await silent_thought("I")
    assert [r.messages[4]["content"] for r in model.requests] == ["changed", "m4", "m4", "m4"]


async def test_a_request_can_be_copied_and_logged():
    with use_memory(long_memory(), model=(model := FunctionModel(lambda _: "x"))):
        await silent_thought("I")
        expected = get_turn_history("I").messages()
    (request,) = model.requests
    assert dataclasses.asdict(request)["messages"] == expected
    assert repr(request.messages) == repr(expected)
    for messages in copy.deepcopy(request.messages), pickle.loads(pickle.dumps(request.messages)):
        assert messages == expected
        assert {type(messages), *map(type, messages)} == {list, dict}


STEPS = ["user", "bot", "blank user", "blank bot", "thought", "scope", "fork", "back", "change"]


@given(st.lists(st.sampled_from(STEPS), min_size=20, max_size=60))
async def test_requests_match_the_history_however_it_grew(steps):
    async def look(request):
        seen.append([dict(message) for message in request.messages])
        for message in request.messages * (step == "change"):
            message["content"] = "changed by the model"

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
        with use_memory(memory, model=Forgetful(look)):
            if step.endswith("user"):
                memory.add_user_reply(f"u{number}" if step == "user" else " ")
            elif step == "blank bot":
                log_chat_turn(" ")
            elif step == "scope":
                await autograms_function("normal")(ask)()
            else:
                await (thought if step == "thought" else say_instruction)("T")
            await ask()
