"""`Autogram`, and one turn as a transaction, which docs/concepts/architecture.md follows.

bot           `Autogram`: checks a call's arguments, and makes a transaction for it
settings      what a turn is given; `root` is the function that it runs
transaction   the steps that every turn takes, from the queue to the commit
program_turn  a turn that runs the program: a `message_turn`, an `event_turn` or a `timer_turn`
arrival       what the sender of a message or an event could have known
cleanups      keeps the program from going on in a `try` whose `finally` has run
failures      what is kept of a turn that has failed
deps          the deps of one turn
timers        finds what is due, runs it and delivers its result
side_turn     a turn that runs a function beside the program
misfits       restores a paused program, or says why it no longer fits the code
stored_check  tries all stored conversations against the code
erasure       what `redact` and `delete` take out of a stored conversation
driver        steps the program until it stops or returns
queue         one turn at a time for each conversation, in this process
deadlines     how `turn_seconds` bounds the waits for a store
backends      where the working copy comes from and is committed to
observed      the backend of a turn that has observers
lease         one turn at a time for each conversation, among workers
cache         the conversations that this worker has decoded lately
result        what the caller gets back
stream        a turn in a task of its own, whose text is read as it comes
"""

from .._public import PACKAGE, publish
from .bot import Autogram, check_bot
from .result import AutogramResult
from .stream import Stream

__all__ = ["Autogram", "AutogramResult", "Stream", "check_bot"]
publish(PACKAGE, [Autogram, AutogramResult, Stream])
