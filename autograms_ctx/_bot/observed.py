"""The backend of a turn that has observers."""

from typing import Any

from .._observing import Watch
from .._state import Conversation
from .backends import Backend


class ObservedBackend:
    """`backend`, with each commit reported."""

    def __init__(self, backend: Backend, watch: Watch) -> None:
        self._backend, self._watch = backend, watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    async def commit(self, conversation: Conversation, *, last: bool) -> None:
        with self._watch.commit(checkpoint=not last):
            await self._backend.commit(conversation, last=last)
