"""Reads a function's source: rewrites it so that it can pause, and describes its awaits."""

from .chains import FunctionSyntax, alternatives, syntax_of
from .changes import CallChanges
from .pausing_functions import PAUSING_FUNCTIONS, callee_of, first_argument, functions_waiting_for
from .positions import LostPosition, Position, Renames, digest, loop_key
from .rewriting import Local, Rewritten, Stop, rewrite_function
from .sites import GENERATOR, OTHER_TASK, UNDECORATED, WITH, Refusal
from .source import read_lines, verified_syntax
from .surroundings import CURRENT_VERSION
from .syntax import mangle, own_nodes

__all__ = [
    "CURRENT_VERSION",
    "GENERATOR",
    "OTHER_TASK",
    "PAUSING_FUNCTIONS",
    "UNDECORATED",
    "WITH",
    "CallChanges",
    "FunctionSyntax",
    "Local",
    "LostPosition",
    "Position",
    "Refusal",
    "Renames",
    "Rewritten",
    "Stop",
    "alternatives",
    "callee_of",
    "digest",
    "first_argument",
    "functions_waiting_for",
    "loop_key",
    "mangle",
    "own_nodes",
    "read_lines",
    "rewrite_function",
    "syntax_of",
    "verified_syntax",
]
