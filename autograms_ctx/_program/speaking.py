"""Saying something to the user, and going on."""

import functools
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import contextmanager

from .._arguments import check_text
from .._context import Draft, Frame, current_frame
from .._history import Attachment, check_attachments
from .model_call import ModelCall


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
    pieces = []
    try:
        with _message(frame, draft) as write:
            async for piece in text:
                pieces.append(check_text(piece, "Each piece of what is said"))
                write(pieces[-1])
    finally:
        if close := getattr(text, "aclose", None):
            await close()
    return "".join(pieces)


async def speak(call: ModelCall) -> str:
    """Say the model's answer: piece by piece, if someone is reading the turn as a stream."""
    output = call.frame.session.output
    if output.is_streamed:
        with _message(call.frame, Draft(call.frame.tracks[-1])) as write:
            return await call.streamed_text(write)
    if text := await call.text():
        output.say(call.frame.tracks[-1], text)
    return text


@contextmanager
def _message(frame: Frame, draft: Draft) -> Iterator[Callable[[str], None]]:
    """A message in pieces. However the block ends, what was written is recorded."""
    output = frame.session.output
    try:
        yield functools.partial(output.write, draft)
    finally:
        if draft.pieces:
            output.finish(draft)
    if draft.attachments or draft.choices:
        output.finish(draft)
    current_frame()  # The turn may have ended meanwhile.
