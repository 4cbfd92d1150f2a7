"""Pauses a stack of coroutines, stores it as JSON, and resumes it, in any process and newer code.

`_compiler` rewrites each function so that it can start at an await, and `_values` encodes objects.
This folder puts the two together. It does no I/O, except to read source code.

Invariants

1. Control flow and effects are those of plain Python in which the pause is an ordinary wait, or
   the pause is refused with a `PauseError`. Nothing is skipped, and nothing runs twice.
2. A function that never pauses behaves as if this folder did not exist. Missing source, or syntax
   that the rewrite does not know, only makes pausing *there* an error.
3. A pause travels up as a yield, not as an exception, so the stack is read while it is whole and
   no `except` clause can see it. The stored coroutines are then ended by `Dropped`, which alone
   skips `finally` clauses. Any other `Unwind` runs them, and passes `except` and `suppress`.
4. Restoring never guesses. A stored call that may not fit today's code is a `ResumeError`, which
   is raised before any of the program runs.

The life of a pause, file by file

    runtime      A `Run` steps the program's `Resumable` functions until one awaits a `Suspension`.
    saving       `capture` reads the suspended coroutines, and `save` encodes their locals.
    saved        The result is a `Saved`: plain data, which goes into the store as JSON.
    restoring    In a later turn, a `Restorer` turns that into a `RestoredCall` for each function.

To restore one call, perhaps after a deploy

    locating     finds the call's function and its await in today's code
    calls        a `CallRestorer` checks that going on there is safe, and finds each local's value
    migration    if the call does not fit, the function's `migrate=` mends it through a `PausedCall`
    arguments    reads those arguments of the await that today's source shows, for a form
    conversions  decodes the locals, and replaces instances of classes that have changed
"""

from .arguments import COMPUTED, captured_by, written_value
from .calls import CallRestorer
from .conversions import OutdatedInstance
from .locating import ExpectedWait, callee_at
from .migration import PausedCall
from .restoring import Mismatch, Restorer, read_data
from .runtime import (
    DeployOptions,
    Dropped,
    RestoredCall,
    Resumable,
    Run,
    Suspension,
    Unwind,
    check_deploy_options,
)
from .saved import NOTHING, Saved
from .saving import capture, refuse, save, write_data

__all__ = [
    "COMPUTED",
    "NOTHING",
    "CallRestorer",
    "DeployOptions",
    "Dropped",
    "ExpectedWait",
    "Mismatch",
    "OutdatedInstance",
    "PausedCall",
    "RestoredCall",
    "Restorer",
    "Resumable",
    "Run",
    "Saved",
    "Suspension",
    "Unwind",
    "callee_at",
    "capture",
    "captured_by",
    "check_deploy_options",
    "read_data",
    "refuse",
    "save",
    "write_data",
    "written_value",
]
