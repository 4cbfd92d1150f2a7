"""Everything that is remembered about one conversation.

Invariants

1. Every field is immutable, or cheap to copy, except `user_globals`. So a copy costs the same
   however long the conversation is.
2. `user_globals` is kept encoded in `saved`, together with the paused program's locals, and is
   decoded only when someone asks for it. From then on the decoded dict is the newer of the two.
3. Between turns, `pause` has one scope for each function on the stack in `saved`.
"""

import copy
import math
import os
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from .._errors import ResumeError
from .._history import Log, Receipt, UserMessage, log_lock
from .._llm import NO_USAGE, Usage
from .._pausing import (
    NOTHING,
    Reentry,
    Saved,
    decoder_for,
    read_held,
    read_shared,
    read_stack,
    save,
    save_again,
    take_up,
)
from .._values import Decoder, Names
from .outbox import EMPTY_OUTBOX, Delivery, Retry, earliest
from .pauses import Pause, standings_of
from .prompts import Prompt, PromptTexts, prompt_text
from .waits import EventWait, KeptEvent, ReplyWait, UndeliveredOutput, Wait

# MERGED _conversation/recent: What has lately happened to a conversation, for the turns that were on their way meanwhile.

TurnKind = Literal["message", "event", "timer", "side"]
MOST_MARKS = 8


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A turn or a delivery that has failed.

    Attributes:
        time: When, in seconds on the bot's clock.
        kind: Whether it was the turn of a message, an event, a deadline or `apply(func=)`; or the
            "delivery" of a timer's result.
        error: The name of the exception's class. Its text may hold secrets, and is not kept.
    """

    time: float
    kind: TurnKind | Literal["delivery"]
    error: str


class Mark(NamedTuple):
    """Something that has a name happened at this count of moves, and at this `time.time()`."""

    name: int  # From `checksum`, so that there is no text here to redact.
    turn: int
    time: float


def checksum(name: str) -> int:
    """Tells a few names apart, and is too short to give one away."""
    return zlib.crc32(name.encode(errors="surrogatepass")) >> 8


def with_mark(marks: tuple[Mark, ...], name: str, turn: int) -> tuple[Mark, ...]:
    """The newest marks, the oldest first, with one for `name` in place of any that it had."""
    new = Mark(checksum(name), turn, time.time())
    return (*(mark for mark in marks if mark.name != new.name), new)[-MOST_MARKS:]


def mark_for(marks: tuple[Mark, ...], name: str) -> Mark | None:
    return next((mark for mark in marks if mark.name == checksum(name)), None)


# MERGED _conversation/state: Everything that is remembered about one conversation.
#
# Invariants
#
# 1. Every field is immutable, or cheap to copy, except `user_globals`. So a copy costs the same
#    however long the conversation is.
# 2. `user_globals` is kept encoded in `saved`, together with the paused program's locals, and is
#    decoded only when someone asks for it. From then on the decoded dict is the newer of the two.
# 3. Between turns, `pause` has one scope for each function on the stack in `saved`.

GLOBALS = "user_globals"
NOTHING_UNDELIVERED = UndeliveredOutput()


# A paused program, decoded: its functions, and what each of its tool loops holds.
Stack = tuple[list[Reentry], list[list[Any]]]


class Conversation:
    """What a `MemoryObject` holds, a store keeps, and a turn works on a copy of."""

    def __init__(self, log: Log | None = None) -> None:
        self.log = Log() if log is None else log
        self.prompt: Prompt = ""  # That outside any scope. After a turn it is the root function's.
        self.start_prompt: Prompt = ""  # What a fresh run of the root starts from.
        self.has_own_prompt = False  # Whether that was set from outside, and not by the bot.
        self.prompt_texts: PromptTexts = {}  # Replace it, never change it.
        self.prompt_format = 3  # Formats 1 and 2 stored prompts without their sources.
        self.moves = 0  # Pauses, checkpoints, returns and restarts so far. Users know it as `turn`.
        self.moved_at = 0.0  # The `time.time()` of the last.
        self.ended_waits: tuple[Mark, ...] = ()  # For events, by name, with the move that did it.
        self.failed_ids: tuple[Mark, ...] = ()  # Each with the turn that its sender had seen.
        self.last_failure: Failure | None = None
        self.usage = NO_USAGE
        self.pause: Pause | None = None
        self.undelivered = NOTHING_UNDELIVERED
        self.events: tuple[KeptEvent, ...] = ()  # The oldest first.
        self.outbox = EMPTY_OUTBOX
        self.timer_retry: Retry | None = None  # While the turn of a deadline keeps failing.
        self.saved = NOTHING
        self.uid = ""  # Made on first use, by `identity`.
        self.home: object = None  # In this process, the store and the id that it was read from.
        self.stored_as: tuple[str, ...] = ()  # Checksums of the last state records that it holds.
        self.decoded_globals: dict[str, Any] | None = None
        self._decoder: Decoder | None = None  # What made those, and knows what locals share.

    def set_prompt(self, prompt: Prompt, *, is_own: bool) -> None:
        self.prompt = self.start_prompt = prompt
        self.has_own_prompt = is_own

    def last_text(self, prompt: Prompt) -> str:
        return prompt if isinstance(prompt, str) else prompt_text(prompt, self.prompt_texts)

    @property
    def prompts(self) -> list[Prompt]:
        scopes = self.pause.scopes if self.pause else ()
        return [self.start_prompt, self.prompt, *(scope.prompt for scope in scopes)]

    def add_usage(self, usage: Usage) -> None:
        with log_lock:
            self.usage += usage

    def identity(self) -> str:
        self.uid = self.uid or os.urandom(12).hex()
        return self.uid

    @property
    def tracks(self) -> tuple[int, ...]:
        """The tracks that the program sees where it stands."""
        return self.pause.scopes[-1].tracks if self.pause else (0,)

    @property
    def reply_wait(self) -> ReplyWait | None:
        """The question that the program is paused at, if it is."""
        return self.pause.wait if self.pause and isinstance(self.pause.wait, ReplyWait) else None

    @property
    def due(self) -> float | None:
        """When a worker has something to do here: to deliver a result, or to run a timer."""
        if not self.outbox.items:
            return self.timer_due
        return earliest(self.send_due, self.timer_due)

    @property
    def timer_due(self) -> float | None:
        if unfinished := self.unfinished_timer:
            due: float | None = unfinished.due
        else:
            due = self.pause.deadline if self.pause else None
        return self.timer_retry.at if self.timer_retry and due is not None else due

    def is_timer_due(self, now: float) -> bool:
        return (due := self.timer_due) is not None and due <= now

    @property
    def unfinished_timer(self) -> Delivery | None:
        """A timer's turn that failed after a checkpoint."""
        for item in self.outbox.items:
            if self.undelivered.find(item.message_id, "timer"):
                return item
        return None

    @property
    def next_delivery(self) -> Delivery | None:
        items, unfinished = self.outbox.items, self.unfinished_timer
        return next((x for x in items if not x.is_set_aside and x is not unfinished), None)

    @property
    def send_due(self) -> float | None:
        item, retry = self.next_delivery, self.outbox.retry
        if item is None:
            return None
        return item.due if retry is None or retry.at is None else retry.at

    def deliveries(self, *, but: Delivery | None = None) -> list[Receipt]:
        """The results in the outbox, the oldest first."""
        ids = (item.message_id for item in self.outbox.items if item is not but)
        return [receipt for id in ids if (receipt := self.log.receipt(id, "timer"))]

    @property
    def seen_turn(self) -> int:
        """The last move that the user can know of. A timer's may still be in the outbox."""
        return self.moves - any(map(self.shows_last_move, self.outbox.items))

    def shows_last_move(self, item: Delivery | None) -> bool:
        receipt = self.log.receipt(item.message_id, "timer") if item else None
        return receipt is not None and receipt.turn in (0, self.moves)

    def note_ended(self, wait: Wait) -> None:
        """The next move is the one that leaves `wait` behind."""
        if isinstance(wait, EventWait):
            self.ended_waits = with_mark(self.ended_waits, wait.name, self.moves + 1)

    def count_move(self) -> None:
        self.moves, self.moved_at = self.moves + 1, time.time()

    def hear(self, message: UserMessage, pause: Pause | None, *, is_repeat: bool) -> Pause | None:
        """Record a new message, and return `pause` as it is to go on.

        If a turn has failed there, its tool calls are over: the user may be calling them off.
        """
        if pause and pause.is_after_failure and not is_repeat:
            pause, uses = pause.without_failed_calls()
            for use in uses:
                self.log.add(use)
            message = replace(message, track=pause.scopes[-1].tracks[-1])
        self.log.add(message)
        return pause

    def take_event(self, name: str) -> KeptEvent | None:
        """Remove and return the oldest kept event of that name."""
        found = next((event for event in self.events if event.name == name), None)
        self.events = tuple(event for event in self.events if event is not found)
        return found

    @property
    def user_globals(self) -> dict[str, Any]:
        with log_lock:
            if self.decoded_globals is None:
                return self.decode_globals(Names())
            return self.decoded_globals

    def decode_globals(self, names: Names, into: dict[str, Any] | None = None) -> dict[str, Any]:
        """Decode `user_globals`, and leave the paused program as it is."""
        decoder = decoder_for(self.saved, names)
        values: dict[str, Any] = read_shared(self.saved, decoder, into)
        self._decoder, self.decoded_globals = decoder, values
        return values

    def take_stack(self, names: Names) -> Stack:
        """Decode everything, for a program that is about to move. On an error nothing changes."""
        decoder = decoder_for(self.saved, names)
        stack = read_stack(self.saved, decoder, standings_of(self.pause))
        held = read_held(self.saved, decoder)
        for model, *_ in held:  # A loop can do without a tool, but not without its model.
            if isinstance(model, ResumeError):
                raise model
        take_up(self.saved, decoder, stack)
        self.decoded_globals = read_shared(self.saved, decoder)
        self.saved, self.pause, self._decoder = NOTHING, None, None
        return stack, held

    def current_saved(self, room: float = math.inf) -> Saved:
        """`saved`, with any changes to `user_globals`."""
        if self.decoded_globals is None:
            return self.saved
        if self._decoder is None:
            return save(self.decoded_globals, GLOBALS, Names(), room=room)
        return save_again(self.saved, self._decoder, self.decoded_globals, GLOBALS, room)

    def set_saved(self, saved: Saved) -> None:
        """Let go of the decoded `user_globals`, which `saved` now holds."""
        self.saved, self.decoded_globals, self._decoder = saved, None, None

    def advance(self, saved: Saved, pause: Pause | None, is_move: bool = True) -> None:
        """The program has come to `pause`, or with None to its end."""
        self.set_saved(saved)
        self.pause, self.undelivered, self.timer_retry = pause, NOTHING_UNDELIVERED, None
        if is_move:
            self.count_move()
        if pause:
            self.prompt = pause.scopes[0].prompt
        self.forget_ended_scopes()

    def forget_ended_scopes(self) -> None:
        """Only for a conversation in which nothing is running: the paused scopes alone live on."""
        if not self.log.last_track:
            return
        tracks = {0}
        for scope in self.pause.scopes if self.pause else ():
            tracks.update(scope.tracks)
        self.log.keep_tracks(tracks)

    def at_checkpoint(
        self, saved: Saved, pause: Pause, undelivered: UndeliveredOutput
    ) -> "Conversation":
        """A copy that is paused there, while the program goes on in this one."""
        self.prompt = pause.scopes[0].prompt
        new = self.copy(saved, pause)
        new.undelivered = undelivered
        return new

    def drop_pause(self) -> None:
        """Forget the paused program and its kept events.

        `user_globals` stays, and so does any text that the user has yet to get.
        """
        if self.pause:
            self.set_saved(self.current_saved().without_stack())
            for use in self.pause.open_calls(self.pause.loops):
                self.log.add(use)
            for wait in self.pause.waits:
                self.note_ended(wait)
            ids, said = self.undelivered
            # Such a timer now has no result.
            self.outbox = self.outbox.without([x.message_id for x in ids])
            others = (x._replace(is_taken=False) for x in ids if x.kind != "timer")
            self.undelivered = UndeliveredOutput(tuple(others), said)
            self.pause, self.events, self.timer_retry = None, (), None

    def restart(self) -> None:
        """The next message is to start the program afresh."""
        self.drop_pause()
        self.events, self.prompt = (), self.start_prompt
        self.count_move()

    def copy(self, saved: Saved | None = None, pause: Pause | None = None) -> "Conversation":
        """With no `saved`, changes to `user_globals` are left behind."""
        new = object.__new__(Conversation)
        new.__dict__ = self.__dict__.copy()
        new.log, new.uid, new.decoded_globals, new._decoder = self.log.copy(), "", None, None
        new.saved, new.pause = saved or self.saved, pause or self.pause
        return new

    def fork(self) -> "Conversation":
        if self.decoded_globals is None or self.saved is not NOTHING:
            new = self.copy(self.current_saved())
        else:  # Never stored so far, so it may hold anything that can be copied.
            new = self.copy()
            new.decoded_globals = copy_globals(self.decoded_globals)
        new.forget_ended_scopes()
        new.outbox = EMPTY_OUTBOX  # Those results are for this conversation alone.
        return new

    def snapshot(self) -> tuple[Saved, object]:
        """What `differs` compares with. The first item is `current_saved()`."""
        return self.current_saved(), (len(self.log), self.prompt, self.start_prompt, self.usage)

    def differs(self, snapshot: tuple[Saved, object]) -> bool:
        (saved, rest), (saved_now, rest_now) = snapshot, self.snapshot()
        return rest != rest_now or not same_values(saved, saved_now)

    def update_from(self, later: "Conversation") -> None:
        """Take on a committed copy. Those who hold our `user_globals` see it change."""
        self.log.catch_up(later.log)
        self.prompt, self.start_prompt, self.moves = later.prompt, later.start_prompt, later.moves
        self.has_own_prompt, self.prompt_texts = later.has_own_prompt, later.prompt_texts
        self.prompt_format = later.prompt_format
        self.usage, self.pause, self.undelivered = later.usage, later.pause, later.undelivered
        self.moved_at, self.last_failure = later.moved_at, later.last_failure
        self.ended_waits, self.failed_ids = later.ended_waits, later.failed_ids
        self.saved, self.events, self.outbox = later.saved, later.events, later.outbox
        self.timer_retry = later.timer_retry
        if (held := self.decoded_globals) is not None:
            held.clear()
            self.decoded_globals = None
            with suppress(ResumeError):  # The commit stands. Whoever reads them next is told.
                self.decode_globals(Names(), into=held)


def same_values(earlier: Saved, later: Saved) -> bool:
    """Whether `later` is `earlier`, or what is left of it by reading `user_globals`."""
    if earlier is later or earlier.text() == later.text():
        return True
    reread = Conversation().copy(earlier)
    reread.decode_globals(Names())  # Merely reading the values can change the order of a set.
    return reread.current_saved().text() == later.text()


def copy_globals(values: dict[str, Any]) -> dict[str, Any]:
    try:
        return copy.deepcopy(values)
    except (TypeError, RecursionError, copy.Error) as error:
        raise TypeError(
            f"user_globals is copied for each conversation, and this cannot be ({error}). "
            "Keep clients and locks in a module global, or pass them as deps."
        ) from error
