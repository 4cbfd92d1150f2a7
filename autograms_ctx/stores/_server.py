"""What the PostgreSQL and Redis stores have in common."""

import math
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from typing_extensions import override

from .._concurrency import Errands, Overdue, PerLoop, current_loop, is_asyncio
from .._errors import StoreError
from ._shared import BaseStore

T = TypeVar("T")

WAIT_SECONDS = 60
LEASE_WAIT_SECONDS = 4  # To renew or release. If that fails, the lease only expires.


class ServerStore(BaseStore):
    """Keeps a client for each event loop, limits each call's time, and hides the URL's password."""

    _failures: tuple[type[Exception], ...]

    def __init__(self, url: object, lease_seconds: float) -> None:
        super().__init__(lease_seconds)
        if lease_seconds == math.inf:
            raise ValueError("lease_seconds must be finite, or a dead worker would block for ever.")
        self._secrets = _secrets(url) if isinstance(url, str) else []
        self._clients = PerLoop(lambda: (self._connect(), Errands()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    @abstractmethod
    def _connect(self) -> Any:
        """A client for the running event loop. It connects when it is used, and has `aclose`."""

    async def _guarded(
        self, id: str | None, operation: Callable[[Any], Awaitable[T]], seconds: float
    ) -> T:
        """Call `operation` with the client. It concerns one conversation, or with `None` all."""
        name = type(self).__name__
        if not is_asyncio(current_loop()):
            raise StoreError(f"{name} needs asyncio. On trio, use SQLiteStore.")
        try:
            client, errands = self._clients.get()
            return await errands.run(id, lambda: operation(client), seconds)
        except Overdue:
            cause = f"the server did not answer within {seconds} seconds."
        except self._failures as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
        raise StoreError(f"{name}: {cause}")  # Out here, so that no chained error has a secret.

    @override
    async def aclose(self) -> None:
        if opened := self._clients.pop():
            client, errands = opened
            await errands.finish(client.aclose)


def _secrets(url: str) -> list[str]:
    """The password, and the pieces that a parser makes of one that was not properly escaped."""
    found = re.findall(r"://[^:/]*:(.*)@", url)
    found += re.findall(r"password\s*=\s*(.*?)(?=[&\s]\w+\s*=|$)", url)
    pieces = [piece for text in found for piece in re.split(r"\W", text) if len(piece) > 2]
    secrets = {form for text in found + pieces for form in (text, unquote(text), text.lower())}
    return sorted(filter(None, secrets), key=len, reverse=True)
