"""The `autograms-ctx` command."""

from .commands import main

__all__ = ["main"]
