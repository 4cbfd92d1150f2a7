"""Finds the conversations that are due, runs their turns, and delivers the results.

Invariants

1. The state record is the truth. The store's index only says when to look at it.
2. A claim moves a conversation's entry a little way into the future, and never removes it. So other
   workers leave it alone, and take it up if this one dies.
3. A result leaves the outbox only after `deliver` has returned. No lease is held meanwhile, so
   `deliver` may use the bot.
4. Nothing counts failures. The wait before another try is as long as the conversation is overdue,
   and so doubles each time.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
import anyio.abc

from .._arguments import describe
from .._context import as_memory
from .._conversation import Conversation
from .._logging import logger
from .._program import check_now
from .backends import StoreBackend
from .cache import Cache
from .deadlines import in_time
from .queue import Ticket
from .result import AutogramResult, replay
from .settings import Settings, check_deps_function
from .timer_turn import TimerTurn, is_due
from .transaction import NothingDue

Deliver = Callable[[str, AutogramResult], object]

_AT_ONCE = 100
_POLL_SECONDS = 0.5
_LONGEST_CLAIM = 60.0
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 300.0
_STORE_RETRY_SECONDS = 2


class Timers:
    """One call of `run_due` or `run_timers`."""

    def __init__(
        self, settings: Settings, cache: Cache, deliver: Deliver, deps: Callable[[str], Any] | None
    ) -> None:
        if not callable(deliver):
            raise TypeError(
                f"deliver must be a function of an id and a result, not {describe(deliver)}."
            )
        check_deps_function(deps)
        if cache.index is None:
            raise TypeError(
                f"{type(cache.store).__name__} has no index of deadlines. Use one of the library's "
                "stores, or give yours the methods of stores.DueIndex."
            )
        self._settings, self._cache, self._index = settings, cache, cache.index
        self._deliver, self._deps = deliver, deps
        self._slots = anyio.Semaphore(_AT_ONCE)
        self._under_way: set[str] = set()
        self._served = 0

    async def run_due(self) -> int:
        """Serve each conversation that is due now, once, even if that makes it due again."""
        now, seen, again = self._now(), set[str](), set[str]()
        failure, has_more = None, True
        async with anyio.create_task_group() as tasks:
            while has_more:
                try:
                    ids, has_more = await self._claim(now)
                except Exception as error:  # The turns under way may still finish.
                    failure = error
                    break
                again.update(seen.intersection(ids))
                self._start(tasks, [id for id in ids if id not in seen])
                seen.update(ids)
        if failure:
            raise failure
        for id in again:
            await self._settle(id, [], has_failed=False)
        return self._served

    async def run_forever(self) -> None:
        self._now()  # A clock that cannot work is the caller's mistake, and no passing failure.
        async with anyio.create_task_group() as tasks:
            while True:
                try:
                    ids, has_more = await self._claim(None)
                except Exception:
                    logger.exception("Could not look for conversations that are due.")
                    await anyio.sleep(_STORE_RETRY_SECONDS)
                    continue
                self._start(tasks, [id for id in ids if id not in self._under_way])
                await anyio.sleep(0 if has_more else _POLL_SECONDS)

    def _now(self) -> float:
        return check_now(self._settings.clock())

    async def _claim(self, due_by: float | None) -> tuple[list[str], bool]:
        """As many as there is room for, once there is any; and whether more may be due."""
        await self._slots.acquire()
        self._slots.release()
        room, now = self._slots.value, self._now()
        due_by = now if due_by is None else due_by
        until = max(now, due_by) + min(self._cache.store.lease_seconds, _LONGEST_CLAIM)
        claim = self._index.claim_due(due_by, until, room)
        ids = await in_time(claim, self._settings.limits, writes=False)
        return ids, len(ids) == room

    def _start(self, tasks: anyio.abc.TaskGroup, ids: list[str]) -> None:
        for id in ids:
            self._slots.acquire_nowait()
            self._under_way.add(id)
            tasks.start_soon(self._serve, id)

    async def _serve(self, id: str) -> None:
        fresh, delivered, failures = None, list[str](), list[BaseException]()
        with _logged(failures, "The timer of conversation %r failed. It will be tried again.", id):
            fresh = await self._fire(id)
        with _logged(failures, "A delivery to conversation %r failed. It will be tried again.", id):
            await self._deliver_all(id, fresh, delivered)
        self._served += bool(fresh or delivered)
        self._under_way.discard(id)  # Any claim until now is made good by the next line.
        await self._settle(id, delivered, has_failed=bool(failures))
        self._slots.release()

    def _backend(self, id: str) -> StoreBackend:
        return StoreBackend(self._cache, id, self._settings.limits)

    async def _load(self, id: str) -> Conversation:
        found = await in_time(self._cache.load(id), self._settings.limits, writes=False)
        return found or Conversation()

    async def _fire(self, id: str) -> AutogramResult | None:
        if is_due(await self._load(id), self._now()):
            deps = self._deps and await self._call(self._deps, id)
            with suppress(NothingDue):
                turn = TimerTurn(self._settings, self._backend(id), deps, has_caller=False)
                return await turn.run()
        return None

    async def _deliver_all(self, id: str, fresh: AutogramResult | None, done: list[str]) -> None:
        conversation = await self._load(id)
        for receipt in conversation.deliveries():
            copy = conversation.copy()
            copy.outbox = ()  # Or saving it under another id would deliver the result there too.
            result = replay(receipt, conversation.log, as_memory(copy), receipt.message_id)
            if fresh and fresh.message_id == receipt.message_id:
                result.func_return, result.replayed = fresh.func_return, False
                result.usage = fresh.usage
            await self._call(self._deliver, id, result)
            done.append(receipt.message_id)

    async def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        with anyio.fail_after(self._settings.limits.turn_seconds):
            result = function(*arguments)
            return await result if inspect.isawaitable(result) else result

    async def _settle(self, id: str, delivered: list[str], *, has_failed: bool) -> None:
        """Empty the outbox of what was delivered, and say in the index when to look again."""

        def when(conversation: Conversation | None) -> float | None:
            now = self._now()
            if conversation is None:  # It cannot be read.
                return now + _LONGEST_RETRY
            due, pause = conversation.due, conversation.pause
            if due is None or due > now or not has_failed:
                return due
            retry = now + min(max(now - due, _FIRST_RETRY), _LONGEST_RETRY)
            deadline = pause.deadline if pause else None
            return deadline if deadline is not None and now < deadline < retry else retry

        backend, limits = self._backend(id), self._settings.limits
        with _logged([], "Conversation %r will be looked at again, as this failed.", id):
            async with Ticket(backend, limits):
                await in_time(backend.settle(delivered, when), limits, writes=True)


@contextmanager
def _logged(failures: list[BaseException], message: str, id: str) -> Iterator[None]:
    """Log a failure, and go on. To await a task that was cancelled is one, unless we are too."""
    try:
        yield
    except (Exception, anyio.get_cancelled_exc_class()) as error:
        if not isinstance(error, Exception) and anyio.current_effective_deadline() == -math.inf:
            raise
        logger.exception(message, id)
        failures.append(error)
