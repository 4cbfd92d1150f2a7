"""`bot.find`: the conversations that wait for an event.

The store's event index may have a name too many after a crash, and knows no names for conversations
that are older than it. So each id that it gives is checked against the state record.
"""

from .._arguments import check_id
from .._errors import FormatError, logger
from .._limits import Limits
from .._state import awaited_events
from .cache import NO_TURNS, Cache
from .leases import in_time


async def find(cache: Cache, limits: Limits, pattern: str) -> list[str]:
    store, name = cache.needed_for("find()"), check_id(pattern, "event").removesuffix("*")
    if "*" in name:
        raise ValueError(f'A * can only end the pattern, as in "verdict:*", and not {pattern!r}.')
    prefix, ids = name != pattern, []
    found = await in_time(store.find_events(name, prefix=prefix), limits, writes=False)
    for id, is_known in found.items():
        record = await in_time(cache.store.read(id, NO_TURNS), limits, writes=False)
        try:
            names = awaited_events(record.state, f"Conversation {id!r}") if record else []
        except FormatError as error:
            logger.warning("find() has left out a conversation. %s", error)
            continue
        if not is_known:
            await in_time(store.set_events(id, None, names), limits, writes=True)
        if any(other.startswith(name) if prefix else other == name for other in names):
            ids.append(id)
    return sorted(ids)
