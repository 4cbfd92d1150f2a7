"""What the PostgreSQL and Redis stores have in common."""

import math
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from typing_extensions import override

from .._concurrency import PerLoop, current_loop, is_asyncio
from .._errors import StoreError
from ._calls import Calls, Client, Overdue
from ._protocol import Record, Version, turns_known
from ._shared import BaseStore

T = TypeVar("T")

WAIT_SECONDS = 60
LEASE_WAIT_SECONDS = 4  # To renew or release. If that fails, the lease only expires.
# A history is read in pages, as it may be too large for one value, and too slow for one time-out.
# A page ends with the turn record that takes it past this size.
PAGE_BYTES = 8_000_000


class ServerStore(BaseStore):
    """Keeps a client for each event loop, limits each call's time, and hides the URL's password."""

    _failures: tuple[type[Exception], ...]
    _largest_commit: int  # In bytes. The server would only hang up on a larger one.

    def __init__(self, url: object, lease_seconds: float) -> None:
        super().__init__(lease_seconds)
        if lease_seconds == math.inf:
            raise ValueError("lease_seconds must be finite, or a dead worker would block for ever.")
        self._secrets = _secrets(url) if isinstance(url, str) else []
        self._clients = PerLoop(lambda: Calls(self._connect()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    @abstractmethod
    def _connect(self) -> Client:
        """A client for the running event loop."""

    @abstractmethod
    async def _page(
        self, id: str, holder: str | None, known: Version | None, *, is_new: bool
    ) -> Record | None:
        """`acquire`, or with no `holder` `read`, with only a page of the turns after `known`."""

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        return await self._all_pages(id, holder, known)

    async def read(self, id: str, known: Version | None) -> Record | None:
        return await self._all_pages(id, None, known)

    async def _all_pages(self, id: str, holder: str | None, known: Version | None) -> Record | None:
        """Within an epoch turns are only added, so pages fit together. Each renews the lease."""
        turns: list[str] = []
        while page := await self._page(id, holder, known, is_new=not turns):
            skipped = turns_known(page.version, known)
            turns = turns + page.turns if skipped else page.turns
            known = Version(page.version.epoch, skipped + len(page.turns))
            if known == page.version or not page.turns:
                return page._replace(turns=turns)
        return None

    def _encode(self, id: str, state: str, turn: str) -> tuple[bytes, bytes]:
        records = state.encode(), turn.encode()
        if (size := sum(map(len, records))) > self._largest_commit:
            raise StoreError(
                f"{type(self).__name__} takes up to {self._largest_commit:,} bytes in one commit, "
                f"and conversation {id!r} needs {size:,}. Nothing was changed. Save a shorter "
                "history in its place, or delete it."
            )
        return records

    async def _guarded(
        self,
        id: str | None,
        operation: Callable[[Any], Awaitable[T]],
        seconds: float,
        *,
        is_new: bool = False,
    ) -> T:
        """Call `operation` with the client. A call that `is_new` lets turns under way go first."""
        name = type(self).__name__
        if not is_asyncio(current_loop()):
            raise StoreError(f"{name} needs asyncio. On trio, use SQLiteStore.")
        try:
            return await self._clients.get().run(id, operation, seconds, is_new=is_new)
        except Overdue:
            cause = f"the server did not answer within {seconds} seconds."
        except self._failures as error:
            cause = " ".join(str(error).split()) or type(error).__name__
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
        raise StoreError(f"{name}: {cause}")  # Out here, so that no chained error has a secret.

    @override
    async def aclose(self) -> None:
        if calls := self._clients.pop():
            await calls.aclose()


def _secrets(url: str) -> list[str]:
    """The password, and the pieces that a parser makes of one that was not properly escaped."""
    found = re.findall(r"://[^:/]*:(.*)@", url)
    found += re.findall(r"password\s*=\s*(.*?)(?=[&\s]\w+\s*=|$)", url)
    pieces = [piece for text in found for piece in re.split(r"\W", text) if len(piece) > 2]
    secrets = {form for text in found + pieces for form in (text, unquote(text), text.lower())}
    return sorted(filter(None, secrets), key=len, reverse=True)
