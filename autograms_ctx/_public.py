"""The public names of the library's own classes, functions and objects.

A paused program may have one of them in a variable: a `Usage`, say, or the function `reply`. Stored
data then names it as users import it, `autograms_ctx.Usage`, and not by the private file that
defines it. So files can be moved without breaking stored conversations.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Iterable
from typing import Any

PACKAGE = "autograms_ctx"
_WEB = f"{PACKAGE}.web"  # It cannot be imported without its extra.
PUBLIC_MODULES = (
    PACKAGE,
    *(f"{PACKAGE}.{name}" for name in ("models", "stores", "testing", "mcp", "observers", "otel")),
    f"{PACKAGE}.forms",
    _WEB,
)

_public_modules: dict[type, str] = {}


def publish(module: str, values: Iterable[object]) -> None:
    """Note that users import the classes among `values` from `module`.

    An exception class also gets `module` as its `__module__`, so that tracebacks show the public
    name. Any other class keeps its true `__module__`, by which `inspect` finds its source.
    """
    for value in values:
        if isinstance(value, type) and "._" in value.__module__:
            _public_modules.setdefault(value, module)
            if issubclass(value, BaseException):
                value.__module__ = module


def stored_module(code: Any) -> str:
    """Return the name of the module under which a class or a function is stored."""
    is_published = is_ours(code.__module__) and code in _public_modules
    return _public_modules[code] if is_published else code.__module__


def is_ours(module: object) -> bool:
    """Return whether `module`, the `__module__` of some object, is part of this library.

    It may not be a string at all: the class of a proxy has a descriptor there.
    """
    return isinstance(module, str) and module.partition(".")[0] == PACKAGE


@functools.cache
def _exports(module: str) -> dict[str, Any]:
    found = importlib.import_module(module)
    return {name: getattr(found, name) for name in found.__all__}


def _member(owner: object, name: str) -> Any:
    """Return the plain function or other attribute `name` of `owner`, unbound; or None."""
    member = inspect.getattr_static(owner, name, None)
    return member.__func__ if isinstance(member, classmethod | staticmethod) else member


def public_path(value: object) -> tuple[str, ...] | None:
    """Return the path to `value`, if it is a public name or a method of one. Otherwise None.

    For example, `MemoryObject.fork` has the path `("autograms_ctx", ".MemoryObject", ".fork")`.
    """
    for module in PUBLIC_MODULES:
        if module == _WEB and module not in sys.modules:
            continue
        for name, export in _exports(module).items():
            if export is value:
                return module, f".{name}"
            if inspect.isfunction(value) and _member(export, value.__name__) is value:
                return module, f".{name}", f".{value.__name__}"
    return None


def find_public(module: str, name: str, *members: str) -> Any:
    """Return the object at a path that `public_path` gave, or None if there is none."""
    value = _exports(module).get(name[1:])
    return functools.reduce(_member, (member[1:] for member in members), value)
