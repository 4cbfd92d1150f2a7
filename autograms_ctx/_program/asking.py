"""One question to the model from the current scope: history, fitting, and two kinds of retry."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from .._base.arguments import check_number, check_text, check_whole
from .._base.errors import ModelError
from .._context.frames import current_frame, model_filter
from .._core.answers import Shape
from .._core.conversation import Usage
from .._core.history import between_user_messages, check_max_turns
from .._core.log import lock
from .._core.model import Model, ModelRequest, ModelResponse, check_model
from .._core.past import whole_history
from .._core.thinking import Spoken, without_leading_thinking, without_thinking
from .._core.window import MaxTurns, Window, too_long

T = TypeVar("T")

ATTEMPTS = 3


class Question:
    __slots__ = (
        "_max_tokens",
        "_model",
        "_temperature",
        "_turns",
        "_window",
        "frame",
        "instruction",
    )

    def __init__(
        self,
        instruction: str,
        max_turns: MaxTurns,
        model: Model | None,
        temperature: float | None,
        max_tokens: int | None,
    ) -> None:
        self.frame = frame = current_frame()
        self.instruction = check_text(instruction, "The instruction")
        if model is None:
            model = frame.session.model
        else:
            check_model(model)
        if replace := model_filter.get():
            model = replace(model)
        if model is None:
            raise ModelError(
                "There is no model. Pass model= to Autogram(), to use_memory() or to this call.",
                "no_model",
            )
        self._model = model
        if temperature is not None:
            check_number(temperature, "temperature", zero=True)
        if max_tokens is not None:
            check_whole(max_tokens, "max_tokens", 1)
        self._temperature, self._max_tokens = temperature, max_tokens
        self._turns: MaxTurns = (
            "question" if max_turns == "question" else check_max_turns(max_turns)
        )
        self._window: Window | None = None  # There is none while the whole history can be sent.

    async def text(self) -> str:
        """Ask for free text."""
        response = await self._send(self.instruction)
        return _not_empty(without_thinking(response.text, response.cut_off), response)

    async def streamed(self, on_text: Callable[[str], None]) -> str:
        """Like `text`. All that is returned is passed to `on_text` first."""
        spoken, pieces = Spoken(), list[str]()

        def hear(piece: str) -> None:
            pieces.append(spoken.feed(piece))
            on_text(pieces[-1])

        response = await self._send(self.instruction, on_text=hear, heard=pieces)
        pieces.append(
            spoken.end(response.cut_off)
            if pieces
            else without_thinking(response.text, response.cut_off)
        )
        text = _not_empty("".join(pieces), response)
        on_text(pieces[-1])
        return text

    async def shaped(self, shape: Shape[T]) -> T:
        instruction = f"{self.instruction}\n{shape.demand}"
        correction: tuple[tuple[str, str], ...] = ()
        for _ in range(ATTEMPTS):
            response = await self._send(instruction, shape, correction)
            text = _not_empty(without_leading_thinking(response.text), response)
            try:
                return shape.parse(text)
            except ValueError as error:
                problem = str(error)[:300]
            if response.cut_off:
                raise _cut_off(response)
            again = f"INSTRUCTION: That will not do: {problem}\n{shape.demand}"
            correction = ("assistant", text[:1000]), ("user", again)
        raise ModelError(
            f"The model's answer could not be used, {ATTEMPTS} times running: {problem}. "
            f"The last was {text[:2000]!r}",
            "unparsable",
            response.text,
        )

    def _new_window(self, instruction: str) -> Window:
        frame = self.frame
        log = frame.session.conversation.log
        self._window = Window(log, frame.visible, self._turns, frame.system_prompt, instruction)
        self._window.fill(self._model, self._max_tokens)
        return self._window

    async def _send(
        self,
        instruction: str,
        shape: Shape[T] | None = None,
        correction: tuple[tuple[str, str], ...] = (),
        on_text: Callable[[str], None] | None = None,
        heard: Sequence[str] = (),
    ) -> ModelResponse:
        """Ask again with less history while that is too long, unless some text was `heard`."""
        frame = self.frame
        turn, conversation = frame.session.turn, frame.session.conversation
        bounded = (
            self._turns is not None or getattr(self._model, "context_tokens", None) is not None
        )
        while True:
            if turn:
                turn.check()
            if bounded or self._window:
                messages = (self._window or self._new_window(instruction)).messages()
            else:
                log, prompt = conversation.log, frame.system_prompt
                messages = whole_history(log, frame.visible, instruction, prompt)
            request = ModelRequest(
                between_user_messages(messages),
                self.instruction,
                list(shape.choices) if shape and shape.choices else None,
                shape.schema if shape else None,
                turn.conversation_id if turn else None,
                self._temperature,
                self._max_tokens,
            )
            for role, text in correction:
                request.messages.append({"role": role, "content": text})
            try:
                response = await self._model.generate(request, on_text)
                break
            except ModelError as error:
                if error.kind != "context_length" or heard:
                    raise
                if not (self._window or self._new_window(instruction)).shrink():
                    raise too_long(str(error)) from None
        current_frame()  # The turn may have ended meanwhile.
        if not isinstance(response, ModelResponse) or not isinstance(response.text, str):
            raise TypeError(f"{self._model!r}.generate() must return a ModelResponse with a str.")
        if response.usage and any(response.usage):
            more_read, more_written = (int(count or 0) for count in response.usage)
            with lock:
                read, written = conversation.usage
                conversation.usage = Usage(read + more_read, written + more_written)
        return response


def _not_empty(text: str, response: ModelResponse) -> str:
    if text and not text.isspace():
        return text
    if response.cut_off:
        raise _cut_off(response)
    raise ModelError("The model's answer was empty.", "empty", response.text)


def _cut_off(response: ModelResponse) -> ModelError:
    message = "The model's answer was cut off before it was complete. Raise max_tokens."
    return ModelError(message, "cut_off", response.text)
