"""What a function, a class or a tool is called in stored data, and has been called."""

import types
from typing import Any

from .paths import Path, resumable_of
from .tools import function_in, own_label


def label_of(value: Any) -> str:
    """What a function or class is called. It is stored too, and checked on the way back."""
    if isinstance(value, type | types.FunctionType):
        return f"{value.__module__}:{value.__qualname__}"
    return ""


def former_names(value: Any) -> list[str]:
    """The qualified names that a decorated function says it has had."""
    if (resumable := resumable_of(value := function_in(value))) is None or not resumable.was:
        return []
    owner, dot, _ = value.__qualname__.rpartition(".")
    return [name if "." in name else owner + dot + name for name in resumable.was]


def is_called(value: Any, name: str) -> bool:
    """Whether `name` is or was its label's last part. A tool also answers to its function's."""
    now = label_of(function_in(value)).partition(":")[2]
    return name in (now, own_label(value), *former_names(value))


def own_path(value: Any) -> Path:
    """Where a function or class says that it is."""
    module = getattr(value, "__objclass__", value).__module__ or ""
    return module, *("." + step for step in value.__qualname__.split("."))
