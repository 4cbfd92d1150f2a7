"""The ContextVar, and the frozen frames that it holds.

Nothing here changes a frame. Entering a scope or setting a prompt puts a new one in the variable,
so a task that has copied the old one is not affected.
"""

from collections.abc import Callable
from contextvars import ContextVar, Token
from types import MethodType
from typing import TYPE_CHECKING, NamedTuple

from .._base.errors import NoMemoryError
from .._core.conversation import Conversation
from .._core.model import Model

if TYPE_CHECKING:
    from .._resume.function import Resumable
    from .turn import ActiveTurn


class Session:
    """What all frames of one `use_memory` block, or of one turn, have in common."""

    __slots__ = ("conversation", "memory", "model", "turn")

    def __init__(
        self,
        memory: object,
        conversation: Conversation,
        model: Model | None,
        turn: "ActiveTurn | None",
    ) -> None:
        self.memory, self.conversation, self.model, self.turn = memory, conversation, model, turn


class Frame(NamedTuple):
    session: Session
    prompt: str | None  # None outside any decorated function, where the memory's own applies.
    visible: tuple[int, ...]  # The scopes whose turns it sees. The last is the one it writes to.
    depth: int = 0
    caller: "Frame | None" = None
    function: "Resumable | None" = None
    conv_scope: str = "global"

    @property
    def system_prompt(self) -> str:
        return self.session.conversation.prompt if self.prompt is None else self.prompt


# A frame of all its fields, in half the time that `Frame(...)` takes.
new_frame: Callable[[tuple[object, ...]], Frame] = MethodType(tuple.__new__, Frame)

frame_var: ContextVar[Frame | None] = ContextVar("autograms_ctx.frame", default=None)
# How a test harness comes between a program and each model that it asks, even one that it names.
model_filter: ContextVar[Callable[[Model | None], Model | None] | None]
model_filter = ContextVar("autograms_ctx.model_filter", default=None)


def current_frame() -> Frame:
    frame = frame_var.get()
    if frame is None:
        raise NoMemoryError(
            "No conversation is active. Call this inside `with use_memory():`, or from a program "
            "that an Autogram runs. A bare executor or thread does not carry the conversation: "
            "use asyncio.to_thread(fn), or submit contextvars.copy_context().run with fn."
        )
    turn = frame.session.turn
    if turn is not None and turn.over:
        raise NoMemoryError(
            "The turn that started this task is over. Await the task within the turn, or act on "
            "the conversation later with `await bot.apply(conversation_id=..., func=...)`."
        )
    return frame


def restore(token: Token[Frame | None], entered: Frame) -> None:
    """Leave the scope that began with `entered`, even in another task than the one it began in."""
    try:
        frame_var.reset(token)
    except ValueError:
        frame = frame_var.get()
        while frame is not None and frame.depth > entered.depth:
            frame = frame.caller
        # Only a context that was copied from inside the scope has anything to undo.
        if frame and frame.session is entered.session and frame.caller is entered.caller:
            frame_var.set(None if token.old_value is Token.MISSING else token.old_value)
