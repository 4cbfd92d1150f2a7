"""Saying something to the user, and going on."""

from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import contextmanager

from .._base.arguments import check_text
from .._base.errors import TurnError
from .._context.frames import Frame, current_frame
from .._context.turn import Turn, Utterance
from .._core.model import Model
from .._core.window import MaxTurns
from .asking import Question, text_of
from .prompts import record_said


def get_turn() -> Turn:
    """The running turn: its `deps`, `conversation_id` and idempotency `key`."""
    turn = current_frame().session.turn
    if turn is None:
        raise TurnError("get_turn() works only in a program that an Autogram runs.")
    return turn.public


async def say(text: str | AsyncIterable[str]) -> str:
    """Say `text`, or stream the pieces that it yields, and return the whole.

    If the iterable fails part way, what it had yielded counts as said.
    """
    frame = current_frame()
    if frame.session.turn:
        frame.session.turn.check()
    if isinstance(text, str) or not isinstance(text, AsyncIterable):
        if whole := check_text(text, "What is said, unless it is an async iterable,"):
            record_said(frame, whole)
        return whole
    pieces = []
    try:
        with _message(frame) as write:
            async for piece in text:
                pieces.append(check_text(piece, "Each piece of what is said"))
                write(pieces[-1])
    finally:
        if close := getattr(text, "aclose", None):
            await close()
    return "".join(pieces)


async def say_instruction(
    instruction: str,
    *,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> str:
    """Have the model write a message by `instruction`, say it, and return it."""
    return await speak(Question(instruction, max_turns, model, temperature, max_tokens))


async def speak(question: Question) -> str:
    turn = question.frame.session.turn
    if turn and turn.on_chunk:
        with _message(question.frame) as write:
            return await question.streamed(write)
    record_said(question.frame, text := text_of(await question.ask()))
    return text


@contextmanager
def _message(frame: Frame) -> Iterator[Callable[[str], None]]:
    """A message in pieces. However the block ends, what was written is recorded."""
    turn, utterance = frame.session.turn, Utterance(frame.visible[-1])
    try:
        yield (lambda piece: turn.write(utterance, piece)) if turn else utterance.pieces.append
    finally:
        if turn and utterance.pieces:
            turn.end(utterance)
        elif text := "".join(utterance.pieces):
            record_said(frame, text)
    current_frame()  # The turn may have ended meanwhile.
