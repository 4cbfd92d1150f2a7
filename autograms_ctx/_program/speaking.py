"""Saying something to the user, and going on."""

import functools
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

from .._arguments import check_text
from .._context import Draft, Frame, current_frame
from .._errors import ToolError, TurnError
from .._history import Attachment, check_attachments
from .model_call import ModelCall

STOPPED = "The user stopped the answer before this call began, so it did not run."
_MOST_SILENCED = 100


async def say(text: str | AsyncIterable[str], *, attachments: Iterable[Attachment] = ()) -> str:
    """Say `text`, or stream the pieces that it yields, and return the whole.

    If the iterable fails part way, what it had yielded counts as said. `attachments` go to the user
    with the text, which may then be empty. A model is told only their names and types.
    """
    frame = current_frame()
    files = check_attachments(attachments, frame.session.limits)
    return await say_in(Draft(frame.tracks[-1], files), text)


async def say_in(draft: Draft, text: str | AsyncIterable[str]) -> str:
    """Like `say`, for a message whose other parts are in `draft`."""
    frame = current_frame()
    if frame.session.turn:
        frame.session.turn.check()
    if isinstance(text, str) or not isinstance(text, AsyncIterable):
        whole = check_text(text, "What is said, unless it is an async iterable,")
        with _message(frame, draft) as write:
            write(whole)
        return whole
    close, turn = getattr(text, "aclose", None), frame.session.turn
    with _message_in_pieces(frame, draft) as write:
        try:
            if not _skips_text(frame):
                async for piece in text:
                    write(check_text(piece, "Each piece of what is said"))
        finally:
            if close:  # Inside the block, as a generator may hold cancel scopes of its own.
                await close()
    if close and turn and turn.status.is_cut_short:  # The stop may have cancelled that call too.
        await close()
    return "".join(draft.pieces)


async def speak(call: ModelCall) -> str:
    """Say the model's answer: piece by piece, if someone is reading the turn as a stream."""
    output, draft = call.frame.session.output, Draft(call.frame.tracks[-1])
    if not output.is_streamed:
        if text := await call.text():
            output.say(draft.track, text)
        return text
    with _message_in_pieces(call.frame, draft) as write:
        if not _skips_text(call.frame):
            await call.streamed_text(write)
    return "".join(draft.pieces)


def _skips_text(frame: Frame) -> bool:
    """True after `Stream.stop`. It counts the skips, to end a program that loops until a text."""
    turn = frame.session.turn
    if turn is None or not turn.status.is_cut_short:
        return False
    turn.silenced_calls += 1
    if turn.silenced_calls > _MOST_SILENCED:
        error = TurnError(
            f"The stream was stopped, and the program has since asked for {_MOST_SILENCED} more "
            'texts. Each is now "", so leave the loop when you get that.'
        )
        raise turn.fail(error)
    return True


@contextmanager
def _message_in_pieces(frame: Frame, draft: Draft) -> Iterator[Callable[[str], None]]:
    """Like `_message`, for a block that `Stream.stop` ends early."""
    turn = frame.session.turn
    block = turn.status.until_cut_short() if turn and turn.output.is_streamed else nullcontext()
    with _message(frame, draft) as write, block:
        yield write
    if turn and turn.status.is_cut_short and any(x.is_approving for x in frame.builtins):
        raise ToolError(STOPPED)  # Half a question must not get a yes.


@contextmanager
def _message(frame: Frame, draft: Draft) -> Iterator[Callable[[str], None]]:
    """Write a message. However the block ends, what was written is recorded."""
    output = frame.session.output
    try:
        yield functools.partial(output.write, draft)
    finally:
        if draft.pieces:
            output.finish(draft)
    if draft.attachments or draft.choices:
        output.finish(draft)
    current_frame()  # The turn may have ended meanwhile.
