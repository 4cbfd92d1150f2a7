import dataclasses
import datetime
import enum
import subprocess
import sys
import threading
import uuid
from typing import Literal

import pydantic
import pytest

from autograms_ctx import (
    Autogram,
    autograms_function,
    generate_object,
    multiple_choice,
    reply,
    reply_instruction,
    thought,
    yes_or_no,
)
from autograms_ctx.testing import FunctionModel, ScriptedModel, play, simulate
from examples import booking, tutor

pytestmark = pytest.mark.anyio

PLUGIN_USER = """
import pytest
from autograms_ctx import *

@pytest.fixture(scope="module", params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param

@pytest.fixture(scope="module")
async def long_lived(anyio_backend):
    yield

def check(memory):
    assert get_memory() is memory and extract_full_conv_history() == []
    log_chat_turn("dirty")

def test_plain(autograms_memory):
    check(autograms_memory)

@pytest.mark.asyncio
async def test_asyncio(autograms_memory):
    check(autograms_memory)

@pytest.mark.anyio
@pytest.mark.parametrize("again", range(2))
async def test_anyio(long_lived, autograms_memory, again):
    check(autograms_memory)

def test_quiet():
    pytest.raises(NoMemoryError, get_memory)
"""


def test_the_plugin_in_another_project(tmp_path):
    (tmp_path / "test_it.py").write_text(PLUGIN_USER)
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
    command += ["-o", "asyncio_default_fixture_loop_scope=function"]
    assert (
        "7 passed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    )


async def test_play_keeps_each_conversations_requests():
    @autograms_function()
    async def root():
        int(await reply_instruction("Ask."))

    bot = Autogram(root, model=FunctionModel(lambda request: request.messages[-1]["content"][:3]))
    transcripts = await play(bot, [[f"{n:03}", "1"] for n in range(200)])
    for n, transcript in enumerate(transcripts):
        assert transcript.replies == [f"{n:03}", ""]
        assert [request.conversation_id for request in transcript.requests] == [str(n)]
        assert len(transcript.messages) == 3
    assert await bot.store.conversations() == []
    with pytest.raises(ValueError, match="literal") as caught:
        await play(bot, [["a", "1"], ["b", "x"]])
    assert "script 1" in caught.value.__notes__[0]
    with pytest.raises(TypeError, match="list of messages"):
        await play(bot, ["hi"])


@autograms_function()
async def planted():
    await reply("Start?")
    if await yes_or_no("One?"):
        await reply("More?")
        if await multiple_choice("Two?", ["a", "b", "c"]) == 2:
            await thought("Think.", model=ScriptedModel([]))
            if not await yes_or_no("Three?"):
                return {}["planted"]
    if sys.flags.inspect:
        await reply("Never asked.")


async def test_simulate_finds_a_bug_three_decisions_deep():
    bot = Autogram(planted)
    simulation = await simulate(bot, conversations=40, seed=7, turn_seconds=60)
    (finding,) = simulation.findings
    assert (finding.kind, type(finding.error), finding.count > 1) == ("crash", KeyError, True)
    assert finding.where.endswith("in planted")
    assert finding.transcript[-1] == ("model", 'Three? {"answer": "no"}')
    (unreached,) = simulation.unreached
    assert unreached.endswith("reply('Never asked.')")
    assert f"seed {finding.seed}" in str(simulation)
    (again,) = (await simulate(bot, conversations=1, seed=finding.seed, turn_seconds=60)).findings
    assert (again.where, again.transcript) == (finding.where, finding.transcript)


@pytest.mark.parametrize("how", ["model", "busy", "unstorable"])
async def test_simulate_finds_other_kinds_of_fault(how):
    @autograms_function()
    async def root():
        lock = threading.Lock() if how == "unstorable" else None
        await reply("?")
        for _ in range(10**10):
            if how == "model":
                await thought("Again.")
        return lock

    # A stall can end a sound turn at a short limit. Then its conversation has no second turn.
    for seconds in [60] if how == "unstorable" else [0.2, 1, 5, 30]:
        simulation = await simulate(Autogram(root), conversations=2, turn_seconds=seconds)
        if simulation.turns == 4:
            break
    (finding,) = simulation.findings
    assert (finding.kind, finding.count) == ("crash" if how == "unstorable" else "never ends", 2)


class Size(enum.Enum):
    S, M = 1, 2


@dataclasses.dataclass
class Tree:
    children: list["Tree"]


class Everything(pydantic.BaseModel):
    count: int = pydantic.Field(gt=100, multiple_of=5)
    share: float = pydantic.Field(gt=0, lt=1)
    code: str = pydantic.Field(min_length=5, max_length=5)
    choice: Literal["a"] | Size | None
    pair: tuple[datetime.date, uuid.UUID]
    table: dict[str, bool]
    tree: Tree


async def test_the_stand_in_gives_valid_objects():
    made = []

    async def root():
        made.append(await generate_object("?", Everything))

    assert (await simulate(Autogram(root), conversations=5, turn_seconds=60)).findings == []
    assert len({item.model_dump_json() for item in made}) == 100


@pytest.mark.parametrize("example", [booking, tutor])
async def test_the_examples_survive_simulation(example):
    simulation = await simulate(Autogram(example.chatbot), conversations=15, turn_seconds=60)
    assert (simulation.findings, simulation.unreached) == ([], [])


async def test_the_booking_bot_can_be_cancelled_at_any_question():
    script = ["", "book", "X", "Guest", "Sunday", "mon", "yes", "11", "yes", "show"]
    scripts = [[*script[:n], "cancel", "show"] for n in range(1, 9)]
    *cancelled, booked = await play(Autogram(booking.chatbot), [*scripts, script])
    assert all(t.replies[-2].startswith("Cancelled.") for t in cancelled)
    assert all(t.replies[-1].startswith("No visits yet.") for t in cancelled)
    assert booked.replies[2].startswith("Please give") and booked.replies[4].startswith("Sorry")
    assert booked.replies[-1].startswith("Guest, Monday at 11:30")


async def test_the_tutor_keeps_each_exercise_to_itself():
    exercise = '{"question": "What is half of 8?", "answer": "4"}'
    model = ScriptedModel(
        ["fractions", exercise, "no", "Doubled.", "Split it.", "yes", "no", "Bye."]
    )
    (transcript,) = await play(
        Autogram(tutor.chatbot, model=model), [["", "fractions", "16", "4", "no"]]
    )
    assert transcript.replies[-1] == "Bye.\n\nYou solved 1 of 1."
    assert "Shall we" not in str(transcript.requests[1].messages)
    assert "half of 8" not in str(transcript.requests[-1].messages)


async def test_simulate_says_where_it_could_not_go_on():
    class Address(pydantic.BaseModel):
        code: str = pydantic.Field(pattern=r"^\d{5}$")

    bot = Autogram(lambda: generate_object("?", Address))
    simulation = await simulate(bot, conversations=2, turn_seconds=60)
    assert [finding.kind for finding in simulation.findings] == ["stuck"]
