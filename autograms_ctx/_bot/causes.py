"""Why a turn runs: a message, an event, a deadline, or a function given to `apply(func=)`.

`Transaction` takes the same steps for all of them. A cause holds the checked arguments of the call,
and answers the questions on which turns differ: whether the program has to run at all, and what the
paused await is then given. The cause for a user's message is in `incoming.py`.
"""

import contextvars
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, NamedTuple

from typing_extensions import override

from .._arguments import check_flag, check_id
from .._context import ActiveTurn, frame_var
from .._errors import ConflictError, LimitError, NotWaitingError, logger
from .._history import (
    Entry,
    Message,
)
from .._limits import Limits, exceeded
from .._observing import TurnObservers
from .._pausing import Saved, write_data
from .._program import Waking, check_callable, digest, digest_values
from .._state import (
    CheckpointWait,
    Conversation,
    Delivery,
    EventWait,
    Failure,
    Pause,
    Stack,
    TurnId,
    TurnKind,
    Wait,
)
from .backends import Backend
from .failures import Rollback
from .queue import Ticket, held_ticket


class Shortcut(NamedTuple):
    """The answer of a turn for which the program does not run."""

    said: list[Message]
    data: Saved | None
    has_changes: bool = False  # To the conversation, which must then be committed.


class NothingDue(Exception):
    """No deadline is to fire: none has passed, or a message that came in time has yet to run."""


class Cause:
    """What the causes share. Each object serves one turn."""

    kind: ClassVar[TurnKind]
    text = ""  # The user's.
    has_caller = True  # Someone waits for the result.
    expect_turn: int | None = None
    id: TurnId | None = None  # If the caller gave a `message_id`.
    arrived: float | None = None  # On the bot's clock. A deadline that had passed by then is first.

    def __init__(self, deps: object, message_id: str | None = None) -> None:
        self.deps = deps
        self.message_id = None if message_id is None else check_id(message_id, "message_id")

    def take_ticket(self, backend: Backend, limits: Limits) -> Ticket:
        """Take a place in the conversation's queue."""
        return Ticket(backend, limits)

    async def start_from(self, stored: Conversation) -> Conversation:
        """The turn's working copy."""
        return stored

    async def shortcut(self, conversation: Conversation, backend: Backend) -> Shortcut | None:
        """The answer, if the program need not run. Raises if the turn is refused."""
        return None

    def seen_turn(self, conversation: Conversation, backend: Backend) -> int:
        """The last move that the sender knew of."""
        return conversation.moves

    def new_entries(self, conversation: Conversation) -> list[Entry]:
        """What the turn is sure to add to the log. If that is too much, it is refused at once."""
        return []

    def wake(
        self, turn: ActiveTurn, pause: Pause | None, stack: Stack, rollback: Rollback
    ) -> Waking | None:
        """Record what has come, and say how the program goes on. None starts it from its top."""
        return None

    @property
    def ids(self) -> tuple[TurnId, ...]:
        """The ids that get a receipt, once `wake` has run."""
        return (self.id,) if self.id else ()

    def after_run(self, turn: ActiveTurn, answered: Iterable[TurnId]) -> None:
        """Make any last change to the conversation before the commit."""
        if turn.is_pushed:  # Then a timer's result is in the outbox as messages.
            _drop_results(turn.conversation, answered)

    # What the conversation knows of earlier attempts with the same `message_id`.

    def earlier_attempt(self, conversation: Conversation) -> TurnId | None:
        """The id, if a failed attempt has left its message or event in the conversation."""
        return self.id and conversation.unfinished.find(self.id.message_id, self.kind)

    def is_retry(self, conversation: Conversation) -> bool:
        """Whether a failed attempt has taken the program as far as a checkpoint."""
        return bool((earlier := self.earlier_attempt(conversation)) and earlier.is_taken)

    def seen_at_first_attempt(self, conversation: Conversation) -> int | None:
        """If an attempt has lately failed, the last move that the sender knew of then."""
        note = self.id and conversation.failed_ids.get(self.id.key)
        return note.turn if note else None


def _drop_results(conversation: Conversation, ids: Iterable[TurnId]) -> None:
    if timers := [id.message_id for id in ids if id.kind in ("timer", "")]:
        conversation.outbox = conversation.outbox.without(timers)


class Event(Cause):
    """An event from `send_event`. It ends the wait for its name, or is kept, or is refused."""

    kind = "event"

    def __init__(
        self,
        name: str,
        data: object,
        limits: Limits,
        *,
        deps: object,
        message_id: str | None,
        keep: bool,
        now: float,
    ) -> None:
        super().__init__(deps, message_id)
        self.arrived = now
        self.name = check_id(name, "The name of an event")
        self._limits, self._keep = limits, check_flag(keep, "keep")
        self._data = write_data(data, limits, "event_bytes", "The event's data")
        self._sender_saw: int | None = None  # If the program started the sender: at which move.
        if self.message_id:
            try:
                content = digest_values((data,), limits)
            except ValueError:  # The data contains itself.
                content = digest(self._data.text() if self._data else "")
            self.id = TurnId(f"event {self.name!r} {self.message_id}", self.kind, content[:16])

    @override
    def take_ticket(self, backend: Backend, limits: Limits) -> Ticket:
        """A task that a turn has started may send an event before the turn ends. It then queues.

        Any other call from such a task counts as part of the turn, which cannot wait for itself.
        """
        frame = frame_var.get()
        turn = frame and frame.session.turn
        if turn and not turn.status.is_over and turn.run.is_current():
            return Ticket(backend, limits)
        if turn and turn.conversation_id and turn.conversation_id == backend.conversation_id:
            self._sender_saw = turn.conversation.moves + (not turn.status.is_over)
        context = contextvars.copy_context()
        context.run(held_ticket.set, None)
        return context.run(Ticket, backend, limits)

    @override
    async def shortcut(self, conversation: Conversation, backend: Backend) -> Shortcut | None:
        if self.is_retry(conversation):
            return None
        if self.earlier_attempt(conversation):
            raise NotWaitingError(
                f"This event {self.name!r} was taken by a program that has ended since, so "
                "nothing was changed."
            )
        if self._wait(conversation.pause):
            if self._keep or not self._is_late(conversation, backend):
                return None
            raise NotWaitingError(
                f"The wait for the event {self.name!r} ended after this event was sent, so "
                "nothing was changed. The program now waits for another of that name. Give each "
                "wait a name of its own, or send with keep=True an event that any of them may take."
            )
        id = backend.conversation_id
        if await backend.forget_if_new():
            raise NotWaitingError(f"There is no conversation {id!r}, so the event was not taken.")
        if not self._keep:
            raise NotWaitingError(
                f"{f'Conversation {id!r}' if id else 'The conversation'} is not waiting for the "
                f"event {self.name!r}, so nothing was changed: {_doing(conversation.pause)}."
            )
        self._keep_for_later(conversation)
        return Shortcut([], None, has_changes=True)

    @override
    def wake(
        self, turn: ActiveTurn, pause: Pause | None, stack: Stack, rollback: Rollback
    ) -> Waking:
        assert pause is not None
        if isinstance(pause.wait, CheckpointWait) and self.is_retry(turn.conversation):
            return Waking.by_retry(pause)
        wait = self._wait(pause)
        assert wait is not None
        return Waking.by_event(pause, wait, self._data)

    def _wait(self, pause: Pause | None) -> EventWait | None:
        return next((w for w in pause.events if w.name == self.name), None) if pause else None

    def _is_late(self, conversation: Conversation, backend: Backend) -> bool:
        """Whether a wait for this name has ended since the event was sent: it was for that."""
        ended = conversation.ended_waits.get_or_oldest(self.name)
        if ended is None:
            return False
        earlier = self.seen_at_first_attempt(conversation)
        if earlier is not None and ended.turn > earlier:
            return True
        if self._sender_saw is not None:
            return ended.turn > self._sender_saw
        return backend.arrival.precedes(ended.turn, ended.time)

    def _keep_for_later(self, conversation: Conversation) -> None:
        limits = self._limits
        conversation.keep_event(self.name, self._data)
        if len(conversation.events) > limits.kept_events:
            raise exceeded(limits, "kept_events", "Too many events are kept for one conversation")
        if sum(kept.data.size() for kept in conversation.events if kept.data) > limits.event_bytes:
            raise exceeded(limits, "event_bytes", "The kept events are too big together")


def _doing(pause: Pause | None) -> str:
    """For the error of an event that is not awaited: what the program does, and what to do."""
    if pause is None:
        doing = "its program is not paused"
    elif pause.events or not isinstance(pause.wait, CheckpointWait):
        doing = f"it waits for {(pause.events[0] if pause.events else pause.wait).description}"
    else:
        return (
            "a turn has failed after a checkpoint. It goes on with any message, even an empty one, "
            "or with a repeat of its message_id"
        )
    return f"{doing}. Drop an event that is too late, and send one that is early with keep=True"


class Deadline(Cause):
    """A deadline that has passed. It ends its wait.

    `found_by` says who has begun the turn: the caller of `bot.wake`, a worker, or another turn that
    found the deadline overdue. It `is_served` if that is within `serve`, which has seen the inbox.
    """

    kind = "timer"

    def __init__(
        self,
        clock: Callable[[], float],
        deps: object,
        found_by: Literal["wake", "timers", "turn"],
        *,
        is_served: bool = False,
    ) -> None:
        super().__init__(deps)
        self._clock, self.found_by, self._is_served = clock, found_by, is_served
        self._new_ids: tuple[TurnId, ...] = ()

    @property
    @override
    def ids(self) -> tuple[TurnId, ...]:
        return self._new_ids

    @override
    async def shortcut(self, conversation: Conversation, backend: Backend) -> None:
        self._now = self._clock()
        if self.found_by == "timers":  # They also keep to the delay after a failure.
            is_due = conversation.is_timer_due(self._now) and not conversation.outbox.sending
        else:
            is_due = bool(conversation.unfinished_timer or self._overdue(conversation.pause))
        if not is_due:
            await backend.forget_if_new()
            raise NothingDue
        if self._is_served or not await self._has_earlier_letter(conversation, backend):
            return
        why = (
            f"The deadline of conversation {backend.conversation_id!r} has passed, but waits for a "
            "message that was submitted before it. Check that a worker runs bot.serve()."
        )
        if self.found_by == "turn":
            raise ConflictError(f"{why} Nothing was changed, so try again shortly.")
        logger.warning("%s", why)
        raise NothingDue

    async def _has_earlier_letter(self, conversation: Conversation, backend: Backend) -> bool:
        wait = None if conversation.unfinished_timer else self._overdue(conversation.pause)
        return wait is not None and any(
            not (letter.is_after(wait.deadline) or conversation.has_answered(letter))
            for letter in await backend.letters()
        )

    @override
    def wake(
        self, turn: ActiveTurn, pause: Pause | None, stack: Stack, rollback: Rollback
    ) -> Waking:
        assert pause is not None
        conversation = turn.conversation
        if unfinished := conversation.unfinished_timer:
            self.message_id = unfinished.message_id
            return Waking.by_retry(pause)
        wait = self._overdue(pause)
        assert wait is not None and wait.deadline is not None
        id = self.message_id = f"timer-{digest(turn.identity, str(conversation.moves))}"
        self._new_ids = (TurnId(id, self.kind, ""),)
        conversation.outbox = conversation.outbox.adding(Delivery(message_id=id, due=wait.deadline))
        return Waking.by_deadline(pause, wait)

    @override
    def after_run(self, turn: ActiveTurn, answered: Iterable[TurnId]) -> None:
        conversation = turn.conversation
        # Otherwise the result stays in the outbox, for `deliver` or the next message's reply.
        if turn.is_pushed or self._is_served or self.found_by == "wake":
            _drop_results(conversation, answered)
        elif (excess := len(conversation.outbox.items) - turn.limits.outbox) > 0:
            self._make_room(turn, excess)

    def _overdue(self, pause: Pause | None) -> Wait | None:
        waits = pause.waits if pause else ()
        return next((w for w in waits if w.deadline is not None and w.deadline <= self._now), None)

    def _make_room(self, turn: ActiveTurn, count: int) -> None:
        """Make room in the outbox. Results that say nothing go first, and then the oldest."""
        conversation = turn.conversation
        items = (item for item in conversation.outbox.items if not item.sender)
        waiting = filter(None, map(conversation.receipt_of, items))
        ids = [x.message_id for x in sorted(waiting, key=lambda x: bool(x.said))[:count]]
        if not ids:
            return
        if not conversation.outbox.retry:  # Otherwise `last_failure` has the real cause already.
            error = LimitError.__name__
            conversation.last_failure = Failure(time=self._now, kind="delivery", error=error)
        conversation.outbox = conversation.outbox.without(ids)
        logger.warning(
            "Conversation %r has more undelivered results than Limits.outbox. "
            "These stay in its history, and will not be delivered: %s",
            turn.conversation_id,
            ids,
        )


class SideCall(Cause):
    """A function that runs beside the program, which stays where it is."""

    kind = "side"

    def __init__(
        self,
        function: Callable[[], Any],
        *,
        deps: object,
        message_id: str | None,
        expect_turn: int | None,
    ) -> None:
        check_callable(function, "func")
        super().__init__(deps, message_id)
        self.function, self.expect_turn = function, expect_turn
        if self.message_id:
            self.id = TurnId(
                self.message_id, self.kind, digest(TurnObservers.name_of(function))[:16]
            )
