"""Tries each stored conversation against today's code, as its next turn would."""

import copy
import os
from collections.abc import Callable, Iterator
from typing import Any

import anyio.lowlevel

from .._arguments import describe
from .._concurrency import call
from .._errors import FormatError, LimitError, ResumeError, StoreError, logger
from .._pausing import Saved, read_data
from .._program import lost_approval
from .._state import Conversation, Pause, PausedLoop, PausedServerCall, Stack
from ..stores import Store
from .cache import Cache
from .incoming import Incoming, checked_letter
from .leases import in_time
from .settings import Settings, check_deps_function
from .stored import StoreBackend
from .turn import Transaction, restore


async def check_stored(
    settings: Settings,
    store: Store,
    deps: Callable[[str], object] | None,
    on_progress: Callable[[int, int], object] | None,
) -> list[ResumeError]:
    check_deps_function(deps)
    if on_progress is not None and not callable(on_progress):
        raise TypeError(f"on_progress must be a function, not {describe(on_progress)}.")
    check, errors = _Check(settings, store, deps), []
    ids = await in_time(store.conversations(), settings.limits, writes=False)
    for done, id in enumerate(ids, 1):
        if error := await check.one(id):
            errors.append(error)
        if on_progress:
            on_progress(done, len(ids))
        await anyio.lowlevel.checkpoint()  # A store in memory never waits.
    for cause, found in check.stale_prompts.items():  # No error: these keep their old prompt.
        what = f"{len(found)} of the conversations, such as {found[0]!r}, will keep an old prompt"
        logger.warning("%s: %s", what, cause)
    return errors


def misfit_of(
    conversation: Conversation, settings: Settings, cache: Cache, id: str
) -> ResumeError | None:
    """The error, if today's code could not go on with `conversation`."""
    backend = StoreBackend(cache, id, settings.limits)
    return _Check(settings, cache.store, None).restore(conversation.copy(), backend, None)


class _Check:
    """One pass over a store. Its errors have no traceback, which would keep conversations alive."""

    def __init__(
        self, settings: Settings, store: Store, deps: Callable[[str], object] | None
    ) -> None:
        self._settings, self._store, self._deps = settings, store, deps
        # Searches for code that has moved take long, so they are kept, for each class of deps.
        self._searches: dict[type, dict[object, list[Any]]] = {}
        self.stale_prompts: dict[str, list[str | None]] = {}  # The ids, for each cause.

    async def one(self, id: str) -> ResumeError | None:
        cache = Cache(self._store)  # The bot's own cache is for the conversations in use.
        try:
            conversation = await in_time(cache.load(id), self._settings.limits, writes=False)
        except FormatError as damage:
            return _unreadable(id, str(damage))
        except (StoreError, LimitError) as failure:
            # If not even an absent id can be read, the store is down, and the check cannot go on.
            absent = self._store.read(os.urandom(12).hex(), None)
            await in_time(absent, self._settings.limits, writes=False)
            return _unreadable(id, f"Conversation {id!r} could not be read: {failure}")
        if conversation is None:  # It has been deleted meanwhile.
            return None
        deps = await call(self._deps, id) if self._deps else None
        try:
            return self.restore(conversation, StoreBackend(cache, id, self._settings.limits), deps)
        except FormatError as damage:
            return _unreadable(id, str(damage))

    def restore(
        self, conversation: Conversation, backend: StoreBackend, deps: object
    ) -> ResumeError | None:
        """Open a turn and restore its program as a message would, but run and commit nothing."""
        settings, backend.identity = self._settings, ""
        message = Incoming([checked_letter("", settings.limits, 0.0)], deps=deps)
        _, turn = Transaction(settings, backend, message).open(conversation, deps)
        for cause in dict.fromkeys(turn.stale_prompts):
            self.stale_prompts.setdefault(cause, []).append(turn.conversation_id)
        # It is not known here whether a turn will bring deps of its own, or use the bot's.
        turn.references.shared.deps_are_per_call = False
        turn.references.assumed = () if self._deps else ("@deps",)
        turn.references.program.searches = self._searches.setdefault(type(deps), {})
        try:
            pause, stack, restarted = restore(turn, may_restart=settings.restart_on_code_change)
            if pause:
                _warn_of_lost_approvals(pause, stack, turn.conversation_id)
            return restarted or _unfit_data(turn.conversation, pause, turn.conversation_id)
        except ResumeError as error:
            return copy.copy(error)
        finally:
            turn.end()


def _unreadable(id: str, message: str) -> ResumeError:
    error = ResumeError(message)
    error.conversation_id = id
    error.cause = message.replace(f"Conversation {id!r}", "it", 1).rstrip(".")
    return error


def _warn_of_lost_approvals(pause: Pause, stack: Stack, id: str | None) -> None:
    """Log each call that could not go on once answered. That is no error: the model is told."""
    for frame, values in zip(pause.builtins, stack.builtin_values, strict=True):
        caller = stack.calls[frame.depth - 1]
        if isinstance(frame, PausedLoop) and (cause := lost_approval(frame, values, caller)):
            logger.warning(
                "Conversation %r waits for the approval of a call that will not run, as %s. "
                "To let it run, keep the tool's function, with its old name and parameters.",
                id,
                cause,
            )
        if isinstance(frame, PausedServerCall) and isinstance(values[0], ResumeError):
            logger.warning(
                "Conversation %r waits for an answer that its MCP server will not get, as %s. "
                "To let the call finish, keep the toolset under its old name.",
                id,
                values[0].cause,
            )


def _unfit_data(
    conversation: Conversation, pause: Pause | None, id: str | None
) -> ResumeError | None:
    for where, data in _data_in(conversation, pause):
        try:
            read_data(data)
        except ResumeError as caught:
            cause = f"in {where}, {caught.cause}"
            error = ResumeError(
                f"Conversation {id!r} no longer fits the code: {cause}. "
                "Put back what is gone, if only as an alias such as `OldName = NewName`."
            )
            error.conversation_id, error.cause = id, cause
            return error
    return None


def _data_in(conversation: Conversation, pause: Pause | None) -> Iterator[tuple[str, Saved | None]]:
    """What is stored apart from the program, and is decoded only by the turn that needs it."""
    for event in conversation.events:
        yield "a kept event", event.data
    for receipt in filter(None, map(conversation.receipt_of, conversation.outbox.items)):
        yield "a timer's undelivered result", receipt.data
    if pause:
        yield "the data= of a wait", pause.wait.data
        for frame in pause.builtins:
            what = "a paused tool loop" if isinstance(frame, PausedLoop) else "a wait"
            yield f"the data= of {what}", frame.stored_data
