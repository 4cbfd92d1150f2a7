"""`redact`, and what follows it and `delete`: having the store clear its files."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._arguments import describe
from .._conversation import Attachment, Conversation, PausedLoop, Redaction
from .._logging import logger
from .._resume import Names
from .settings import Settings


def redactor(
    settings: Settings, fn: Callable[[str], str], attachments: Callable[[Attachment], bool] | None
) -> Callable[[Conversation], Conversation]:
    """Check the arguments of `redact`, and return what makes the new conversation of the old."""
    _check_plain(fn, "fn", "takes a str and returns one")
    if attachments is not None:
        _check_plain(attachments, "attachments", "takes an Attachment and returns True to drop it")

    def redact(old: Conversation) -> Conversation:
        names = Names(settings.root.anchors, settings.root.module)
        new = Redaction(fn, attachments, names).of(old)
        waits = old.pause.events if old.pause else []
        if any(fn(name) != name for name in [x.name for x in waits] + [x.name for x in old.events]):
            logger.warning("redact() has left an event's name as it is, since its sender needs it.")
        if any(fn(number) != number for number in _numbers_in_open_calls(old)):
            logger.warning(
                "redact() cannot change a number that a paused tool call holds. "
                "To erase it, restart the program."
            )
        return new

    return redact


def _numbers_in_open_calls(conversation: Conversation) -> list[str]:
    numbers: list[str] = []
    for frame in conversation.pause.builtins if conversation.pause else ():
        if isinstance(frame, PausedLoop) and frame.calls:
            with suppress(ValueError):
                read = numbers.append
                json.loads(frame.calls[0].arguments, parse_int=read, parse_float=read)
    return numbers


def _check_plain(function: object, name: str, job: str) -> None:
    if not callable(function) or inspect.iscoroutinefunction(function):
        what = "a str" if isinstance(function, str) else describe(function)  # It may be the secret.
        raise TypeError(f"{name} must be a plain function (no `async def`) that {job}, not {what}.")


async def scrub(store: Any) -> None:
    """Its time grows with the store and not with the conversation, so no turn's limit applies."""
    if getattr(store, "scrubs", False) is True:
        await store.scrub()
