"""The steps of a tool call that never pause: reading the call, its key, and its result."""

import json
import math
from collections.abc import Mapping
from typing import Any

from .._arguments import describe
from .._context import Frame
from .._errors import LimitError, ToolError, logger
from .._history import (
    Log,
    StoredCall,
    ToolCall,
    ToolResult,
    ToolUse,
    check_attachments,
    read_arguments,
    with_notes,
)
from .._json import dump_json
from .._limits import Limits
from .._llm import ModelResponse, cut_result
from .._tools import Tool, result_of
from .._wrappers import resumable_inside
from .current_turn import digest

_RECENT_ENTRIES = 100


def read_calls(response: ModelResponse, frame: Frame) -> tuple[StoredCall, ...]:
    """The calls of one response. Those that have no id are given one."""
    calls, serial = [], f"{len(frame.session.conversation.log)}_{len(frame.builtins)}"
    for place, call in enumerate(response.tool_calls):
        if not isinstance(call, ToolCall):
            raise TypeError(f"Each of tool_calls must be a ToolCall, not {describe(call)}.")
        is_text, opaque = isinstance(call.arguments, str), None if place else response.opaque
        calls.append(
            StoredCall(
                name=str.__str__(call.name),
                arguments=str.__str__(call.arguments) if is_text else _json(call.arguments),
                id=str.__str__(call.id or f"call_{serial}_{place}"),
                follows=place > 0,
                opaque="" if opaque is None else dump_json(opaque),
            )
        )
    return tuple(calls)


def _json(arguments: object) -> str:
    try:
        return json.dumps(arguments, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"The arguments of a ToolCall must be JSON data: {error}.") from None


def tool_named(tools: Mapping[str, Tool], name: str) -> Tool | None:
    """The tool of that name, or the one whose `was=` has it."""
    if name in tools:
        return tools[name]
    for tool in tools.values():
        if (function := resumable_inside(tool.function)) and name in function.was:
            return tool
    return None


def find_tool(tools: Mapping[str, Tool], name: str, *, is_approved: bool = False) -> Tool:
    """Like `tool_named`, with the error that the model is told if there is none."""
    if tool := tool_named(tools, name):
        return tool
    if is_approved:
        logger.warning("An approved call did not run, as there is no longer a tool %r.", name)
    raise ToolError(f"There is no tool {name!r:.80}. There are: {', '.join(tools) or 'none'}.")


def validated(tool: Tool, call: StoredCall) -> dict[str, Any]:
    try:
        arguments = read_arguments(call.arguments)
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Call it again.") from None
    return tool.validate(arguments)


def key_suffix_for(call: StoredCall, frame: Frame) -> str:
    """What sets this call's key apart: its name, its arguments, and its place among equals."""
    if (turn := frame.session.turn) is None:
        return ""
    like = digest(*frame.key_suffixes, call.name, _plain_arguments(call))
    place = 0
    while (suffix := f"{like}-{place}") in turn.used_suffixes:
        place += 1
    turn.used_suffixes.add(suffix)
    return suffix


def earlier_key(call: StoredCall, log: Log) -> str:
    """The key of a recent call with the same name and arguments, if that call did not finish."""
    uses = [x for x in log.since(len(log) - _RECENT_ENTRIES) if isinstance(x, ToolUse)]
    # A call that was refused or abandoned says nothing of whether the one before it took effect.
    uses = [x for x in uses if x.call.name == call.name and (x.key or not x.result.is_error)]
    if not any(use.key for use in uses):
        return ""
    arguments = _plain_arguments(call)
    return next((x.key for x in reversed(uses) if _plain_arguments(x.call) == arguments), "")


def _plain_arguments(call: StoredCall) -> str:
    """The same text for the same arguments, however the model has spelt them."""
    try:
        return json.dumps(_whole_floats(read_arguments(call.arguments)), sort_keys=True)
    except (ValueError, RecursionError):  # Broken arguments must not pass for empty ones.
        return call.arguments


def _whole_floats(value: Any) -> Any:
    """A model that is asked again may write 20 where it wrote 20.0."""
    if isinstance(value, dict):
        return {key: _whole_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_whole_floats, value))
    return math.trunc(value) if isinstance(value, float) and value.is_integer() else value


def result_for(
    call: StoredCall, outcome: object, limits: Limits
) -> tuple[ToolResult, Exception | None]:
    """The result for a tool's value or `ToolError`; and any error in turning the value into text.

    The tool has run either way, so record the result before raising that error.
    """
    is_error = isinstance(outcome, ToolError)
    try:
        text, attachments = (str(outcome) or "It failed.", ()) if is_error else result_of(outcome)
    except Exception as error:
        error.add_note(f"The tool is {call.name}.")
        text = "This call finished, but its result cannot be shown."
        return ToolResult(call.name, text, id=call.id), error
    text = cut_result(text, limits.tool_result_chars)
    try:
        check_attachments(attachments, limits)
    except LimitError as error:  # The tool has run, so the model must still hear of it.
        logger.warning("The attachments from the tool %s were left out. %s", call.name, error)
        text, attachments = with_notes(text, attachments[: limits.attachments]), ()
    return ToolResult(call.name, text, is_error, attachments, call.id), None


def refusal_for(call: StoredCall, verdict: object) -> ToolError | None:
    """What the model is told, unless `approve` has let the tool run."""
    if verdict is True:
        return None
    if not isinstance(verdict, bool | str):
        message = "The approve of the tool %s returned a %s, which refuses it. Only True approves."
        logger.warning(message, call.name, type(verdict).__name__)
    reason = f" {verdict}" if isinstance(verdict, str) and verdict else ""
    return ToolError(f"This call was not approved, and did not run.{reason}")
