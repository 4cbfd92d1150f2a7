"""Observers: how a turn tells a tracer or a logger what it is doing.

A `Step` describes one piece of work, such as a model call, and an `Observer` is told when each step
begins and ends. Those are public. Inside the library, each turn has one `TurnObservers`, which
makes a `Span` for each step:

    with observers.commit(checkpoint=False):
        await backend.commit(conversation)

A bot without observers runs the same code. Its spans never begin, so they do nothing.
"""

import inspect
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, Token, copy_context
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from ._arguments import describe
from ._errors import ModelError, logger
from ._history import ToolCall, ToolResult
from ._llm import NO_USAGE, Model, ModelRequest, ModelResponse, Usage, name_of
from ._pausing import Dropped, Unwind
from ._state import TurnKind
from ._wrappers import without_bindings, without_decorators


@dataclass(kw_only=True, eq=False)
class Step:
    """A turn, or one piece of its work. Every kind of step has the attributes below.

    An observer is given the step as it begins. Attributes marked "at the end" are filled in later,
    just before the observer's context manager is left.

    Attributes:
        name: The name of the function, model or tool.
        conversation_id: The conversation's id, if it has one.
        parent: The step that was running when this one began, if there was one.
        seconds: At the end, how long the step took.
        error: At the end, the exception that the step raised, if any.
        paused: At the end, whether the program paused inside the step. A pause is not an error.
            When a later turn resumes a scope or a tool call, that turn has a new step for it.
    """

    name: str
    conversation_id: str | None = None
    parent: "Step | None" = field(default=None, repr=False)
    seconds: float = 0.0
    error: BaseException | None = None
    paused: bool = False


@dataclass(kw_only=True, eq=False)
class TurnStep(Step):
    """A whole turn, including the time that it waits in its conversation's queue.

    `name` is the name of the function that the turn runs. `paused` is true if the turn leaves the
    program paused.

    Attributes:
        kind: What started the turn. "side" is a call of `apply(func=)`.
        message_id: The id that the caller gave. A timer's turn makes its own, which is here at
            the end.
        text: The user's message.
        event: The name of the event, if an event started the turn.
        usage: At the end, the tokens that the turn's model calls used, even if the turn failed.
        reply: At the end, the `reply` of the turn's result, or None if there is no result.
        replayed: At the end, whether the `message_id` had been answered before, so that the turn
            only returned the stored answer.
    """

    kind: TurnKind
    message_id: str | None = None
    text: str = ""
    event: str | None = None
    usage: Usage = NO_USAGE
    reply: str | None = None
    replayed: bool = False


@dataclass(kw_only=True, eq=False)
class ScopeStep(Step):
    """A call of the decorated function `name`.

    Attributes:
        conv_scope: As given to `autograms_function`.
        resumed: Whether an earlier turn began the call.
    """

    conv_scope: str
    resumed: bool = False


@dataclass(kw_only=True, eq=False)
class ModelStep(Step):
    """One call of `model.generate`. `name` is the model's `name`, or else that of its class.

    Attributes:
        model: The model that is called.
        request: The request that the model is sent.
        streamed: Whether the model is asked to stream its answer.
        response: At the end, the model's answer, or None if the call failed.
        usage: At the end, the tokens that the model reported.
    """

    model: Model
    request: ModelRequest
    streamed: bool = False
    response: ModelResponse | None = None
    usage: Usage = NO_USAGE


@dataclass(kw_only=True, eq=False)
class ToolStep(Step):
    """A model's call of the tool `name`, including any request for approval.

    Attributes:
        call: What the model asked for.
        known: False if the model has named a tool that it was not offered.
        resumed: Whether an earlier turn began the call.
        result: At the end, what the model is told. It is None if the call paused, or raised an
            exception that goes to the program. After a `ToolError`, both `result` and `error` are
            set.
    """

    call: ToolCall
    known: bool = True
    resumed: bool = False
    result: ToolResult | None = None


@dataclass(kw_only=True, eq=False)
class CommitStep(Step):
    """The saving of a turn's changes to its store or memory. Its `name` is "commit".

    Attributes:
        checkpoint: True for a commit at a checkpoint, and False for the one at the turn's end.
    """

    checkpoint: bool = False


class Observer(Protocol):
    """An object that is told of each turn, scope, model call, tool call and commit.

    Any object with an `observe` method will do: it does not have to inherit from this class.
    """

    def observe(self, step: Step) -> AbstractContextManager[object] | None:
        """Called when `step` begins. To learn of its end too, return a context manager.

        The context manager is entered at once, and left when the step ends. It is always left as
        if nothing had been raised, so read `step.error` to see a failure. Context variables that
        are set here, or on entering, are visible to the code that runs within the step.

        This method may be called from any thread. It must not block, nor change the step or its
        contents. An exception that it raises is logged, and the turn goes on.
        """


def check_observers(observers: Iterable[Observer]) -> tuple[Observer, ...]:
    """Check the `observers` argument of an `Autogram`, and return it as a tuple."""
    if isinstance(observers, str) or not isinstance(observers, Iterable):
        raise TypeError(
            f"observers must be a list, such as [Tracing()], not {describe(observers)}."
        )
    for observer in (checked := tuple(observers)):
        method = getattr(observer, "observe", None)
        if isinstance(observer, type) or not callable(method):
            raise TypeError(
                "Each of observers must be an object with the method observe(step), such as "
                f"Tracing() from autograms_ctx.otel, not {describe(observer)}."
            )
        name = f"{type(observer).__name__}.observe"
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(
            without_decorators(method)
        ):
            raise TypeError(f"{name} cannot be async. Put slow work on a queue for another task.")
        if inspect.isgeneratorfunction(method):
            raise TypeError(f"{name} yields, so it needs @contextlib.contextmanager.")
    return checked


S = TypeVar("S", bound=Step, covariant=True)
_AnyStep = TypeVar("_AnyStep", bound=Step)


class TurnObservers:
    """The observers of one turn. It makes the turn's spans, and ends any that outlast the turn."""

    def __init__(
        self,
        observers: Sequence[Observer],
        conversation_id: str | None,
        failure: Callable[[], BaseException | None],
        is_cut_short: Callable[[], bool],
    ) -> None:
        """`failure()` returns the error that has doomed the turn, if there is one."""
        self.observers = tuple(observers)
        self.failure, self._is_cut_short = failure, is_cut_short
        self.open_spans: dict[Span[Step], bool] = {}  # An ordered set, the oldest first.
        self._conversation_id = conversation_id

    def report(self, step: _AnyStep) -> "Span[_AnyStep]":
        """Return a span for `step`. Observers are told nothing until the span is entered."""
        step.conversation_id = self._conversation_id
        return Span(step, self)

    def scope(self, function: Any, conv_scope: str, *, resumed: bool) -> "Span[ScopeStep]":
        name = self.name_of(function)
        return self.report(ScopeStep(name=name, conv_scope=conv_scope, resumed=resumed))

    def tool(self, call: ToolCall, *, known: bool, resumed: bool) -> "Span[ToolStep]":
        return self.report(ToolStep(name=call.name, call=call, known=known, resumed=resumed))

    def commit(self, *, checkpoint: bool) -> "Span[CommitStep]":
        return self.report(CommitStep(name="commit", checkpoint=checkpoint))

    async def generate(
        self, model: Model, request: ModelRequest, on_text: Callable[[str], None] | None
    ) -> ModelResponse:
        """Call `model.generate` as a `ModelStep`."""
        name = name_of(model)
        step = ModelStep(name=name, model=model, request=request, streamed=on_text is not None)
        with (span := self.report(step)):
            try:
                response = await model.generate(request, on_text)
            except ModelError as error:
                step.usage = error.usage or NO_USAGE
                raise
            except BaseException as error:
                is_stopped = self._is_cut_short() and not self.failure()
                if is_stopped and not isinstance(error, Exception):
                    span.end()  # `Stream.stop` has cancelled the call, which is no failure.
                raise
            if isinstance(response, ModelResponse):  # The caller refuses anything else.
                step.response, step.usage = response, response.usage
        return response

    def close(self, turn: "Span[Step]") -> None:
        """End every open span except `turn`, the turn's own, and let no new span begin.

        A span is still open here if the program has left a task, thread or generator unfinished.
        """
        self.observers = ()
        for span in reversed(list(self.open_spans)):
            if span is not turn:
                span.end()

    @staticmethod
    def name_of(function: Any) -> str:
        """Return a step's name for `function`. Its `repr` could leak a partial's arguments."""
        function = without_bindings(function)
        name = getattr(function, "__qualname__", None)
        name = name if isinstance(name, str) else type(function).__name__
        return name.rpartition("<locals>.")[2]


class Span(Generic[S]):
    """The life of one step: it tells the observers once that the step begins, and once of its end.

    Use `with` for a step that runs in one piece. A generator runs in many: call `enter` and `leave`
    around each piece, and `end` after the last.

    A step may end in another task, thread or context than it began in. For example, a generator is
    handed to another task, or the garbage collector closes it. An observer that has set a context
    variable could not reset it there. So the observers of each step run in a `Context` of their
    own, and `enter` copies the variables that they have set to wherever the step's code runs.
    """

    def __init__(self, step: S, turn: TurnObservers) -> None:
        self.step = step
        self._turn = turn
        self._was_entered = False
        self._managers: list[tuple[Observer, AbstractContextManager[object]]] = []
        self._variables: dict[ContextVar[Any], Any] = {}  # What `enter` sets.
        self._tokens: list[Token[Any]] = []  # What `leave` resets.

    def __enter__(self) -> S:
        self.enter()
        return self.step

    def __exit__(self, cls: object, raised: BaseException | None, traceback: object) -> None:
        self.leave()
        self.end(raised)

    def enter(self) -> None:
        """Note that the step's code is about to run in this context. The first call begins it."""
        if not self._was_entered:
            self._was_entered = True
            if self._turn.observers and not _this_thread.is_in_observer:
                self._begin()
        for variable, value in self._variables.items():
            self._tokens.append(variable.set(value))

    def leave(self) -> None:
        """Undo `enter`, as the step's code has stopped running in this context."""
        while self._tokens:
            token = self._tokens.pop()
            # If a generator has set the variable itself, its next piece must see that value.
            self._variables[token.var] = token.var.get(self._variables[token.var])
            with suppress(ValueError):  # `enter` ran in another context, so nothing is set here.
                token.var.reset(token)

    def end(self, raised: BaseException | None = None) -> None:
        """End the step, from any thread or context. Does nothing unless the span is open."""
        if not self._turn.open_spans.pop(self, False):
            return
        step = self.step
        step.seconds = time.perf_counter() - self._started
        if isinstance(raised, Dropped):
            step.paused = True
        elif isinstance(raised, Unwind):  # It only unwinds the stack. Show the reason for that.
            step.error = self._turn.failure()
        elif raised is not None:
            step.error = raised
        self._context.run(self._exit_observers)

    def _begin(self) -> None:
        before, self._context = copy_context(), copy_context()
        self.step.parent = _current_step.get()
        self._context.run(self._enter_observers)
        self._variables = {
            variable: value
            for variable, value in self._context.items()
            if variable not in before or before[variable] is not value
        }
        self._started = time.perf_counter()
        self._turn.open_spans[self] = True

    def _enter_observers(self) -> None:
        _current_step.set(self.step)
        for observer in self._turn.observers:
            with _calling(observer, self.step):
                if (manager := observer.observe(self.step)) is not None:
                    manager.__enter__()
                    self._managers.append((observer, manager))

    def _exit_observers(self) -> None:
        while self._managers:
            observer, manager = self._managers.pop()
            with _calling(observer, self.step):
                manager.__exit__(None, None, None)


class _ThreadState(threading.local):
    """Steps that an observer's own code causes are not reported, as that could recurse for ever."""

    is_in_observer = False


_this_thread = _ThreadState()
_current_step: ContextVar[Step | None] = ContextVar("autograms_ctx.step", default=None)


@contextmanager
def _calling(observer: Observer, step: Step) -> Iterator[None]:
    """Run a block of an observer's code, and log what it raises in place of failing the turn."""
    was_in_observer, _this_thread.is_in_observer = _this_thread.is_in_observer, True
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # The block awaits nothing, so even a CancelledError is the observer's.
        names = type(observer).__name__, type(step).__name__
        logger.exception("The observer %s failed on a %s. The turn goes on.", *names)
    finally:
        _this_thread.is_in_observer = was_in_observer
