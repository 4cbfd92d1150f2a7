"""All that was said and thought, as a chain that only grows.

Each link points back, so a copy of the log is a pointer to its newest link: forks and rolled-back
turns share their past.

Each entry is on a *track*, which is a number. Track 0 is the conversation's own. Each call of a
"normal" or "local" function gets a new one, and a "global" function writes on its caller's. A link
also points back within its track, so reading the last few visible entries never has to step over
hidden ones.
"""

import heapq
import operator
import os
import threading
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from .entries import BotMessage, Entry, Receipt, Summary, ToolUse, UserMessage, size_of

log_lock = threading.RLock()  # Threads may log to one conversation at once.
if hasattr(os, "register_at_fork"):  # Or a child could inherit it from a thread that is gone.
    os.register_at_fork(
        before=log_lock.acquire, after_in_parent=log_lock.release, after_in_child=log_lock.release
    )
_ENTRY = operator.attrgetter("entry")


class _Link:
    """An entry in its place. Copies of a log share links, so none is ever changed."""

    __slots__ = ("before", "before_on_track", "entry", "index", "size")
    size: int  # Of its track up to here. It is worked out when it is first asked for.

    def __init__(self, entry: Entry, before: "_Link | None", on_track: "_Link | None") -> None:
        self.entry, self.before, self.before_on_track = entry, before, on_track
        self.index: int = before.index + 1 if before else 0


class Log:
    """The newest link of a chain, and of each track in it. An index is a place from the start."""

    __slots__ = (
        "_ends",
        "_last_user",
        "_message_ids",
        "_newest",
        "_summaries",
        "has_attachments",
        "has_calls",
        "last_track",
        "rendered",
    )

    def __init__(self) -> None:
        self.last_track = 0  # The highest number given out.
        # For `_prompting`, to keep what it has made of old entries. Replace it, never change it.
        self.rendered: dict[object, object] = {}
        self.has_calls = self.has_attachments = False
        self._newest: _Link | None = None
        self._last_user: _Link | None = None
        self._ends: dict[int, _Link] = {}
        self._summaries: dict[int, Summary] = {}  # The newest for each track. Never changed.
        self._message_ids: dict[str, None] = {}  # All copies share it, so a hit is only a hint.

    def __len__(self) -> int:
        return self._newest.index + 1 if self._newest else 0

    def copy(self) -> "Log":
        """A log that goes its own way from here."""
        new = Log.__new__(Log)
        with log_lock:
            new._newest, new._last_user, new._ends = self._newest, self._last_user, {**self._ends}
            new.last_track, new.rendered = self.last_track, self.rendered
            new._summaries = self._summaries
        new.has_calls, new.has_attachments = self.has_calls, self.has_attachments
        new._message_ids = self._message_ids
        return new

    def catch_up(self, copy: "Log") -> None:
        """Take on what was added to a copy."""
        with log_lock:
            self._newest, self._last_user = copy._newest, copy._last_user
            self.last_track, self.rendered = max(self.last_track, copy.last_track), copy.rendered
            self.has_calls, self.has_attachments = copy.has_calls, copy.has_attachments
            self._ends.update(copy._ends)
            if copy._summaries:
                self._summaries = self._summaries | copy._summaries

    def keep_tracks(self, tracks: Collection[int]) -> None:
        """Forget where all other tracks end, so that copies do not grow with the scopes gone by."""
        with log_lock:
            self._ends = {track: end for track, end in self._ends.items() if track in tracks}
            if self._summaries:
                self._summaries = {t: one for t, one in self._summaries.items() if t in tracks}

    def new_track(self) -> int:
        with log_lock:
            self.last_track += 1
            return self.last_track

    def add(self, entry: Entry) -> int:
        """Append `entry`, and return its index."""
        with log_lock:
            link = _Link(entry, self._newest, self._ends.get(entry.track))
            self._newest = self._ends[entry.track] = link
            if isinstance(entry, UserMessage):
                self._last_user = link
                self.has_attachments |= bool(entry.attachments)
            elif isinstance(entry, ToolUse):
                self.has_calls = True
                self.has_attachments |= bool(entry.result.attachments)
            elif isinstance(entry, Receipt):
                self._message_ids[entry.message_id] = None
            elif type(entry) is Summary:
                self._summaries = {**self._summaries, entry.covers: entry}
        return link.index

    def since(self, index: int) -> list[Entry]:
        """The entries from `index` on, on every track, oldest first."""
        return _entries(self._newest, index)

    def visible(self, tracks: Collection[int], since: int = 0) -> Iterator[Entry]:
        """The entries on `tracks` from the index `since` on, newest first."""
        with log_lock:
            chains = [_track_from(self._ends.get(track), since) for track in tracks]
        return map(_ENTRY, _newest_first(chains))

    def index_of_last(self, tracks: Collection[int], count: int) -> int:
        """Where the last `count` entries on `tracks` begin."""
        chains = [_track_from(self._ends.get(track), 0) for track in tracks]
        return next(islice(_newest_first(chains), count - 1, None)).index

    def summary_for(self, tracks: Sequence[int]) -> Summary | None:
        """The newest summary of the innermost of `tracks` that has one."""
        return next(filter(None, map(self._summaries.get, reversed(tracks))), None)

    def after(self, summary: Summary | None, tracks: Sequence[int]) -> Iterator[tuple[int, Entry]]:
        """What `summary` does not cover on `tracks`, newest first and with indexes."""
        covered = tracks[: tracks.index(summary.covers) + 1] if summary else ()
        end = summary.end if summary else 0
        chains = [_track_from(self._ends.get(t), end if t in covered else 0) for t in tracks]
        return ((link.index, link.entry) for link in _newest_first(chains))

    def size(self, tracks: Collection[int]) -> int:
        """The `size_of` all entries on `tracks`. Each is measured only once."""
        return sum(_size_up_to(self._ends.get(track)) for track in tracks)

    @property
    def user_messages_end(self) -> int:
        """The index after the newest user message."""
        return self._last_user.index + 1 if self._last_user else 0

    @property
    def earlier_user_messages_end(self) -> int:
        """What `user_messages_end` was before the newest user message came."""
        link = self._last_user.before if self._last_user else None
        while link and not isinstance(link.entry, UserMessage):
            link = link.before
        return link.index + 1 if link else 0

    def last_user_message(self) -> UserMessage | None:
        link = self._last_user
        return link.entry if link and isinstance(link.entry, UserMessage) else None

    def user_text_since(self, index: int) -> str:
        """The user messages from `index` on, on every track, joined by blank lines."""
        entries = _entries(self._last_user, index)
        return "\n\n".join([x.text for x in entries if isinstance(x, UserMessage) and x.text])

    def bot_texts_at(self, indexes: Sequence[int]) -> list[str]:
        """Raises `KeyError` for an index that is not a bot message's."""
        first = max(min(indexes, default=len(self)), 0)
        entries = enumerate(self.since(first), first)
        texts = {index: entry.text for index, entry in entries if isinstance(entry, BotMessage)}
        return [texts[index] for index in indexes]

    def receipt(self, message_id: str, kind: str) -> Receipt | None:
        link = self._newest if message_id in self._message_ids else None
        kinds = kind, ""
        while link:
            found = link.entry
            if (
                isinstance(found, Receipt)
                and found.message_id == message_id
                and found.kind in kinds
            ):
                return found
            link = link.before
        return None


def _track_from(link: _Link | None, first: int) -> Iterator[_Link]:
    while link and link.index >= first:
        yield link
        link = link.before_on_track


def _newest_first(chains: list[Iterator[_Link]]) -> Iterator[_Link]:
    return heapq.merge(*chains, key=operator.attrgetter("index"), reverse=True)


def _size_up_to(link: _Link | None) -> int:
    unmeasured = []
    while link and not hasattr(link, "size"):
        unmeasured.append(link)
        link = link.before_on_track
    size = link.size if link else 0
    for link in reversed(unmeasured):
        link.size = size = size + size_of(link.entry)
    return size


def _entries(newest: _Link | None, first: int) -> list[Entry]:
    """The entries from the index `first` up to `newest`, oldest first."""
    entries = []
    while newest and newest.index >= first:
        entries.append(newest.entry)
        newest = newest.before
    return entries[::-1]
