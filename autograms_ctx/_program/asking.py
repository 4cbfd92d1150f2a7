"""One question to the model from the current scope: history, fitting, and two kinds of retry."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._base.arguments import check_number, check_text, check_whole
from .._base.errors import ModelError
from .._context.frames import current_frame, model_filter
from .._core.answers import Shape
from .._core.conversation import NO_USAGE
from .._core.history import check_max_turns, whole_history
from .._core.model import Model, ModelRequest, ModelResponse, check_model
from .._core.thinking import Spoken, without_leading_thinking, without_thinking
from .._core.window import MaxTurns, Window, too_long

T = TypeVar("T")

ATTEMPTS = 3


class Question:
    __slots__ = (
        *("frame", "_instruction", "_model", "_temperature", "_max_tokens", "_turns"),
        *("_shape", "_correction", "_window"),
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
        self._instruction = check_text(instruction, "The instruction")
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
        self._shape: Shape[Any] | None = None
        self._correction: tuple[tuple[str, str], ...] = ()  # The last wrong answer, and why.
        self._window: Window | None = None  # There is none while the whole history can be sent.

    async def ask(
        self, on_text: Callable[[str], None] | None = None, heard: Sequence[str] = ()
    ) -> ModelResponse:
        """Ask again with less history while that is too long, unless some text was `heard`."""
        while True:
            try:
                response = await self._model.generate(self._request(), on_text)
                break
            except ModelError as error:
                if error.kind != "context_length" or heard:
                    raise
                if not self._fitted().shrink():
                    raise too_long(str(error)) from None
        current_frame()  # The turn may have ended meanwhile.
        if not isinstance(response, ModelResponse) or not isinstance(response.text, str):
            raise TypeError(f"{self._model!r}.generate() must return a ModelResponse with a str.")
        if response.usage != NO_USAGE and response.usage:
            self.frame.session.conversation.add_usage(response.usage)
        return response

    async def streamed(self, on_text: Callable[[str], None]) -> str:
        """Ask for free text. All that is returned is passed to `on_text` first."""
        spoken, pieces = Spoken(), list[str]()

        def hear(piece: str) -> None:
            pieces.append(spoken.feed(piece))
            on_text(pieces[-1])

        response = await self.ask(hear, pieces)
        pieces.append(
            spoken.end(response.cut_off)
            if pieces
            else without_thinking(response.text, response.cut_off)
        )
        text = _not_empty("".join(pieces), response)
        on_text(pieces[-1])
        return text

    async def shaped(self, shape: Shape[T]) -> T:
        self._shape = shape
        for _ in range(ATTEMPTS):
            response = await self.ask()
            text = _not_empty(without_leading_thinking(response.text), response)
            try:
                return shape.parse(text)
            except ValueError as error:
                problem = str(error)[:300]
            if response.cut_off:
                raise _cut_off(response)
            again = f"INSTRUCTION: That will not do: {problem}\n{shape.demand}"
            self._correction = ("assistant", text[:1000]), ("user", again)
        raise ModelError(
            f"The model's answer could not be used, {ATTEMPTS} times running: {problem}. "
            f"The last was {text[:2000]!r}",
            "unparsable",
            response.text,
        )

    def _request(self) -> ModelRequest:
        frame, shape, turn = self.frame, self._shape, self.frame.session.turn
        if turn:
            turn.check()
        limited = getattr(self._model, "context_tokens", None) is not None
        if limited or self._turns is not None or self._window:
            messages = self._fitted().messages()
        else:
            log, prompt = frame.session.conversation.log, frame.system_prompt
            messages = whole_history(log, frame.visible, self._demand(), prompt)
        for role, text in self._correction:
            messages.append({"role": role, "content": text})
        return ModelRequest(
            messages,
            self._instruction,
            list(shape.choices) if shape and shape.choices else None,
            shape.schema if shape else None,
            turn.conversation_id if turn else None,
            self._temperature,
            self._max_tokens,
        )

    def _demand(self) -> str:
        return f"{self._instruction}\n{self._shape.demand}" if self._shape else self._instruction

    def _fitted(self) -> Window:
        if self._window is None:
            frame, log = self.frame, self.frame.session.conversation.log
            self._window = Window(
                log, frame.visible, self._turns, frame.system_prompt, self._demand()
            )
            self._window.fill(self._model, self._max_tokens)
        return self._window


def text_of(response: ModelResponse) -> str:
    """An answer in free text, as the user may see it."""
    return _not_empty(without_thinking(response.text, response.cut_off), response)


def _not_empty(text: str, response: ModelResponse) -> str:
    if text and not text.isspace():
        return str.__str__(text)  # A subclass of str could not be stored.
    if response.cut_off:
        raise _cut_off(response)
    raise ModelError("The model's answer was empty.", "empty", response.text)


def _cut_off(response: ModelResponse) -> ModelError:
    message = "The model's answer was cut off before it was complete. Raise max_tokens."
    return ModelError(message, "cut_off", response.text)
