"""Restores a paused program. One that no longer fits the code is restarted, or is an error."""

import textwrap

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
        error = caught
    # A migration that fails is a bug to be mended, and must not cost anyone their place.
    if may_restart and conversation.pause and not isinstance(error, FailedMigration):
        conversation.drop_pause()
        try:
            return None, _take_stack(turn), _misfit(error, id, restarts=True)
        except ResumeError as caught:  # It is `user_globals` that does not fit.
            error = caught
    raise _misfit(error, id, restarts=False) from error.__cause__


def _take_stack(turn: ActiveTurn) -> Stack:
    if turn.conversation.prompt_texts:
        find_prompt_functions(turn)
    return turn.conversation.take_stack(turn.names)


def _misfit(error: ResumeError, id: str | None, *, restarts: bool) -> ResumeError:
    """The error that the caller gets for `error`, which restoring the conversation has raised."""
    if restarts:
        advice = "At a message, its program restarts."
    elif isinstance(error, FailedMigration):
        advice = "Nothing was lost: correct the migration."
    elif error.function:
        advice = "Put the old code back, or start the program afresh with "
        advice += 'bot.restart(id) or on_code_change="restart".'
    else:
        advice = "Put back what is gone, if only as an alias such as `OldName = NewName`; "
        advice += "or delete the conversation."
    if error.migration:
        advice += f" To keep its place:\n\n{textwrap.indent(error.migration, '    ')}"
    which = f"Conversation {id!r}" if id else "This conversation"
    new = ResumeError(f"{which} no longer fits the code. {error} {advice}")
    vars(new).update(vars(error), conversation_id=id)
    return new
