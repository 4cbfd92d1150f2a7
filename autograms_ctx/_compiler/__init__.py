"""Rewrites a coroutine function so that it can start at any await, and finds that await again.

Python cannot save a suspended coroutine. So a pause stores only which await each function is at,
and the locals that it still needs. The next turn calls a rewritten form of the function, which
restores those locals and jumps to that await. `_pausing` does the storing and the calling. This
package only reads source code, and runs none of it.

The rewrite

    for item in cart:                     if not .to:
        total += price(await ask())           .1 = iter(cart)
    return total                          while .to == 1 if .to else (item := next(.1)):
                                              if not .to:
                                                  .2 = total
                                                  .3 = price
                                              .at = .saved.then() if .to else ask()
                                              .to = 0
                                              .4 = await .at
                                              .2 += .3(.4)
                                              total = .2
                                          return total

The right side is a little simplified. Names that start with "." are *hidden locals*, which no
source can clash with. The rewrite has three steps:

1. Lowering makes the await a statement of its own. What Python would hold on its internal stack
   goes into hidden locals: the loop's iterator `.1`, the old total `.2`, and the function `.3`.
2. Liveness analysis finds what is read after the await. Here that is `.1`, `.2` and `.3`, so a
   pause stores those. `cart` is not read again, and `total` is set before it is read.
3. Jumps are added. `.to` is the number of the await to jump to, or 0 in a normal run. To resume,
   the function is called with its locals restored and `.to = 1`. It skips the statements that have
   run, enters the loop without taking an item, and awaits `.saved.then()` in place of `ask()`.
   That gives the user's answer, and the function goes on as usual.

Finding the await after an edit

A deploy may edit the function while a conversation is paused in it, so neither a line nor a number
identifies the await. A stored `Position` describes it in four ways, which are tried in this order.
Suppose that a conversation is paused at `reason = await reply("Reason?")`:

    found by      which holds if                       so it survives
    its label     it had a `label=`, and still has     any edit to the await or the function
    its text      it and the branches around it are    adding another question above it
                  unchanged
    its number    only wording has changed anywhere    rewording it to `reply("Why?")`
                  in the function
    its call      the callee and the first argument    adding `timeout=60`, along with other edits
                  are unchanged

If nothing fits, if two awaits do, or if the await is under a new condition, the result is a
`LostPosition`. It never guesses, and the author adds a migration. Even an await that is found may
be unsafe to resume at: `charge()` may have moved from before it to after it, and would run twice.
So a position also has digests of the await's surroundings, which `CallChanges` compares.

The files, in reading order

    pausing_functions   the table of the library's functions that can pause
    variables           which variables a piece of syntax reads and sets
    hashing             digests of syntax, with or without the wording of its texts

    source              finds a function's syntax, and proves that it is the imported code
    refusals            which awaits can pause, and why the others cannot
    nodes               the hidden names and the statements that the rewrite builds
    lowering            step 1: makes each await a statement
    liveness            step 2: finds the locals that are needed after each await
    jumps               step 3: adds the tests that lead to an await
    function_syntax     where each variable gets its value; `_values` traces shared objects by it
    rewriting           runs the steps; `rewrite_function` is the way in

    numbering           how each format version numbers awaits
    positions           describes each await, and finds a stored position among today's
    definitions         follows names to their definitions, across the program's modules
    steps               what a function does before an await, and after it
    surroundings        digests of an await's question, its tools and the code after it
    changes             whether a deploy has left it safe to resume
"""

from .changes import CallChanges
from .function_syntax import FunctionSyntax, syntax_of
from .hashing import Renames, digest, loop_key
from .numbering import CURRENT_VERSION
from .pausing_functions import PAUSING_FUNCTIONS, functions_waiting_for
from .positions import LostPosition, Position
from .refusals import GENERATOR, OTHER_TASK, UNDECORATED, WITH, Refusal
from .rewriting import Local, PausePoint, Rewritten, rewrite_function
from .source import read_lines, verified_syntax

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
    "PausePoint",
    "Position",
    "Refusal",
    "Renames",
    "Rewritten",
    "digest",
    "functions_waiting_for",
    "loop_key",
    "read_lines",
    "rewrite_function",
    "syntax_of",
    "verified_syntax",
]
