"""From the words of a command line to a bot, its deps, a model and a store."""

import importlib
import importlib.util
import inspect
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from .._bot import Autogram
from .._llm import Model
from ..models import open_model
from ..stores import SQLiteStore, Store, open_store
from .terminal import Problem, explain


@contextmanager
def arguments_checked() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise Problem(str(error)) from None


def load_bot(target: str) -> Autogram:
    found = _load(target, "chatbot", "the function or Autogram")
    with arguments_checked():
        return found if isinstance(found, Autogram) else Autogram(found)


def load_deps(target: str | None) -> object:
    return None if target is None else _load(target, "deps", "the object")


def _load(target: str, default_name: str, what: str) -> Any:
    source, _, name = target.rpartition(":")
    if not (source and name.isidentifier()):
        source, name = target, default_name
    is_file = source.endswith(".py") or "/" in source or os.sep in source
    if is_file and not Path(source).is_file():
        raise Problem(f"There is no file {source}.")
    sys.path.insert(0, os.getcwd())
    try:
        module = (
            _import_file(Path(source).resolve()) if is_file else importlib.import_module(source)
        )
    except (Exception, SystemExit) as error:
        raise Problem(f"Could not import {source}: {explain(error)}") from None
    if not hasattr(module, name):
        raise Problem(f"{source} has no {name!r}. Name {what}: {source}:NAME")
    return getattr(module, name)


def _import_file(path: Path) -> ModuleType:
    """Import it under its own name, which stored conversations use to find its classes."""
    for loaded in list(sys.modules.values()):  # The bot may have imported the file of its deps.
        file = inspect.getattr_static(loaded, "__file__", None)
        if isinstance(file, str) and os.path.realpath(file) == str(path):
            return loaded
    packages = list(itertools.takewhile(lambda p: (p / "__init__.py").exists(), path.parents))
    sys.path.insert(0, str((packages[-1] if packages else path).parent))
    if packages:
        return importlib.import_module(".".join([*(p.name for p in reversed(packages)), path.stem]))
    name = f"{path.stem}_" if path.stem in {*sys.modules, *sys.stdlib_module_names} else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise Problem("it is not a .py file.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_model(spec: str | None, base_url: str | None) -> Model | None:
    if spec is None and base_url:
        raise Problem("--base-url goes with --model openai:NAME or anthropic:NAME.")
    with arguments_checked():
        return None if spec is None else open_model(spec, base_url=base_url)


def load_store(location: str, *, must_exist: bool = False) -> Store:
    with arguments_checked():
        store = open_store(location)
    if must_exist and isinstance(store, SQLiteStore):
        path = Path(location).expanduser()
        if not (path.is_file() and path.stat().st_size):
            raise Problem(f"There is no file {location}, or it is empty.")
    return store
