"""Values are also encoded to make idempotency keys of them. Such a table is never stored.

A key must be the same in every release. So that table has no notes on an instance's fields, it
spells flags by number, and it may hold secrets.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_on = ContextVar("autograms_ctx.digesting", default=False)
is_digesting = _is_on.get


@contextmanager
def digesting() -> Iterator[None]:
    """What is encoded in this block is for a key."""
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)
