"""The turn of an event, as `send_event` asks."""

import contextvars
import functools
from dataclasses import replace

from typing_extensions import override

from .._arguments import check_flag, check_id
from .._context import ActiveTurn, frame_var, write_data
from .._errors import NotWaitingError
from .._limits import exceeded
from .._observing import TurnStep
from .._program import digest, digest_values, on_checkpoint, on_event
from .._state import (
    MOST_MARKS,
    CheckpointWait,
    Conversation,
    EventWait,
    KeptEvent,
    Pause,
    ReplyWait,
    Stack,
    mark_for,
)
from .backends import Backend
from .failures import earlier_mark
from .program_turn import Waking
from .queue import Ticket, held_ticket
from .result import AutogramResult
from .settings import Settings, TurnRequest
from .timer_turn import AfterDeadlines


class EventTurn(AfterDeadlines):
    """Ends the wait for the event `name`. If there is none, the event is kept or refused."""

    kind = "event"
    _sender_saw: int | None = None  # For a job that the program has started, the move that did.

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
        super().__init__(settings, backend, request)
        self._name, self._keep = name, check_flag(keep, "keep")
        self._data = write_data(data, settings.limits, "event_bytes", "The event's data")
        self.identify(functools.partial(self._content, data), prefix=f"event {name!r} ")

    def _content(self, data: object) -> str:
        try:
            return digest_values((data,), self.settings.limits)
        except ValueError:  # It contains itself.
            return digest(self._data.text() if self._data else "")

    @override
    def step(self) -> TurnStep:
        return replace(super().step(), event=self._name)

    @override
    def take_ticket(self) -> Ticket:
        """A job that the turn has started may end before the turn does. Its event then queues."""
        frame = frame_var.get()
        turn = frame and frame.session.turn
        if turn and not turn.status.is_over and turn.run.is_current():
            return super().take_ticket()
        if turn and turn.conversation_id and turn.conversation_id == self.backend.conversation_id:
            self._sender_saw = turn.conversation.moves + (not turn.status.is_over)
        context = contextvars.copy_context()
        context.run(held_ticket.set, None)
        return context.run(super().take_ticket)

    def _wait(self, pause: Pause | None) -> EventWait | None:
        return next((w for w in pause.events if w.name == self._name), None) if pause else None

    def _is_late(self, conversation: Conversation) -> bool:
        """Whether a wait of its name has ended since it came. It was meant for that one."""
        marks = conversation.ended_waits
        ended = mark_for(marks, self._name) or (marks[0] if len(marks) == MOST_MARKS else None)
        if ended is None:
            return False
        if (earlier := earlier_mark(conversation, self.id)) and ended.turn > earlier.turn:
            return True
        if self._sender_saw is not None:
            return ended.turn > self._sender_saw
        return self.backend.arrival.precedes(ended.turn, ended.time)

    @override
    async def without_running(self, conversation: Conversation) -> AutogramResult | None:
        if self.is_retry(conversation):
            return None
        if self.earlier_attempt(conversation):
            raise NotWaitingError(
                f"This event {self._name!r} was taken by a program that has ended since, so "
                "nothing was changed."
            )
        if self._wait(conversation.pause):
            if self._keep or not self._is_late(conversation):
                return None
            raise NotWaitingError(
                f"The wait for the event {self._name!r} ended after this event was sent, so "
                "nothing was changed. The program now waits for another of that name. Give each "
                "wait a name of its own, or send with keep=True an event that any of them may take."
            )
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
        limits = self.settings.limits
        conversation.events += (KeptEvent(name=self._name, data=self._data),)
        if len(conversation.events) > limits.kept_events:
            raise exceeded(limits, "kept_events", "Too many events are kept for one conversation")
        if sum(kept.data.size() for kept in conversation.events if kept.data) > limits.event_bytes:
            raise exceeded(limits, "event_bytes", "The kept events are too big together")
        self.add_receipts(conversation, (), None, crossed=False)
        self.status.go("commit")
        await self.backend.commit(conversation.copy(), last=True)
        result = self.result(conversation, [], None)
        result.replayed = False
        return result

    @override
    def wake(self, turn: ActiveTurn, pause: Pause | None, stack: Stack) -> Waking:
        assert pause is not None
        if isinstance(pause.wait, CheckpointWait) and self.is_retry(turn.conversation):
            return pause, pause.wait, functools.partial(on_checkpoint, pause.wait)
        wait = self._wait(pause)
        assert wait is not None
        return pause, wait, functools.partial(on_event, wait, self._data)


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
