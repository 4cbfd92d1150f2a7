import contextlib

import pytest

from autograms_ctx._compiler import jumps, liveness, lowering, rewriting
from autograms_ctx._pausing.runtime import Helpers
from tests.pausing import differential
from tests.support.services import sized


def test_pausing_changes_nothing(tmp_path):
    mismatches, pauses = differential.compare(range(sized(40, 300)), tmp_path)
    assert mismatches == []
    assert pauses > sized(106, 800)


def test_in_fresh_processes(tmp_path, pythons):
    paths = [differential.write(seed, tmp_path) for seed in range(300, sized(306, 330))]
    effects = differential.run_across_processes(paths, pythons, tmp_path, rounds=6)
    assert effects == {path: differential.run_plainly(path) for path in paths}


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (lowering.Lowering, "_evaluate_now", lambda self, value, original, role: value),
        (jumps, "_unless_jumping", lambda body: jumps.branch(jumps.load(".rt"), body)),
        (jumps, "_jump_or_test", lambda body, test: test),
        (liveness, "reads", lambda node, reads=liveness.reads: reads(node) - {"c"}),
        (Helpers, "dropping", lambda: False),
        (Helpers, "suppressing", lambda classes: contextlib.nullcontext()),
    ],
    ids=[
        *("operands run late", "statements run again", "tests run again", "a local is dropped"),
        *("cleanup runs at a pause", "nothing is suppressed"),
    ],
)
def test_the_comparison_catches_a_broken_rewrite(tmp_path, monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    try:
        assert any(differential.compare([seed], tmp_path)[0] for seed in range(30))
    finally:
        rewriting._rewrite.cache_clear()
