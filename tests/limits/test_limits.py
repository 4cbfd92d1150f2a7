"""Each limit, tried far past its bound under caps on memory and time."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

from autograms_ctx import Limits

from .past_limits import CASES


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize("case", CASES)
def test_a_limit_holds_and_the_conversation_goes_on(case):
    command = [sys.executable, "-m", "tests.limits.past_limits", case]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300
    )
    assert done.stdout.splitlines() == [case.split()[0], repr("Fine.\n\nYes?")], done.stderr


def test_every_limit_is_tried():
    tried = {case.split()[0] for case in CASES}
    assert tried == {field.name for field in dataclasses.fields(Limits)}
