"""What the four stores have in common."""

from typing import Self

from .._arguments import check_number
from .._errors import ConflictError, StoreError

SCHEMA = 1


class BaseStore:
    """The length of a lease, and closing by `async with`."""

    def __init__(self, lease_seconds: float) -> None:
        self.lease_seconds = check_number(lease_seconds, "lease_seconds")

    async def aclose(self) -> None:
        """Let go of files and connections. The next use opens them again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def conflict(id: str) -> ConflictError:
    return ConflictError(
        f"Conversation {id!r} was taken over or changed while this turn ran, so the turn was not "
        "kept. Send the message again. If turns often block the event loop, raise lease_seconds."
    )


def check_idle(idle_seconds: float) -> float:
    return check_number(idle_seconds, "idle_seconds", zero=True)


def check_schema(found: int, where: str) -> None:
    if found > SCHEMA:
        raise StoreError(
            f"{where} has schema version {found}, and this release knows up to {SCHEMA}. "
            "Upgrade autograms-ctx."
        )


def id_bytes(id: str) -> bytes:
    """Different for any two strings, NUL and surrogates included."""
    return id.encode(errors="surrogatepass")


def id_text(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")
