"""`Autogram`, which answers messages by running a program."""

import copy
import dataclasses
from collections.abc import Callable, Coroutine, Mapping
from types import EllipsisType
from typing import Any, Generic, Literal, Self, TypeVar

from .._arguments import check_id, describe
from .._context import MemoryObject, as_memory, conversation_of, frame_var
from .._limits import Limits
from .._prompting import Model, check_model
from ..stores import InMemoryStore, Store
from .backends import Backend, ObjectBackend, StoreBackend
from .cache import Cache
from .deadlines import in_time
from .message_turn import MessageTurn
from .queue import Ticket, waits_for_itself
from .result import AutogramResult
from .root import Root
from .settings import Settings, TurnRequest
from .side_turn import SideTurn
from .stream import Stream

T = TypeVar("T")


class _Readable(Generic[T]):
    """Like a property, but a subclass may keep something of its own under the same name."""

    def __init__(self, read: Callable[[Any], T]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, bot: object, cls: type | None = None) -> T:
        return self._read(bot) if bot is not None else self  # type: ignore[return-value]


class Autogram:
    """Runs `root_function`, which takes no arguments, once for each message or on from its pause.

    Each turn is a transaction, and turns of one conversation run one at a time. `system_prompt`
    and `user_globals` are what a new conversation starts with. If a paused conversation no longer
    fits the code, `on_code_change` says whether to raise `ResumeError` or to restart the program.
    """

    def __init__(
        self,
        root_function: Callable[[], Any],
        *,
        model: Model | None = None,
        store: Store | None = None,
        system_prompt: str = "",
        user_globals: Mapping[str, Any] | None = None,
        on_code_change: Literal["raise", "restart"] = "raise",
        limits: Limits = Limits(),  # noqa: B008  (it is frozen)
    ) -> None:
        check_model(model)
        if on_code_change not in ("raise", "restart"):
            raise ValueError(
                f'on_code_change must be "raise" or "restart", not {on_code_change!r}.'
            )
        start = conversation_of(MemoryObject(system_prompt, user_globals=user_globals), "")
        self._settings = Settings(
            root=Root(root_function),
            model=model,
            limits=_checked_limits(limits),
            restart_on_code_change=on_code_change == "restart",
            system_prompt=start.prompt,
            user_globals=start.current_saved(),
        )
        self._store = _checked_store(store)
        self._cache = Cache(self._store)

    @_Readable
    def root_function(self) -> Callable[[], Any]:
        """The function that it runs."""
        return self._settings.root.function

    @_Readable
    def model(self) -> Model | None:
        """The model that answers the calls which name none."""
        return self._settings.model

    @property
    def store(self) -> Store:
        """Where conversations that have an id are kept."""
        return self._store

    @_Readable
    def limits(self) -> Limits:
        """The bounds on each of its turns."""
        return self._settings.limits

    def replace(
        self,
        *,
        model: Model | EllipsisType | None = ...,
        store: Store | EllipsisType | None = ...,
        limits: Limits | EllipsisType = ...,
    ) -> Self:
        """A bot that is like this one, but for what is given. This one stays as it is.

        None means what it does to the constructor: no model, or a new `InMemoryStore`.
        """
        new = copy.copy(self)
        if model is not ...:
            check_model(model)
            new._settings = dataclasses.replace(new._settings, model=model)
        if limits is not ...:
            new._settings = dataclasses.replace(new._settings, limits=_checked_limits(limits))
        if store is not ...:
            new._store = _checked_store(store)
            new._cache = Cache(new._store)
        return new

    async def reply(
        self,
        user_reply: str | None = "",
        memory_object: MemoryObject | None = None,
        *,
        conversation_id: str | None = None,
        deps: object = None,
        message_id: str | None = None,
        expect_turn: int | None = None,
    ) -> tuple[str, MemoryObject]:
        """Run one turn, and return what the program said and the conversation's memory.

        The turn commits to `memory_object`, or to the store under `conversation_id`; with neither
        it starts an unstored conversation. `deps` is this turn's, for `get_deps`. A
        `message_id` that was answered before gets that answer again. An `expect_turn` other than
        `memory.turn` is a `StaleTurnError`.

        A turn is kept whole or not at all. After a cancellation or a store's failure it may be
        either, so send the message again with the same `message_id`.
        """
        backend = self._backend(memory_object, conversation_id)
        request = TurnRequest(
            user_reply,
            self._settings.limits,
            deps=deps,
            message_id=message_id,
            expect_turn=expect_turn,
        )
        result = await MessageTurn(self._settings, backend, request).run()
        return result.reply, result.memory

    async def apply(
        self,
        user_reply: str | None = "",
        memory_object: MemoryObject | None = None,
        *,
        conversation_id: str | None = None,
        deps: object = None,
        message_id: str | None = None,
        expect_turn: int | None = None,
        func: Callable[[], Any] | None = None,
    ) -> AutogramResult:
        """Like `reply`, with the full result.

        With `func`, run `func()` beside the program instead. It sees the paused prompt and history,
        may say things and change `user_globals`, cannot pause, and does not move the program.
        It has an idempotency key of its own, which is the same again for the same `message_id`.
        """
        backend = self._backend(memory_object, conversation_id)
        request = TurnRequest(
            user_reply,
            self._settings.limits,
            deps=deps,
            message_id=message_id,
            expect_turn=expect_turn,
        )
        if func is None:
            return await MessageTurn(self._settings, backend, request).run()
        return await SideTurn(self._settings, backend, request, func).run()

    def stream(
        self,
        user_reply: str | None = "",
        memory_object: MemoryObject | None = None,
        *,
        conversation_id: str | None = None,
        deps: object = None,
        message_id: str | None = None,
        expect_turn: int | None = None,
    ) -> Stream:
        """Like `reply`, in chunks: `async with bot.stream(...) as chunks`, then `async for`."""
        backend = self._backend(memory_object, conversation_id)
        request = TurnRequest(
            user_reply,
            self._settings.limits,
            deps=deps,
            message_id=message_id,
            expect_turn=expect_turn,
        )
        return Stream(MessageTurn(self._settings, backend, request))

    async def load(self, conversation_id: str) -> MemoryObject | None:
        """A copy of the conversation as last committed, or None. It waits for no turn."""
        conversation = await in_time(
            self._cache.load(check_id(conversation_id)), self._settings.limits, writes=False
        )
        return as_memory(conversation.copy()) if conversation else None

    async def save(self, conversation_id: str, memory: MemoryObject) -> None:
        """Make the stored conversation a copy of `memory`, replacing whatever is there.

        To change a conversation that is in use, prefer `apply(func=...)`, which loses no turn.
        The conversation gets new idempotency keys, unless `memory` is just what is stored.
        """
        conversation = conversation_of(memory, "memory")
        conversation = conversation.copy(conversation.current_saved())
        await self._change(conversation_id, lambda backend: backend.save(conversation))

    async def restart(self, conversation_id: str) -> None:
        """Drop the paused program, if there is one. History and `user_globals` are kept."""
        await self._change(conversation_id, StoreBackend.restart)

    async def delete(self, conversation_id: str) -> None:
        """Remove the conversation, once its running and waiting turns are done."""
        await self._change(conversation_id, StoreBackend.delete)

    async def _change(
        self, conversation_id: str, change: Callable[[StoreBackend], Coroutine[Any, Any, None]]
    ) -> None:
        """Work on a stored conversation between two of its turns."""
        backend = StoreBackend(self._cache, check_id(conversation_id), self._settings.limits)
        async with Ticket(backend, self._settings.limits):
            await in_time(change(backend), self._settings.limits, writes=True)

    def _backend(self, memory: MemoryObject | None, conversation_id: str | None) -> Backend:
        if conversation_id is not None:
            if memory is not None:
                raise TypeError(
                    "Give memory_object or conversation_id, not both. "
                    "To store a memory, use `await bot.save(id, memory)`."
                )
            return StoreBackend(self._cache, check_id(conversation_id), self._settings.limits)
        if isinstance(memory, str):
            raise TypeError(f"To name a stored conversation, write conversation_id={memory!r}.")
        backend = ObjectBackend(MemoryObject() if memory is None else memory)
        frame = frame_var.get()
        turn = frame.session.turn if frame else None
        if turn and not turn.status.is_over and turn.conversation is backend.conversation:
            raise waits_for_itself()
        return backend


def _checked_store(store: Store | None) -> Store:
    if store is None:
        return InMemoryStore()
    needed = ("acquire", "commit", "lease_seconds")  # By every turn. A pool too has `acquire`.
    if isinstance(store, type) or not all(hasattr(store, name) for name in needed):
        # Only the class is named, as a URL or a pool may show a password.
        what = f"the class {store.__name__}" if isinstance(store, type) else type(store).__name__
        raise TypeError(
            f"store must be a Store, with {', '.join(needed)} and the rest, not {what}. Make one "
            "from autograms_ctx.stores, such as SQLiteStore(path) or PostgresStore(url_or_pool)."
        )
    return store


def _checked_limits(limits: Limits) -> Limits:
    if not isinstance(limits, Limits):
        raise TypeError(f"limits must be a Limits, not {describe(limits)}.")
    return limits


def check_bot(bot: object) -> None:
    if not isinstance(bot, Autogram):
        raise TypeError(f"This takes an Autogram, not {describe(bot)}. Wrap it: Autogram(root).")
