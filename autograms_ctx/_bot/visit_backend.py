"""The backend of one step of a worker's visit."""

from collections.abc import Callable

from typing_extensions import override

from .._state import Conversation
from ..stores import Record
from .cache import CacheEntry
from .stored import Indexed, StoreBackend


class VisitBackend(StoreBackend):
    """Keeps its lease until a commit names a sender, and leaves the due index to the last step."""

    _is_current = False  # `_read` is what is stored.
    before_last_commit: Callable[[Conversation], None]  # Of each turn.

    @override
    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        if last:
            self.before_last_commit(conversation)
        await super().commit(conversation, last=last)

    @override
    async def begin(self, own_sender: str = "") -> Conversation:
        if self._is_current:
            return await self._working_copy(own_sender)
        conversation = await super().begin(own_sender)
        self._is_current = True
        return conversation

    @override
    def _indexed(self, conversation: Conversation) -> Indexed:
        return Indexed(None, super()._indexed(conversation).events)

    @override
    async def _write(
        self, record: Record, entry: CacheEntry, *, release: bool, is_checkpoint: bool = False
    ) -> None:
        self._is_current, release = False, release and bool(entry.conversation.outbox.sending)
        await super()._write(record, entry, release=release, is_checkpoint=is_checkpoint)
        self._is_current = True

    async def amend(self, conversation: Conversation) -> None:
        """Commit what the visit itself has changed, if anything."""
        if _amendable(conversation) != _amendable(self._read.conversation):
            await self._write(*self._encode(conversation.copy()), release=True)
            conversation.stored_as = self._read.conversation.stored_as

    async def end(self, due: float | None) -> None:
        """End a visit that has left the inbox alone."""
        await self.set_due(due)
        await self.forget_if_new()

    async def settle(self, done: list[str], at: float | None, due: float | None) -> bool:
        return await self._lease.settle(self._cache.needed_for("serve()"), done, at, due)


def _amendable(x: Conversation) -> object:
    """All that a visit changes outside a turn. Any other change comes with a new entry."""
    return x.outbox, x.timer_retry, x.inbox_retry, x.last_failure, len(x.log)
