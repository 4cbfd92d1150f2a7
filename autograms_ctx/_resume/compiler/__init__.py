"""Rewrites a coroutine function into one that can also be entered at any of its awaits."""

from .rewriting import Rewritten, Stop, rewrite
from .sites import GENERATOR, OTHER_TASK, UNDECORATED, Refusal, Refused
from .source import Source, read_lines
from .syntax import AT, CELLS, RUNTIME, SAVED, SITE
from .variables import locals_of, own_nodes

__all__ = [
    "AT",
    "CELLS",
    "GENERATOR",
    "OTHER_TASK",
    "RUNTIME",
    "SAVED",
    "SITE",
    "UNDECORATED",
    "Refusal",
    "Refused",
    "Rewritten",
    "Source",
    "Stop",
    "locals_of",
    "own_nodes",
    "read_lines",
    "rewrite",
]
