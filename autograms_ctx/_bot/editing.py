"""Changes to a stored conversation between two of its turns, such as `save` and `redact`."""

from collections.abc import Callable
from contextlib import suppress

import anyio.lowlevel

from .._errors import FormatError, StaleTurnError, StoreError
from .._state import (
    Conversation,
    Outbox,
    Redaction,
    have_same_content,
    write_inbox_record,
)
from .cache import NO_TURNS
from .news import announce
from .rewinding import Rewind
from .stored import Indexed, Room, StoreBackend


class Editor(StoreBackend):
    """Makes one such change. Like any backend, it must then `leave`."""

    async def save(
        self, conversation: Conversation, expect_turn: int | None, *, overwrite: bool
    ) -> None:
        """Replace the stored conversation, for `bot.save`.

        The idempotency keys stay only if the content is what is stored already. Anything else, such
        as a rollback, gets new keys.
        """
        cached, record = await self._acquire()
        identity, old, max_bytes = "", Indexed(), self._limits.conversation_bytes
        max_apart = self._limits.stored_attachment_bytes
        conversation.end_undo("save")
        if isinstance(conversation.home, tuple) and conversation.home[1] != self.conversation_id:
            # These are for the user of the other conversation.
            conversation.outbox, conversation.is_pushed = Outbox(), False
        try:
            stored = self._read = await self._cache.update(self.conversation_id, cached, record)
            await self._check_turn(expect_turn)
            old, max_bytes = self._indexed(stored.conversation), max(max_bytes, stored.size)
            max_apart = max(max_apart, stored.conversation.log.bytes_apart)
            conversation.is_pushed |= stored.conversation.is_pushed
            if conversation.home == self.key:
                conversation.outbox = conversation.outbox.still_in(stored.conversation.outbox)
            if have_same_content(stored.conversation, conversation):
                identity = stored.kept_identity or record.version.epoch
                conversation.undo = stored.conversation.undo
            elif not overwrite:
                await self._check_not_stale(conversation)
        except FormatError:
            # Only an unconditional overwrite may replace a conversation that cannot be read.
            if expect_turn is not None or not overwrite:
                raise
        async with self._updating_indexes(old, self._indexed(conversation)):
            await self._overwrite(
                record.version, conversation, identity, Room(max_bytes, max_apart)
            )

    async def _check_not_stale(self, conversation: Conversation) -> None:
        """Raise `StaleTurnError` if saving `conversation` would undo a commit or a deletion."""
        stored, id = self._read.conversation.stored_as, self.conversation_id
        if not set(stored) <= set(conversation.stored_as):
            raise StaleTurnError(
                f"Conversation {id!r} has a commit that this memory lacks, so nothing was saved. "
                "Load it again and repeat the change, or make the change with "
                "bot.apply(func=...). To discard what is stored, pass overwrite=True."
            )
        if conversation.home == self.key and await self.forget_if_new():
            raise StaleTurnError(
                f"Conversation {id!r} has been deleted since this memory was loaded, so nothing "
                "was saved. To bring it back, pass overwrite=True."
            )

    async def _check_turn(self, expected: int | None) -> None:
        if expected not in (None, moves := self._read.conversation.moves):
            is_absent = await self.forget_if_new()
            raise StaleTurnError(
                f"This memory was meant to replace turn {expected}, and the conversation "
                f"{'is not there' if is_absent else f'is at turn {moves}'}. Nothing was saved. "
                "Load it again, and repeat the change."
            )

    async def redact(self, redaction_for: Callable[[Conversation], Redaction]) -> bool:
        """Redact the conversation and its inbox, and keep its idempotency keys.

        Returns whether there is anything under its id.
        """
        id, holder = self.conversation_id, self._lease.holder
        conversation, letters = await self.begin(), await self.letters()
        if not letters and await self.forget_if_new():
            return False
        log = conversation.log
        await log.read_files([*log.entries_with_files(), *(letter.message for letter in letters)])
        redaction = redaction_for(conversation)
        new = redaction.of(conversation)
        letters = [redaction.letter(letter, log) for letter in letters]
        if letters and self._files:
            for letter in letters:
                letter.message, files = self._files.for_inbox(letter.message, letter.key)
                for key, data in files.items():
                    await self._files.store.write_files(id, holder, {key: data})
            records = {letter.key: write_inbox_record(letter) for letter in letters}
            await self._files.store.rewrite_inbox(id, holder, records)
        await self._overwrite(self._read.version, new, self.identity)
        if self._files:
            with suppress(StoreError):  # Only a crash could have left a name too many in the index.
                await self._files.store.set_events(id, holder, self._indexed(new).events)
        return True

    async def rewind(self, rewind: Rewind) -> None:
        await self._commit(await rewind.of(await self.between_turns()), last=True, is_bounded=False)

    async def between_turns(self) -> Conversation:
        """Read the conversation. One that has not begun is empty, and is not created."""
        conversation = await self.begin()
        await self.forget_if_new()
        return conversation

    async def restart(self) -> None:
        conversation = await self.begin()
        if conversation.pause or conversation.events:
            conversation.restart()
            await self._commit(conversation, last=True, is_bounded=False)
        await self.forget_if_new()

    async def delete(self) -> None:
        await self._lease.acquire(NO_TURNS, anyio.lowlevel.checkpoint)
        await self._lease.delete_conversation()
        self._cache.put(self.conversation_id, None)
        announce(self._cache.store, "commit", self.conversation_id)
