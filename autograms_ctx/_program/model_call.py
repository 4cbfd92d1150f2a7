"""The model call of `multiple_choice`, which is sent the history as a quotation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TypeVar

from .._arguments import check_number, check_text, check_whole, describe
from .._context import current_frame
from .._errors import ModelError
from .._history import Attachment, Log, UserMessage
from .._limits import exceeded
from .._llm import (
    NO_USAGE,
    WRITERS_PROMPT,
    AssistantItem,
    Budget,
    Item,
    MaxTurns,
    Model,
    ModelRequest,
    ModelResponse,
    OffSchemaError,
    Retreat,
    Shape,
    ThinkFilter,
    ToolSpec,
    Usage,
    UserItem,
    Window,
    as_quoted,
    check_max_turns,
    check_model,
    choice_message,
    one_of,
    refusals,
    showing,
    supported_by,
    without_leading_thinking,
    without_thinking,
)
from .summarizing import Ask, bring_up_to_date

# MERGED _program/model_call: One question to the model from the current scope: history, fitting, and two kinds of retry.

T = TypeVar("T")

ATTEMPTS = 3


ChooseModel = Callable[[Model | None], Model | None]
_interceptors: ContextVar[tuple[ChooseModel, ...]] = ContextVar("autograms_ctx.models", default=())


@contextmanager
def intercept_models(choose: ChooseModel) -> Iterator[None]:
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


class ModelCall:
    """An instruction with its checked options, and the scope that it was given in. Ask it once."""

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

    async def text(self) -> str:
        """Ask for free text, and return it as the user may see it."""
        response = await self._ask(self._window(self.instruction))
        return self._checked(without_thinking(response.text, response.cut_off), response)

    async def unseen_text(self) -> str:
        """Like `text`, for the program alone. No user would notice that it breaks off."""
        text = await self.text()
        if self.response.cut_off and self.max_tokens is None:
            raise _cut_off(self.response)
        return text

    def _checked(self, text: str, response: ModelResponse) -> str:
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

        response = await self._ask(self._window(self.instruction), on_text=hear, heard=pieces)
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
        window = self._window(f"{self.instruction}\n{shape.demand}")
        correction: Sequence[tuple[str, str]] = ()
        for _ in range(ATTEMPTS):
            try:
                response = await self._ask(window, shape=shape, correction=correction)
            except OffSchemaError as error:
                text, problem = error.raw, "the provider could not hold it to the schema"
                response = ModelResponse(text)
                continue
            text = _not_empty(without_leading_thinking(response.text), response)
            # Half of an object does not parse. Half of a bare number or choice may.
            if response.cut_off and self.max_tokens is None and text.lstrip()[0] not in "{[":
                raise _cut_off(response)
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
            max_turns=self.max_turns,
            prompt=self.frame.system_prompt,
            instruction=f"{instruction}\n{self._note}" if self._note else instruction,
            budget=self._budget(),
            tools=self._tools,
            loop_start=self._loop_start,
        )

    def _budget(self) -> Budget | None:
        if refusals.rooms:
            return refusals.budget(self._model, self._identity(), self.max_tokens)
        return Budget.of(self._model, self.max_tokens)

    def _identity(self) -> str:
        session = self.frame.session
        return session.turn.identity if session.turn else session.conversation.identity()

    def _summary_writer(self) -> tuple[Model, Ask]:
        named = getattr(self.frame.session.history, "model", None)
        model = self.own_model if named is None else named

        async def ask(text: str, instruction: str) -> tuple[str, ModelResponse]:
            call = _AboutText(text, instruction, model)
            return await call.text(), call.response

        return _AboutText("", "", model)._model, ask

    async def _ask(
        self,
        window: Window,
        *,
        shape: Shape | None = None,
        correction: Sequence[tuple[str, str]] = (),
        on_text: Callable[[str], None] | None = None,
        heard: Sequence[str] = (),
    ) -> ModelResponse:
        """Ask again with less while that may help, unless some text was `heard`."""
        if (history := self.frame.session.history) and window.max_turns is None:
            await bring_up_to_date(window, self.frame, history, self._model, self._summary_writer)
        retreat = Retreat(window)
        while True:
            request, shown = self._request(window, shape, correction, retreat.most_shown)
            try:
                if (turn := self.frame.session.within) and turn.watch:
                    response = await turn.watch.generate(self._model, request, on_text)
                else:
                    response = await self._model.generate(request, on_text)
                break
            except ModelError as error:
                if error.usage:
                    self._count(error.usage)
                if not heard and retreat.after(error, request, shown):
                    continue
                if heard and error.kind == "context_length" and not error.transient:
                    refusals.note(self._model, self._identity(), request)  # For the next turn.
                raise
        current_frame()  # The turn may have ended meanwhile.
        if not isinstance(response, ModelResponse) or not isinstance(response.text, str):
            raise TypeError(f"{self._model!r}.generate() must return a ModelResponse with a str.")
        self.response = response
        if retreat.too_long:
            refusals.note(self._model, self._identity(), retreat.too_long)
        if response.usage != NO_USAGE:
            self._count(response.usage)
        arguments = (str(getattr(call, "arguments", "")) for call in response.tool_calls)
        self._check_length(len(response.text) + sum(map(len, arguments)))
        return response

    def _check_length(self, chars: int) -> None:
        if chars > (limits := self.frame.session.limits).response_chars:
            raise exceeded(limits, "response_chars", "The model's response is too long")

    def _count(self, usage: Usage) -> None:
        session = self.frame.session
        session.conversation.add_usage(usage)
        if session.within:
            session.within.add_usage(usage)

    def _request(
        self,
        window: Window,
        shape: Shape | None,
        correction: Sequence[tuple[str, str]],
        most_shown: float,
    ) -> tuple[ModelRequest, int]:
        """The request, and how many attachments it has."""
        if turn := self.frame.session.turn:
            turn.check()
        request = ModelRequest(
            messages=window.messages(),
            instruction=self.instruction,
            choices=list(shape.choices) if shape and shape.choices else None,
            schema=shape.schema if shape else None,
            conversation_id=turn.conversation_id if turn else None,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            tools=self._tools,
        )
        request.messages += [{"role": role, "content": text} for role, text in correction]
        log, shown = window.log, 0
        if (self._tools or log.has_calls or log.has_attachments) and (
            takes := supported_by(self._model)
        ):
            request.items = items = window.items(takes)
            enough = self.frame.session.limits.attachments_shown
            shown = showing(items, takes, enough, most_shown) if log.has_attachments else 0
            items += [(UserItem if r == "user" else AssistantItem)(text=t) for r, t in correction]
        return request, shown


class _AboutText(ModelCall):
    """A call for a summary. It is sent one text, and neither the scope's prompt nor its history."""

    def __init__(self, text: str, instruction: str, model: Model | None) -> None:
        super().__init__(instruction, max_turns=0, model=model, temperature=None, max_tokens=None)
        self._text = text

    def _window(self, instruction: str) -> Window:
        (log := Log()).add(UserMessage(0, self._text))
        prompt = WRITERS_PROMPT
        return Window(log=log, tracks=(0,), max_turns=0, prompt=prompt, instruction=instruction)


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


# MERGED _program/choice_call: The model call of `multiple_choice`, which is sent the history as a quotation.


class ChoiceCall(ModelCall):
    """It selects, fits and retries as any call does. Only the form of its request is its own."""

    _choices: Sequence[str] = ()

    async def choose(self, choices: Iterable[str]) -> int:
        shape = one_of(choices)
        self._choices = shape.choices or ()
        return await self.shaped(shape)

    def _window(self, instruction: str) -> Window:
        window = super()._window(choice_message(self.instruction, self._choices))
        if budget := window.budget:
            bare = window.prompt, window.instruction
            window.budget = replace(
                budget, count=lambda text: budget.count(text if text in bare else as_quoted(text))
            )
        return window

    def _request(
        self,
        window: Window,
        shape: Shape | None,
        correction: Sequence[tuple[str, str]],
        most_shown: float,
    ) -> tuple[ModelRequest, int]:
        request, count = super()._request(window, shape, correction, most_shown)
        asked = self.instruction, self._choices, window.oldest_first()
        start = int(request.messages[0]["role"] == "system")
        history = slice(start, -len(correction) or None)
        request.messages[history] = [{"role": "user", "content": choice_message(*asked)}]
        if request.items:
            shown = _attachments(request.items)
            item = UserItem(text=choice_message(*asked, shown), attachments=shown)
            request.items[: history.stop] = [item]
        return request, count


def _attachments(items: Iterable[Item]) -> tuple[Attachment, ...]:
    found: list[Attachment] = []
    for item in items:
        for holder in [item] if isinstance(item, UserItem) else item.results:
            found += holder.attachments
    return tuple(found)
