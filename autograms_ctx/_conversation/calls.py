"""A model's call of a tool, and what came of it."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from .._arguments import check_text, describe
from .attachments import Attachment

SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # What every provider accepts for a tool.


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool.

    Attributes:
        name: The name of the tool.
        arguments: A dict. A `Model` may give the JSON text instead, as its provider sent it.
        id: The provider's id for the call. It may be missing, and need not be unique.
    """

    name: str
    arguments: Any = field(default_factory=dict)
    id: str | None = None

    def __post_init__(self) -> None:
        check_text(self.name, "The name of a ToolCall")
        if not isinstance(self.arguments, dict | str):
            raise TypeError(f"arguments must be a dict, not {describe(self.arguments)}.")
        if self.id is not None:
            check_text(self.id, "The id of a ToolCall")


@dataclass(frozen=True)
class ToolResult:
    """What the model is told of a tool call.

    Attributes:
        name: The name of the tool.
        text: Its result, or what went wrong.
        is_error: Whether the call failed.
        attachments: The files that it returned.
        id: The id of the call.
    """

    name: str
    text: str
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()
    id: str | None = None


@dataclass(slots=True, kw_only=True)
class StoredCall:
    """A call as the log and a paused loop keep it. Nothing in it can change, as JSON is text."""

    name: str
    arguments: str  # A JSON object, or in a call that is still open whatever the model wrote.
    id: str
    follows: bool = False  # It is not the first call of its response.
    opaque: str = ""  # In the first, the JSON that the provider wants back with the calls.

    def public(self) -> ToolCall:
        """With arguments of its own; none, if they are not a JSON object."""
        try:
            return ToolCall(self.name, read_arguments(self.arguments), self.id)
        except ValueError:
            return ToolCall(self.name, {}, self.id)


def read_arguments(text: str) -> dict[str, Any]:
    """Raises `ValueError` unless it is a JSON object. Providers write none as no text."""
    try:
        arguments = _decode(text) if text.strip() else {}
    except RecursionError:
        raise ValueError("they are nested too deeply") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be an object")
    return arguments


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    return number


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode
