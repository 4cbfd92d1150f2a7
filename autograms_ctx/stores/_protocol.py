"""What the library asks of a place that keeps conversations."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol, runtime_checkable


class Version(NamedTuple):
    """Says how far a stored conversation has come.

    Attributes:
        epoch: A token that changes when the conversation is begun again or replaced.
        turns: The number of its turn records.
    """

    epoch: str
    turns: int


class Record(NamedTuple):
    """A stored conversation, as of one moment.

    Attributes:
        version: Its version at that moment.
        state: The state record, which each commit replaces.
        turns: Its last turn records, oldest first.
    """

    version: Version
    state: str
    turns: list[str]


class Store(Protocol):
    """Keeps, for each id, one small state record, a list of turn records and a lease.

    Records are opaque text with no NUL and no surrogate. An id may be any string of 1 to 256
    characters. Each method is atomic, also when it is cancelled, and raises `StoreError` on
    failure. `holder` is a random token, new for each turn.

    `known` is a version whose turns the caller already has. If its epoch is the stored one and it
    has no more turns than are stored, return only the later turns; otherwise return all. If its
    epoch is `"*"`, the caller wants no turns, and you may leave them out.

    `autograms_ctx.testing.StoreConformance` tests these promises.
    """

    @property
    def lease_seconds(self) -> float:
        """How long a lease lasts unless it is renewed."""

    async def acquire(self, id: str, holder: str, known: Version | None) -> Record | None:
        """Take the lease and return the conversation, or return None if another holder has it.

        An unknown id is created, durably, with `Version(holder, 0)`. It counts as absent until its
        first commit, but keeps that epoch if the turn fails: idempotency keys are made from it.
        A lease that has expired may be taken, and so may one that `holder` already has.
        """

    async def renew(self, id: str, holder: str) -> None:
        """Extend the lease, unless another holder has taken it."""

    async def release(self, id: str, holder: str) -> None:
        """End the lease, unless another holder has taken it."""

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
        """Return the conversation, or None if it is absent. Needs no lease and waits for none."""

    async def delete(self, id: str) -> None:
        """Remove all trace of the id, its lease included, without reading its turns."""

    async def conversations(self) -> list[str]:
        """Return the ids of all conversations, sorted."""

    async def prune(self, idle_seconds: float) -> int:
        """Delete each conversation that has had no commit for that long, and has no lease now.

        Returns how many were deleted.
        """

    async def aclose(self) -> None:
        """Let go of files and connections. The next use opens them again."""


@runtime_checkable
class DueIndex(Protocol):
    """What a `Store` adds so that waits can have deadlines: for each id, when to wake it.

    An id has at most one entry. `delete` clears it, `commit` leaves it alone, also with `replace`,
    and `prune` spares an id that has one. The id's idle time may restart when its entry is cleared.
    An entry is only a hint: whoever claims it takes the lease, and reads from the state record
    whether there is anything to do.

    Times are finite floats on the bot's clock, which may be a fake one. Keep them exactly, and
    never compare them with the store's own clock.

    `autograms_ctx.testing.DueIndexConformance` tests these promises.
    """

    async def set_due(self, id: str, holder: str, at: float | None) -> None:
        """Durably set the entry to `at`, or clear it with None, also before the id's first commit.

        Raise `ConflictError`, and change nothing, if the lease is not `holder`'s.
        """

    async def claim_due(self, now: float, until: float, limit: int) -> list[str]:
        """Take up to `limit` ids whose entry is at most `now`, the earliest first.

        Their entries move to `until`, which is after `now`, in the same atomic step. So workers
        get different ids, and one that dies loses none. Needs no lease and waits for none.

        The cost must not grow with the number of entries. Idle workers call this about twice a
        second, so when nothing is due it should neither write nor take a write lock.
        """


@runtime_checkable
class MessageStore(DueIndex, Protocol):
    """What a `Store` adds for `submit`, `serve`, `follow` and `find`, and for large attachments.

    Each id gets an inbox, files, and the names of the events that it waits for. `delete` and
    `prune` remove all three with the conversation, and `commit` leaves them alone, also with
    `replace`. `prune` spares an id whose inbox has a record. Keys are 1 to 128 ASCII letters,
    digits and hyphens. Each write is atomic and durable. A method that takes a `holder` raises
    `ConflictError`, and changes nothing, if the lease is not that holder's.

    `autograms_ctx.testing.MessageStoreConformance` tests these promises.
    """

    # The inbox: records in order of arrival, each under a key. It also has at most one *entry* in
    # an index of its own, which works like the due index, and says when a worker should look at it.

    async def post(
        self, id: str, key: str, record: str, files: Mapping[str, bytes], at: float, limit: int
    ) -> str | None:
        """Add `record` to the end of the inbox, and store `files`. Needs no lease, waits for none.

        If the inbox has no entry, its entry becomes `at`. An unknown id is created as `acquire`
        would create it, with a random epoch and no lease.

        Returns the record that is now under `key`. If there was one already, nothing changes.
        Otherwise, if the inbox has `limit` records, nothing changes and the result is None.
        """

    async def inbox(self, id: str, limit: int) -> list[str]:
        """Return the first `limit` records of the inbox. Needs no lease and waits for none."""

    async def rewrite_inbox(self, id: str, holder: str, records: Mapping[str, str]) -> None:
        """Replace the records under these keys, each in its place. Ignore a key that has none."""

    async def claim_inboxes(self, now: float, until: float, limit: int) -> list[str]:
        """Do for the inboxes' entries what `claim_due` does for the due index."""

    async def settle(
        self, id: str, holder: str, done: Collection[str], at: float | None, due: float | None
    ) -> bool:
        """End a worker's visit in one atomic step, and return whether the inbox has records left.

        1. Remove the records under the keys `done`. Their files stay.
        2. If any record is left, set the inbox's entry to `at`. Otherwise, or for None, clear it.
           A `post` at the same moment must come wholly before this call, or wholly after it.
        3. Do what `set_due(id, holder, due)` does, and end the lease.
        4. If the version is `Version(holder, 0)` and no record is left, delete the id.
        """

    # Files: the bytes of attachments, which the records refer to by key.

    async def write_files(self, id: str, holder: str, files: Mapping[str, bytes | None]) -> None:
        """Store each file, or with None remove it. A key always comes with the same bytes."""

    async def read_file(self, id: str, key: str) -> bytes | None:
        """Return the file, or None if there is none. Needs no lease, and reads no other file."""

    async def file_keys(self, id: str) -> list[str]:
        """Return the keys of all the id's files, in any order, without reading the files."""

    # The event index. A name is any string of 1 to 256 characters. If you add this index to a store
    # that has conversations already, mark the names of each of them as *unknown*.

    async def set_events(self, id: str, holder: str | None, names: Collection[str]) -> None:
        """Replace the id's names. With no `holder`, do so only if its names are unknown."""

    async def find_events(self, name: str, *, prefix: bool) -> dict[str, bool]:
        """Find the ids that have `name`, or with `prefix` any name that starts with it.

        Each is given as True. Also give, as False, each id whose names are unknown. The cost must
        not grow with the number of other ids.
        """

    async def versions(self, ids: Collection[str]) -> dict[str, Version]:
        """Return the version of each of these that is not absent, in as few requests as you can."""
