"""Bursts, repeats, events and deadlines from three workers, with a fault at each await.

`strain/witness.py` has the rules. For more seeds, see `python -m tests.turns.strain`.
"""

import itertools

import pytest

from tests.support.services import sized
from tests.turns.strain.clients import Case
from tests.turns.strain.program import SCENES


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize(("kind", "backend"), [("error", "trio"), ("cancel", "asyncio")])
def test_the_rules_hold_whichever_await_fails(scene, kind, backend):
    number, step = list(SCENES).index(scene), sized(5, 1)
    cases = Case(number, [scene], backend=backend).with_each_fault(kind)
    for case in itertools.islice(cases, number % step, None, step):
        case.run()


@pytest.mark.parametrize("seed", range(sized(10, 25)))
def test_the_rules_hold_among_many_faults(seed, anyio_backend_name):
    Case.drawn(seed + 25 * (anyio_backend_name == "trio"), backend=anyio_backend_name).run()


@pytest.mark.parametrize("seed", range(2))
def test_the_rules_hold_on_sqlite(seed, anyio_backend_name):
    Case.drawn(seed, backend=anyio_backend_name, store="sqlite").run()


def test_a_seed_gives_the_same_run_each_time(anyio_backend_name):
    case = Case(0, ["approved_by_event", "cleanup"], rate=0.03, backend=anyio_backend_name)
    assert case.run().trace == case.run().trace
