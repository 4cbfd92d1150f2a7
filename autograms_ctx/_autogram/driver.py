"""Runs a program for one turn: from its top or its last stop, to its next stop or its end."""

import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from types import MethodType
from typing import Any

from .._base import jsontext
from .._base.arguments import describe
from .._base.errors import PauseError
from .._context.frames import Frame, frame_var
from .._context.turn import ActiveTurn, Stop
from .._core.conversation import GLOBALS, Pause, PausedFrame
from .._io.loop import Deadline
from .._program.pausing import checkpoint, reply, reply_instruction
from .._program.scopes import WRAPPER_CODE, reenter
from .._resume.function import Entry, Resumable
from .._resume.running import Run, Unwind
from .._resume.saved import Saved
from .._resume.saving import save
from .._resume.stack import Activation, capture, refuse_escaped, shared_cells
from .._resume.values.paths import behind, body
from .queue import Ticket, held

AtCheckpoint = Callable[[Pause, Saved], Awaitable[None]] | None


def check_callable(function: Any, what: str) -> None:
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{what} must be an async function itself, not {describe(function)}.")
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{what} cannot be a generator. To stream text, pass one to say().")
    try:
        inspect.signature(function, follow_wrapped=_is_ours(function)).bind()
    except TypeError as error:
        raise TypeError(
            f"{what} must take no arguments ({error}). Read the message with "
            "extract_last_user_reply(), and pass other things as deps."
        ) from None


def _is_ours(function: Any) -> bool:
    """Another decorator may supply arguments, so only our own wrapper is looked through."""
    function = getattr(function, "__func__", function)
    return behind(function) is not None and not hasattr(function.__wrapped__, "__wrapped__")


class Root:
    """The function that an Autogram runs, and the objects that are found again by way of it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        check_callable(function, "root_function")
        self.function, self.resumable = function, Resumable.of(function)
        self.anchors: dict[str, object] = {}
        inner: Any = function
        if isinstance(inner, functools.partial):
            self.anchors["@arguments"] = dict(enumerate(inner.args)) | inner.keywords
            inner = inner.func
        if method := Resumable.of(type(inner).__call__):
            self.resumable, inner = method, inner.__call__
        if isinstance(inner, MethodType):
            self.anchors["@self"], inner = inner.__self__, inner.__func__
        self.anchors["@root"] = self.resumable.wrapper if self.resumable else inner
        self.scope: dict[str, Any] | None = getattr(
            body(self.anchors["@root"]), "__globals__", None
        )


async def call(function: Callable[[], Any]) -> Any:
    result = function()
    if inspect.isawaitable(result):
        result = await result
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"The program returned {result.__name__}(...) without `await`. Add it.")
    return result


async def _answer(text: str | None) -> str | None:
    return text


_STATELESS = (call, reenter, reply, reply_instruction, checkpoint)
_OURS = frozenset(map(id, (WRAPPER_CODE, *(function.__code__ for function in _STATELESS))))


def resumed(
    base: Frame, stack: Sequence[Activation], stored: Sequence[PausedFrame], answer: str | None
) -> Any:
    """A coroutine that steers each paused function to its await, and gives the last the answer."""
    frame, frames = base, []
    for depth, (_, conv_scope, prompt, _, visible) in enumerate(stored):
        fields = base.session, prompt, visible, depth + 1, frame, stack[depth].function, conv_scope
        frames.append(frame := tuple.__new__(Frame, fields))
    inner: Callable[[], Any] = functools.partial(_answer, answer)
    for call in reversed(stack):
        entry = Entry(call.stop.position.number, call.values, inner)
        inner = functools.partial(reenter, frames.pop(), call.function, entry)
    return inner()


class Driver:
    __slots__ = ("_turn", "context")

    def __init__(self, turn: ActiveTurn, base: Frame, ticket: Ticket) -> None:
        self._turn = turn
        self.context = contextvars.copy_context()
        self.context.run(frame_var.set, base)
        self.context.run(held.set, ticket.chain())

    async def drive(
        self, coroutine: Any, at_checkpoint: AtCheckpoint
    ) -> tuple[Pause, Saved] | None:
        """Return the pause and the saved stack; or at the end None, with `turn.run.result` set."""
        turn = self._turn
        deadline = Deadline(turn.deadline)
        turn.run = Run(coroutine, self.context, deadline.arm)
        try:
            with deadline:
                stopped = await self._until_question(at_checkpoint)
                turn.check()
                return stopped
        except (Exception, Unwind, BaseExceptionGroup):
            if turn.failure is None:
                raise
        raise turn.failure or turn.too_slow()

    async def _until_question(self, at_checkpoint: AtCheckpoint) -> tuple[Pause, Saved] | None:
        turn = self._turn
        while stop := await turn.run.advance():
            assert isinstance(stop, Stop)
            try:
                stack, pause, saved = self._store(stop)
                if stop.question is None and at_checkpoint:
                    turn.check()
                    turn.run.before_waiting()
                    await at_checkpoint(pause, saved)
                    continue
                cells = shared_cells(stack)
            except BaseException:
                await turn.run.unwind()
                raise
            await turn.run.unwind()
            if cells:
                refuse_escaped(stack, cells)
            return pause, saved
        return None

    def _store(self, stop: Stop) -> tuple[list[Activation], Pause, Saved]:
        turn, frame = self._turn, self.context[frame_var]
        frames: list[Any] = []
        functions: list[Resumable] = []
        while frame and frame.function:
            frames.insert(0, frame)
            functions.insert(0, frame.function)
            frame = frame.caller
        stack = capture(turn.run.coroutine, functions, _OURS)
        if not stack or len(stack) != len(frames):
            raise PauseError(_NO_FUNCTION)
        paused = []
        for depth, (_, prompt, visible, _, _, function, conv_scope) in enumerate(frames):
            name, line = function.wrapper.__qualname__, stack[depth].stop.line
            paused.append(PausedFrame(name, conv_scope, prompt, line, visible))
        conversation, last = turn.conversation, stop.question is not None
        room = turn.limits.state_bytes - jsontext.size(prompt + stop.data)
        saved = save(conversation.user_globals, GLOBALS, turn.names, room, stack, last)
        return stack, Pause(tuple(paused), stop.question, stop.data, len(conversation.log)), saved


_NO_FUNCTION = (
    "Cannot pause: a plain function returned the pause without awaiting it. "
    "Await it in an `async def` that has @autograms_function."
)
