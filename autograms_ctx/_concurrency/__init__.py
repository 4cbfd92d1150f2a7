"""The few ways of waiting, across tasks, threads and event loops, that anyio has no form of."""

from .background import Background
from .loop import PerLoop, current_loop, is_asyncio
from .threads import Channel, Signal, Worker
from .time_limit import TimeIsUp, within

__all__ = [
    "Background",
    "Channel",
    "PerLoop",
    "Signal",
    "TimeIsUp",
    "Worker",
    "current_loop",
    "is_asyncio",
    "within",
]
