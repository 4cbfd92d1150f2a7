"""What the PostgreSQL and Redis stores have in common."""

import math
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import unquote

import anyio

from .._concurrency import current_loop, is_asyncio
from .._errors import StoreError
from ._shared import BaseStore

T = TypeVar("T")

WAIT_SECONDS = 60
LEASE_WAIT_SECONDS = 4  # To renew or release. If that fails, the lease only expires.


class ServerStore(BaseStore):
    """Bounds each operation in time, and keeps the URL's password out of every error."""

    _failures: tuple[type[Exception], ...]

    def __init__(self, url: object, lease_seconds: float) -> None:
        super().__init__(lease_seconds)
        if lease_seconds == math.inf:
            raise ValueError("lease_seconds must be finite, or a dead worker would block for ever.")
        self._secrets = _secrets(url) if isinstance(url, str) else []

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    async def _guarded(self, operation: Callable[[], Awaitable[T]], seconds: float) -> T:
        name = type(self).__name__
        if not is_asyncio(current_loop()):
            raise StoreError(f"{name} needs asyncio. On trio, use SQLiteStore.")
        # A cancelled anyio scope would also cancel the driver's own cleanup, and leak a connection.
        with anyio.move_on_after(seconds, shield=True):
            try:
                return await operation()
            except self._failures as error:
                cause = " ".join(str(error).split()) or type(error).__name__
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            raise StoreError(f"{name}: {cause}")  # Out here, so that no chained error has a secret.
        raise StoreError(f"{name}: the server did not answer within {seconds} seconds.")


def _secrets(url: str) -> list[str]:
    """The password, and the pieces that a parser makes of one that was not properly escaped."""
    found = re.findall(r"://[^:/]*:(.*)@", url)
    found += re.findall(r"password\s*=\s*(.*?)(?=[&\s]\w+\s*=|$)", url)
    pieces = [piece for text in found for piece in re.split(r"\W", text) if len(piece) > 2]
    secrets = {form for text in found + pieces for form in (text, unquote(text), text.lower())}
    return sorted(filter(None, secrets), key=len, reverse=True)
