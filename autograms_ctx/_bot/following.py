"""`bot.follow`: a conversation's messages, each as it is committed by any worker.

However many followers wait in one event loop, one of them at a time polls the store for all.
"""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import anyio

from .._concurrency import PerLoop, Signal
from .._errors import AutogramsError, StaleTurnError, logger
from .._history import Log, Message, message_with, messages_after
from .._limits import Limits
from ..stores import Version
from .cache import Cache, CacheEntry
from .leases import in_time
from .news import News, listening

_POLL_SECONDS = 0.25


@dataclass(slots=True, eq=False)
class _Waiter:
    version: Version | None  # What it knows of. None if the conversation is absent.
    has_news: bool = False
    signal: Signal = field(default_factory=Signal)


class Watch:
    """The followers of one store in one event loop that have nothing left to give."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._waiters: dict[str, set[_Waiter]] = {}
        self._poller: _Waiter | None = None
        self._next_poll = 0.0
        self._written: set[str] = set()  # The ids that this process has written to since then.

    async def next_version(
        self, id: str, known: Version | None, limits: Limits
    ) -> CacheEntry | None:
        """Wait until the conversation is no longer at `known`, and return it."""
        waiter, cached = _Waiter(known), self.cache.get(id)
        if cached and cached.version != known:  # It was written while nobody waited.
            return await in_time(self.cache.read(id), limits, writes=False)
        self._waiters.setdefault(id, set()).add(waiter)
        try:
            while not waiter.has_news:
                if self._poller:
                    await waiter.signal.wait()
                    waiter.signal = Signal()
                else:
                    await self._poll_for_all(waiter, limits)
        finally:
            self._waiters[id].discard(waiter)
            if not self._waiters[id]:
                del self._waiters[id]
            if not self._poller and self._waiters:  # Another has to take over.
                next(iter(next(iter(self._waiters.values())))).signal.set()
        cached = self.cache.get(id)
        if cached and cached.version == waiter.version:
            return cached
        return await in_time(self.cache.read(id), limits, writes=False)

    async def _poll_for_all(self, own: _Waiter, limits: Limits) -> None:
        """Until there is news for `own`."""
        self._poller = own
        try:
            with listening(self.cache.store, self._hear):
                while not own.has_news:
                    own.signal = Signal()
                    if not self._written:
                        with anyio.move_on_after(self._next_poll - anyio.current_time()):
                            await own.signal.wait()
                    await self._poll(limits)
        finally:
            self._poller = None

    def _hear(self, news: News, id: str) -> None:
        if news == "commit" and id in self._waiters and (poller := self._poller):
            self._written.add(id)
            poller.signal.set()

    async def _poll(self, limits: Limits) -> None:
        ids, self._written = self._written, set()
        if anyio.current_time() >= self._next_poll:
            ids, self._next_poll = set(self._waiters), anyio.current_time() + _POLL_SECONDS
        waiters = {id: list(self._waiters.get(id, ())) for id in ids}
        try:
            store = self.cache.needed_for("follow()")
            versions = await in_time(store.versions(ids), limits, writes=False) if ids else {}
        except AutogramsError as error:
            logger.warning("Could not look for new messages to follow. %s", error)
            self._next_poll = anyio.current_time() + 8 * _POLL_SECONDS
            return
        for id in ids:
            version = versions.get(id)
            behind = [x for x in waiters[id] if x.version != version and not x.has_news]
            cached = self.cache.get(id)
            if len(behind) > 1 and not (cached and cached.version == version):
                with suppress(AutogramsError):  # Each follower then gets the error for itself.
                    entry = await in_time(self.cache.read(id), limits, writes=False)
                    version = entry.version if entry else None
            for waiter in behind:
                waiter.version, waiter.has_news = version, True
                waiter.signal.set()


class Follower:
    """The iterator of `bot.follow`. Unlike a generator, it need not be closed if left early."""

    def __init__(self, watches: PerLoop[Watch], limits: Limits, id: str, after: str | None) -> None:
        self._watches, self._limits, self._id, self._after = watches, limits, id, after
        self._has_begun = self._has_ended = False
        self._is_early = False  # The message `after` has yet to be answered.
        self._version: Version | None = None
        self._last: Message | None = None  # The newest that it has found.
        self._log = Log()
        self._ready: deque[Message] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        while not self._ready:
            if self._has_ended:
                raise StopAsyncIteration
            watch = self._watches.get()
            if self._has_begun:
                self._take(await watch.next_version(self._id, self._version, self._limits))
            else:
                self._take(await in_time(self._begin(watch.cache), self._limits, writes=False))
        message = self._ready[0]
        if message.attachments:
            files = [await self._log.read(file) for file in message.attachments]
            message = replace(message, attachments=tuple(files))
        self._ready.popleft()  # Only now, so that a cancellation loses nothing.
        return message

    async def _begin(self, cache: Cache) -> CacheEntry | None:
        """Read the inbox first, as `after` may name a message that is on its way from there."""
        if self._after is not None:
            letters = await cache.letters(self._id)
            self._is_early = any(letter.message.id == self._after for letter in letters)
        return await cache.read(self._id)

    def _take(self, entry: CacheEntry | None) -> None:
        if entry is None and self._version:
            self._has_ended = True
            return
        log = self._log = entry.conversation.log if entry else Log()
        self._is_early = self._is_early and not log.receipt(self._after or "", "message")
        if not self._is_early:
            if entry and self._version and entry.version.epoch != self._version.epoch:
                self._check_continues(log)
            self._ready += messages_after(log, self._after)
        self._version, self._has_begun = entry.version if entry else None, True
        if self._ready:
            self._last, self._after = self._ready[-1], self._ready[-1].id

    def _check_continues(self, log: Log) -> None:
        """The conversation has been written anew. After `redact` it has the same messages."""
        if self._after is None:
            return
        known = message_with(log, self._after)
        if known is None or (self._last and known.time != self._last.time):
            raise StaleTurnError(
                f"Conversation {self._id!r} has been replaced by one that lacks the last message "
                "that was followed. Follow it again from its start."
            )
