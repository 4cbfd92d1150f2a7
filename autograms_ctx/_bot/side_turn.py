"""A turn that runs a function beside the program, as `apply(func=)` asks."""

import os
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from typing_extensions import override

from .._context import ActiveTurn, Frame, Session
from .._observing import TurnStep, Watch
from .._program import check_callable, digest
from .backends import Backend
from .driver import Stopped, call
from .settings import Settings, TurnRequest
from .transaction import Transaction


class SideTurn(Transaction):
    """Runs `func` with the paused prompt and history, and leaves the program where it is."""

    kind = "side"

    def __init__(
        self, settings: Settings, backend: Backend, request: TurnRequest, func: Callable[[], Any]
    ) -> None:
        super().__init__(settings, backend, request)
        check_callable(func, "func")
        if request.text or request.attachments:
            raise TypeError("apply() takes a user message or func, not both.")
        self._func = func
        self.identify(lambda: digest(Watch.name_of(func)))

    @override
    def step(self) -> TurnStep:
        return replace(super().step(), name=Watch.name_of(self._func))

    @override
    def start(self, session: Session, turn: ActiveTurn) -> tuple[Frame, Coroutine[Any, Any, Any]]:
        conversation = turn.conversation
        turn.side_id = self.request.message_id or os.urandom(16).hex()
        conversation.decode_globals(turn.names)
        self.settings.fill_in_defaults(conversation, turn.names)
        prompt = conversation.pause.scopes[-1].prompt if conversation.pause else None
        return Frame(session, prompt=prompt, tracks=conversation.tracks), call(self._func)

    @override
    def finish(self, turn: ActiveTurn, stopped: Stopped | None) -> None:
        conversation = turn.conversation
        conversation.set_saved(conversation.current_saved(turn.room(conversation.pause)))
