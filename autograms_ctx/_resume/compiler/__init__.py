"""Rewrites a coroutine function into one that can also be entered at any of its awaits."""

from .chains import (
    Definition,
    FunctionSyntax,
    alternatives,
    argument_chains,
    syntax_of,
)
from .rewriting import Local, Rewritten, Stop, rewrite_function
from .sites import GENERATOR, OTHER_TASK, UNDECORATED, WITH, Refusal, Refused
from .source import Source, read_lines
from .syntax import AT, CELLS, FUNCTION, NOTES, RUNTIME, SAVED, SITE
from .variables import binds, locals_of, mangle, own_nodes, parameters, reads

__all__ = [
    "AT",
    "CELLS",
    "FUNCTION",
    "GENERATOR",
    "NOTES",
    "OTHER_TASK",
    "RUNTIME",
    "SAVED",
    "SITE",
    "UNDECORATED",
    "WITH",
    "Definition",
    "FunctionSyntax",
    "Local",
    "Refusal",
    "Refused",
    "Rewritten",
    "Source",
    "Stop",
    "alternatives",
    "argument_chains",
    "binds",
    "locals_of",
    "mangle",
    "own_nodes",
    "parameters",
    "read_lines",
    "reads",
    "rewrite_function",
    "syntax_of",
]
