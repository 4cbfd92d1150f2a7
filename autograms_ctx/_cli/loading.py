"""From the words of a command line to a bot, a model and a store."""

import importlib
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from .._prompting import Model
from .._runner import Autogram
from ..models import AnthropicModel, LocalModel, OpenAIModel
from ..stores import PostgresStore, RedisStore, SQLiteStore, Store
from .terminal import Problem, explain


@contextmanager
def arguments_checked() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise Problem(str(error)) from None


def load_bot(target: str) -> Autogram:
    source, _, name = target.rpartition(":")
    if not (source and name.isidentifier()):
        source, name = target, "chatbot"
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
        raise Problem(f"{source} has no {name!r}. Name the function or Autogram: {source}:NAME")
    found = getattr(module, name)
    with arguments_checked():
        return found if isinstance(found, Autogram) else Autogram(found)


def _import_file(path: Path) -> ModuleType:
    """Import it under its own name, which stored conversations use to find its classes."""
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
    provider, _, name = (spec or "").partition(":")
    with arguments_checked():
        if provider in ("openai", "anthropic") and name:
            return (OpenAIModel if provider == "openai" else AnthropicModel)(
                name, base_url=base_url
            )
        if spec is not None and not (provider == "local" and name):
            raise Problem(f"--model takes openai:NAME, anthropic:NAME or local:NAME, not {spec!r}.")
        if base_url:
            raise Problem("--base-url goes with --model openai:NAME or anthropic:NAME.")
        return LocalModel(name) if name else None


def load_store(location: str, *, must_exist: bool = False) -> Store:
    scheme, is_url, _ = location.partition("://")
    with arguments_checked():
        if is_url and scheme in ("postgres", "postgresql"):
            return PostgresStore(location)
        if is_url and scheme in ("redis", "rediss", "unix"):
            return RedisStore(location)
        if is_url or re.search(r"\b(host|dbname|password)\s*=", location):
            raise Problem("--store takes a file's path, or a postgresql:// or redis:// URL.")
        path = Path(location).expanduser()
        if must_exist and not (path.is_file() and path.stat().st_size):
            raise Problem(f"There is no file {location}, or it is empty.")
        return SQLiteStore(location)
