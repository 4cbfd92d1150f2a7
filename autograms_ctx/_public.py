"""The public names of the library's own classes, functions and objects.

A conversation may hold a `Usage`, or `reply` itself. It is stored under the name that users import
it by, so that stored data does not depend on the file that defines it.
"""

import functools
import importlib
import inspect
from collections.abc import Iterable
from typing import Any

PACKAGE = "autograms_ctx"
PUBLIC_MODULES = (
    PACKAGE,
    *(f"{PACKAGE}.{name}" for name in ("models", "stores", "testing", "mcp", "observers", "otel")),
)

_public_modules: dict[type, str] = {}


def publish(module: str, values: Iterable[object]) -> None:
    """Note that users import the classes among `values` from `module`.

    An error also shows as that module's in tracebacks. Any other class keeps its true `__module__`,
    by which `inspect` and editors find its source.
    """
    for value in values:
        if isinstance(value, type) and "._" in value.__module__:
            _public_modules.setdefault(value, module)
            if issubclass(value, BaseException):
                value.__module__ = module


def stored_module(code: Any) -> str:
    """The module that stored data names for a class or a function."""
    is_published = is_ours(code.__module__) and code in _public_modules
    return _public_modules[code] if is_published else code.__module__


def is_ours(module: object) -> bool:
    """`module` is a `__module__`, which for the class of a proxy is a descriptor, and no name."""
    return isinstance(module, str) and module.partition(".")[0] == PACKAGE


@functools.cache
def _exports(module: str) -> dict[str, Any]:
    found = importlib.import_module(module)
    return {name: getattr(found, name) for name in found.__all__}


def _member(owner: object, name: str) -> Any:
    member = inspect.getattr_static(owner, name, None)
    return member.__func__ if isinstance(member, classmethod | staticmethod) else member


def public_path(value: object) -> tuple[str, ...] | None:
    """The module and the attributes that lead to `value`, if it is public or a public method."""
    for module in PUBLIC_MODULES:
        for name, export in _exports(module).items():
            if export is value:
                return module, f".{name}"
            if inspect.isfunction(value) and _member(export, value.__name__) is value:
                return module, f".{name}", f".{value.__name__}"
    return None


def find_public(module: str, name: str, *members: str) -> Any:
    """What `public_path` named so, or None."""
    value = _exports(module).get(name[1:])
    return functools.reduce(_member, (member[1:] for member in members), value)
