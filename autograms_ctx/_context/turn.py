"""A running turn, as the program's own calls see it: what it has said, and whether it may go on."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base import jsontext
from .._core.conversation import Conversation, Pause
from .._core.limits import Limits, exceeded
from .._core.log import ASIDE, BOT, Entry, lock
from .._resume.running import Run, Suspension, Unwind
from .._resume.values.names import Names

if TYPE_CHECKING:
    from .._resume.function import Resumable


class Turn:
    """What `get_turn()` returns."""

    __slots__ = ("_active",)

    def __init__(self, active: "ActiveTurn") -> None:
        self._active = active

    @property
    def deps(self) -> Any:
        """What the caller passed as `deps` for this turn. It is never stored."""
        return self._active.deps

    @property
    def conversation_id(self) -> str | None:
        """The id of a stored conversation; otherwise None."""
        return self._active.conversation_id

    @property
    def key(self) -> str:
        """An idempotency key: the same until the program next moves, and never used again."""
        return f"{self._active.identity}-{self._active.conversation.turn}"


class PauseRequest(Suspension):
    """Asks the Autogram to store the stack: at a question, or with None at a checkpoint."""

    __slots__ = ("data", "question")

    def __init__(self, question: str | None, data: str = "") -> None:
        self.question, self.data = question, data


class Utterance:
    """One bot message while it is being written."""

    __slots__ = ("entry", "length", "pieces", "scope", "sent")

    def __init__(self, scope: int, entry: Entry | None = None) -> None:
        self.scope, self.entry = scope, entry
        self.pieces = [entry.text] if entry else []
        self.length = self.sent = 0


class ActiveTurn:
    """Messages may be written by several tasks at once. They are streamed one after another, in
    the order that they began, so that the chunks always add up to the turn's text."""

    __slots__ = (
        *("conversation", "conversation_id", "identity", "deps", "limits", "root", "on_chunk"),
        *("run", "names", "deadline", "failure", "over", "root_prompt", "public"),
        *("_said", "_streamed"),
    )
    run: Run
    names: Names

    def __init__(
        self,
        conversation: Conversation,
        conversation_id: str | None,
        identity: str,
        deps: object,
        limits: Limits,
        on_chunk: Callable[[str], None] | None,
    ) -> None:
        self.conversation, self.conversation_id = conversation, conversation_id
        self.identity, self.deps, self.limits, self.on_chunk = identity, deps, limits, on_chunk
        self.root: Resumable | bool | None = None  # False beside the program, under `apply(func=)`.
        self.root_prompt: str | None = None  # Set when a decorated root returns.
        self.deadline = time.monotonic() + limits.turn_seconds
        self.failure: Exception | None = None
        self.over = False
        self.public = Turn(self)
        self._said: list[Utterance] = []
        self._streamed = 0

    def fail(self, error: Exception) -> Unwind:
        """Doom the turn, whatever the program catches. Raise the result."""
        self.failure = self.failure or error
        return Unwind(str(error))

    def too_slow(self) -> Exception:
        return exceeded(self.limits, "turn_seconds", "The turn ran too long")

    def check(self) -> None:
        """End a doomed turn here. A loop that never really waits cannot be cancelled otherwise."""
        if self.failure or time.monotonic() > self.deadline:
            raise self.fail(self.too_slow())

    def room(self, pause: Pause | None) -> int:
        """The bytes that `state_bytes` leaves for locals and `user_globals`."""
        rest = pause.frames[-1].prompt + pause.data if pause else self.conversation.prompt
        return self.limits.state_bytes - jsontext.size(rest)

    def say(self, scope: int, text: str) -> None:
        """A message that is already whole."""
        if len(text) > self.limits.message_chars:
            raise self._too_long()
        with lock:
            if not self.over:
                entry = self.conversation.log.add(ASIDE if self.root is False else BOT, scope, text)
                if text:
                    self.count_as_said(entry)

    def count_as_said(self, entry: Entry) -> None:
        self._said.append(Utterance(entry.scope, entry))
        if self.on_chunk:
            self._stream()

    def write(self, utterance: Utterance, piece: str) -> None:
        if utterance.length + len(piece) > self.limits.message_chars:
            raise self._too_long()
        with lock:
            if piece and utterance.entry is None and not self.over:
                if not utterance.pieces:
                    self._said.append(utterance)
                utterance.pieces.append(piece)
                utterance.length += len(piece)
                self._stream()

    def end(self, utterance: Utterance) -> Entry | None:
        with lock:
            if utterance.entry is None and not self.over:
                kind = ASIDE if self.root is False else BOT
                text = "".join(utterance.pieces)
                utterance.entry = self.conversation.log.add(kind, utterance.scope, text)
                self._stream()
        return utterance.entry

    def said(self) -> list[Entry]:
        """The turn's finished messages."""
        return [utterance.entry for utterance in self._said if utterance.entry]

    def close(self) -> list[str]:
        """End the turn and give its messages. One that a task is still writing ends as it is."""
        messages = []
        with lock:
            for utterance in self._said:
                if entry := utterance.entry or self.end(utterance):
                    messages.append(entry.text)
            self.over = True
        return messages

    def dispose(self) -> None:
        """Break the cycles that lead back here, so that a turn leaves nothing to the collector."""
        self.over = True
        self.run = self.names = self.public = None  # type: ignore[assignment]

    def _too_long(self) -> Exception:
        return exceeded(self.limits, "message_chars", "A bot message is too long")

    def _stream(self) -> None:
        while self.on_chunk and self._streamed < len(self._said):
            utterance = self._said[self._streamed]
            for piece in utterance.pieces[utterance.sent :]:
                self.on_chunk("\n\n" + piece if self._streamed and not utterance.sent else piece)
                utterance.sent += 1
            if utterance.entry is None:
                return
            self._streamed += 1
