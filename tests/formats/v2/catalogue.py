"""Every sample, and the folder that has them as release 0.2 stored them."""

import importlib
from pathlib import Path

from .sample import SAMPLES

STORED = Path(__file__).parent / "stored"

for _module in ("tools", "waits", "history", "values"):
    importlib.import_module(f".programs.{_module}", __package__)

__all__ = ["SAMPLES", "STORED"]
