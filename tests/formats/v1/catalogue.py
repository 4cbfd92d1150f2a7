"""Every sample, and the folder that has them as the release stored them."""

import importlib
from pathlib import Path

from .sample import SAMPLES

STORED = Path(__file__).parent / "stored"

for _module in ("values", "names", "library", "raised", "methods"):
    importlib.import_module(f".programs.{_module}", __package__)
for _module in ("barriers", "order", "hidden", "scopes", "turns"):
    importlib.import_module(f".programs.{_module}", __package__)
importlib.import_module(".edits.stories", __package__)

__all__ = ["SAMPLES", "STORED"]
