"""The lengths and moments of time that users give, as seconds."""

import math
from datetime import datetime, timedelta

from .._arguments import check_duration, describe

_DECADE = 3e8


def check_when(when: object, now: float) -> float:
    """The deadline that `wait_until(when)` means."""
    if isinstance(when, datetime):
        if when.utcoffset() is None:
            raise ValueError(
                f"{when} has no time zone, so workers could disagree on when that is. "
                "Give it one, as in datetime(..., tzinfo=UTC)."
            )
        return when.timestamp()
    seconds = check_duration(when, "when, unless it is a datetime,")
    if not isinstance(when, timedelta) and seconds > 3 * _DECADE and abs(seconds - now) < _DECADE:
        raise ValueError(
            f"wait_until() takes seconds from now, and {when} looks like a timestamp. "
            "Pass datetime.fromtimestamp(when, UTC)."
        )
    return now + seconds


def check_now(now: object) -> float:
    if isinstance(now, bool) or not isinstance(now, int | float) or not math.isfinite(now):
        raise TypeError(f"clock must return seconds, as time.time does, not {describe(now)}.")
    return float(now)
