"""Shows whether the worker that is delivering a result is still alive.

It cannot hold the conversation's lease meanwhile, as `deliver` and the user may need that. So it
holds the lease of a random id, its *sender*, and writes that id on the result in the outbox. The id
never has a commit, so it counts as no conversation. Renewing it writes nothing to any conversation,
and one sender serves many deliveries.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import anyio.lowlevel

from .._errors import StoreError
from .._limits import Limits
from ..stores import Store
from .deadlines import in_time
from .lease import Lease

_DELETE_SECONDS = 1


@asynccontextmanager
async def new_sender(store: Store, limits: Limits) -> AsyncIterator[str]:
    sender = f"sender-{os.urandom(12).hex()}"
    lease = Lease(store, sender, limits)
    try:
        await in_time(lease.acquire(None, anyio.lowlevel.checkpoint), limits, writes=False)
        yield sender
    finally:
        with anyio.move_on_after(_DELETE_SECONDS, shield=True), suppress(StoreError):
            await lease.delete_conversation()
        await lease.release()


async def is_alive(store: Store, sender: str) -> bool:
    """All who ask use the same holder, so that none of them is taken for the sender."""
    if await store.acquire(sender, sender.removeprefix("sender-"), None) is None:
        return True
    await store.delete(sender)
    return False
