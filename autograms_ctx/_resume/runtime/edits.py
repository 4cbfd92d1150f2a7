"""What a decorator says of a function's past: `was=` and `migrate=`."""

import ast
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..._arguments import describe, is_async_or_generator
from ..positions import Renames
from ..values import function_in

_MOST_SPELLINGS = 32
_renamed: weakref.WeakSet[Any] = weakref.WeakSet()  # Each `Resumable` that has earlier names.


class Edits(NamedTuple):
    """A function's earlier names, and what mends its stored calls."""

    was: tuple[str, ...] = ()
    migrate: Callable[[Any], object] | None = None


NO_EDITS = Edits()


def checked_edits(was: object, migrate: Any) -> Edits:
    names = () if was is None else was if isinstance(was, list | tuple) else (was,)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"was must be a name or a list of names, not {describe(name)}.")
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f'was takes a name such as "refund" or "Shop.refund", not {name!r}.')
    if migrate is not None and (not callable(migrate) or is_async_or_generator(migrate)):
        raise TypeError(
            f"migrate must be a plain `def` that takes a PausedCall, not {describe(migrate)}."
        )
    return Edits(tuple(names), migrate)


def note_renamed(resumable: object) -> None:
    _renamed.add(resumable)


def is_any_renamed() -> bool:
    return bool(_renamed)


def earlier_names(function: Any, node: ast.AST) -> dict[str, list[str]]:
    """Those of the `Resumable` whose syntax is `node`, and of each function that it mentions."""
    found = {function.function.__name__: list(function.was)}
    namespace, renamed = function.function.__globals__, list(_renamed)
    for part in ast.walk(node) if renamed else ():
        if isinstance(part, ast.Name | ast.Attribute):
            name = part.id if isinstance(part, ast.Name) else part.attr
            is_global = isinstance(part, ast.Name) and name in namespace
            for other in renamed:
                is_named = getattr(other.wrapper, "__name__", "") == name
                if is_named and (not is_global or function_in(namespace[name]) is other.wrapper):
                    found.setdefault(name, []).extend(other.was)
                    owner = other.wrapper.__qualname__.rpartition(".")[0].rpartition(".")[2]
                    owners = [old.rpartition(".")[0] for old in other.was if "." in old]
                    found.setdefault(owner, []).extend(owners)
    return {
        name: list(dict.fromkeys(old.rpartition(".")[2] for old in olds))
        for name, olds in found.items()
        if name and olds
    }


def spellings(earlier: Mapping[str, list[str]]) -> Iterator[Renames]:
    """The names that may have been in use together. Today's come first, and the oldest next."""
    choices = [[(name, old) for old in (*olds, name)] for name, olds in sorted(earlier.items())]
    yield ()
    for choice in itertools.islice(itertools.product(*choices), _MOST_SPELLINGS):
        if renames := {name: old for name, old in choice if name != old}:
            # Whatever has taken over an old name was not called that at the time.
            yield tuple(({old: old + "'" for old in renames.values()} | renames).items())
