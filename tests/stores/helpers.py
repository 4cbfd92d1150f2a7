"""Small steps that the store tests share."""

import asyncio


async def set_due(store, id, at):
    assert await store.acquire(id, "h", None)
    await store.set_due(id, "h", at)
    await store.release(id, "h")


async def ticks_until(condition):
    """Tenths of a second that this event loop has run for, to which a stall adds nothing."""
    for ticks in range(1200):
        if condition():
            return ticks
        await asyncio.sleep(0.1)
    raise AssertionError("it never happened")
