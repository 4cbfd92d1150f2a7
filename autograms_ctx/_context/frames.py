"""The ContextVar, and the frozen frames that it holds.

Nothing changes a frame. Entering a scope or setting a prompt puts a new one in the variable, so a
task that has copied the old one is not affected.
"""

from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import NamedTuple

from .._conversation import Conversation
from .._errors import NoMemoryError
from .._prompting import Model
from .._resume import Resumable
from .output import Output
from .turn import ActiveTurn


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Session:
    """What all frames of one `use_memory` block, or of one turn, have in common."""

    memory: object  # The `MemoryObject` that holds `conversation`.
    conversation: Conversation
    model: Model | None
    turn: ActiveTurn | None

    @property
    def output(self) -> Output:
        """Where a bot message goes."""
        if self.turn:
            return self.turn.output
        return Output(self.conversation.log, aside=self.conversation.pause is not None)


class Frame(NamedTuple):
    """A scope as of one moment; or, with no `function`, the place outside all scopes."""

    session: Session
    prompt: str | None  # None where the memory's own prompt applies.
    tracks: tuple[int, ...]  # Those that it sees. It writes on the last.
    depth: int = 0
    caller: "Frame | None" = None
    function: Resumable | None = None
    conv_scope: str = "global"

    @property
    def system_prompt(self) -> str:
        return self.session.conversation.prompt if self.prompt is None else self.prompt


frame_var: ContextVar[Frame | None] = ContextVar("autograms_ctx.frame", default=None)


def current_frame() -> Frame:
    frame = frame_var.get()
    if frame is None:
        raise NoMemoryError(
            "No conversation is active. Call this inside `with use_memory():`, or from a program "
            "that an Autogram runs. A bare executor or thread does not carry the conversation: "
            "use asyncio.to_thread(fn), or submit contextvars.copy_context().run with fn."
        )
    turn = frame.session.turn
    if turn is not None and turn.status.is_over:
        raise NoMemoryError(
            "The turn that started this task is over. Await the task within the turn, or act on "
            "the conversation later with `await bot.apply(conversation_id=..., func=...)`."
        )
    return frame


class InFrame:
    """`with` this, `frame` is current, and afterwards the frame that was current before.

    It can be entered again, by any task, and then goes on with the prompt that it was left with.
    That is how a generator keeps its scope from one step to the next.
    """

    __slots__ = ("_token", "frame")

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def __enter__(self) -> None:
        self._token = frame_var.set(self.frame)

    def __exit__(self, *exception: object) -> None:
        entered, self.frame = self.frame, frame_var.get() or self.frame
        try:
            frame_var.reset(self._token)
        except ValueError:  # The block ends in another task than the one that it began in.
            if _is_inside(entered):
                old = self._token.old_value
                frame_var.set(None if old is Token.MISSING else old)


def _is_inside(entered: Frame) -> bool:
    """Whether this context was copied from within the scope that began with `entered`."""
    frame = frame_var.get()
    while frame is not None and frame.depth > entered.depth:
        frame = frame.caller
    return frame is not None and frame.session is entered.session and frame.caller is entered.caller
