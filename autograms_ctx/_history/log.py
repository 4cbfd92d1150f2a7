"""The log: a conversation's entries in order, as a linked list that only grows.

Each link points to the one before it, so copying a log copies only a few pointers, however long
the history is. A fork, or a turn's working copy, shares its past with the original. An entry's
*index* is its position, counted from 0 at the oldest entry.

Each entry is on a *track*, which is a number, and a scope sees the entries on certain tracks only.
Track 0 is the conversation's own. Each call of a "normal" or "local" function gets a new track,
while a "global" function writes on its caller's. For example, if the root function calls a "normal"
function, which gets track 1, that function sees tracks (0, 1), and the root goes on seeing (0,).

A link also points to the previous link on its own track. So reading the last few entries that a
scope can see never has to step over hidden ones.

In a log from a store, an attachment is an `UnreadAttachment`. Reading it changes no entry: its
bytes go into `Log.files`, where `Log.file` finds them.
"""

import heapq
import operator
import os
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from .attachments import Attachment, UnreadAttachment, check_read
from .entries import BotMessage, Entry, Receipt, Summary, UserMessage, size_of, with_files

# Several threads of one program may write to its conversation at once. This one lock guards every
# log, and the little other state that such threads share. It is only ever held briefly.
log_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # Or a child process could inherit the lock while it is held.
    os.register_at_fork(
        before=log_lock.acquire, after_in_parent=log_lock.release, after_in_child=log_lock.release
    )


class _Link:
    """An entry at its index. Copies of a log share links, so only the cached size ever changes."""

    __slots__ = ("entry", "index", "previous", "previous_on_track", "track_size")

    def __init__(self, entry: Entry, previous: "_Link | None", on_track: "_Link | None") -> None:
        self.entry = entry
        self.previous = previous
        self.previous_on_track = on_track
        self.index: int = previous.index + 1 if previous else 0
        self.track_size: int | None = None  # The cache of `_track_size(self)`.


class _FileLink(NamedTuple):
    """An entry that has attachments, in a chain of such entries alone."""

    entry: Entry
    previous: "_FileLink | None"


class Log:
    """A conversation's entries.

    Attributes:
        last_track: The highest track number that has been given out.
        branch: A number that grows with each rewind. It sets the ids of new messages apart from
            those of the dropped ones that stood at the same indexes.
        files: The unread files that have since been read, by key. Assign a new dict to change it.
        read_bytes: If it comes from a store, gives the file that the store has under a key.
        bytes_apart: The size of all its unread files, whether or not they have since been read.
        has_several_authors: Whether the user's messages differ in their `author`.
        rendered: A cache, in which the code that builds model requests keeps its work on old
            entries. Copies of the log share the dict, so assign a new one in place of changing it.
    """

    __slots__ = (
        "_message_ids",
        "_newest",
        "_newest_by_track",
        "_newest_from_user",
        "_newest_with_files",
        "_summaries",
        "branch",
        "bytes_apart",
        "files",
        "has_several_authors",
        "last_track",
        "read_bytes",
        "rendered",
    )

    def __init__(self) -> None:
        self.last_track = self.branch = 0
        self.files: dict[str, Attachment] = {}
        self.read_bytes: Callable[[str], Awaitable[bytes | None]] | None = None
        self.bytes_apart, self.has_several_authors = 0, False
        self._newest_with_files: _FileLink | None = None
        self.rendered: dict[object, object] = {}
        self._newest: _Link | None = None
        self._newest_from_user: _Link | None = None
        self._newest_by_track: dict[int, _Link] = {}
        self._summaries: dict[int, Summary] = {}  # The newest summary of each track.
        # The ids that have a receipt in this log or in any copy of it, as they all add to one dict.
        # It spares `receipt` a search of the whole history for each new id.
        self._message_ids: dict[str, None] = {}

    def __len__(self) -> int:
        return self._newest.index + 1 if self._newest else 0

    # Writing

    def add(self, entry: Entry) -> int:
        """Append `entry`, and return its index."""
        with log_lock:
            link = _Link(entry, self._newest, self._newest_by_track.get(entry.track))
            self._newest = self._newest_by_track[entry.track] = link
            if entry.attachments:
                self._newest_with_files = _FileLink(entry, self._newest_with_files)
                self.bytes_apart += sum(file.size for file in unread_in([entry]))
            if isinstance(entry, UserMessage):
                last = self._newest_from_user and self._newest_from_user.entry
                self.has_several_authors |= getattr(last, "author", entry.author) != entry.author
                self._newest_from_user = link
            elif isinstance(entry, Receipt):
                self._message_ids[entry.message_id] = None
            elif isinstance(entry, Summary):
                self._summaries[entry.covers] = entry
        return link.index

    def next_id(self, role: str = "bot") -> str:
        """The id for a message that has none of its own, if that is the next entry."""
        return place_id(len(self), role) + (f"-{self.branch}" if self.branch else "")

    def add_from_user(self, message: UserMessage) -> None:
        needs_id = self.branch and not (message.id or message.parts)
        self.add(replace(message, id=self.next_id("user")) if needs_id else message)

    def new_track(self) -> int:
        """Return a track number that this log has not used before."""
        with log_lock:
            self.last_track += 1
            return self.last_track

    def keep_tracks(self, tracks: Collection[int]) -> None:
        """Stop indexing all tracks but `tracks`. Their entries stay in the log, for `since`.

        Without this, each scope that has ever ended would make `copy` a little slower.
        """
        with log_lock:
            newest, summaries = self._newest_by_track.items(), self._summaries.items()
            self._newest_by_track = {track: link for track, link in newest if track in tracks}
            self._summaries = {track: summary for track, summary in summaries if track in tracks}

    # Copying

    def copy(self) -> "Log":
        """Return a log with the same entries. What is added to one does not appear in the other."""
        new = Log()
        new._message_ids = self._message_ids
        new.catch_up(self)
        return new

    def catch_up(self, later: "Log") -> None:
        """Take over the entries of `later`, a copy of this log that has since been added to."""
        with log_lock:
            self.last_track = max(self.last_track, later.last_track)
            self.files, self.bytes_apart = later.files, later.bytes_apart
            self.has_several_authors, self.read_bytes = later.has_several_authors, later.read_bytes
            self._newest_with_files = later._newest_with_files
            self.rendered, self.branch = later.rendered, later.branch
            self._newest, self._newest_from_user = later._newest, later._newest_from_user
            self._newest_by_track.update(later._newest_by_track)
            self._summaries.update(later._summaries)

    # Reading the tracks that a scope can see

    def visible(self, tracks: Collection[int], since: int = 0) -> Iterator[Entry]:
        """Iterate over the entries on `tracks`, from the newest back to the index `since`."""
        return (link.entry for link in self._newest_first((track, since) for track in tracks))

    def index_of_last(self, tracks: Collection[int], count: int) -> int:
        """Return the index of the oldest of the last `count` entries on `tracks`."""
        links = self._newest_first((track, 0) for track in tracks)
        return next(islice(links, count - 1, None)).index

    def summary_for(self, tracks: Sequence[int]) -> Summary | None:
        """Return the newest summary of the innermost of `tracks` that has one."""
        return next(filter(None, map(self._summaries.get, reversed(tracks))), None)

    def after(self, summary: Summary | None, tracks: Sequence[int]) -> Iterator[tuple[int, Entry]]:
        """Iterate over `(index, entry)` for what `summary` leaves out of `tracks`, newest first."""
        covered = tracks[: tracks.index(summary.covers) + 1] if summary else ()
        end = summary.end if summary else 0
        links = self._newest_first((track, end if track in covered else 0) for track in tracks)
        return ((link.index, link.entry) for link in links)

    def size(self, tracks: Collection[int]) -> int:
        """Return the total `size_of` the entries on `tracks`. Each entry is measured only once."""
        return sum(_track_size(self._newest_by_track.get(track)) for track in tracks)

    def _newest_first(self, ranges: Iterable[tuple[int, int]]) -> Iterator[_Link]:
        """Merge the links of several tracks. Each range is a track and the lowest index wanted."""
        with log_lock:
            walks = [_walk_track(self._newest_by_track.get(track), low) for track, low in ranges]
        return heapq.merge(*walks, key=operator.attrgetter("index"), reverse=True)

    # Reading across all tracks

    def since(self, index: int) -> list[Entry]:
        """Return the entries from `index` on, oldest first."""
        return _entries(index, self._newest)

    def newest_first(self) -> Iterator[tuple[int, Entry]]:
        """Iterate over `(index, entry)` for all entries."""
        link = self._newest
        while link:
            yield link.index, link.entry
            link = link.previous

    def last_user_message(self) -> UserMessage | None:
        """Return the newest user message, with the bytes of any files that have been read."""
        entry = self._newest_from_user and self._newest_from_user.entry
        return with_files(entry, self.file) if isinstance(entry, UserMessage) else None

    @property
    def user_messages_end(self) -> int:
        """The index just after the newest user message, or 0 if there is none."""
        return self._newest_from_user.index + 1 if self._newest_from_user else 0

    @property
    def earlier_user_messages_end(self) -> int:
        """The index just after the second newest user message, or 0 if there is none."""
        link = self._newest_from_user.previous if self._newest_from_user else None
        while link and not isinstance(link.entry, UserMessage):
            link = link.previous
        return link.index + 1 if link else 0

    def user_messages_since(self, index: int | None) -> list[UserMessage]:
        """Return the user messages from `index` on; or for None, the newest alone."""
        first = self.user_messages_end - 1 if index is None else index
        return [x for x in _entries(first, self._newest_from_user) if isinstance(x, UserMessage)]

    def user_text_since(self, index: int) -> str:
        """Return the texts of the user messages from `index` on, joined by blank lines."""
        return "\n\n".join([x.text for x in self.user_messages_since(index) if x.text])

    def bot_entries(self, indexes: Sequence[int]) -> list[BotMessage]:
        """Return the bot messages at `indexes`. Any other index is a `KeyError`."""
        first = max(min(indexes, default=len(self)), 0)
        entries = enumerate(self.since(first), first)
        found = {index: entry for index, entry in entries if isinstance(entry, BotMessage)}
        return [found[index] for index in indexes]

    def receipt(self, message_id: str, kind: str) -> Receipt | None:
        """Return the newest receipt for `message_id` from a turn of that `kind`, if any."""
        link = self._newest if message_id in self._message_ids else None
        while link:
            entry = link.entry
            if (
                isinstance(entry, Receipt)
                and entry.message_id == message_id
                and entry.kind in (kind, "")  # Older formats did not record the kind.
            ):
                return entry
            link = link.previous
        return None

    # Attachments

    @property
    def has_attachments(self) -> bool:
        return self._newest_with_files is not None

    def entries_with_files(self) -> Iterator[Entry]:
        """Iterate over the entries that have attachments, newest first."""
        link = self._newest_with_files
        while link:
            yield link.entry
            link = link.previous

    def file(self, file: Attachment) -> Attachment:
        """Return `file` with its bytes, if they have been read."""
        read = self.files.get(file.key) if isinstance(file, UnreadAttachment) else None
        if read is None or read.data is None:
            return file
        return Attachment(file.media_type, read.data, name=file.name)  # A key names only the bytes.

    async def read(self, file: Attachment) -> Attachment:
        """Return `file` with its bytes. It stays unread if the store no longer has them."""
        if not (isinstance(file := self.file(file), UnreadAttachment) and self.read_bytes):
            return file
        data = await self.read_bytes(file.key)
        return file if data is None else Attachment(file.media_type, data, name=file.name)

    def whole(self) -> list[Entry]:
        """Return all entries, with their files' bytes. Raises if any of those is still unread."""
        return [with_files(x, lambda file: check_read(self.file(file))) for x in self.since(0)]

    async def read_files(self, entries: Iterable[Entry]) -> None:
        """Add the unread files of `entries` to `files`."""
        if new := {file.key: file for file in unread_in(entries) if file.key not in self.files}:
            self.files = self.files | {key: await self.read(file) for key, file in new.items()}

    def keep_files(self, entries: Iterable[Entry]) -> None:
        """Let go of all `files` but those of `entries`."""
        keys = {file.key for file in unread_in(entries)}
        self.files = {key: file for key, file in self.files.items() if key in keys}


def place_id(index: int, role: str = "bot") -> str:
    """The id of the message at that index of the log, unless it has another."""
    return f"~{role[0]}{index}"


def unread_in(entries: Iterable[Entry]) -> list[UnreadAttachment]:
    return [file for x in entries for file in x.attachments if isinstance(file, UnreadAttachment)]


def _entries(first: int, last: _Link | None) -> list[Entry]:
    """Return the entries from the index `first` up to and including `last`, oldest first."""
    entries, link = [], last
    while link and link.index >= first:
        entries.append(link.entry)
        link = link.previous
    return entries[::-1]


def _walk_track(link: _Link | None, lowest_index: int) -> Iterator[_Link]:
    while link and link.index >= lowest_index:
        yield link
        link = link.previous_on_track


def _track_size(link: _Link | None) -> int:
    """Return the total size of the entries on the track of `link`, up to and including it."""
    unmeasured = []
    while link and link.track_size is None:
        unmeasured.append(link)
        link = link.previous_on_track
    size = (link.track_size or 0) if link else 0
    for link in reversed(unmeasured):
        size += size_of(link.entry)
        link.track_size = size
    return size
