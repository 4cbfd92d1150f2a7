"""The few ways of waiting, across tasks, threads and event loops, that anyio has no form of."""

from .background import Background
from .fork import ForkAware, never_close
from .loop import PerLoop, current_loop, has_ended, is_asyncio
from .threads import Channel, Signal, Worker
from .time_limit import TimeIsUp, TimeLimit

__all__ = [
    "Background",
    "Channel",
    "ForkAware",
    "PerLoop",
    "Signal",
    "TimeIsUp",
    "TimeLimit",
    "Worker",
    "current_loop",
    "has_ended",
    "is_asyncio",
    "never_close",
]
