"""Whole conversations with tools: random ones, and ones that go from process to process."""

import functools
import shutil
import signal

import anyio
import pytest

from tests.support.processes import run_module
from tests.support.services import sized
from tests.tools import mixed
from tests.tools.shop import Shop, take_turn


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(sized(1, 3)))
async def test_requests_are_valid_and_each_call_runs_and_ends_once(seed, anyio_backend):
    outcomes = await mixed.check(2 * seed + (anyio_backend == "trio"))
    assert len(outcomes) > 3


# Tools in conversations whose turns are taken by new processes.


PHOTO = "Please send a photo of the damage."
in_a_process = functools.partial(run_module, "tests.tools.shop")


@pytest.fixture(scope="module")
def awaiting_a_verdict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    assert in_a_process(folder, "support", "say", "My vase is broken.") == PHOTO
    assert in_a_process(folder, "support", "say", "Are you open?") == f"We open at nine.\n\n{PHOTO}"
    assert in_a_process(folder, "support", "photo") == ""
    assert in_a_process(folder, "support", "say", "Any news?") == "A supervisor is looking at it."
    return folder


@pytest.mark.parametrize(
    ("ending", "outcome", "last_steps"),
    [
        ("approve", "Refunded.", ["pay", "release"]),
        ("wait", "Nobody approved it in time.", ["release"]),
    ],
)
def test_a_refund_places_its_hold_once(awaiting_a_verdict, tmp_path, ending, outcome, last_steps):
    folder = shutil.copytree(awaiting_a_verdict, tmp_path / "shop")
    assert in_a_process(folder, "support", ending) == f"The outcome: {outcome}"
    notes = Shop(folder).notes()
    assert [note[0] for note in notes] == ["hold", "ask", *last_steps]
    assert notes[1] == ["ask", "H-A1", ["vase.png"]]
    keys = [note[2] for note in notes if note[0] in ("hold", "pay")]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(("root", "runs"), [("till", 1), ("careless_till", 2)])
def test_after_a_kill_a_tool_has_run_once_or_runs_with_the_same_key(tmp_path, root, runs):
    anyio.run(take_turn, tmp_path, root, "say", "Hello.")
    in_a_process(tmp_path, root, "die", "A tea.", status=-signal.SIGKILL)
    (first,) = Shop(tmp_path).notes()
    assert in_a_process(tmp_path, root, "say", "A tea.") == "The outcome: Charged."
    assert Shop(tmp_path).notes() == [first] * runs
