"""Stopping a stack of coroutines, storing it as JSON, and going on from it in another process.

This package does no I/O but to read source code. It knows nothing of chat, except that `positions`
lists the functions whose wording may be edited.

Invariants

1. Control flow and effects are those of plain Python in which the stop is an ordinary wait, or
   the stop is refused with a `PauseError`. Nothing is skipped, and nothing runs twice.
2. A function that never stops behaves as if this package did not exist. Missing source, or a form
   that the rewrite does not know, only makes stopping *there* an error.
3. A stop travels up as a yield, not as an exception, so the stack is read while it is whole and
   no `except` clause can see it. The stored coroutines are then ended by `Dropped`, which alone
   skips `finally` clauses. Any other `Unwind` runs them, and passes `except` and `suppress`.
4. Hidden locals have names that start with ".". Python source cannot spell them.

The rewrite

    for item in cart:                 if not .to:                      # .to: the await to reach,
        total += price(await ask())       .1 = iter(cart)              # or 0 once running
    return total                      while .to == 1 if .to else (item := next(.1)):
                                          if not .to:
                                              .2 = total
                                              .3 = price
                                          .at = .saved.then() if .to else ask()
                                          .to = 0
                                          .4 = await .at
                                          .2 += .3(.4)
                                          total = .2
                                      return total

At await 1, `.1`, `.2` and `.3` are read later, so they are stored. To resume, the function is
called with them restored and `.to = 1`, and each test steers towards that await.

The files, in the order of the work

    compiler/
      source       finds a function's text and proves that it is the code that was imported
      bytecode     compares code objects for that proof
      suppress     says which `with` statements are `contextlib.suppress`
      sites        says at which awaits a stop is possible, and why not at the others
      expressions  turns each such await into a statement, keeping earlier values in hidden locals
      statements   reduces the statements around them to if, while, try, with and match
      variables    says which names a piece of syntax reads and binds
      liveness     says which locals are needed after each await
      steering     adds the tests that lead to one await
      older        says what a release that could stop at fewer awaits has stored
      rewriting    runs the steps above, once for each function
      chains       says where the objects in an expression such as `USERS[id].notes` come from
    sharing/       finds the path that the program took to each shared object that a stop keeps
    positions/     describes an await so that it can be found after an edit
    runtime/
      function     a function that can start from the top, or at an await
      running      steps a coroutine until it stops
      stack        reads the stopped coroutines
      saved        the stack and the shared values, in the form that is stored
      saving       makes that form, by way of `values`
      reading      makes live objects of it again
      fitting      fits one stored call to today's function, with the next four
      locating     finds the function and the await, under the earlier names that `edits` notes
      outcomes     checks that the await still waits for the same kind of thing
      defaults     says when a new parameter takes its default
      conversions  makes instances of changed classes anew
      migration    what a user's migration may do to a stored call
      changes      what a deploy has changed around each await
      cursors      whether a loop over a global list can go on
      taking_up    readies a decoded program: its ContextVars, its deps and its copies
      helpers      what rewritten code calls
    values/        stores a graph of objects as a table of JSON
"""

from .locating import Standing
from .migration import Fitting, PausedCall, Unfit
from .restoring import Mismatch, Restorer, read_data
from .runtime import (
    Dropped,
    Edits,
    Reentry,
    Resumable,
    Run,
    Suspension,
    Unwind,
    capture,
    checked_edits,
    refuse,
)
from .saving import NOTHING, Saved, save, write_data

__all__ = [
    "NOTHING",
    "Dropped",
    "Edits",
    "Fitting",
    "Mismatch",
    "PausedCall",
    "Reentry",
    "Restorer",
    "Resumable",
    "Run",
    "Saved",
    "Standing",
    "Suspension",
    "Unfit",
    "Unwind",
    "capture",
    "checked_edits",
    "read_data",
    "refuse",
    "save",
    "write_data",
]
