"""Restores a paused program. One that no longer fits the code is restarted, or is an error."""

from .._check import explained
from .._context import ActiveTurn, find_prompt_functions
from .._errors import FailedMigration, ResumeError
from .._state import Pause, Stack


def restore(
    turn: ActiveTurn, *, may_restart: bool
) -> tuple[Pause | None, Stack, ResumeError | None]:
    """The pause and its decoded stack; and if the program has had to restart, the reason."""
    conversation, id = turn.conversation, turn.conversation_id
    try:
        return conversation.pause, _take_stack(turn), None
    except ResumeError as caught:
        # A migration that fails is a bug to be mended, and must not cost anyone their place.
        is_bug = isinstance(caught, FailedMigration)
        restarts = may_restart and conversation.pause is not None and not is_bug
        error, cause = explained(caught, id, restarts=restarts), caught.__cause__
    if restarts:
        conversation.drop_pause()
        try:
            return None, _take_stack(turn), error
        except ResumeError as caught:  # It is `user_globals` that does not fit.
            error, cause = explained(caught, id, restarts=False), caught.__cause__
    try:
        raise error from cause
    finally:
        del error  # Its traceback has this frame, and that cycle would keep the turn's deps alive.


def _take_stack(turn: ActiveTurn) -> Stack:
    if turn.conversation.prompt_texts:
        find_prompt_functions(turn)
    return turn.conversation.take_stack(turn.names)
