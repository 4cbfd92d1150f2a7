"""The steps of one turn."""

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

# MERGED _observing/steps: What an observer is told.


@dataclass(kw_only=True, eq=False)
class Step:
    """Something that a turn does, or the turn itself. Each kind of step has these attributes.

    Attributes:
        name: The name of the function, model or tool.
        conversation_id: The conversation's id, if it has one.
        parent: The step that this one began in.
        seconds: At the end, how long it took.
        error: At the end, what it raised.
        paused: At the end, whether the program stopped in it to wait, which is no error. A scope or
            a tool call that goes on in a later turn is a new step there.
    """

    name: str
    conversation_id: str | None = None
    parent: "Step | None" = field(default=None, repr=False)
    seconds: float = 0.0
    error: BaseException | None = None
    paused: bool = False


@dataclass(kw_only=True, eq=False)
class TurnStep(Step):
    """A turn, from its place in the queue to its end. `name` is that of the function that it runs.

    It is `paused` if it leaves the program paused.

    Attributes:
        kind: What started it. "side" is a call of `apply(func=)`.
        message_id: The one that was given. A timer's turn has its own at the end.
        text: The user's message.
        event: The name of the event.
        usage: At the end, the tokens of all its model calls, even if it failed.
        reply: At the end, that of its result, if it has one.
        replayed: At the end, whether the result is an earlier answer.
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
        model: The model that is asked.
        request: What it is sent.
        streamed: Whether it is asked to stream.
        response: At the end, its answer, if there is one.
        usage: At the end, the tokens that it reported.
    """

    model: Model
    request: ModelRequest
    streamed: bool = False
    response: ModelResponse | None = None
    usage: Usage = NO_USAGE


@dataclass(kw_only=True, eq=False)
class ToolStep(Step):
    """A model's call of the tool `name`, with its approval.

    Attributes:
        call: What the model asked for.
        known: Whether there is such a tool.
        resumed: Whether an earlier turn began the call.
        result: At the end, what the model is told. It is None if the call paused, or its exception
            goes to the program. A `ToolError` gives both a result and an `error`.
    """

    call: ToolCall
    known: bool = True
    resumed: bool = False
    result: ToolResult | None = None


@dataclass(kw_only=True, eq=False)
class CommitStep(Step):
    """The keeping of a turn's changes. Its `name` is "commit".

    Attributes:
        checkpoint: Whether it is at a checkpoint, and not at the turn's end.
    """

    checkpoint: bool = False


class Observer(Protocol):
    """Is told of each turn, scope, model call, tool call and commit. It needs no base class."""

    def observe(self, step: Step) -> AbstractContextManager[object] | None:
        """Called as `step` begins. Anything that it returns is entered now, and left at the end.

        It is always left as if nothing was raised; read `step.error`. The context variables that it
        has set by then hold within the step. It must not block, nor change what it is shown, and
        may be called from any thread. What it raises is logged, and the turn goes on.
        """


def check_observers(observers: Iterable[Observer]) -> tuple[Observer, ...]:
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
            inspect.unwrap(method)
        ):
            raise TypeError(f"{name} cannot be async. Put slow work on a queue for another task.")
        if inspect.isgeneratorfunction(method):
            raise TypeError(f"{name} yields, so it needs @contextlib.contextmanager.")
    return checked


# MERGED _observing/report: One step's way through the observers.
#
# A step may end in another task, thread or context than it began in: a generator is passed on, the
# turn ends before a task that it started, or the collector closes what an ended loop has left. An
# observer that set a context variable could not reset it there. So the observers of a step run in a
# context of their own, and what they set in it is copied to wherever the step's code runs.

S = TypeVar("S", bound=Step, covariant=True)
_Given = TypeVar("_Given", bound=Step)

_current_step: ContextVar[Step | None] = ContextVar("autograms_ctx.step", default=None)
_UNSET = object()


class _Thread(threading.local):
    """What an observer's own code does is not reported, or it could be told of that for ever."""

    in_observer = False


_thread = _Thread()


class Report(Generic[S]):
    """Tells `observers` that `step` begins, and once that it ends. Till then it is in `unfinished`.

    `with` it, the step runs from its beginning to its end. `failure()` is what has doomed the turn.
    """

    def __init__(
        self,
        step: S,
        observers: Sequence[Observer],
        unfinished: "dict[Report[Step], bool]",
        failure: Callable[[], BaseException | None],
    ) -> None:
        self.step, self._observers = step, observers
        self._unfinished, self._failure = unfinished, failure
        self._managers: list[tuple[Observer, AbstractContextManager[object]]] = []
        self._values: dict[ContextVar[Any], Any] = {}
        self._tokens: list[Token[Any]] = []
        self._has_begun = False

    def enter(self) -> None:
        """The step's code is about to run here, for the first time or again."""
        if not self._has_begun:
            self._has_begun = True
            if self._observers and not _thread.in_observer:
                self._begin()
        self._tokens = [variable.set(value) for variable, value in self._values.items()]

    def leave(self) -> None:
        """The step's code no longer runs here."""
        tokens, self._tokens = self._tokens, []
        for token in tokens:
            if token.var in self._values:  # A generator goes on with what it has set.
                self._values[token.var] = token.var.get(self._values[token.var])
            with suppress(ValueError):  # This is another context, where it was never set.
                token.var.reset(token)

    def end(self, raised: BaseException | None = None) -> None:
        """It may be called from anywhere. Only the first call counts."""
        if not self._unfinished.pop(self, False):
            return
        step = self.step
        step.seconds = time.perf_counter() - self._started
        if isinstance(raised, Dropped):
            step.paused = True
        elif isinstance(raised, Unwind):
            step.error = self._failure()
        elif raised is not None:
            step.error = raised
        self._context.run(self._tell_end)

    def __enter__(self) -> S:
        self.enter()
        return self.step

    def __exit__(self, cls: object, raised: BaseException | None, traceback: object) -> None:
        self.leave()
        self.end(raised)

    def _begin(self) -> None:
        before, self._context = copy_context(), copy_context()
        self.step.parent = _current_step.get()
        self._context.run(self._tell_beginning)
        after = self._context.items()
        self._values = {var: value for var, value in after if before.get(var, _UNSET) is not value}
        self._started = time.perf_counter()
        self._unfinished[self] = True

    def _tell_beginning(self) -> None:
        _current_step.set(self.step)
        for observer in self._observers:
            with self._guarding(observer):
                if (manager := observer.observe(self.step)) is not None:
                    manager.__enter__()
                    self._managers.append((observer, manager))

    def _tell_end(self) -> None:
        while self._managers:
            observer, manager = self._managers.pop()
            with self._guarding(observer):
                manager.__exit__(None, None, None)

    @contextmanager
    def _guarding(self, observer: Observer) -> Iterator[None]:
        was, _thread.in_observer = _thread.in_observer, True
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # Nothing was awaited, so not even a cancellation is this task's.
            names = type(observer).__name__, type(self.step).__name__
            logger.exception("The observer %s failed on a %s. The turn goes on.", *names)
        finally:
            _thread.in_observer = was


# MERGED _observing/watch: The steps of one turn.


class Watch:
    """Makes the reports of one turn, and sees to it that none outlasts the turn."""

    def __init__(
        self,
        observers: Sequence[Observer],
        conversation_id: str | None,
        failure: Callable[[], BaseException | None],
    ) -> None:
        self._observers = list(observers)
        self._conversation_id = conversation_id
        self._failure = failure
        self._unfinished: dict[Report[Step], bool] = {}  # The oldest first.

    def report(self, step: _Given) -> Report[_Given]:
        step.conversation_id = self._conversation_id
        return Report(step, self._observers, self._unfinished, self._failure)

    def close(self, turn: Report[Step]) -> None:
        """End what tasks, threads and generators have left open in `turn`, and begin no more."""
        self._observers.clear()
        for report in reversed(list(self._unfinished)):
            if report is not turn:
                report.end()

    def scope(self, function: Any, conv_scope: str, *, resumed: bool) -> Report[ScopeStep]:
        name = self.name_of(function)
        return self.report(ScopeStep(name=name, conv_scope=conv_scope, resumed=resumed))

    def tool(self, call: ToolCall, *, known: bool, resumed: bool) -> Report[ToolStep]:
        return self.report(ToolStep(name=call.name, call=call, known=known, resumed=resumed))

    def commit(self, *, checkpoint: bool) -> Report[CommitStep]:
        return self.report(CommitStep(name="commit", checkpoint=checkpoint))

    async def generate(
        self, model: Model, request: ModelRequest, on_text: Callable[[str], None] | None
    ) -> ModelResponse:
        """`model.generate`, reported."""
        name = name_of(model)
        step = ModelStep(name=name, model=model, request=request, streamed=on_text is not None)
        with self.report(step):
            try:
                response = await model.generate(request, on_text)
            except ModelError as error:
                step.usage = error.usage or NO_USAGE
                raise
            if isinstance(response, ModelResponse):  # The caller refuses anything else.
                step.response, step.usage = response, response.usage
        return response

    @staticmethod
    def name_of(function: Any) -> str:
        """Never its `repr`, which for a partial shows the arguments."""
        function = getattr(function, "func", function)
        name = getattr(function, "__qualname__", None)
        name = name if isinstance(name, str) else type(function).__name__
        return name.rpartition("<locals>.")[2]
