"""What the library asks of a place that keeps conversations."""

from typing import NamedTuple, Protocol


class Version(NamedTuple):
    """`epoch` changes when a conversation is begun again or replaced; `turns` counts records."""

    epoch: str
    turns: int


class Record(NamedTuple):
    """A stored conversation, as of one moment. `turns` are its last turn records, oldest first."""

    version: Version
    state: str
    turns: list[str]


class Store(Protocol):
    """Keeps, for each id, one small state record, a list of turn records and a lease.

    Records are opaque text with no NUL and no surrogate. An id may be any string of 1 to 256
    characters. Each method is atomic, also when it is cancelled, and raises `StoreError` on
    failure. `holder` is a random token, new for each turn.

    `known` is a version whose turns the caller already has. If its epoch is the stored one and it
    is not ahead, return only the turns after it; otherwise return all.

    `autograms_ctx.testing.StoreConformance` tests these promises.
    """

    @property
    def lease_seconds(self) -> float:
        """How long a lease lasts unless it is renewed."""

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        """Take the lease and read; or return None if another's lease has not yet expired.

        An unknown id is created, durably, with `Version(holder, 0)`. It counts as absent until its
        first commit, but keeps that epoch if the turn fails: idempotency keys are made from it.
        """

    async def renew(self, id: str, holder: str) -> None:
        """Extend the lease, unless another has taken it."""

    async def release(self, id: str, holder: str) -> None:
        """End the lease, unless another has taken it."""

    async def commit(
        self,
        id: str,
        holder: str,
        read: Version,
        state: str,
        turn: str,
        *,
        replace: bool,
        release: bool,
    ) -> None:
        """Durably set the state and append one turn, and with `release` end the lease.

        With `replace`, drop the earlier turns, which makes the version `Version(holder, 1)`.
        Raise `ConflictError` if the version is not `read`, or the lease is no longer `holder`'s.
        """

    async def read(self, id: str, known: Version | None) -> Record | None:
        """The conversation, or None if it is absent. Needs no lease and waits for none."""

    async def delete(self, id: str) -> None:
        """Remove all trace of the id, its lease included."""

    async def conversations(self) -> list[str]:
        """The ids of all conversations, sorted."""

    async def prune(self, idle_seconds: float) -> int:
        """Delete what has had no commit for that long and no lease now. Count the conversations."""

    async def aclose(self) -> None:
        """Let go of files and connections. The next use opens them again."""


def turns_known(version: Version, known: Version | None) -> int:
    """How many of a conversation's first turns a reader does not need."""
    usable = known is not None and known.epoch == version.epoch and known.turns <= version.turns
    return known.turns if known and usable else 0
