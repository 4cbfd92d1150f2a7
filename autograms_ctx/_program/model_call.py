"""One question to the model from the current scope: history, fitting, and two kinds of retry."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from .._arguments import check_number, check_text, check_whole, describe
from .._context import current_frame
from .._conversation import NO_USAGE, ThinkFilter, without_leading_thinking, without_thinking
from .._errors import ModelError
from .._prompting import (
    Budget,
    MaxTurns,
    Model,
    ModelRequest,
    ModelResponse,
    OffSchemaError,
    RejectedError,
    Shape,
    Window,
    check_max_turns,
    check_model,
    too_long,
)

T = TypeVar("T")

ATTEMPTS = 3

_log = logging.getLogger("autograms_ctx")


ChooseModel = Callable[[Model | None], Model | None]
_interceptors: ContextVar[tuple[ChooseModel, ...]] = ContextVar("autograms_ctx.models", default=())


@contextmanager
def intercept_models(choose: ChooseModel) -> Iterator[None]:
    """In this block, and the turns and tasks that it starts, ask `choose(model)` for each `model`.

    That reaches even a model that a call names itself. `model` is None if the call has none.
    In nested blocks, the inner `choose` is given what the outer has chosen.
    """
    if not callable(choose):
        raise TypeError(f"intercept_models() takes a function of a model, not {describe(choose)}.")
    token = _interceptors.set((*_interceptors.get(), choose))
    try:
        yield
    finally:
        _interceptors.reset(token)


class ModelCall:
    """An instruction with its checked options, and the scope that it was given in. Ask it once."""

    def __init__(
        self,
        instruction: str,
        *,
        max_turns: MaxTurns,
        model: Model | None,
        temperature: float | None,
        max_tokens: int | None,
    ) -> None:
        self.frame = current_frame()
        self._instruction = check_text(instruction, "The instruction")
        check_model(model)
        model = self.frame.session.model if model is None else model
        for choose in _interceptors.get():
            check_model(model := choose(model))
        if model is None:
            raise ModelError(
                "There is no model. Pass model= to Autogram(), to use_memory() or to this call."
                + " Or return one to intercept_models()." * bool(_interceptors.get()),
                "no_model",
            )
        self._model = model
        if temperature is not None:
            check_number(temperature, "temperature", zero=True)
        if max_tokens is not None:
            check_whole(max_tokens, "max_tokens", 1)
        self._temperature, self._max_tokens = temperature, max_tokens
        self._max_turns: MaxTurns = (
            "question" if max_turns == "question" else check_max_turns(max_turns)
        )

    async def text(self) -> str:
        """Ask for free text, and return it as the user may see it."""
        response = await self._ask(self._window(self._instruction))
        return _not_empty(without_thinking(response.text, response.cut_off), response)

    async def streamed_text(self, on_text: Callable[[str], None]) -> str:
        """Like `text`. All that is returned is passed to `on_text` first."""
        spoken, pieces = ThinkFilter(), list[str]()

        def hear(piece: str) -> None:
            pieces.append(spoken.feed(piece))
            on_text(pieces[-1])

        response = await self._ask(self._window(self._instruction), on_text=hear, heard=pieces)
        pieces.append(
            spoken.end(response.cut_off)
            if pieces
            else without_thinking(response.text, response.cut_off)
        )
        text = _not_empty("".join(pieces), response)
        on_text(pieces[-1])
        return text

    async def shaped(self, shape: Shape[T]) -> T:
        """Ask for an answer of that shape. A wrong one is shown to the model, which tries again."""
        window = self._window(f"{self._instruction}\n{shape.demand}")
        correction: Sequence[tuple[str, str]] = ()
        for _ in range(ATTEMPTS):
            try:
                response = await self._ask(window, shape=shape, correction=correction)
            except OffSchemaError as error:
                text, problem = error.raw, "the provider could not hold it to the schema"
                response = ModelResponse(text)
                continue
            text = _not_empty(without_leading_thinking(response.text), response)
            try:
                return shape.parse(text)
            except ValueError as error:
                problem = str(error)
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

    def _window(self, instruction: str) -> Window:
        return Window(
            log=self.frame.session.conversation.log,
            tracks=self.frame.tracks,
            max_turns=self._max_turns,
            prompt=self.frame.system_prompt,
            instruction=instruction,
            budget=Budget.of(self._model, self._max_tokens),
        )

    async def _ask(
        self,
        window: Window,
        *,
        shape: Shape | None = None,
        correction: Sequence[tuple[str, str]] = (),
        on_text: Callable[[str], None] | None = None,
        heard: Sequence[str] = (),
    ) -> ModelResponse:
        """Ask again with less history while that may be too long, unless some text was `heard`."""
        halvings = 1
        while True:
            request = self._request(window, shape)
            request.messages += [{"role": role, "content": text} for role, text in correction]
            try:
                response = await self._model.generate(request, on_text)
                break
            except RejectedError as error:
                # Only a shorter request shows whether length is the cause. It may well not be,
                # so the steps grow, and few requests are spent on finding out.
                if heard or not window.shrink(halvings):
                    raise ModelError(str(error), error.kind, error.raw) from None
                _log.warning("Trying less history, in case there was too much. %s", error)
                halvings *= 2
            except ModelError as error:
                if error.kind != "context_length" or heard:
                    raise
                if not window.shrink():
                    raise too_long(str(error), error.raw) from None
        current_frame()  # The turn may have ended meanwhile.
        if not isinstance(response, ModelResponse) or not isinstance(response.text, str):
            raise TypeError(f"{self._model!r}.generate() must return a ModelResponse with a str.")
        if response.usage and response.usage != NO_USAGE:
            self.frame.session.conversation.add_usage(response.usage)
        return response

    def _request(self, window: Window, shape: Shape | None) -> ModelRequest:
        if turn := self.frame.session.turn:
            turn.check()
        return ModelRequest(
            messages=window.messages(),
            instruction=self._instruction,
            choices=list(shape.choices) if shape and shape.choices else None,
            schema=shape.schema if shape else None,
            conversation_id=turn.conversation_id if turn else None,
            temperature=self._temperature,
            max_tokens=self._max_tokens,
        )


def _not_empty(text: str, response: ModelResponse) -> str:
    if text and not text.isspace():
        return str.__str__(text)  # A subclass of str could not be stored.
    if response.cut_off:
        raise _cut_off(response)
    raise ModelError("The model's answer was empty.", "empty", response.text)


def _cut_off(response: ModelResponse) -> ModelError:
    message = "The model's answer was cut off before it was complete. Raise max_tokens."
    return ModelError(message, "cut_off", response.text)
