"""`Autogram`, which answers messages by running a program."""

import copy
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal

from .._base.arguments import describe
from .._context.frames import frame_var
from .._context.memory import MemoryObject, unwrap, wrap
from .._core.formats import to_records
from .._core.limits import Limits
from .._core.model import Model, check_model
from .._core.store import Store, check_id
from ..stores._memory import InMemoryStore, shelf_of
from .cache import Cache
from .homes import Home, MemoryHome, ProcessHome, StoreHome
from .moves import Beside, Move
from .queue import Ticket, waits_for_itself
from .root import Root
from .stream import Stream
from .transaction import AutogramResult, Setup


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
        if store is not None and (isinstance(store, type) or not hasattr(store, "acquire")):
            raise TypeError(
                "store must be a Store, such as SQLiteStore('chats.db') from autograms_ctx.stores, "
                f"not {describe(store)}."
            )
        if on_code_change not in ("raise", "restart"):
            raise ValueError(
                f'on_code_change must be "raise" or "restart", not {on_code_change!r}.'
            )
        if not isinstance(limits, Limits):
            raise TypeError(f"limits must be a Limits, not {describe(limits)}.")
        start = unwrap(MemoryObject(system_prompt, user_globals=user_globals), "")
        restarts = on_code_change == "restart"
        root = Root(root_function)
        self._setup = Setup(root, model, limits, restarts, start.prompt, start.current_saved())
        self._use(InMemoryStore() if store is None else store)

    def _use(self, store: Store) -> None:
        self._store, self._shelf, self._cache = store, shelf_of(store), Cache()

    @property
    def store(self) -> Store:
        """Where conversations that have an id are kept."""
        return self._store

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
        it starts an unstored conversation. `deps` is this turn's, for `get_turn().deps`. A
        `message_id` that was answered before gets that answer again. An `expect_turn` other than
        `memory.turn` is a `StaleTurnError`.
        """
        home = self._home(memory_object, conversation_id)
        result = await Move(self._setup, home, user_reply, deps, message_id, expect_turn).run()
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
        """
        home = self._home(memory_object, conversation_id)
        arguments = self._setup, home, user_reply, deps, message_id, expect_turn
        return await (Move(*arguments) if func is None else Beside(func, *arguments)).run()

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
        home = self._home(memory_object, conversation_id)
        return Stream(Move(self._setup, home, user_reply, deps, message_id, expect_turn))

    async def load(self, conversation_id: str) -> MemoryObject | None:
        """A copy of the conversation as last committed, or None. It waits for no turn."""
        id = check_id(conversation_id)
        if self._shelf:
            conversation = self._shelf.peek(id)
        else:
            conversation = await self._cache.load(self._store, id)
        return wrap(conversation.copy()) if conversation else None

    async def save(self, conversation_id: str, memory: MemoryObject) -> None:
        """Make the stored conversation a copy of `memory`, replacing whatever is there.

        To change a conversation that is in use, prefer `apply(func=...)`, which loses no turn.
        """
        conversation = unwrap(memory, "memory")
        state, turn, _ = to_records(conversation.copy(conversation.current_saved()), 0, 0)
        async with self._holding(conversation_id) as home:
            await home.replace(state, turn)

    async def restart(self, conversation_id: str) -> None:
        """Drop the paused program, if there is one. History and `user_globals` are kept."""
        async with self._holding(conversation_id) as home:
            conversation = await home.begin()
            if conversation.pause:
                conversation.drop_pause()
                conversation.prompt = conversation.start_prompt
                conversation.turn += 1
                await home.commit(conversation, last=True)

    async def delete(self, conversation_id: str) -> None:
        """Remove the conversation, once its running and waiting turns are done."""
        async with self._holding(conversation_id) as home:
            await home.delete()

    @asynccontextmanager
    async def _holding(self, conversation_id: str) -> AsyncIterator[StoreHome]:
        home = StoreHome(self._store, self._cache, check_id(conversation_id), self._setup.limits)
        ticket = Ticket(home.key, self._setup.limits)
        try:
            if ticket.signal:
                await ticket.signal.wait()
            try:
                yield home
            finally:
                await home.leave()
        finally:
            ticket.end()

    def _home(self, memory: MemoryObject | None, conversation_id: str | None) -> Home:
        if conversation_id is not None:
            if memory is not None:
                raise TypeError(
                    "Give memory_object or conversation_id, not both. "
                    "To store a memory, use `await bot.save(id, memory)`."
                )
            store, id, limits = self._store, check_id(conversation_id), self._setup.limits
            if self._shelf:
                return ProcessHome(store, self._shelf, id, limits)
            return StoreHome(store, self._cache, id, limits)
        if isinstance(memory, str):
            raise TypeError(f"To name a stored conversation, write conversation_id={memory!r}.")
        home, frame = MemoryHome(MemoryObject() if memory is None else memory), frame_var.get()
        turn = frame.session.turn if frame else None
        if turn and not turn.over and turn.conversation is home.conversation:
            raise waits_for_itself()
        return home


def setup_of(bot: Autogram) -> Setup:
    if not isinstance(bot, Autogram):
        raise TypeError(f"This takes an Autogram, not {describe(bot)}. Wrap it: Autogram(root).")
    return bot._setup


def variant(bot: Autogram, setup: Setup, store: Store) -> Autogram:
    """The same bot with other parts, for the tools that drive one."""
    new = copy.copy(bot)
    new._setup = setup
    new._use(store)
    return new
