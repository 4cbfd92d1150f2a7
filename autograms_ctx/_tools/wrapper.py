"""`Tool`: a function, with what a model is told of it and what must happen around a call."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable
from types import FunctionType, MethodType
from typing import Any, Concatenate, Generic, Protocol, Self, overload

from typing_extensions import ParamSpec, TypeVar

from .._arguments import Duration, check_duration, check_flag, check_number, check_text, describe
from .._context import lending_scope
from .._conversation import SAFE_NAME, ToolCall
from .._errors import ToolError
from .._prompting import ToolSpec
from .._resume import StoredTool, unwrapped
from .callables import label_of, parts_of, with_function
from .signatures import signature_for

P = ParamSpec("P", default=...)
R = TypeVar("R", covariant=True, default=Any)
Q = ParamSpec("Q")
T = TypeVar("T")

Approve = Callable[[ToolCall], Awaitable[bool | str] | bool | str]


class UnfinishedError(ToolError):
    """A call has begun, and nobody knows what came of it."""


class Tool(StoredTool, Generic[P, R]):
    """A function that a model may call. `tool()` makes one, and describes the arguments.

    It can still be called like the function, which neither validates nor asks for approval.

    Attributes:
        function (Callable): What a call runs.
        approve (Callable | None): What is asked before each call.
        read_only (bool): Whether it has no effect.
        commits (bool): Whether the turn is committed when it returns, if a checkpoint can stand.
        checkpoint (bool): Whether a call is refused where none can.
        timeout (float | None): The seconds that a call may take.
        can_pause (bool): Whether the function is an `async def` with `@autograms_function`.
    """

    function: Callable[P, R]
    approve: Approve | None
    read_only: bool
    commits: bool
    checkpoint: bool
    timeout: float | None
    can_pause: bool
    _settings: tuple[Any, ...]

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        approve: Approve | None = None,
        checkpoint: bool | None = None,
        parameters: dict[str, Any] | None = None,
        read_only: bool | None = None,
        timeout: Duration | None = None,
    ) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"A tool must be a function or a method, not {describe(function)}.")
        given: tuple[Any, ...] = (
            None if name is None else _check_name(check_text(name, "name")),
            None if description is None else check_text(description, "description"),
            check_approve(approve),
            None if checkpoint is None else check_flag(checkpoint, "checkpoint"),
            None if parameters is None else _check_schema(parameters),
            None if read_only is None else check_flag(read_only, "read_only"),
            None if timeout is None else _check_timeout(timeout),
        )
        settings, source, parts = given, function, parts_of(function)
        if isinstance(inner := parts.function, Tool):  # Its settings hold, unless replaced.
            pairs = zip(given, inner._settings, strict=True)
            settings = tuple(old if new is None else new for new, old in pairs)
            function = with_function(function, inner, inner.function)
            parts = parts_of(function)
        written = _written(parts.function)
        functools.update_wrapper(self, parts.function)
        self.__wrapped__ = self.function = function
        self._made_from, self._settings, self._written = (source, *given), settings, written
        name, self._description, self.approve, checkpoint, self._parameters = settings[:5]
        read_only, self.timeout = settings[5:]
        self._name = _name_of(parts.function) if name is None else name
        self.read_only = bool(read_only)
        self.commits = not read_only if checkpoint is None else checkpoint
        self.checkpoint = checkpoint or (self.commits and self.approve is not None)
        self._signature = signature_for(parts, written)
        self.can_pause = self._signature.can_pause
        if self.can_pause and self.timeout:
            raise TypeError(
                f"The tool {self._name} has @autograms_function, so it may pause for days, and "
                "cannot take timeout=. Give timeout= to its waits, or to the tools that it calls."
            )
        if self._parameters is None:
            self._signature.check(written, is_bound=function is not parts.function)

    @functools.cached_property
    def spec(self) -> ToolSpec:
        """What the model is told: the name, the description and the schema of the parameters."""
        signature, description = self._signature, self._description
        return ToolSpec(
            name=self._name,
            description=signature.description if description is None else description,
            parameters=self._parameters or signature.schema(self._written),
        )

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The value of each parameter, from a call's JSON. A `ToolError` names every bad field."""
        if not isinstance(arguments, dict):
            raise ToolError("Invalid arguments: they must be a JSON object.")
        if self._parameters is None:
            self._signature.schema(self._written)
            return self._signature.validate(arguments)
        if wrong := self._signature.misfits(arguments, self._parameters.get("required", ())):
            raise ToolError(f"Invalid arguments: {'; '.join(wrong)}.")
        return dict(arguments)

    def run(self, values: dict[str, Any]) -> Awaitable[Any]:
        """Call the function with what `validate` returned; a plain `def` in a worker thread.

        If an edit of the function means that they no longer fit, it raises `ToolError` at once.
        """
        values, wrong = refitted(self, values)
        if wrong:
            raise ToolError(
                f"The tool has changed since it was called, and did not run: {'; '.join(wrong)}."
            )
        args, kwargs = self._signature.split(values)
        call = functools.partial(self.function, *args, **kwargs)
        # No coroutine of ours may stand between a function that pauses and its caller.
        running: Any = call() if self._signature.is_async else _in_thread(call)
        return _in_time(running, self.timeout) if self.timeout else running

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Q], T]", instance: object, owner: type | None = None
    ) -> "Tool[Q, T]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_unbound = hasattr(self.function, "__get__") and not isinstance(
            self.function, MethodType | functools.partial
        )
        return Tool(MethodType(self, instance)) if is_unbound and instance is not None else self

    def __repr__(self) -> str:
        return f"<Tool {self._name}>"


def refitted(tool: Tool, values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Validated arguments as today's function takes them, and what no longer fits."""
    if tool._parameters is not None:
        return values, tool._signature.misfits(values, tool._parameters.get("required", ()))
    tool._signature.schema(tool._written)
    return tool._signature.refitted(values)


class _Decorator(Protocol):
    def __call__(self, function: Callable[Q, T], /) -> Tool[Q, T]: ...


@overload
def tool(
    function: Callable[Q, T],
    *,
    name: str | None = None,
    description: str | None = None,
    approve: Approve | None = None,
    checkpoint: bool | None = None,
    parameters: dict[str, Any] | None = None,
    read_only: bool | None = None,
    timeout: Duration | None = None,
) -> Tool[Q, T]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approve: Approve | None = None,
    checkpoint: bool | None = None,
    parameters: dict[str, Any] | None = None,
    read_only: bool | None = None,
    timeout: Duration | None = None,
) -> _Decorator: ...
def tool(
    function: Any = None,
    *,
    name: str | None = None,
    description: str | None = None,
    approve: Approve | None = None,
    checkpoint: bool | None = None,
    parameters: dict[str, Any] | None = None,
    read_only: bool | None = None,
    timeout: Duration | None = None,
) -> Any:
    """Give a function settings for its use as a tool. Also a decorator, which goes on top.

    Args:
        function: What the model may call.
        name: Replaces the function's name.
        description: Replaces the function's docstring.
        approve: Is given the `ToolCall` before the tool runs, and may pause. Only `True` lets the
            tool run. A string is the reason that the model is given.
        checkpoint: By default the turn is committed when the tool returns, wherever it can be.
            With True, or an `approve`, the call is also committed before it runs, and is refused
            where it cannot be. With False, a turn that fails later forgets the call.
        parameters: A JSON Schema to use in place of the signature's. The function then gets the
            model's arguments as they came, by keyword: only their names are checked.
        read_only: The tool has no effect. Neighbouring calls of such tools run at the same time,
            with no commit.
        timeout: Seconds or a timedelta. A call that takes longer is cancelled, and the model is
            told that it may have had some of its effects. `approve` is not timed.
    """

    def make(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(make(function.__func__))
        return Tool(
            function,
            name=name,
            description=description,
            approve=approve,
            checkpoint=checkpoint,
            parameters=parameters,
            read_only=read_only,
            timeout=timeout,
        )

    return make if function is None else make(function)


def check_approve(approve: Any) -> Any:
    if approve is None:
        return None
    if not callable(approve) or isinstance(approve, type):
        raise TypeError(f"approve must be a function of the call, not {describe(approve)}.")
    if type(plain := unwrapped(approve)) is FunctionType:
        code = plain.__code__
        takes_one = code.co_argcount or code.co_flags & inspect.CO_VARARGS
        if not takes_one or code.co_argcount - len(plain.__defaults__ or ()) > 1:
            raise TypeError(
                f"approve must take one argument, the call, and {label_of(plain)} does not. "
                "For a method, write tool(self.method, approve=self.check) where you use the tool."
            )
    return approve


def _check_timeout(timeout: object) -> float:
    return check_number(check_duration(timeout, "timeout"), "timeout")


def _check_name(name: str) -> str:
    if not SAFE_NAME.fullmatch(name):
        raise ValueError(
            f"Providers refuse {name!r:.80} as the name of a tool. Give tool() a name= of 1 to 64 "
            "ASCII letters, digits, _ and -, which starts with a letter or _."
        )
    return name


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", "__call__")
    if name in ("<lambda>", "__call__"):
        raise TypeError(f"{label_of(function)} has no name. Write tool(function, name=...).")
    return _check_name(name)


def _check_schema(schema: Any) -> dict[str, Any]:
    """A copy of it, with the two keys that providers insist on."""
    if not isinstance(schema, dict):
        raise TypeError(f"parameters must be a JSON Schema, as a dict, not {describe(schema)}.")
    try:
        copy = {
            "type": "object",
            "properties": {},
            **json.loads(json.dumps(schema, allow_nan=False)),
        }
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"parameters must be JSON: {error}.") from None
    required = copy.get("required", [])
    has_names = isinstance(required, list) and all(isinstance(name, str) for name in required)
    if copy["type"] != "object" or not isinstance(copy["properties"], dict) or not has_names:
        raise ValueError(
            'parameters must be the schema of an object: {"type": "object", "properties": {...}, '
            '"required": [...]}.'
        )
    return copy


def _written(function: Any) -> Any:
    """The function inside any decorators."""
    inner = getattr(function, "__wrapped__", function)
    if hasattr(inner, "__wrapped__"):
        inner = inspect.unwrap(function, stop=lambda found: isinstance(found, Tool))
    if isinstance(inner, Tool):  # Its settings would be lost, its `approve` among them.
        raise TypeError(
            f"@tool must be the top decorator of {label_of(function)}. "
            "Put @autograms_function, and any other, below it."
        )
    return inner


async def _in_time(running: Awaitable[Any], seconds: float) -> Any:
    import anyio  # Only now, as it is slow to import.

    with anyio.move_on_after(seconds):
        return await running
    raise UnfinishedError(f"It timed out after {seconds:g} seconds.")


async def _in_thread(call: Callable[[], Any]) -> Any:
    """A thread cannot be stopped. So a caller that is cancelled leaves it to finish alone."""
    import anyio.to_thread

    own = anyio.CapacityLimiter(1)  # One conversation's slow calls could fill a shared pool.
    # In a list, as trio refuses a coroutine, which a lambda or a decorator's wrapper may return.
    with lending_scope(lambda: [call()]) as run:
        [result] = await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=own)
    return await result if inspect.isawaitable(result) else result
