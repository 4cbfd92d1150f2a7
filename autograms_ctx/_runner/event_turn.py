"""The turn of an event, as `send_event` asks."""

import contextvars
import functools
from dataclasses import replace

from typing_extensions import override

from .._arguments import check_flag, check_id
from .._context import ActiveTurn, frame_var, write_data
from .._conversation import (
    CheckpointWait,
    Conversation,
    EventWait,
    KeptEvent,
    Pause,
    Receipt,
    ReplyWait,
    Wait,
)
from .._errors import NotWaitingError
from .._limits import exceeded
from .._observing import TurnStep
from .._program import Outcome, on_checkpoint, on_event
from .backends import Backend
from .program_turn import ProgramTurn
from .queue import Ticket, held_ticket
from .result import AutogramResult
from .settings import Settings, TurnRequest


class EventTurn(ProgramTurn):
    """Ends the wait for the event `name`. If there is none, the event is kept or refused."""

    def __init__(
        self,
        settings: Settings,
        backend: Backend,
        request: TurnRequest,
        *,
        name: str,
        data: object,
        keep: bool,
    ) -> None:
        name = check_id(name, "The name of an event")
        # The ids of events and of messages come from different systems, and may well be the same.
        super().__init__(settings, backend, request, receipt_prefix=f"event {name!r} ")
        self._name, self._keep = name, check_flag(keep, "keep")
        self._data = write_data(data, settings.limits, "event_bytes", "The event's data")

    @override
    def step(self) -> TurnStep:
        return replace(super().step(), kind="event", event=self._name)

    @override
    def take_ticket(self) -> Ticket:
        """A job that the turn has started may end before the turn does. Its event then queues."""
        frame = frame_var.get()
        turn = frame and frame.session.turn
        if turn and not turn.status.is_over and turn.run.is_current():
            return super().take_ticket()
        context = contextvars.copy_context()
        context.run(held_ticket.set, None)
        return context.run(super().take_ticket)

    def _wait(self, pause: Pause | None) -> EventWait | None:
        return next((w for w in pause.events if w.name == self._name), None) if pause else None

    @override
    async def without_running(self, conversation: Conversation) -> AutogramResult | None:
        if self.is_retry(conversation) or self._wait(conversation.pause):
            return None
        id = self.backend.conversation_id
        if await self.backend.forget_if_new():
            raise NotWaitingError(f"There is no conversation {id!r}, so the event was not taken.")
        if not self._keep:
            raise NotWaitingError(
                f"{f'Conversation {id!r}' if id else 'The conversation'} is not waiting for the "
                f"event {self._name!r}, so nothing was changed: {_doing(conversation.pause)}."
            )
        return await self._hold(conversation)

    async def _hold(self, conversation: Conversation) -> AutogramResult:
        limits, finished = self.settings.limits, conversation.pause is None
        conversation.events += (KeptEvent(name=self._name, data=self._data),)
        if len(conversation.events) > limits.kept_events:
            raise exceeded(limits, "kept_events", "Too many events are kept for one conversation")
        if sum(kept.data.size() for kept in conversation.events if kept.data) > limits.event_bytes:
            raise exceeded(limits, "event_bytes", "The kept events are too big together")
        for id in self.message_ids:
            conversation.log.add(Receipt(message_id=id, said=(), data=None, finished=finished))
        self.status.go("commit")
        await self.backend.commit(conversation.copy(), last=True)
        result = self.result(conversation, [], None, finished=finished)
        result.replayed = False
        return result

    @override
    def wake(self, turn: ActiveTurn, pause: Pause | None) -> tuple[Wait, Outcome]:
        assert pause is not None
        wait = self._wait(pause)
        if wait is None or self.is_retry(turn.conversation):
            return pause.wait, on_checkpoint
        return wait, functools.partial(on_event, wait, self._data)


def _doing(pause: Pause | None) -> str:
    if pause and pause.events:
        doing = f"it waits for {pause.events[0].name!r}"
    elif pause is None:
        doing = "its program is not paused"
    elif isinstance(pause.wait, CheckpointWait):
        return (
            "a turn has failed after a checkpoint. It goes on with any message, even an empty one, "
            "or with a repeat of its message_id"
        )
    else:
        doing = "it waits for " + ("the user" if isinstance(pause.wait, ReplyWait) else "a time")
    return f"{doing}. Drop an event that is too late, and send one that is early with keep=True"
