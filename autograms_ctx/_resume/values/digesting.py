"""See `for_keys`."""

from .for_keys import digesting

__all__ = ["digesting"]
