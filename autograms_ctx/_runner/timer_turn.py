"""The turn of a deadline that has passed."""

import functools
from dataclasses import replace

from typing_extensions import override

from .._context import ActiveTurn, digest
from .._conversation import Conversation, Delivery, Pause, Wait
from .._observing import TurnStep
from .._program import Outcome, check_now, on_checkpoint, on_deadline
from .backends import Backend
from .driver import Stopped
from .program_turn import ProgramTurn
from .settings import Settings, TurnRequest
from .transaction import NothingDue


def is_due(conversation: Conversation, now: float) -> bool:
    """Whether a timer's turn has anything to run."""
    return bool(_unfinished(conversation) or _overdue(conversation.pause, now))


def _overdue(pause: Pause | None, now: float) -> Wait | None:
    waits = pause.waits if pause else ()
    return next((w for w in waits if w.deadline is not None and w.deadline <= now), None)


def _unfinished(conversation: Conversation) -> Delivery | None:
    """A timer's turn that failed after a checkpoint."""
    ids = conversation.undelivered.message_ids
    return next((item for item in conversation.outbox if item.message_id in ids), None)


class TimerTurn(ProgramTurn):
    """Ends a wait whose deadline has passed. With no caller, its result goes into the outbox."""

    def __init__(
        self, settings: Settings, backend: Backend, deps: object, *, has_caller: bool
    ) -> None:
        request = TurnRequest("", settings.limits, deps=deps)
        super().__init__(settings, backend, request)
        self._has_caller = has_caller

    @override
    def step(self) -> TurnStep:
        return replace(super().step(), kind="timer")

    @override
    async def without_running(self, conversation: Conversation) -> None:
        self._now = check_now(self.settings.clock())
        if not is_due(conversation, self._now):
            await self.backend.forget_if_new()
            raise NothingDue

    @override
    def wake(self, turn: ActiveTurn, pause: Pause | None) -> tuple[Wait, Outcome]:
        assert pause is not None
        conversation = turn.conversation
        if unfinished := _unfinished(conversation):
            self.request.message_id = unfinished.message_id
            return pause.wait, on_checkpoint
        wait = _overdue(pause, self._now)
        assert wait is not None and wait.deadline is not None
        id = self.request.message_id = f"timer-{digest(turn.identity, str(conversation.moves))}"
        self.message_ids = (id,)
        conversation.outbox += (Delivery(message_id=id, due=wait.deadline),)
        return wait, functools.partial(on_deadline, wait)

    @override
    def finish(self, turn: ActiveTurn, stopped: Stopped | None) -> None:
        super().finish(turn, stopped)
        if self._has_caller:
            turn.conversation.mark_delivered(self.message_ids)
