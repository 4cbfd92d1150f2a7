"""One question to a model, from the current scope.

`_llm` decides what is sent. This file ties that to the running turn: its model, its limits, its
observers and its count of tokens. There are two kinds of retry. `_ask` repeats a request that
failed, usually with less history, and `shaped` asks again after an answer that it cannot read.
"""

import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from .._arguments import check_number, check_text, check_whole, describe
from .._context import current_frame
from .._errors import ModelError
from .._history import log_lock
from .._limits import exceeded
from .._llm import (
    NO_USAGE,
    AssistantItem,
    Budget,
    Item,
    MaxTurns,
    Model,
    ModelRequest,
    ModelResponse,
    OffSchemaError,
    RequestShrinker,
    Shape,
    Summarizer,
    SummaryUpdate,
    ThinkFilter,
    ToolSpec,
    Usage,
    UserItem,
    Window,
    check_max_turns,
    check_model,
    supported_by,
    without_leading_thinking,
    without_thinking,
)

T = TypeVar("T")

ATTEMPTS = 3

_ChooseModel = Callable[[Model | None], Model | None]
_interceptors: ContextVar[tuple[_ChooseModel, ...]] = ContextVar("autograms_ctx.models", default=())
_is_summarizing = ContextVar("autograms_ctx.summarizing", default=False)


@contextmanager
def intercept_models(choose: _ChooseModel) -> Iterator[None]:
    """Replace models in this block, and in the turns and tasks that it starts.

    For each call, `choose(model)` returns the model to ask instead. That reaches even a model that
    a call names itself. `model` is None if the call has none. In nested blocks, the inner `choose`
    is given what the outer has chosen.
    """
    if not callable(choose):
        raise TypeError(f"intercept_models() takes a function of a model, not {describe(choose)}.")
    token = _interceptors.set((*_interceptors.get(), choose))
    try:
        yield
    finally:
        _interceptors.reset(token)


def _intercepted(model: Model | None) -> Model:
    """Return the model to ask in place of `model`, which is itself unless it is intercepted."""
    for choose in _interceptors.get():
        check_model(model := choose(model))
    if model is None:
        raise ModelError(
            "There is no model. Pass model= to Autogram(), to use_memory() or to this call."
            + " Or return one to intercept_models()." * bool(_interceptors.get()),
            "no_model",
        )
    return model


class ModelCall:
    """An instruction with its checked options, and the scope that it was given in.

    Ask it once, with `text`, `unseen_text`, `streamed_text`, `shaped` or `choose`.
    """

    response: ModelResponse  # Once it is asked.
    _tools: Sequence[ToolSpec] = ()
    _loop_start: int | None = None
    _note = ""  # What a tool loop adds to the instruction.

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
        self.instruction = check_text(instruction, "The instruction")
        check_model(model)
        self.own_model = model
        self._model = _intercepted(self.frame.session.model if model is None else model)
        if temperature is not None:
            check_number(temperature, "temperature", zero=True)
        if max_tokens is not None:
            check_whole(max_tokens, "max_tokens", 1)
        self.temperature, self.max_tokens = temperature, max_tokens
        self.max_turns: MaxTurns = (
            "question" if max_turns == "question" else check_max_turns(max_turns)
        )

    def offer(self, tools: Sequence[ToolSpec], loop_start: int, note: str) -> None:
        """Make this a step of a tool loop. Its text may then be empty, if the model calls tools."""
        if tools and "tools" not in supported_by(self._model):
            raise ModelError(
                f"This {type(self._model).__name__} does not take tools. Use a model that does. "
                'One of your own says so with the attribute supports = {"tools"}.',
                "unsupported",
            )
        self._tools, self._loop_start, self._note = tools, loop_start, note

    def hide_history(self) -> None:
        """Send none of it. Even `max_turns=0` sends a user's message that has no answer yet."""
        self.frame = self.frame._replace(tracks=())

    async def text(self) -> str:
        """Ask for free text, and return it as the user may see it."""
        return await self._text(self._window(self.instruction))

    async def _text(self, window: Window) -> str:
        response = await self._ask(window)
        return self._checked(without_thinking(response.text, response.cut_off), response)

    async def unseen_text(self) -> str:
        """Like `text`, but an answer that is cut off is an error, as no user would notice that."""
        text = await self.text()
        if self.response.cut_off and self.max_tokens is None:
            raise _cut_off(self.response)
        return text

    def _checked(self, text: str, response: ModelResponse) -> str:
        """Return `text`. It may be empty only beside the calls of a response that is complete."""
        if self._loop_start is None or not response.tool_calls:
            return _not_empty(text, response)
        if response.cut_off:
            raise _cut_off(response)
        return "" if text.isspace() else str.__str__(text)

    async def streamed_text(self, on_text: Callable[[str], None]) -> str:
        """Like `text`. All that is returned is passed to `on_text` first."""
        spoken, pieces, length = ThinkFilter(), list[str](), 0

        def hear(piece: str) -> None:
            nonlocal length
            self._check_length(length := length + len(piece))
            pieces.append(spoken.feed(piece))
            on_text(pieces[-1])

        response = await self._ask(self._window(self.instruction), on_text=hear, streamed=pieces)
        pieces.append(
            spoken.end(response.cut_off)
            if pieces
            else without_thinking(response.text, response.cut_off)
        )
        text = self._checked("".join(pieces), response)
        on_text(pieces[-1] if text else "")
        return text

    async def shaped(self, shape: Shape[T]) -> T:
        """Ask for an answer of that shape. A wrong one is shown to the model, which tries again."""
        return await self._shaped(self._window(f"{self.instruction}\n{shape.how_to_answer}"), shape)

    async def choose(self, choices: Iterable[str]) -> int:
        """Ask the instruction as a multiple-choice question, and return the answer's index."""
        shape, window = Shape.one_of(choices), self._window(self.instruction)
        window.ask_as_choice(shape.choices or ())
        return await self._shaped(window, shape)

    async def _shaped(self, window: Window, shape: Shape[T]) -> T:
        correction: Sequence[Item] = ()
        for _ in range(ATTEMPTS):
            try:
                response = await self._ask(window, shape=shape, correction=correction)
            except OffSchemaError as error:
                text, problem = error.raw, "the provider could not hold it to the schema"
                response = ModelResponse(text)
                continue
            text = _not_empty(without_leading_thinking(response.text), response)
            # Half of a JSON object fails to parse, but half of a bare number or choice may pass.
            if response.cut_off and self.max_tokens is None and text.lstrip()[0] not in "{[":
                raise _cut_off(response)
            try:
                return shape.parse(text)
            except ValueError as error:
                problem = str(error)
            if response.cut_off:
                raise _cut_off(response)
            again = f"INSTRUCTION: That will not do: {problem}\n{shape.how_to_answer}"
            correction = AssistantItem(text=text[:1000]), UserItem(text=again)
        raise ModelError(
            f"The model's answer could not be used, {ATTEMPTS} times running: {problem}. "
            f"The last was {text[:2000]!r}",
            "unparsable",
            response.text,
        )

    def _window(self, instruction: str) -> Window:
        session = self.frame.session
        return Window(
            log=session.conversation.log,
            tracks=self.frame.tracks,
            max_turns=self.max_turns,
            prompt=self.frame.system_prompt,
            instruction=f"{instruction}\n{self._note}" if self._note else instruction,
            budget=Budget.of(self._model, self.max_tokens, self._conversation_identity),
            supports=supported_by(self._model),
            attachments_shown=session.limits.attachments_shown,
            tools=self._tools,
            loop_start=self._loop_start,
        )

    def _conversation_identity(self) -> str:
        session = self.frame.session
        return session.turn.identity if session.turn else session.conversation.identity()

    async def _ask(
        self,
        window: Window,
        *,
        shape: Shape | None = None,
        correction: Sequence[Item] = (),
        on_text: Callable[[str], None] | None = None,
        streamed: Sequence[str] = (),
    ) -> ModelResponse:
        """Send the window to the model, and again after a failure that a retry may mend.

        `correction` follows the history. `streamed` is the list to which `on_text` adds the pieces.
        """
        if (summarizer := self.frame.session.history) and window.max_turns is None:
            await self._update_summary(summarizer, window)
        shrinker = RequestShrinker(window, self._model, self._conversation_identity)
        while True:
            if turn := self.frame.session.turn:
                turn.check()
            request = ModelRequest(
                system_prompt=window.prompt if window.prompt.strip() else "",
                items=await window.with_bytes(shrinker.items()),
                instruction=self.instruction,
                choices=list(shape.choices) if shape and shape.choices else None,
                schema=shape.schema if shape else None,
                conversation_id=turn.conversation_id if turn else None,
                temperature=self.temperature,
                max_tokens=self.max_tokens,
                tools=self._tools,
            )
            request.items += correction
            try:
                response = await self._generate(request, on_text)
                break
            except ModelError as error:
                if error.usage:
                    self._count(error.usage)
                if not shrinker.should_retry(request, error, has_streamed=bool(streamed)):
                    raise
        current_frame()  # Raises if the turn has ended meanwhile.
        if not isinstance(response, ModelResponse) or not isinstance(response.text, str):
            raise TypeError(f"{self._model!r}.generate() must return a ModelResponse with a str.")
        self.response = response
        shrinker.succeeded()
        if response.usage != NO_USAGE:
            self._count(response.usage)
        arguments = (str(getattr(call, "arguments", "")) for call in response.tool_calls)
        self._check_length(len(response.text) + sum(map(len, arguments)))
        return response

    async def _generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None
    ) -> ModelResponse:
        if turn := self.frame.session.within:
            return await turn.observers.generate(self._model, request, on_text)
        return await self._model.generate(request, on_text)

    def _check_length(self, chars: int) -> None:
        if chars > (limits := self.frame.session.limits).response_chars:
            raise exceeded(limits, "response_chars", "The model's response is too long")

    def _count(self, usage: Usage) -> None:
        session = self.frame.session
        session.conversation.add_usage(usage)
        if session.within:
            session.within.add_usage(usage)

    async def _update_summary(self, summarizer: Summarizer, window: Window) -> None:
        """Give `window` its summary, which is written first if one is due.

        One call writes at a time. Calls that run beside it wait, and then use what it has written.
        """
        session, update = self.frame.session, SummaryUpdate(summarizer, window, self._model)
        while True:
            if update.use_newest():
                return
            with log_lock:
                if (waiting := session.awaiting_summary) is None:
                    session.awaiting_summary = waiting = []
                    break
                if _is_summarizing.get():
                    return  # The model that writes the summary is asking. It would wait for ever.
                from .._concurrency import Signal  # Only now, as it imports anyio.

                waiting.append((signal := Signal()).set)
            await signal.wait()
        token = _is_summarizing.set(True)
        try:
            await update.write(self._summary_writer, self._seconds_for_a_summary(), current_frame)
        finally:
            with suppress(ValueError):  # The garbage collector may close this in another context.
                _is_summarizing.reset(token)
            with log_lock:
                session.awaiting_summary = None
            for wake in waiting:
                wake()

    def _summary_writer(
        self,
    ) -> tuple[Model, Callable[[Window], Awaitable[tuple[str, ModelResponse]]]]:
        """Return the model that writes summaries, and a function that sends it a window."""
        named = getattr(self.frame.session.history, "model", None)
        model = self.own_model if named is None else named

        def call_for(instruction: str) -> ModelCall:
            return ModelCall(
                instruction, max_turns=0, model=model, temperature=None, max_tokens=None
            )

        async def ask(window: Window) -> tuple[str, ModelResponse]:
            call = call_for(window.instruction)
            return await call._text(window), call.response

        return call_for("")._model, ask

    def _seconds_for_a_summary(self) -> float:
        """Return half of the time that the turn has left, also in a `use_memory` block in it."""
        turn = self.frame.session.within
        if turn is None or turn.status.is_over:
            return math.inf
        return (turn.started + turn.limits.turn_seconds - time.monotonic()) / 2


def _not_empty(text: str, response: ModelResponse) -> str:
    if text and not text.isspace():
        return str.__str__(text)  # A subclass of str could not be stored.
    if response.cut_off:
        raise _cut_off(response)
    raise ModelError("The model's answer was empty.", "empty", response.text)


def _cut_off(response: ModelResponse) -> ModelError:
    message = (
        "The model's answer was cut off before it was complete. Raise max_tokens; or, if the "
        "history has filled the model's context, set its context_tokens."
    )
    return ModelError(message, "cut_off", response.text)
