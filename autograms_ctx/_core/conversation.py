"""Everything that is remembered about one conversation.

Every field is immutable, or cheap to copy, except `user_globals`. That is kept encoded in `saved`,
together with the paused program's locals, and is decoded only when someone asks for it. So a copy
costs the same however long the conversation is.
"""

import copy
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._base.errors import ResumeError
from .._resume.function import Reentry
from .._resume.reading import decoder_for, read_shared, read_stack
from .._resume.saved import NOTHING, Saved
from .._resume.saving import save, save_again
from .._resume.values.decoding import Decoder
from .._resume.values.names import Names
from .log import Log, lock

GLOBALS = "user_globals"
_FEW_SCOPES = 8  # Up to here, to copy them all is faster than to find those that have ended.


class Usage(NamedTuple):
    """Tokens used, as the model reported them."""

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


NO_USAGE = Usage()


@dataclass(slots=True)
class PausedFrame:
    function: str
    conv_scope: str
    prompt: str
    line: int
    visible: tuple[int, ...]  # The scopes whose turns it sees. The last is the one it writes to.


@dataclass(slots=True)
class Pause:
    """Copies of a conversation share one, so it is never changed."""

    frames: Sequence[PausedFrame]
    question: str | None  # None at a checkpoint, which needs no answer.
    data: str
    since: int  # The user messages from this index of the log on are the answer.


class Owed(NamedTuple):
    """What a turn had received and said by its checkpoint. The next to finish answers for it."""

    message_ids: tuple[str, ...] = ()
    said: tuple[int, ...] = ()


NOTHING_OWED = Owed()


class Conversation:
    __slots__ = (
        *("log", "prompt", "start_prompt", "turn", "usage", "pause", "owed", "saved"),
        *("uid", "_globals", "_decoder"),
    )

    def __init__(self, prompt: str = "", user_globals: dict[str, Any] | None = None) -> None:
        self.log = Log()
        self.prompt = prompt
        self.start_prompt = prompt  # What a fresh run of the root starts from.
        self.turn = 0
        self.usage = NO_USAGE
        self.pause: Pause | None = None
        self.owed = NOTHING_OWED
        self.saved = NOTHING
        self.uid = ""  # Made on first use, by `identity`.
        self._globals = user_globals  # Once it is set, this is newer than `saved`.
        self._decoder: Decoder | None = None

    def set_prompt(self, prompt: str) -> None:
        self.prompt = self.start_prompt = prompt

    def add_usage(self, usage: Usage) -> None:
        read, written = (int(count or 0) for count in usage)
        with lock:
            self.usage = Usage(self.usage.input_tokens + read, self.usage.output_tokens + written)

    def identity(self) -> str:
        self.uid = self.uid or os.urandom(12).hex()
        return self.uid

    @property
    def visible(self) -> tuple[int, ...]:
        """The scopes that the program sees where it stands."""
        return self.pause.frames[-1].visible if self.pause else (0,)

    @property
    def user_globals(self) -> dict[str, Any]:
        if self._globals is None:
            with lock:
                if self._globals is None:
                    self.open(Names())
        assert self._globals is not None
        return self._globals

    def open(self, names: Names, into: dict[str, Any] | None = None) -> None:
        """Decode `user_globals`, and leave the paused program as it is."""
        decoder = decoder_for(self.saved, names)
        self._decoder, self._globals = decoder, read_shared(self.saved, decoder, into)

    def take_stack(self, names: Names) -> list[Reentry]:
        """Decode everything, for a program that is about to move. On an error nothing changes."""
        decoder = decoder_for(self.saved, names)
        stack, self._globals = read_stack(self.saved, decoder), read_shared(self.saved, decoder)
        self.saved, self.pause, self._decoder = NOTHING, None, None
        return stack

    def current_saved(self, room: float = math.inf) -> Saved:
        """`saved`, with any changes to `user_globals`."""
        if self._globals is None:
            return self.saved
        if self._decoder is None:
            return save(self._globals, GLOBALS, Names(), room)
        return save_again(self.saved, self._decoder, self._globals, GLOBALS, room)

    def close(self, saved: Saved) -> None:
        """Let go of the decoded `user_globals`, which `saved` now holds."""
        self.saved, self._globals, self._decoder = saved, None, None

    def moved(self, saved: Saved, pause: Pause | None) -> None:
        """The program has come to the question `pause`, or with None to its end."""
        self.close(saved)
        self.turn, self.pause, self.owed = self.turn + 1, pause, NOTHING_OWED
        if pause:
            self.prompt = pause.frames[0].prompt

    def at_checkpoint(self, saved: Saved, pause: Pause, owed: Owed) -> "Conversation":
        """A copy that is paused there, while the program goes on in this one."""
        self.turn, self.prompt = self.turn + 1, pause.frames[0].prompt
        new = self.copy(saved, pause)
        new.owed = owed
        return new

    def drop_pause(self) -> None:
        """Forget the paused program, but not `user_globals`."""
        if self.pause:
            self.close(self.current_saved().without_stack())
            self.pause, self.owed = None, NOTHING_OWED

    def copy(self, saved: Saved | None = None, pause: Pause | None = None) -> "Conversation":
        """With no `saved`, changes to `user_globals` are left behind."""
        new = Conversation.__new__(Conversation)
        new.saved = saved or self.saved
        new.pause = pause = pause or self.pause
        new.owed = self.owed if pause else NOTHING_OWED
        new.log = self.log.copy(_open(pause) if len(self.log.ends) > _FEW_SCOPES else None)
        new.prompt, new.start_prompt = self.prompt, self.start_prompt
        new.turn, new.usage = self.turn, self.usage
        new.uid, new._globals, new._decoder = "", None, None
        return new

    def fork(self) -> "Conversation":
        if self._globals is None or self.saved is not NOTHING:
            return self.copy(self.current_saved())
        new = self.copy()  # Never stored so far, so it may hold anything that can be copied.
        new._globals = copy_globals(self._globals)
        return new

    def snapshot(self) -> tuple[Saved, object]:
        """What `differs` compares with. The first item is `current_saved()`."""
        return self.current_saved(), (self.log.newest, self.prompt, self.start_prompt, self.usage)

    def differs(self, snapshot: tuple[Saved, object]) -> bool:
        (saved, rest), (saved_now, rest_now) = snapshot, self.snapshot()
        if saved is saved_now or saved.text() == saved_now.text():
            return rest != rest_now
        reread = self.copy(saved)
        reread.open(Names())  # Merely reading the values can change the order of a set.
        return (reread.current_saved().text(), rest) != (saved_now.text(), rest_now)

    def become(self, later: "Conversation") -> None:
        """Take on a committed copy. Those who hold our `user_globals` see it change."""
        self.log.catch_up(later.log)
        self.prompt, self.start_prompt, self.turn = later.prompt, later.start_prompt, later.turn
        self.usage, self.pause, self.owed = later.usage, later.pause, later.owed
        self.saved = later.saved
        if (held := self._globals) is not None:
            held.clear()
            self._globals = None
            with suppress(ResumeError):  # The commit stands. Whoever reads them next is told.
                self.open(Names(), into=held)


def _open(pause: Pause | None) -> set[int]:
    """The scopes whose turns can still be seen."""
    return {0}.union(*(frame.visible for frame in pause.frames)) if pause else {0}


def copy_globals(values: dict[str, Any]) -> dict[str, Any]:
    try:
        return copy.deepcopy(values)
    except (TypeError, RecursionError, copy.Error) as error:
        raise TypeError(
            f"user_globals is copied for each conversation, and this cannot be ({error}). "
            "Keep clients and locks in a module global, or pass them as deps."
        ) from error
