"""The few ways of waiting, across tasks, threads and event loops, that anyio has no form of."""

from .background import Background
from .errands import Errands, Overdue
from .fork import ForkAware, never_close
from .loop import PerLoop, current_loop, is_asyncio
from .threads import Channel, Signal, Worker
from .time_limit import TimeIsUp, within

__all__ = [
    "Background",
    "Channel",
    "Errands",
    "ForkAware",
    "Overdue",
    "PerLoop",
    "Signal",
    "TimeIsUp",
    "Worker",
    "current_loop",
    "is_asyncio",
    "never_close",
    "within",
]
