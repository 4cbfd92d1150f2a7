"""All that was said and thought, as a chain that only grows.

Each link points back, so a copy of the log is a pointer to its newest link: forks and rolled-back
turns share their past.

Each entry is on a *track*, which is a number. Track 0 is the conversation's own. Each call of a
"normal" or "local" function gets a new one, and a "global" function writes on its caller's. A link
also points back within its track, so reading the last few visible entries never has to step over
hidden ones.
"""

import heapq
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from .entries import BotMessage, Entry, Receipt, UserMessage

log_lock = threading.RLock()  # Threads may log to one conversation at once.


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class _Link:
    """An entry in its place. Copies of a log share links, so none is ever changed."""

    entry: Entry
    index: int
    before: "_Link | None"
    before_on_track: "_Link | None"


class Log:
    """The newest link of a chain, and of each track in it. An index is a place from the start."""

    __slots__ = ("_ends", "_last_user", "_message_ids", "_newest", "last_track", "rendered")

    def __init__(self) -> None:
        self.last_track = 0  # The highest number given out.
        self.rendered: object = None  # For `_prompting`, to keep what it has made of old entries.
        self._newest: _Link | None = None
        self._last_user: _Link | None = None
        self._ends: dict[int, _Link] = {}
        self._message_ids: set[str] = set()  # Shared by all copies, so a hit is only a hint.

    def __len__(self) -> int:
        return self._newest.index + 1 if self._newest else 0

    def copy(self, tracks: Collection[int] | None = None) -> "Log":
        """A log that goes its own way from here. With `tracks`, only those can still be seen."""
        new, ends = Log(), self._ends
        with log_lock:
            new._newest, new._last_user = self._newest, self._last_user
            new._ends = {track: ends[track] for track in tracks or ends if track in ends}
            new._message_ids = self._message_ids
            new.last_track, new.rendered = self.last_track, self.rendered
        return new

    def catch_up(self, copy: "Log") -> None:
        """Take on what was added to a copy."""
        self._newest, self._last_user, self.rendered = copy._newest, copy._last_user, copy.rendered
        self.last_track = max(self.last_track, copy.last_track)
        self._ends.update(copy._ends)

    def new_track(self) -> int:
        with log_lock:
            self.last_track += 1
            return self.last_track

    def add(self, entry: Entry) -> int:
        """Append `entry`, and return its index."""
        with log_lock:
            link = self._newest = self._ends[entry.track] = _Link(
                entry=entry,
                index=len(self),
                before=self._newest,
                before_on_track=self._ends.get(entry.track),
            )
            if isinstance(entry, UserMessage):
                self._last_user = link
            elif isinstance(entry, Receipt):
                self._message_ids.add(entry.message_id)
        return link.index

    def since(self, index: int) -> list[Entry]:
        """The entries from `index` on, on every track, oldest first."""
        return [link.entry for link in _back_from(self._newest, index)][::-1]

    def visible(self, tracks: Collection[int], since: int = 0) -> Iterator[Entry]:
        """The entries on `tracks` from the index `since` on, newest first."""
        with log_lock:
            chains = [_back_on_track(self._ends.get(track), since) for track in tracks]
        return (link.entry for link in heapq.merge(*chains, key=lambda link: -link.index))

    def last_user_text(self) -> str | None:
        return next(self._user_texts(0), None)

    def user_text_since(self, index: int) -> str:
        """The user messages from `index` on, on every track, joined by blank lines."""
        return "\n\n".join([*self._user_texts(index)][::-1])

    def _user_texts(self, since: int) -> Iterator[str]:
        entries = (link.entry for link in _back_from(self._last_user, since))
        return (entry.text for entry in entries if isinstance(entry, UserMessage))

    def bot_texts_at(self, indexes: Sequence[int]) -> list[str]:
        links = _back_from(self._newest, min(indexes, default=len(self)))
        texts = {link.index: link.entry.text for link in links if type(link.entry) is BotMessage}
        return [texts[index] for index in indexes]

    def receipt(self, message_id: str) -> Receipt | None:
        for link in _back_from(self._newest if message_id in self._message_ids else None, 0):
            if isinstance(link.entry, Receipt) and link.entry.message_id == message_id:
                return link.entry
        return None


def _back_from(link: _Link | None, oldest: int) -> Iterator[_Link]:
    while link and link.index >= oldest:
        yield link
        link = link.before


def _back_on_track(link: _Link | None, oldest: int) -> Iterator[_Link]:
    while link and link.index >= oldest:
        yield link
        link = link.before_on_track
