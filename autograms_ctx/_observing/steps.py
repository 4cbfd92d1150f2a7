"""What an observer is told."""

import inspect
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from .._arguments import describe
from .._conversation import NO_USAGE, ToolCall, ToolResult, TurnKind, Usage
from .._prompting import Model, ModelRequest, ModelResponse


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
