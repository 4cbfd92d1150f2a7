"""Runs one refund in this library and in three peers, and prints what each did as a Markdown table.

    python -m tests.benchmarks.comparison FOLDER

`FOLDER` is as for `tests.benchmarks.run`. Each step of each program has a new process. The command
fails if the last version of any library does the job wrongly, on an approval or on a refusal.
"""

import ast
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks import run
from tests.benchmarks.comparison import shop
from tests.support.services import ROOT

PHOTO = "mug.jpg"
CUSTOMER = ["Please refund order 1042", PHOTO, "Any news?"]
PEERS = {
    "langgraph": "langgraph",
    "pydantic_ai": "pydantic-ai-slim",
    "openai_agents": "openai-agents",
}
ENVIRONMENT = run.QUIET | {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYTHONPATH": str(ROOT)}
# What the correct version has to do for itself. This describes the programs, and is not measured.
OWN_WORK = {
    "autograms_ctx": "decorate each function that waits",
    "langgraph": "put the effect in a task; route messages",
    "pydantic_ai": "keep locals in metadata; save the `Conversation`; route messages",
    "openai_agents": "split the tool; save the `RunState`; route messages",
}


@dataclass
class Outcome:
    holds: list[int]  # The step in which each was placed.
    payments: list[tuple[str, str | None]]  # The hold and the photo of each.
    replies: list[str]
    model_calls: int

    def is_correct(self, approved):
        replies = [shop.ASK_FOR_PHOTO, shop.PLEASE_WAIT, shop.PLEASE_WAIT]
        replies.append("Paid." if approved else "Declined.")
        payments = [("hold-1", PHOTO)] if approved else []
        return (self.holds, self.payments, self.replies) == ([1], payments, replies)


def play(python, library, version, approved):
    with tempfile.TemporaryDirectory() as folder:
        for message in [*CUSTOMER, approved]:
            command = [python, "-m", f"{__package__}.step", library, version, json.dumps(message)]
            subprocess.run(command, cwd=folder, env=os.environ | ENVIRONMENT, check=True)
        return Outcome(
            holds=[hold["step"] for hold in shop.recorded("hold", folder)],
            payments=[(paid["hold"], paid["photo"]) for paid in shop.recorded("payment", folder)],
            replies=[reply["text"] for reply in shop.recorded("reply", folder)],
            model_calls=len(shop.recorded("model call", folder)),
        )


def lines_of_code(library, version):
    """The lines of a program, less imports, docstrings, comments and blank lines."""
    source = Path(__file__).with_name(f"{library}_{version}.py").read_text()
    lines = dict(enumerate(map(str.strip, source.splitlines()), 1))
    for node in ast.walk(ast.parse(source)):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_docstring or isinstance(node, ast.Import | ast.ImportFrom):
            lines |= dict.fromkeys(range(node.lineno, node.end_lineno + 1), "")
    return sum(bool(line) and not line.startswith("#") for line in lines.values())


def cells(outcome):
    return [
        f"{len(outcome.holds)} (step {', '.join(map(str, outcome.holds))})",
        "; ".join(f"{hold}, {photo or 'no photo'}" for hold, photo in outcome.payments),
        str(outcome.model_calls),
    ]


def rows(python, library, title, versions):
    *others, best = versions
    for version in others:
        yield [title, version, *cells(play(python, library, version, True)), "", ""]
    outcomes = {approved: play(python, library, best, approved) for approved in (True, False)}
    for approved, outcome in outcomes.items():
        if not outcome.is_correct(approved):
            sys.exit(f"{library}_{best} is wrong when the verdict is {approved}: {outcome}")
    yield [
        title,
        best,
        *cells(outcomes[True]),
        str(lines_of_code(library, best)),
        OWN_WORK[library],
    ]


def release(python, package):
    code = f"import importlib.metadata as m; print(m.version({package!r}))"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def main(folder):
    found = list(rows(sys.executable, "autograms_ctx", "autograms_ctx", ["straight"]))
    for library, package in PEERS.items():
        python = run.install(Path(folder).resolve(), library)
        title = f"{package} {release(python, package)}"
        found += rows(python, library, title, ["straight", "recommended"])
    run.table(["library", "program", "holds", "paid", "model calls", "lines", "left to you"], found)


if __name__ == "__main__":
    main(*sys.argv[1:])
