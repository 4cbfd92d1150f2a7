"""Checks of the arguments that users pass, so that all of them fail in the same words.

Each `check_` function returns the value, or raises `TypeError` or `ValueError`. Its parameter
`what` names the argument in the message, as in "timeout must be a number, not str 'soon'."
"""

import inspect
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from ._errors import MissingExtraError

Duration = float | timedelta

MAX_ID_CHARS = 256


def describe(value: object) -> str:
    """Return the type and a short repr of `value`, for an error message."""
    if value is None:
        return "None"
    if inspect.iscoroutine(value):
        return "a coroutine (is an `await` missing?)"
    return f"{type(value).__name__} {reprlib.repr(value)}"


def check_text(value: object, what: str) -> str:
    """Return `value` as a plain `str`, since a store would not give a subclass back unchanged."""
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{what} must be a str, not {describe(value)}.")


def check_id(value: object, what: str = "conversation_id") -> str:
    """Check that `value` is a string that is neither empty nor too long for an id."""
    text = check_text(value, what)
    if not 0 < len(text) <= MAX_ID_CHARS:
        raise ValueError(f"{what} must have 1 to {MAX_ID_CHARS} characters, not {len(text):,}.")
    return text


def check_flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, not {describe(value)}.")
    return value


def check_whole(value: object, what: str, least: int) -> int:
    """Check that `value` is an int, and no smaller than `least`."""
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be an int, not {describe(value)}.")
    if value < least:
        raise ValueError(f"{what} must be {least} or more, not {value}.")
    return value


def check_number(value: object, what: str, *, zero: bool = False) -> float:
    """Check that `value` is a positive number. With `zero=True`, 0 is allowed too."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be a number, not {describe(value)}.")
    if not (value >= 0 if zero else value > 0):
        raise ValueError(f"{what} must be {'0 or more' if zero else 'above 0'}, not {value}.")
    return value


def check_duration(duration: object, what: str) -> float:
    """Return a `Duration` in seconds, after checking that it is finite and not negative."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"{what} must be seconds or a timedelta, not {describe(duration)}.")
    if not 0 <= seconds <= timedelta.max.total_seconds():
        raise ValueError(f"{what} must be finite, and 0 seconds or more; not {seconds!r:.40}.")
    return float(seconds)


def is_async_or_generator(function: object) -> bool:
    """Return whether calling `function` makes a coroutine or a generator of either kind."""
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    return any(is_kind(function) for is_kind in kinds)


@contextmanager
def extra(name: str, user: str) -> Iterator[None]:
    """Turn an `ImportError` in the block into advice to install the extra `name`.

    `user` is the feature that needs the extra, as in `with extra("redis", "RedisStore"):`.
    """
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"{user} needs the '{name}' extra ({error}). "
            f"Install it with: pip install 'autograms-ctx[{name}]'"
        ) from error
