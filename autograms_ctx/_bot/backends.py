"""Where a conversation lives between turns: in the caller's `MemoryObject`, or in a store.

A turn sees either place as a `Backend`. Only `Backend.commit` changes a conversation. The backend
for a store is in `stored.py`.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from typing_extensions import override

from .._context import MemoryObject, conversation_of
from .._errors import ConflictError, LimitError
from .._history import (
    Entry,
)
from .._state import (
    Conversation,
    Letter,
)


@dataclass(slots=True)
class _Sighting:
    """A conversation's committed counts at one moment. They are None until they have been read."""

    moves: int | None = None
    seen_turn: int | None = None


class Arrival:
    """What the sender of a message or an event could have known of the conversation.

    A turn may wait before it runs, and the program may move meanwhile. Either of two things shows
    that a move came after the turn's arrival:

    1. The move had not been made when the turn first read the conversation. A turn that queues
       behind another in this process uses that turn's latest reading.
    2. The time of the move lies between the arrival and now. That covers a store that was slow to
       answer the first read. Any other time proves nothing, so workers' clocks need not agree.
    """

    def __init__(self) -> None:
        self._time = time.time()
        self._first = self._latest = _Sighting()

    def queue_behind(self, running: "Arrival") -> None:
        self._first = running._latest

    def look_at(self, conversation: Conversation) -> None:
        """Note the conversation as it has just been read."""
        for sighting in self._first, self._latest:
            if sighting.moves is None:
                sighting.moves, sighting.seen_turn = conversation.moves, conversation.seen_turn
        self._latest = _Sighting(conversation.moves, conversation.seen_turn)

    def precedes(self, move: int, at: float) -> bool:
        """Whether the turn arrived before the move of that number, which was made at that time."""
        return move > (self._first.moves or 0) or self._time < at <= time.time()

    def crosses(self, conversation: Conversation) -> bool:
        """Whether the message was sent before its sender could see what the last move said."""
        seen = min(self._first.seen_turn or 0, conversation.seen_turn)
        return seen < conversation.moves or self.precedes(conversation.moves, conversation.moved_at)


class Backend(ABC):
    """One turn's access to one conversation. However the turn ends, it must call `leave`."""

    key: Hashable  # Equal for all backends of one conversation in this process. It names the queue.
    conversation_id: str | None = None
    keeps_deadlines = True  # False for a store that has no due index.
    identity: str  # The random part of the conversation's idempotency keys. `begin` sets it.
    arrival: Arrival

    @abstractmethod
    async def begin(self) -> Conversation:
        """Return a working copy of the conversation, for the turn to change."""

    @abstractmethod
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        """Keep `conversation`, which nobody may change afterwards.

        `last` is false for a checkpoint, after which the turn goes on.
        """

    async def commit_failure(self, conversation: Conversation) -> None:
        """Make the last commit of a turn that has failed."""
        await self.commit(conversation, last=True)

    @abstractmethod
    def memory_for_caller(self, conversation: Conversation) -> MemoryObject:
        """Return the memory that the caller gets from a turn with this working copy."""

    def lack_of_room(self, entries: Sequence[Entry]) -> LimitError | None:
        """The error, if committing `entries` is sure to make the conversation too large."""
        return None

    async def letters(self) -> list[Letter]:
        """Read the conversation's inbox."""
        return []

    async def forget_if_new(self) -> bool:
        """Return whether `begin` found no conversation, and if so undo what `begin` created.

        A store creates an empty row when the lease of an unknown id is taken.
        """
        return False

    async def leave(self) -> None:  # noqa: B027
        """Give up the lease, if one is still held."""

    def abandon(self) -> None:  # noqa: B027
        """Note that the turn will never go on. Any event loop may then call `leave` for it."""


class ObjectBackend(Backend):
    """The caller's `MemoryObject`. A commit changes it in place, unless other code has done so."""

    def __init__(self, memory: MemoryObject) -> None:
        self._memory, self.conversation = memory, conversation_of(memory, "memory_object")
        self.key, self.arrival = id(self.conversation), Arrival()

    @override
    async def begin(self) -> Conversation:
        self.identity = self.conversation.identity()
        self._read = self.conversation.snapshot()
        conversation = self.conversation.copy(self._read[0])
        # If the memory was loaded from a store during a delivery, it will never hear the outcome.
        conversation.outbox = conversation.outbox.without_sender()
        self.arrival.look_at(conversation)
        return conversation

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        if self.conversation.differs(self._read):
            raise ConflictError(
                "The memory was changed from outside while a turn ran on it, so the turn was not "
                "kept. Inside a program use get_memory(); outside, use bot.reply() or bot.apply()."
            )
        self.conversation.update_from(conversation)
        if not last:
            self._read = self.conversation.snapshot()

    @override
    def memory_for_caller(self, conversation: Conversation) -> MemoryObject:
        return self._memory
