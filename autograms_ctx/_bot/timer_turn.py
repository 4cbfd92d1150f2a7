"""The turn of a deadline that has passed."""

import functools

from typing_extensions import override

from .._context import ActiveTurn
from .._errors import LimitError, logger
from .._program import check_now, digest, on_checkpoint, on_deadline
from .._state import CheckpointWait, Conversation, Delivery, Failure, Pause, Stack, Unanswered, Wait
from .backends import Backend
from .driver import Stopped
from .failures import earlier_mark
from .program_turn import ProgramTurn, Waking
from .settings import Settings, TurnRequest
from .transaction import NothingDue, Transaction


def _overdue(pause: Pause | None, now: float) -> Wait | None:
    waits = pause.waits if pause else ()
    return next((w for w in waits if w.deadline is not None and w.deadline <= now), None)


class TimerTurn(ProgramTurn):
    """Ends a wait whose deadline has passed. With no caller, its result goes into the outbox."""

    kind = "timer"

    def __init__(
        self, settings: Settings, backend: Backend, deps: object, *, has_caller: bool
    ) -> None:
        request = TurnRequest("", settings.limits, deps=deps)
        super().__init__(settings, backend, request)
        self._has_caller = has_caller

    @override
    async def without_running(self, conversation: Conversation) -> None:
        self._now = check_now(self.settings.clock())
        if self.is_polled:
            is_due = conversation.is_timer_due(self._now) and not conversation.outbox.sending
        else:
            is_due = bool(conversation.unfinished_timer or _overdue(conversation.pause, self._now))
        if not is_due:
            await self.backend.forget_if_new()
            raise NothingDue

    @override
    def wake(self, turn: ActiveTurn, pause: Pause | None, stack: Stack) -> Waking:
        assert pause is not None
        conversation = turn.conversation
        if unfinished := conversation.unfinished_timer:
            assert isinstance(pause.wait, CheckpointWait)
            self.request.message_id = unfinished.message_id
            return pause, pause.wait, functools.partial(on_checkpoint, pause.wait)
        wait = _overdue(pause, self._now)
        assert wait is not None and wait.deadline is not None
        id = self.request.message_id = f"timer-{digest(turn.identity, str(conversation.moves))}"
        self.ids = (Unanswered(id, self.kind, ""),)
        conversation.outbox = conversation.outbox.adding(Delivery(message_id=id, due=wait.deadline))
        return pause, wait, functools.partial(on_deadline, wait)

    @override
    def finish(self, turn: ActiveTurn, stopped: Stopped | None) -> None:
        super().finish(turn, stopped)
        conversation = turn.conversation
        if self._has_caller:
            conversation.outbox = conversation.outbox.without([id.message_id for id in self.ids])
        elif (excess := len(conversation.outbox.items) - turn.limits.outbox) > 0:
            self._drop_results(conversation, excess)

    def _drop_results(self, conversation: Conversation, count: int) -> None:
        """Those that say nothing go first, and then the oldest."""
        waiting = conversation.deliveries(but=conversation.outbox.sending)
        ids = [x.message_id for x in sorted(waiting, key=lambda x: bool(x.said))[:count]]
        if not ids:
            return
        if not conversation.outbox.retry:  # Or it shows the cause already.
            error = LimitError.__name__
            conversation.last_failure = Failure(time=self._now, kind="delivery", error=error)
        conversation.outbox = conversation.outbox.without(ids)
        logger.warning(
            "Conversation %r has more undelivered results than Limits.outbox. "
            "These stay in its history, and will not be delivered: %s",
            self.backend.conversation_id,
            ids,
        )


class AfterDeadlines(ProgramTurn):
    """A turn from outside. A deadline that had passed when it came fires first, timers or not."""

    def __init__(self, settings: Settings, backend: Backend, request: TurnRequest) -> None:
        super().__init__(settings, backend, request)
        self._arrived = settings.clock()

    @override
    def comes_after(self, conversation: Conversation, backend: Backend) -> Transaction | None:
        deadline = conversation.pause.deadline if conversation.pause else None
        if deadline is None or self.is_retry(conversation):
            return None
        if (earlier := earlier_mark(conversation, self.id)) and earlier.turn == conversation.moves:
            return None  # Its first attempt came in time.
        if deadline > min(check_now(self._arrived), check_now(self.settings.clock())):
            return None
        return TimerTurn(self.settings, backend, self.request.deps, has_caller=False)
