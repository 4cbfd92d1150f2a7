"""`Autogram`, and one turn as a transaction, which docs/concepts/architecture.md follows.

bot           `Autogram`: checks a call's arguments, and makes a transaction for it
settings      what all turns of one bot have in common
causes        why a turn runs: a message, an event, a deadline or `apply(func=)`
turn          the steps of every turn, from the queue to the commit
queue         one turn at a time for each conversation, in this process
leases        the same among workers
backends      where the working copy comes from, and is committed to
failures      what is kept of a turn that has failed
stream        a turn in a task of its own, whose text is read as it comes
timers        finds the deadlines that are due, runs their turns and delivers the results
stored_check  tries all stored conversations against the code
"""

from .._public import PACKAGE, publish
from .bot import Autogram, check_bot
from .stream import Stream
from .turn import AutogramResult

__all__ = ["Autogram", "AutogramResult", "Stream", "check_bot"]
publish(PACKAGE, [Autogram, AutogramResult, Stream])
