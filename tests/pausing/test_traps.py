"""Runs the programs in traps.txt."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from tests.pausing import differential
from tests.support.services import sized

IMPORTS = (
    "import asyncio, contextlib, enum, functools, io, itertools, os, re, sys, threading; "
    "from collections import defaultdict, deque; from dataclasses import dataclass, field; "
    "from datetime import datetime, timedelta; from decimal import Decimal; "
    "from zoneinfo import ZoneInfo\n"
)


def nested_try(depth):
    lines = ["R"]
    for _ in range(depth):
        lines = ["try:", *(" " + line for line in lines), "except KeyError:", " pass"]
    return "\n ".join(lines)


def traps(*verdicts):
    for block in Path(__file__).with_name("traps.txt").read_text("utf-8").split("\n=== ")[1:]:
        header, _, source = block.partition("\n")
        title, _, verdict = header.partition(" | ")
        verdict, _, words = verdict.partition(": ")
        if verdict == "works, from 3.12" and sys.version_info >= (3, 12):
            verdict = "works here"
        if verdict in verdicts:
            source = source.replace("NESTED_TRY", nested_try(18))
            source = re.sub(r"(?m)^main:", "@A\nasync def main():", source)
            source = re.sub(r"\bR\b", "(await reply('q'))", source)
            source = source.replace("@A\n", "@autograms_function()\n")
            start = re.match(r"(from __future__.*\n)?", source).end()
            yield pytest.param(f"{source[:start]}{IMPORTS}{source[start:]}\n", words, id=title)


def run(source, folder):
    path = folder / "program.py"
    path.write_text(source, "utf-8")
    main, effects = differential.load_for_pausing(str(path))
    at_import = list(effects)
    return str(path), at_import + asyncio.run(
        differential.run_with_pauses(path, "", 0, (main, effects))
    )


@pytest.mark.parametrize(("source", "_"), list(traps("works", "works here")))
def test_works(source, _, tmp_path):
    path, effects = run(source, tmp_path)
    assert "asked q" in effects
    assert effects == differential.run_plainly(path)
    assert not effects[-1].startswith(("raised NameError", "raised TypeError", "raised Attribute"))


def test_works_in_fresh_processes(tmp_path, pythons):
    paths = []
    for number, case in enumerate(traps("works")):
        paths.append(str(path := tmp_path / f"program_{number}.py"))
        path.write_text(case.values[0], "utf-8")
    effects = differential.run_across_processes(paths, pythons, tmp_path, rounds=sized(4, 16))
    assert effects == {path: differential.run_plainly(path) for path in paths}


@pytest.mark.parametrize(("source", "words"), list(traps("refused")))
def test_refused(source, words, tmp_path):
    _, (*effects, last) = run(source, tmp_path)
    assert last.startswith("failed: PauseError(")
    assert re.search(words, last.replace("\\'", "'"))
    assert effects == ["cleaned up: 0"] * ("cleaned up" in source)
