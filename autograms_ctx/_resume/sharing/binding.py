"""Keeps what the tools of a paused loop have bound from deps out of the store.

In `partial(search, api_key=deps.key)` the key is only on loan. It is stored as its path and a
fingerprint, so the tool goes on with that very value or an equal one, and never with another. The
same goes for a frozen instance that is a global, which is often a client.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from ..values import (
    PLAIN,
    TABLE_SIZE,
    Names,
    Path,
    StoredTool,
    UnresolvedReference,
    children,
    is_a,
    is_code,
    is_constant,
    is_data,
    is_instance,
    is_table,
    parts_of,
)


def bind_by_name(
    tools: Iterable[object], kept: set[int], names: Names, codes: list[CodeType]
) -> None:
    """`kept` has the ids of the paused functions' own values, and `codes` has their code."""
    of_deps: dict[int, Path] | None = None
    seen: set[int] = set()
    for holder, value in (found for tool in tools for found in _bindings(tool, seen)):
        if id(value) in kept or not _may_be_secret(value, codes):
            continue
        old = names.earlier.get(id(value))
        of_deps = _parts_of_deps(names) if of_deps is None else of_deps
        if old and old.is_checked and not old.has_copy:
            stored = old.stored if is_constant(value) else names.marked_as_bound(value, old.path)
        elif path := of_deps.get(id(value)):
            if len(path) == 2 and (is_instance(value) or not is_constant(value)):
                continue  # Such an attribute is never stored anyway.
            stored = names.marked_as_bound(value, path)
        elif is_instance(value) and (path := names.held(value)) and is_constant(value):
            stored = names.marked_as_bound(value, path)
        else:
            continue
        names.bound.setdefault(id(holder), {})[id(value)] = UnresolvedReference("", stored)


def _bindings(tool: Any, seen: set[int]) -> Iterator[tuple[object, Any]]:
    """Each value that is bound in a partial, closure or default, with the object that holds it."""
    holders: list[Any] = []
    inner: list[Any] = []
    if id(tool) in seen:
        return
    seen.add(id(tool))
    if type(tool) is functools.partial:
        holders, inner = [tool.args, tool.keywords], [tool.func]
    elif type(tool) is FunctionType and parts_of(tool):
        holders = [*(tool.__closure__ or ()), tool.__defaults__, tool.__kwdefaults__]
    elif is_a(tool, StoredTool):
        inner = [tool.function, tool.approve]
    for holder in holders:
        for value in parts_of(holder):
            inner.append(value)
            yield holder, value
    for value in inner:
        yield from _bindings(value, seen)


def _may_be_secret(value: object, codes: list[CodeType]) -> bool:
    """Python shares short and literal strings, so to be in deps too says nothing about them."""
    if type(value) in (str, bytes):
        return len(value) > 1 and not any(value is x for code in codes for x in code.co_consts)  # type: ignore[arg-type]
    is_simple = is_constant(value) and not (is_instance(value) or (is_a(value, tuple) and value))
    return is_data(value) and not is_simple


def _parts_of_deps(names: Names) -> dict[int, Path]:
    """By id, the shortest path to each of the nearest objects in deps."""
    found: dict[int, Path] = {}
    queue: list[tuple[object, Path]] = [(names.anchors.get("@deps"), ("@deps",))]
    for owner, path in itertools.islice(queue, TABLE_SIZE):
        for step, value in () if is_table(owner) or is_code(owner) else children(owner):
            if id(value) not in found:
                found[id(value)] = *path, step
                queue += [(value, (*path, step))] if type(value) not in PLAIN else []
    return found
