"""Each limit, tried far past its bound under caps on memory and time."""

import dataclasses
import sys

import pytest

from autograms_ctx import Limits
from tests.limits.past_limits import CASES
from tests.support.processes import run_module


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize("case", CASES)
def test_a_limit_holds_and_the_conversation_goes_on(case):
    printed = run_module("tests.limits.past_limits", case)
    assert printed.splitlines() == [case.split()[0], repr("Fine.\n\nYes?")]


def test_every_limit_is_tried():
    tried = {case.split()[0] for case in CASES}
    assert tried == {field.name for field in dataclasses.fields(Limits)}
