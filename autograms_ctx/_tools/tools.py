"""A tool, from its definition to its result.

A `Tool` is a function with its settings, and a plain function in `tools=` is made into one. A model
is sent the tool's `spec`. Its arguments go through `validate`, and those values to `run`. A pause
and a deploy may come between the two, so `run` checks the values again. `result_of` then turns what
the function returned into the model's answer.
"""

import dataclasses
import functools
import inspect
import json
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, Concatenate, Generic, NamedTuple, Protocol, Self, TypeGuard, overload

from typing_extensions import ParamSpec, TypeVar

from .._arguments import (
    Duration,
    check_duration,
    check_flag,
    check_number,
    check_text,
    describe,
    extra,
)
from .._context import lending_scope
from .._errors import ToolError
from .._history import SAFE_NAME, Attachment, ToolCall
from .._llm import ToolSpec
from .._values import StoredTool
from .._wrappers import decorator_layers, split_bindings, with_function, without_our_decorator
from .signatures import label_of, signature_for

P = ParamSpec("P", default=...)
R = TypeVar("R", covariant=True, default=Any)
Q = ParamSpec("Q")
T = TypeVar("T")

Approve = Callable[[ToolCall], Awaitable[bool | str] | bool | str]


class UnfinishedError(ToolError):
    """A call began but did not finish, so it may have had some of its effects."""


class CannotPauseError(ToolError):
    """A call has given up, because it needs to pause and cannot do so where it runs."""


class _Settings(NamedTuple):
    """The keyword arguments of `tool()`, with None for each that was not given.

    A stored tool has them in this order, so a new one goes at the end.
    """

    name: str | None
    description: str | None
    approve: Approve | None
    checkpoint: bool | None
    parameters: dict[str, Any] | None
    read_only: bool | None
    timeout: float | None


class Tool(StoredTool, Generic[P, R]):
    """A function that a model may call. `tool()` makes one, and describes the arguments.

    It can still be called like the function, which neither validates nor asks for approval.

    Attributes:
        function (Callable): The function that a call runs.
        approve (Callable | None): Is asked before each call whether it may run.
        read_only (bool): Whether the tool has no effect.
        commits (bool): Whether the turn is committed after each call, where that is possible.
        checkpoint (bool): Whether a call is refused where the turn cannot be committed.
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
    _settings: _Settings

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
        given = _Settings(
            None if name is None else _check_name(check_text(name, "name")),
            None if description is None else check_text(description, "description"),
            check_approve(approve),
            None if checkpoint is None else check_flag(checkpoint, "checkpoint"),
            None if parameters is None else _check_schema(parameters),
            None if read_only is None else check_flag(read_only, "read_only"),
            None if timeout is None else _check_timeout(timeout),
        )
        made_from = (function, *given)  # What a pause stores, to make the tool again.
        settings, bindings = given, split_bindings(function)
        if isinstance(inner := bindings.function, Tool):  # Its settings hold, unless replaced.
            pairs = zip(given, inner._settings, strict=True)
            settings = _Settings._make(old if new is None else new for new, old in pairs)
            function = with_function(function, inner, inner.function)
            bindings = split_bindings(function)
        undecorated = _undecorated(bindings.function)
        functools.update_wrapper(self, bindings.function)
        self.__wrapped__ = self.function = function
        self._made_from, self._settings, self._undecorated = made_from, settings, undecorated
        self._name = _name_of(bindings.function) if settings.name is None else settings.name
        self.approve, self.timeout = settings.approve, settings.timeout
        self.read_only = bool(settings.read_only)
        self.commits = not self.read_only if settings.checkpoint is None else settings.checkpoint
        self.checkpoint = settings.checkpoint or (self.commits and self.approve is not None)
        self._signature = signature_for(bindings, undecorated)
        self.can_pause = self._signature.can_pause
        if self.can_pause and self.timeout:
            raise TypeError(
                f"The tool {self._name} has @autograms_function, so it may pause for days, and "
                "cannot take timeout=. Give timeout= to its waits, or to the tools that it calls."
            )
        if settings.parameters is None:
            self._signature.check(undecorated, is_bound=function is not bindings.function)

    @functools.cached_property
    def spec(self) -> ToolSpec:
        """What the model is told: the name, the description and the schema of the parameters."""
        signature, description = self._signature, self._settings.description
        return ToolSpec(
            name=self._name,
            description=signature.description if description is None else description,
            parameters=self._settings.parameters or signature.schema(self._undecorated),
        )

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return each parameter's value from a call's JSON. A `ToolError` names every bad one."""
        if not isinstance(arguments, dict):
            raise ToolError("Invalid arguments: they must be a JSON object.")
        if (schema := self._settings.parameters) is None:
            return self._signature.validate(arguments, self._undecorated)
        if problems := self._signature.check_names(arguments, schema.get("required", ())):
            raise ToolError(f"Invalid arguments: {'; '.join(problems)}.")
        return dict(arguments)

    def run(self, values: dict[str, Any]) -> Awaitable[Any]:
        """Call the function with the values that `validate` returned, and return an awaitable.

        A plain `def` runs in a worker thread. If the function has been edited since `validate`, and
        the values no longer fit it, this raises `ToolError` at once.
        """
        values, problems = recheck_arguments(self, values)
        if problems:
            raise ToolError(
                f"The tool has changed since it was called, and did not run: {'; '.join(problems)}."
            )
        args, kwargs = self._signature.split(values)
        call = functools.partial(self.function, *args, **kwargs)
        # `run` is no coroutine, because a pause in the function would be refused if it were.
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
        """Bind a method that has `@tool` to its object, as Python binds a plain method."""
        is_unbound = hasattr(self.function, "__get__") and not isinstance(
            self.function, MethodType | functools.partial
        )
        return Tool(MethodType(self, instance)) if is_unbound and instance is not None else self

    def __repr__(self) -> str:
        return f"<Tool {self._name}>"


def recheck_arguments(tool: Tool, values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Check validated arguments against today's function, which a deploy may have changed.

    Return the arguments with the defaults of any new parameters, and a line for each problem.
    """
    if (schema := tool._settings.parameters) is not None:
        return values, tool._signature.check_names(values, schema.get("required", ()))
    return tool._signature.recheck(values, tool._undecorated)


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
    """Return `approve`, if it is None or a function that can take the call as its argument."""
    if approve is None:
        return None
    if not callable(approve) or isinstance(approve, type):
        raise TypeError(f"approve must be a function of the call, not {describe(approve)}.")
    if type(plain := without_our_decorator(approve)) is FunctionType:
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
    """Return a copy of a user's schema, with "type" and "properties", which providers demand."""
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


def _undecorated(function: Any) -> Any:
    """Return the function inside any decorators. Raise if one of those is `@tool`."""
    layers = list(decorator_layers(function))
    if any(isinstance(x, Tool) for x in layers):  # Its settings would be lost, `approve` too.
        raise TypeError(
            f"@tool must be the top decorator of {label_of(function)}. "
            "Put @autograms_function, and any other, below it."
        )
    return layers[-1]


async def _in_time(running: Awaitable[Any], seconds: float) -> Any:
    import anyio  # Only now, as it is slow to import.

    with anyio.move_on_after(seconds):
        return await running
    raise UnfinishedError(f"It timed out after {seconds:g} seconds.")


async def _in_thread(call: Callable[[], Any]) -> Any:
    """Return the result of `call()`, which runs in a worker thread.

    A thread cannot be stopped, so a caller that is cancelled leaves the call to finish alone.
    """
    import anyio.to_thread

    # A limiter of its own, as one conversation's slow calls could use up a shared one.
    limiter = anyio.CapacityLimiter(1)
    # A lambda or a decorator's wrapper may return a coroutine. trio refuses one, but not in a list.
    with lending_scope(lambda: [call()]) as run:
        [result] = await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=limiter)
    return await result if inspect.isawaitable(result) else result


# The list that is given as `tools=`.


class Toolset(Protocol):
    """Tools that are known only when the program runs. Any object with this method is one."""

    async def tools(self) -> Sequence[Callable[..., Any]]:
        """Return the functions or `Tool`s to offer now. This is called often: cache slow work."""


Tools = Sequence[Callable[..., Any] | Toolset]


def check_tools(tools: object) -> tuple[Any, ...]:
    """Return the items of `tools=`, if it is a list. `list_tools` checks the items themselves."""
    return _items(tools, "tools")


async def list_tools(tools: Tools) -> dict[str, Tool]:
    """Return every tool by its name, in order. This suspends only if a `Toolset` does."""
    found: dict[str, Tool] = {}
    for item in tools:
        if not is_toolset(item):
            _add(found, item)
            continue
        what = f"{type(item).__qualname__}.tools()"
        if not inspect.isawaitable(listing := item.tools()):
            raise TypeError(f"{what} must be an `async def`.")
        for one in _items(await listing, f"What {what} returns"):
            _add(found, one)
    return found


def known_tools(tools: Tools) -> dict[str, Tool] | None:
    """Return what `list_tools` would, without awaiting; or None if the list has a toolset."""
    if any(map(is_toolset, tools)):
        return None
    found: dict[str, Tool] = {}
    for item in tools:
        _add(found, item)
    return found


def identity_of(item: Any) -> object:
    """Return what identifies an item of `tools=` from one deploy to the next.

    That is a tool's name and whether it needs approval, or a toolset's class.
    """
    if is_toolset(item):
        return type(item)
    one = item if isinstance(item, Tool) else Tool(item)
    return one.spec.name, one.approve is not None


def _items(tools: object, what: str) -> tuple[Any, ...]:
    if not isinstance(tools, Sequence) or isinstance(tools, str | bytes):
        raise TypeError(f"{what} must be a list, such as [find_order], not {describe(tools)}.")
    return tuple(tools)


def is_toolset(item: object) -> TypeGuard[Toolset]:
    return callable(getattr(item, "tools", None)) and not isinstance(item, type)


def _add(found: dict[str, Tool], item: Any) -> None:
    one = item if isinstance(item, Tool) else Tool(item)
    if (name := one.spec.name) in found:
        raise ValueError(
            f"Two tools are named {name!r}. Rename one with tool(function, name=...), "
            "leave it out of its toolset, or give an MCPToolset a prefix=."
        )
    found[name] = one


# What a model is told of a result.

_SCALARS = frozenset({str, int, float, bool, type(None)})


def result_of(value: object) -> tuple[str, tuple[Attachment, ...]]:
    """Return the text and the attachments that a model is sent for a tool's return value.

    Text stays as it is, and a list of attachments and texts gives those texts, one to a line.
    Anything else becomes JSON, with a note such as "[Attachment 1: photo.png]" for each attachment.
    """
    if isinstance(value, str):
        return check_text(value, "A result"), ()
    if isinstance(value, Attachment):
        return "", (value,)
    if type(value) in (list, tuple) and isinstance(value, list | tuple):
        attachments = tuple(item for item in value if isinstance(item, Attachment))
        texts = [item for item in value if isinstance(item, str)]
        if attachments and len(attachments) + len(texts) == len(value):
            return "\n".join(texts), attachments
    to_json, found = _to_json(), list[Attachment]()
    try:
        return to_json(_with_notes(value, found), inf_nan_mode="strings").decode(), tuple(found)
    except (ValueError, RecursionError) as error:
        raise TypeError(
            f"A tool returned {describe(value)}, which cannot be JSON ({error}). Return text, "
            "plain data, a dataclass or a pydantic model; and a file as an Attachment."
        ) from None


@functools.cache
def _to_json() -> Any:
    with extra("tools", "A tool"):
        from pydantic_core import to_json
    return to_json


def _with_notes(value: Any, found: list[Attachment]) -> Any:
    """Return `value` with a note in place of each attachment, and add those to `found`."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Attachment):
        found.append(value)
        return f"[Attachment {len(found)}: {value.name or value.media_type}]"
    before = len(found)
    if isinstance(value, dict):
        copy: Any = {key: _with_notes(item, found) for key, item in value.items()}
    elif isinstance(value, list | tuple | set | frozenset | deque):
        copy = [_with_notes(item, found) for item in value]
    else:
        copy = _fields_with_notes(value, found)
    return copy if len(found) > before else value


def _fields_with_notes(value: Any, found: list[Attachment]) -> Any:
    """Like `_with_notes`, for a pydantic model or a dataclass. One with any becomes a dict."""
    from pydantic_core import to_jsonable_python

    if (fields := getattr(type(value), "__pydantic_fields__", None)) is not None:
        keys = {n: f.serialization_alias or n for n, f in fields.items() if not f.exclude}
    elif dataclasses.is_dataclass(type(value)):
        keys = {field.name: field.name for field in dataclasses.fields(value)}
    else:
        return value
    changed = {}
    for name in keys:
        item = getattr(value, name, None)
        if (noted := _with_notes(item, found)) is not item:
            changed[name] = noted
    if not changed:
        return value
    if getattr(type(value), "__pydantic_root_model__", False):
        return changed["root"]
    rest = to_jsonable_python(value, exclude=set(changed))
    return {**rest, **{keys[name]: noted for name, noted in changed.items()}}
