"""What a turn is given: by its `Autogram`, and by the call that asks for it."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from .._arguments import check_id, check_text, check_whole, describe
from .._context import GivesPrompt, check_prompt
from .._history import Attachment, check_attachments, check_within
from .._limits import Limits, exceeded
from .._llm import Model, Summarizer, check_history, check_model
from .._observing import Observer, check_observers
from .._pausing import Saved, read_alone
from .._program import Root
from .._state import Conversation
from .._values import Names
from ..stores import InMemoryStore, Store
from .deps import DepsFor


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """What all turns of one Autogram have in common."""

    root: Root
    model: Model | None
    history: Summarizer | None
    limits: Limits
    clock: Callable[[], float]
    restart_on_code_change: bool
    system_prompt: str
    base_prompt: Callable[[], str] | None  # In place of that, if it was given as a function.
    user_globals: Saved
    observers: Iterable[Observer]
    deps: DepsFor | None

    def __post_init__(self) -> None:
        check_model(self.model)
        check_history(self.history)
        check_deps_function(self.deps)
        if not isinstance(self.limits, Limits):
            raise TypeError(f"limits must be a Limits, not {describe(self.limits)}.")
        if not callable(self.clock):
            raise TypeError(
                f"clock must be a function, like time.time, not {describe(self.clock)}."
            )
        object.__setattr__(self, "observers", check_observers(self.observers))

    @property
    def bot_prompt(self) -> str | GivesPrompt:
        return self.system_prompt if self.base_prompt is None else self.base_prompt

    def fill_in_defaults(self, conversation: Conversation, names: Names) -> None:
        """Give a conversation that has not yet moved the values that it lacks."""
        if conversation.moves:
            return
        for key, value in read_alone(self.user_globals, names).items():
            conversation.user_globals.setdefault(key, value)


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
    """For work on many conversations. Deps hold secrets, so the error gives only their class."""
    if deps is not None and not callable(deps):
        raise TypeError(
            "Here deps must be a function of a conversation's id, as in deps=lambda id: shop, "
            f"not of the class {type(deps).__name__}."
        )


def checked_base_prompt(given: object) -> str | GivesPrompt:
    """It is not called until a turn needs it, so a wrong signature is refused now."""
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


class TurnRequest:
    """The arguments of one call of `reply`, `apply` or `stream`, checked."""

    def __init__(
        self,
        text: str | None,
        limits: Limits,
        *,
        deps: object,
        message_id: str | None = None,
        expect_turn: int | None = None,
        attachments: Iterable[Attachment] = (),
    ) -> None:
        self.text = "" if text is None else check_text(text, "A user message")
        if len(self.text) > limits.message_chars:
            what = f"The message has {len(self.text):,} characters"
            raise exceeded(limits, "message_chars", what)
        self.attachments = check_attachments(attachments)
        check_within(self.attachments, limits)
        self.deps = deps
        self.message_id = None if message_id is None else check_id(message_id, "message_id")
        if expect_turn is not None:
            check_whole(expect_turn, "expect_turn", 0)
        self.expect_turn = expect_turn
