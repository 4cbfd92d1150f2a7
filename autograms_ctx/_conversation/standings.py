"""What each paused function waits for, in the terms by which `_resume` checks today's code."""

from .._resume import Standing
from .pauses import Pause, PausedHandler, PausedLoop
from .waits import CheckpointWait, EventWait, ReplyWait, TimeWait

_WAITS_IN = {
    ReplyWait: ("reply", "reply_instruction"),
    EventWait: ("wait_for_event",),
    TimeWait: ("wait_until",),
    CheckpointWait: ("checkpoint",),
}


def standings_of(pause: Pause | None) -> list[Standing]:
    """One for each scope, the outermost first."""
    if pause is None:
        return []
    standings: list[Standing] = []
    wait, waits_here = pause.wait, True
    for depth in range(len(pause.scopes), 0, -1):
        for frame in pause.builtins:
            if isinstance(frame, PausedHandler) and frame.depth == depth:
                wait, waits_here = frame.wait, True
        scope, waits_in = pause.scopes[depth - 1], _WAITS_IN[type(wait)] if waits_here else ()
        event = wait.name if waits_here and isinstance(wait, EventWait) else None
        for frame in pause.builtins:
            if isinstance(frame, PausedLoop) and frame.depth == depth:
                waits_in, event = (frame.purpose,), None
        question = wait.question if isinstance(wait, ReplyWait) else None
        standings.append(Standing(scope.function, scope.line, waits_in, event, question))
        waits_here = False
    return standings[::-1]
