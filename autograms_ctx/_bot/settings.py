"""What all turns of one `Autogram` have in common, and the checks of its arguments."""

import inspect
import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from .._arguments import check_text, check_whole, describe
from .._context import GivesPrompt, check_prompt
from .._history import Message
from .._limits import Limits
from .._llm import Model, Summarizer, check_history, check_model
from .._observing import Observer, check_observers
from .._pausing import Restorer, Saved
from .._program import Root
from .._state import Conversation
from .._values import References
from ..stores import InMemoryStore, Store

Send = Callable[[str, Message], object]


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """What all turns of one Autogram have in common."""

    root: Root
    model: Model | None
    history: Summarizer | None
    limits: Limits
    clock: Callable[[], float]
    restart_on_code_change: bool
    prompt: str | GivesPrompt
    user_globals: Saved  # Those that a new conversation starts with.
    observers: Iterable[Observer]
    deps: Callable[[Any], object] | None
    send: Send | None
    send_chars: int | None
    failure_text: str
    undo: int

    def __post_init__(self) -> None:
        check_model(self.model)
        check_history(self.history)
        check_deps_function(self.deps)
        if self.send_chars is not None:
            check_whole(self.send_chars, "send_chars", 2)
        check_whole(self.undo, "undo", 0)
        check_text(self.failure_text, "failure_text")
        if self.send is not None and not callable(self.send):
            raise TypeError(
                f"send must be a function of an id and a Message, not {describe(self.send)}."
            )
        if not isinstance(self.limits, Limits):
            raise TypeError(f"limits must be a Limits, not {describe(self.limits)}.")
        if not callable(self.clock):
            raise TypeError(
                f"clock must be a function, like time.time, not {describe(self.clock)}."
            )
        object.__setattr__(self, "observers", check_observers(self.observers))

    @property
    def sends(self) -> bool:
        return self.send is not None  # It may be falsy, like a list that collects messages.

    def has_full_outbox(self, conversation: Conversation) -> bool:
        """Whether a stored conversation's turns have to wait until `send` has made room."""
        return self.sends and len(conversation.outbox.items) >= self.limits.outbox

    def now(self) -> float:
        return check_now(self.clock())

    def deps_for(self, given: object, id: str | None) -> AbstractAsyncContextManager[object]:
        """Holds one turn's deps: those `given` in the call, or else the bot's own."""
        return _deps_from(self.deps, id) if self.deps and given is None else nullcontext(given)

    def fill_in_defaults(self, conversation: Conversation, references: References) -> None:
        """Give a conversation that has not yet moved the values that it lacks."""
        if conversation.own_moves:
            return
        for key, value in Restorer(self.user_globals, references).read_shared().items():
            conversation.user_globals.setdefault(key, value)


@asynccontextmanager
async def _deps_from(function: Callable[[Any], object], id: str | None) -> AsyncIterator[object]:
    """What `function` returns; or if that is an async context manager, what that gives."""
    deps = function(id)
    if inspect.iscoroutine(deps):
        deps = await deps
    if not isinstance(deps, AbstractAsyncContextManager):
        yield deps
        return
    failure = None
    async with deps as held:
        try:
            yield held
        except BaseException as error:
            failure = error
            raise
    if failure:  # The context manager has swallowed the error, but the turn has failed even so.
        raise failure


def check_now(now: object) -> float:
    if isinstance(now, bool) or not isinstance(now, int | float) or not math.isfinite(now):
        raise TypeError(f"clock must return seconds, as time.time does, not {describe(now)}.")
    return float(now)


def checked_store(store: Store | None) -> Store:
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


def check_deps_function(deps: object) -> None:
    """Deps hold secrets, so the error gives only their class."""
    if deps is not None and not callable(deps):
        raise TypeError(
            "Here deps must be a function of a conversation's id, as in deps=lambda id: shop, "
            f"not of the class {type(deps).__name__}."
        )


def checked_base_prompt(given: object) -> str | GivesPrompt:
    """A prompt function is not called until a turn needs it, so check its signature now."""
    prompt = check_prompt(given, "system_prompt")
    try:
        with suppress(ValueError):  # Some built-in functions have no signature.
            if not isinstance(prompt, str):
                inspect.signature(prompt, follow_wrapped=False).bind()
    except TypeError as error:
        raise TypeError(
            f"system_prompt must take no arguments ({error}). It can call get_deps()."
        ) from None
    return prompt
