"""What `PostgresStore` and `RedisStore` share: time-outs, the order of calls, and paged reads."""

import asyncio
import math
import re
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol, TypeVar
from urllib.parse import unquote

from typing_extensions import override

from .._concurrency import PerLoop, current_loop, is_asyncio, start_asyncio_task
from .._errors import StoreError
from ._protocol import Record, Version
from ._shared import BaseStore, turns_known

T = TypeVar("T")

WAIT_SECONDS = 60  # How long a call waits for a silent server.
LEASE_WAIT_SECONDS = 4  # The same, to renew or release. At worst the lease then expires.
# A history is read in pages, as it may be too large for one value, and too slow for one time-out.
# A page ends with the turn record that takes it past this size.
PAGE_BYTES = 8_000_000
_GRACE_SECONDS = 2  # How long a call may go on after its caller was cancelled.
_RECANCEL_SECONDS = 0.25  # How long a cancelled driver may tidy up before it is cancelled again.


class Client(Protocol):
    """A driver's pool of up to `size` connections, which it opens when they are needed."""

    size: int

    async def drop_idle(self) -> None: ...

    async def aclose(self) -> None: ...


class ServerStore(BaseStore):
    """Keeps a client for each event loop, limits each call's time, and hides the URL's password."""

    _failures: tuple[type[Exception], ...]  # The driver's errors, which become `StoreError`.
    _largest_commit: int  # In bytes. Given more, the server would hang up without a reason.

    def __init__(self, url: object, lease_seconds: float) -> None:
        super().__init__(lease_seconds)
        if lease_seconds == math.inf:
            raise ValueError("lease_seconds must be finite, or a dead worker would block for ever.")
        self._secrets = _secrets(url) if isinstance(url, str) else []
        self._queues = PerLoop(lambda: _CallQueue(self._connect()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    @abstractmethod
    def _connect(self) -> Client:
        """Return a new client, for the running event loop."""

    @abstractmethod
    async def _read_page(
        self, id: str, holder: str | None, known: Version | None, *, is_new: bool
    ) -> Record | None:
        """Do what `acquire` does, or `read` if `holder` is None, but return one page of turns."""

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        return await self._read_all_pages(id, holder, known)

    async def read(self, id: str, known: Version | None) -> Record | None:
        return await self._read_all_pages(id, None, known)

    async def _read_all_pages(
        self, id: str, holder: str | None, known: Version | None
    ) -> Record | None:
        """Read page after page, until the turns are complete.

        Within an epoch turns are only ever added, so the pages fit together. If the epoch changes
        between two pages, the read starts over. With a `holder`, each page renews the lease.
        """
        turns: list[str] = []
        while page := await self._read_page(id, holder, known, is_new=not turns):
            skipped = turns_known(page.version, known)
            turns = turns + page.turns if skipped else page.turns
            known = Version(page.version.epoch, skipped + len(page.turns))
            if known == page.version or not page.turns:
                return page._replace(turns=turns)
        return None

    def _encode(self, id: str, state: str, turn: str) -> tuple[bytes, bytes]:
        """Return the records of a commit as bytes, or refuse them if the server would."""
        records = state.encode(), turn.encode()
        if (size := sum(map(len, records))) > self._largest_commit:
            raise StoreError(
                f"{type(self).__name__} takes up to {self._largest_commit:,} bytes in one commit, "
                f"and conversation {id!r} needs {size:,}. Nothing was changed. Save a shorter "
                "history in its place, or delete the conversation."
            )
        return records

    async def _call_server(
        self,
        id: str | None,
        operation: Callable[[Any], Awaitable[T]],
        seconds: float,
        *,
        is_new: bool = False,
    ) -> T:
        """Return `await operation(client)`, and turn any failure into a `StoreError`.

        `is_new` marks a call that starts new work, which lets the turns under way go first.
        """
        name = type(self).__name__
        if not is_asyncio(current_loop()):
            raise StoreError(f"{name} needs asyncio. On trio, use SQLiteStore.")
        try:
            return await self._queues.get().run(id, operation, seconds, is_new=is_new)
        except _NoAnswer:
            cause = f"the server did not answer within {seconds} seconds."
        except self._failures as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
        # Raised outside `except`, so that the driver's error, password and all, is not chained.
        raise StoreError(f"{name}: {cause}")

    @override
    async def aclose(self) -> None:
        if queue := self._queues.pop():
            await queue.aclose()


def _secrets(url: str) -> list[str]:
    """Return the texts to hide in error messages, longest first.

    They are the password, and the pieces that a driver may quote of one that was not escaped.
    """
    found = re.findall(r"://[^:/]*:(.*)@", url)
    found += re.findall(r"password\s*=\s*(.*?)(?=[&\s]\w+\s*=|$)", url)
    pieces = [piece for text in found for piece in re.split(r"\W", text) if len(piece) > 2]
    secrets = {form for text in found + pieces for form in (text, unquote(text), text.lower())}
    return sorted(filter(None, secrets), key=len, reverse=True)


class _NoAnswer(Exception):
    """The server did not answer in the time that it was given."""


class _CallQueue:
    """One event loop's calls to a server: their order, their time-out and their cancellation.

    1. A call first waits for a slot, and there are as many slots as connections. This wait lasts
       for as long as the server keeps answering other calls.
    2. Only a few calls that start new work may wait for a slot at once. So when a crowd arrives, a
       turn that holds a lease can renew it and commit without waiting for all of the crowd.
    3. A driver that is cancelled in mid-call first tidies up with the server, which may be hung. So
       each call runs in a task of its own. A cancelled caller leaves at once, and its call gets
       `_GRACE_SECONDS` to end. Later calls for the same conversation wait for such an *abandoned*
       call, so that a release never overtakes an acquire.
    4. Connections tend to go silent together, as after a failover. So when a call has to be
       stopped, the idle connections are dropped too, or each would cost a time-out of its own.

    It uses asyncio directly, as both drivers do.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(client.size)
        self._new_work = asyncio.Semaphore(client.size)
        self._last_answer = -math.inf
        self._abandoned: dict[asyncio.Task[Any], str | None] = {}  # Each with its conversation.
        self._dropping_idle: asyncio.Task[None] | None = None

    async def run(
        self, id: str | None, call: Callable[[Any], Awaitable[T]], seconds: float, *, is_new: bool
    ) -> T:
        """Return `await call(client)`, or raise `_NoAnswer` after `seconds` of silence.

        `id` is the conversation that the call is about, or None if it is about all of them.
        """
        began = time.monotonic()
        async with self._new_work if is_new else nullcontext():
            await self._slots.acquire()
        if time.monotonic() - max(began, self._last_answer) > seconds:
            self._slots.release()
            raise _NoAnswer
        task = start_asyncio_task(self._in_order(id, call))
        loop = task.get_loop()
        # This is `asyncio.wait` with a time-out, at half the cost.
        woken = loop.create_future()
        timer = loop.call_later(seconds, _wake, woken)
        task.add_done_callback(partial(self._end_call, woken))
        try:
            await woken
        finally:
            timer.cancel()
            if not (task.done() or loop.is_closed()):
                loop.call_later(_GRACE_SECONDS, self._stop, task)
                self._abandoned[task] = id
                task.add_done_callback(self._abandoned.pop)
        if not task.done():
            self._stop(task)
            raise _NoAnswer
        return task.result()

    async def aclose(self) -> None:
        """Close the client once the abandoned calls are over, even if the caller stops waiting."""
        task = _start_quietly(self._in_order(None, lambda client: client.aclose()))
        await asyncio.wait([task])
        task.result()

    def _in_order(
        self, id: str | None, call: Callable[[Any], Awaitable[T]]
    ) -> Coroutine[Any, Any, T]:
        """Return a coroutine that makes `call` once the abandoned calls about `id` are over."""
        earlier = [task for task, other_id in self._abandoned.items() if id in (other_id, None)]

        async def in_order() -> T:
            if earlier:
                await asyncio.wait(earlier)
            if self._dropping_idle and not self._dropping_idle.done():
                await asyncio.wait([self._dropping_idle])
            return await call(self._client)

        return in_order()

    def _end_call(self, woken: asyncio.Future[None], task: asyncio.Task[Any]) -> None:
        if not (task.cancelled() or task.exception()):  # Asking keeps asyncio from logging it.
            self._last_answer = time.monotonic()
        self._slots.release()
        _wake(woken)

    def _stop(self, task: asyncio.Task[Any]) -> None:
        """If the call is still running, cancel it and drop the idle connections."""
        if not task.done():
            _cancel_until_done(task)
            if self._dropping_idle is None or self._dropping_idle.done():
                self._dropping_idle = _start_quietly(self._client.drop_idle())


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


def _start_quietly(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task whose failure asyncio does not log, even if nobody is left to await it."""
    task = start_asyncio_task(work)
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    return task


def _cancel_until_done(task: asyncio.Task[Any]) -> None:
    """Keep cancelling `task`. A second cancellation makes a driver give up its connection."""
    if task.cancel():
        task.get_loop().call_later(_RECANCEL_SECONDS, _cancel_until_done, task)
