"""What the package `web` needs of a bot, beyond its public methods."""

import anyio

from .._arguments import check_id
from .._history import Attachment
from .._state import Conversation, Letter
from .bot import Autogram
from .cache import NO_TURNS, CacheEntry
from .editing import Editor
from .incoming import Incoming
from .leases import in_time
from .stream import Stream
from .turn import Transaction

_POLL_SECONDS = 1


def failure_text_of(bot: Autogram) -> str:
    return bot._settings.failure_text


class Remote:
    """One stored conversation, for a front end that has a copy of its history.

    A conversation that has not begun is read as an empty one. What is read must not be changed.
    """

    def __init__(self, bot: Autogram, id: str) -> None:
        self.bot, self.id = bot, check_id(id)

    async def read(self) -> CacheEntry:
        reading = self.bot._cache.read(self.id)
        return _or_empty(await in_time(reading, self.bot.limits, writes=False))

    async def read_between_turns(self) -> Conversation:
        """Wait for any running turn first."""
        return await self.bot._change(self.id, Editor.between_turns)

    async def read_after(self, known: CacheEntry) -> CacheEntry:
        """Wait for the next commit, by any worker."""
        if self.bot._cache.message_store is None:  # It has no cheaper way to tell.
            while (entry := await self.read()).version == known.version:
                await anyio.sleep(_POLL_SECONDS)
            return entry
        version = None if known.version == NO_TURNS else known.version
        watch = self.bot._watches.get()
        return _or_empty(await watch.next_version(self.id, version, self.bot.limits))

    def letter(
        self,
        id: str | None,
        text: str,
        files: list[Attachment],
        choice: str | None,
        author: str | None,
    ) -> Letter:
        """Check a message, as `bot.stream` would."""
        return self.bot._letter(text, id, files, author, choice)

    def stream(self, letter: Letter, sender_saw: int | None) -> Stream:
        cause = Incoming([letter], sender_saw=sender_saw)
        return Stream(Transaction(self.bot._settings, self.bot._backend(None, self.id), cause))


def _or_empty(entry: CacheEntry | None) -> CacheEntry:
    return entry or CacheEntry(version=NO_TURNS, conversation=Conversation())
