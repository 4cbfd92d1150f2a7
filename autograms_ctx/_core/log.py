"""All that was said and thought, as a chain of entries that never change.

Each entry points back, so a copy of the log is a pointer to its newest entry: forks and rolled-back
turns share their past. Each also points back within its own scope, so reading the last few visible
entries never has to step over hidden ones.

A *scope* here is a number. 0 is the conversation's own; each call of a "normal" or "local" function
gets a new one, and a "global" function uses its caller's.
"""

import heapq
import re
import threading
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any

USER, BOT, THOUGHT = "user", "bot", "thought"
ASIDE = "aside"  # A bot message from beside the program, such as a reminder.
RECEIPT = "receipt"  # Its text is a `message_id`, and its note says how that was answered.
NO_SCOPE = -1

_BREAKS = "\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
_INDENT = f"(?:[^\\S{_BREAKS}]|[\u200b-\u200f\u2060\ufeff])*+"
_POSING = re.compile(f"(?<![^{_BREAKS}])(?={_INDENT}INSTRUCTION:)", re.IGNORECASE)

lock = threading.RLock()  # Threads may log to one conversation at once.


class Entry:
    __slots__ = ("before", "before_in_scope", "index", "kind", "note", "scope", "shown", "text")

    kind: str
    scope: int
    text: str
    note: Any  # A thought's instruction, or a receipt's details.
    shown: str  # The text as a model sees it.
    index: int
    before: "Entry | None"
    before_in_scope: "Entry | None"


class Log:
    __slots__ = (
        *("newest", "last_user", "scopes", "formatted"),
        *("_end_of_zero", "ends", "_message_ids"),
    )

    def __init__(self) -> None:
        self.newest: Entry | None = None
        self.last_user: Entry | None = None
        self.scopes = 0  # The highest number given out.
        self.formatted: Any = None  # What `history` has already made of the older entries.
        self._end_of_zero: Entry | None = None  # The newest entry of scope 0, which most are in.
        self.ends: dict[int, Entry] = {}  # That of each other scope.
        # Shared by all copies, so a hit is only a hint. An empty set would be three times the size.
        self._message_ids: dict[str, None] = {}

    def __len__(self) -> int:
        return self.newest.index + 1 if self.newest else 0

    def copy(self, scopes: Collection[int] | None = None) -> "Log":
        """A log that goes its own way from here. With `scopes`, only those can still be read."""
        new, ends = Log.__new__(Log), self.ends
        with lock:
            new.newest, new.last_user, new.scopes = self.newest, self.last_user, self.scopes
            new._end_of_zero = self._end_of_zero
            new.ends = {s: ends[s] for s in scopes if s in ends} if scopes else ends.copy()
            new._message_ids, new.formatted = self._message_ids, self.formatted
        return new

    def catch_up(self, copy: "Log") -> None:
        """Take on what was added to a copy."""
        self.newest, self.last_user, self.formatted = copy.newest, copy.last_user, copy.formatted
        self.scopes = max(self.scopes, copy.scopes)
        self._end_of_zero = copy._end_of_zero
        self.ends.update(copy.ends)

    def new_scope(self) -> int:
        lock.acquire()  # `with` would be a tenth of what it costs to enter a scope.
        try:
            self.scopes = scope = self.scopes + 1
        finally:
            lock.release()
        return scope

    def add(self, kind: str, scope: int, text: str, note: Any = "") -> Entry:
        entry = Entry()
        entry.kind, entry.scope, entry.text, entry.note = kind, scope, text, note
        may_pose = kind == USER and ":" in text and ("n:" in text or "N:" in text)  # A quick test.
        entry.shown = _POSING.sub("> ", text) if may_pose else text
        with lock:
            before = entry.before = self.newest
            entry.index = before.index + 1 if before else 0
            if scope:
                entry.before_in_scope, self.ends[scope] = self.ends.get(scope), entry
            else:
                entry.before_in_scope, self._end_of_zero = self._end_of_zero, entry
            self.newest = entry
            if kind == USER:
                self.last_user = entry
            elif kind == RECEIPT:
                self._message_ids[text] = None
        return entry

    def since(self, index: int) -> list[Entry]:
        """The entries from `index` on, in every scope, oldest first."""
        entries, entry = [], self.newest
        while entry and entry.index >= index:
            entries.append(entry)
            entry = entry.before
        entries.reverse()
        return entries

    def user_text(self, index: int) -> str:
        """The user messages from `index` on, in every scope, joined by blank lines."""
        texts, entry = [], self.last_user
        while entry and entry.index >= index:
            if entry.kind == USER:
                texts.append(entry.text)
            entry = entry.before
        texts.reverse()
        return "\n\n".join(texts)

    def _end_of(self, scope: int) -> Entry | None:
        return self.ends.get(scope) if scope else self._end_of_zero

    def visible(self, scopes: tuple[int, ...]) -> Iterator[Entry]:
        """The entries of `scopes`, newest first."""
        if len(scopes) == 1:
            return _chain(self._end_of(scopes[0]))
        with lock:
            chains = [_chain(self._end_of(scope)) for scope in scopes]
        return iter(heapq.merge(*chains, key=lambda entry: -entry.index))

    def visible_since(self, scopes: tuple[int, ...], index: int) -> list[Entry]:
        """The entries of `scopes` from `index` on, oldest first."""
        if len(scopes) > 1:
            return [*takewhile(lambda entry: entry.index >= index, self.visible(scopes))][::-1]
        entries, entry = [], self._end_of(scopes[0])
        while entry and entry.index >= index:
            entries.append(entry)
            entry = entry.before_in_scope
        entries.reverse()
        return entries

    def receipt(self, message_id: str) -> Entry | None:
        entry = self.newest if message_id in self._message_ids else None
        while entry and not (entry.kind == RECEIPT and entry.text == message_id):
            entry = entry.before
        return entry


def entries_at(indexes: tuple[int, ...], entry: Entry | None) -> list[Entry]:
    """The entries with those indexes, looking back from `entry`."""
    found, wanted = dict[int, Entry](), set(indexes)
    while entry and len(found) < len(wanted):
        if entry.index in wanted:
            found[entry.index] = entry
        entry = entry.before
    return [found[index] for index in indexes]


def _chain(entry: Entry | None) -> Iterator[Entry]:
    while entry:
        yield entry
        entry = entry.before_in_scope
