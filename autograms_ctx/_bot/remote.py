"""What the package `web` needs of a bot, beyond its public methods."""

import anyio

from .._arguments import check_id
from .._state import Conversation, Letter
from .bot import Autogram
from .cache import NO_TURNS, CacheEntry
from .editing import Editor
from .incoming import Incoming
from .leases import in_time
from .rewinding import Redo, Rewind
from .stream import Stream
from .turn import Transaction

_POLL_SECONDS = 1


class Remote:
    """One stored conversation, for a front end that has a copy of its history.

    A conversation that has not begun is read as an empty one. What is read must not be changed.
    """

    def __init__(self, bot: Autogram, id: str) -> None:
        self.bot, self.id = bot, check_id(id)
        self.failure_text, self.now = bot._settings.failure_text, bot._settings.now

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

    def stream(self, letter: Letter, sender_saw: int | None) -> Stream:
        return self._stream(Incoming([letter], sender_saw=sender_saw))

    def stream_in_place_of(self, message_id: str, letter: Letter, expect_turn: int) -> Stream:
        """Rewind to before that message, and answer `letter`, in one transaction."""
        rewind = Rewind(self.bot._settings, self.bot._cache, self.id, message_id, expect_turn)
        return self._stream(Redo(letter, rewind))

    def _stream(self, cause: Incoming) -> Stream:
        return Stream(Transaction(self.bot._settings, self.bot._backend(None, self.id), cause))


def stop_unless_it_has_acted(stream: Stream) -> None:
    """Like `stream.stop()`. But once a tool has had an effect, the model may still tell of it."""
    status = stream._transaction.status
    status.starts_tools = False
    if not status.has_run_tool:
        stream.stop()


def _or_empty(entry: CacheEntry | None) -> CacheEntry:
    return entry or CacheEntry(version=NO_TURNS, conversation=Conversation())
