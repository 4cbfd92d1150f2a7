"""Walks all that a stop keeps, and says how each shared object in it is stored.

Shared data is stored as its path and a copy. These have no copy, and so mean what is at the path:

- the whole value of a global, or of an attribute of a module, a class, the root's `self` or deps;
- a client: what cannot be copied, or is reached by attributes alone only to have a method called;
- a table, which would make each turn cost as much as the table is big.

What has no path is the conversation's own.
"""

import ast
from collections.abc import Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from ..compiler import FunctionSyntax, Local, Refusal, alternatives
from ..values import (
    PLAIN,
    TABLE_SIZE,
    Path,
    Pin,
    StoredByName,
    can_be_stored,
    inside,
    is_a,
    is_code,
    is_constant,
    is_data,
    is_instance,
    is_table,
    parts_of,
    remembered,
    resumable_of,
    size_of,
)
from .filing import Filings
from .reaching import Reader, Tracer, subject_of

_UNFOLLOWED = Refusal(
    "it would go on with a copy of {}, as it cannot be told where that object is kept",
    "Await in a statement of its own, and fetch the object afterwards.",
)


class Kept(NamedTuple):
    """A value that a stop keeps. That of a library's frame has no `reader` or `local`."""

    value: Any
    reader: Reader | None = None
    local: Local | None = None


class LostWrite(NamedTuple):
    """A statement that would go on with a copy, unless the conversation's own data holds that."""

    kept: Kept
    value: object
    refusal: Refusal


def may_be_shared(value: Any) -> bool:
    """Whether it has state of its own, or holds anything that may have."""
    return type(value) not in PLAIN and bool(_has_state(value) or parts_of(value))


def give_paths(tracer: Tracer, kept: Sequence[Kept]) -> list[LostWrite]:
    """Pin each shared object among the values of `kept`, or inside them."""
    kept = [x for x in kept if may_be_shared(x.value)]
    own = _Walk(tracer, kept).run() if kept else {}
    return [lost for x in kept if id(subject_of(x.value)) in own for lost in _lost_write(x)]


class _Walk:
    def __init__(self, tracer: Tracer, kept: Sequence[Kept]) -> None:
        self._tracer, self._names, self._kept = tracer, tracer.names, kept
        self._filings = Filings(tracer)
        self._old = set(map(id, self._names.own))  # These were the conversation's own before.
        self._sought: set[int] = set()
        receivers = [x.value.__self__ for x in kept if type(x.value) is MethodType]
        receivers += [x.value for x in kept if x.local and x.local.receives]
        in_variables = (x.value for x in kept if not (x.local and x.local.receives))
        self._receivers = set(map(id, receivers)) - set(map(id, in_variables))

    def run(self) -> dict[int, Any]:
        """Returns the conversation's own objects, by id."""
        tracer, names = self._tracer, self._names
        for value, reader, local in self._kept:
            identity = id(subject := subject_of(value))
            if identity in self._old or identity in names.earlier or not _has_state(subject):
                continue
            tracer.path_of(subject)
            if reader and local and local.origin and identity not in tracer.paths:
                tracer.trace(reader, local.origin, frozenset([identity]))
        while True:
            own, has_skipped = self._own()
            new = {i for i in own.keys() - self._old - self._sought if _has_state(own[i])}
            self._sought |= new
            wanted = frozenset(new | tracer.links_to(new))
            if new:
                self._filings.trace(wanted, own)
            if has_found := not wanted.isdisjoint(tracer.paths):
                tracer.look_again()
            if not (new and (has_skipped or has_found)):
                break
        for pin in list(names.pins.values()):
            self._pin_parts(pin, own)
        names.own = own.values()
        return own

    def _own(self) -> tuple[dict[int, Any], bool]:
        """Pin what is known to be shared. A table that may yet prove to be so is not entered."""
        tracer, names, old = self._tracer, self._names, self._old
        suspects = names.ids_with_paths() | tracer.sightings.keys() - old
        suspects |= {*names.earlier, *names.copies, *tracer.paths, *self._filings.filed}
        own: dict[int, Any] = {}
        todo, has_skipped, bound = [x.value for x in self._kept], False, names.bound
        while todo:
            if (identity := id(value := todo.pop())) in own:
                continue
            is_suspect = identity in suspects or (identity not in old and remembered.path(value))
            if is_suspect and (identity in names.pins or self._pin(value)):
                continue
            own[identity] = value
            if identity not in old and identity not in self._sought and is_table(value):
                has_skipped = True
            elif identity in bound:
                todo += [x for x in parts_of(value) if id(x) not in bound[identity]]
            else:
                todo += [x for x in parts_of(value) if type(x) not in PLAIN]
        return own, has_skipped

    def _pin(self, value: Any) -> bool:
        """Whether `value` is shared, and so is not walked through."""
        names, identity = self._names, id(value)
        if identity in names.copies:
            if is_shared := not is_constant(value):
                names.pins[identity] = names.copies[identity][0]
            return is_shared
        if not _has_state(value) or names.is_own_root(value):
            return False
        filed = self._filings.filed.get(identity)
        path = self._tracer.path_of(value) or (filed.path if filed else names.held(value))
        path = path or remembered.path(value)  # Another conversation may be holding it.
        if not path or len(path) == 1:
            return bool(path)
        old, path = names.earlier.get(identity), names.moved_to(value, path)
        is_there = names.leads_to(path, value)
        is_fresh = names.is_newly_set(path) if is_there else True
        if not is_data(value):
            if is_fresh and not old and (is_there and names.can_make(value)):
                return False
            if any(step[0] == "[" for step in path[1:]) or (old and not is_there):
                names.pins[identity] = Pin(value, names.marked(value, path, is_checked=False))
            elif is_there:
                names.pin_client(value, path)
            return identity in names.pins
        is_fresh = is_fresh or bool(old and old.is_checked) or bool(filed and filed.path == path)
        is_client = identity in self._receivers and all(step[0] != "[" for step in path)
        if is_constant(value):
            is_of_deps = path[0] == "@deps" and len(path) == 2 and is_instance(value)
            if is_fresh or not (is_of_deps or (is_client and is_instance(value))):
                return False
        is_named = not is_fresh and (is_client or names.is_whole(path) or names.shared(value))
        self._pin_data(value, path, wants_copy=not is_named, is_fresh=is_fresh)
        return True

    def _pin_data(self, value: object, path: Path, *, wants_copy: bool, is_fresh: bool) -> None:
        """`is_fresh` says that the place may come to hold another conversation's object."""
        names = self._names
        has_copy = (
            wants_copy
            and size_of(value, lambda x: names.shared(x) is not None) <= TABLE_SIZE
            and can_be_stored(value, names)
        )
        stored = names.marked(value, path, is_checked=has_copy or is_fresh)
        names.pins[id(value)] = Pin(value, stored, has_copy)

    def _pin_parts(self, pin: Pin, own: dict[int, Any]) -> None:
        """What the conversation's own data has in common with a copy is shared too."""
        names = self._names
        if pin.has_copy and id(pin.value) not in names.copies:
            for part in inside(pin.value, lambda x: x is not pin.value and names.is_named(x)):
                if id(part) in own and is_data(part) and not is_constant(part):
                    path = names.path_within(pin, part)
                    self._pin_data(own.pop(id(part)), path, wants_copy=True, is_fresh=True)


def _has_state(value: Any) -> bool:
    """Code and tools have names of their own. A closure has state, and may be shared like data."""
    if type(value) is FunctionType:
        return bool(value.__closure__) and not resumable_of(value)
    return not (is_code(value) or is_a(value, StoredByName))


def _lost_write(kept: Kept) -> Iterator[LostWrite]:
    """For an object whose method or `+=` is yet to run, if it comes from an unknown place."""
    value, reader, local = kept
    if not (reader and local and local.origin and local.name.startswith(".")):
        return
    chain, subject = local.origin, subject_of(value)
    if subject is not value and isinstance(chain, ast.Attribute):
        chain = chain.value
    elif not _is_augmented(reader.syntax, chain):
        return
    if is_data(subject) and not is_constant(subject) and reader.loses_track(chain):
        cause = _UNFOLLOWED.cause.format(f"`{ast.unparse(chain)}`")
        yield LostWrite(kept, subject, Refusal(cause, _UNFOLLOWED.remedy))


def _is_augmented(syntax: FunctionSyntax, origin: ast.AST) -> bool:
    """Whether `origin` is the target of a `+=`, or the object that has the target."""
    node, parent = origin, syntax.parents.get(origin)
    while parent and node in alternatives(parent):
        node, parent = parent, syntax.parents.get(parent)
    if isinstance(parent, ast.Attribute | ast.Subscript) and node is parent.value:
        node, parent = parent, syntax.parents.get(parent)
    return isinstance(parent, ast.AugAssign) and node is parent.target
