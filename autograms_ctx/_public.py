"""The public names of the library's own classes, functions and objects.

A conversation may hold a `Usage`, or `reply` itself. It is stored under the name that users import
it by, so that stored data does not depend on the file that defines it.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

PACKAGE = "autograms_ctx"
PUBLIC_MODULES = (
    PACKAGE,
    *(f"{PACKAGE}.{name}" for name in ("models", "stores", "testing", "mcp", "observers", "otel")),
)

# Format version 1, and pickles of its time, name the private module that a thing was defined in.
# This has each such module, by the public one that has its contents.
_DEFINED_IN = {
    "": """_base.errors _core.conversation _core.history _core.limits _context.memory _context.turn
        _program.pausing _program.prompts _program.scopes _program.speaking _program.thoughts
        _autogram.bot _autogram.stream _autogram.transaction _resume.values.instances""",
    ".models": "_core.model models._base models._hosted models._openai models._anthropic"
    " models._local",
    ".stores": "_core.store stores._base stores._memory stores._sqlite stores._postgres"
    " stores._redis",
    ".testing": "testing._conformance testing._models testing._play testing._simulate",
}
OLD_MODULES = {
    f"{PACKAGE}.{old}": PACKAGE + new for new, olds in _DEFINED_IN.items() for old in olds.split()
}
# Private classes whose methods could be stored, each with a public thing that has those methods.
OLD_OWNERS = {
    "_UserGlobals": "user_globals",
    "BaseStore": "InMemoryStore",
    "BaseModel": "OpenAIModel",
    "HostedModel": "OpenAIModel",
}
_REMOVED = ("_autogram", "_base", "_core", "_program.pausing", "models._base", "stores._base")


def publish(module: str, values: Iterable[object]) -> None:
    """Have the classes among `values` show as `module`'s, in tracebacks and in pickles."""
    for value in values:
        if isinstance(value, type) and "._" in value.__module__:
            value.__module__ = module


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


def keep_old_pickles_loading() -> None:
    """Stand in for the modules that old pickles name, and that are no longer there."""
    removed = tuple(f"{PACKAGE}.{name}" for name in _REMOVED)
    for old in {*removed, *(old for old in OLD_MODULES if old.startswith(removed))}:
        sys.modules[old] = ModuleType(old)
        find = functools.partial(_old_attribute, OLD_MODULES.get(old, PACKAGE))
        vars(sys.modules[old])["__getattr__"] = find


def _old_attribute(module: str, name: str) -> Any:
    if name.startswith("_"):  # Tools that look over all modules must not cause imports.
        raise AttributeError(name)
    return getattr(importlib.import_module(module), OLD_OWNERS.get(name, name))
