"""`redact`, and what follows it and `delete`: having the store clear its files."""

import inspect
from collections.abc import Callable
from typing import Any

from .._arguments import describe
from .._context import find_old_sources
from .._conversation import Attachment, Conversation, Redaction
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
        find_old_sources(old, settings.bot_prompt, names)
        return Redaction(fn, attachments, names).of(old)

    return redact


def _check_plain(function: object, name: str, job: str) -> None:
    if not callable(function) or inspect.iscoroutinefunction(function):
        what = "a str" if isinstance(function, str) else describe(function)  # It may be the secret.
        raise TypeError(f"{name} must be a plain function (no `async def`) that {job}, not {what}.")


async def scrub(store: Any) -> None:
    """Its time grows with the store and not with the conversation, so no turn's limit applies."""
    if getattr(store, "scrubs", False) is True:
        await store.scrub()
