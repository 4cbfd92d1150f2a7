"""Walks all that a stop keeps, and says how each shared object in it is stored.

Shared data is stored as its path and a copy. These have no copy, and so mean what is at the path:

- the whole value of a global, or of an attribute of a module, a class, the root's `self` or deps;
- a client: what cannot be copied, or is reached by attributes alone only to have a method called;
- a table, which would make each turn cost as much as the table is big.

What has no path is the conversation's own.
"""

import ast
import functools
import inspect
import itertools
from collections.abc import Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from .._compiler import FunctionSyntax, Local, Refusal, alternatives, callee_of
from .._wrappers import resumable_of
from .codec import can_be_stored
from .contents import (
    PLAIN,
    TABLE_SIZE,
    container_class,
    inside,
    is_code,
    is_constant,
    is_data,
    is_instance,
    is_key,
    is_table,
    parts_of,
    size_of,
)
from .kinds import StoredByName
from .paths import NO_STEP, Path, children, is_a, item_step, remembered
from .references import Pin
from .tracing import (
    COPIERS,
    MOST_NOTES,
    NO_KEY,
    Candidates,
    Reached,
    Reader,
    Tracer,
    call_made_by,
    from_both_ends,
    parts_with_paths,
    subject_of,
)

# MERGED _resume/sharing/filing: Finds the shared objects that no noted expression leads to.
#
# Those are what the program has put into shared data, as by `QUEUE.append(ticket)`, and what a plain
# helper or a function such as `sorted` has put into the program's own data.

# The methods that add to their object, and the functions that add to their first argument.
ADDERS = {"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"}
ADDERS |= {"put", "put_nowait", "__setitem__"}
INSERTERS = {"setattr", "setitem", "heappush", "insort", "insort_left", "insort_right"}
_SIMPLE = (ast.Constant, ast.JoinedStr, ast.Compare, ast.UnaryOp)


class Filings:
    """Reads all code that has run in this turn: the decorated functions, and their helpers."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    @functools.cached_property
    def _readers(self) -> list[Reader]:
        readers = list(self._tracer.readers.values())
        entered: set[tuple[ast.AST, object]] = set()
        with self._tracer.sampling():
            for reader in readers:  # It grows by the helpers.
                for call in reader.syntax.calls:
                    if not reader.noted or _handles_objects(reader, call):
                        for helper in _helpers(reader, call_made_by(call)):
                            if (call, helper.function) not in entered:
                                entered.add((call, helper.function))
                                readers.append(helper)
        return readers

    @functools.cached_property
    def filed(self) -> dict[int, Reached]:
        """By id, the data that this turn may have put into shared data, and all that is in it."""
        found: dict[int, Reached] = {}
        for reader in self._readers:
            for node in reader.syntax.statements_and_calls:
                for whole in _filed_by(reader, node):
                    for part in () if id(whole.value) in found else parts_with_paths(whole):
                        found.setdefault(id(part.value), part)
        return found

    def trace(self, wanted: frozenset[int], own: dict[int, Any]) -> None:
        """Have the tracer find those of `wanted` that helpers and copies have taken from tables."""
        tracer = self._tracer
        for reader in self._readers:
            for node in reader.syntax.nodes:
                if not reader.has_run(node):
                    continue
                is_unknown = not reader.noted or len(reader.notes.get(node, ())) >= MOST_NOTES
                if (
                    is_unknown
                    and node in reader.syntax.noted
                    and reader.syntax.is_whole_chain(node)
                ):
                    tracer.trace(reader, node, wanted)
                if _copies_items(reader, node):
                    sought = _items_in_results(reader, node, own, wanted)
                    tracer.collect(reader.items(node, sought), sought)


def _items_in_results(
    reader: Reader, node: ast.AST, own: dict[int, Any], wanted: frozenset[int]
) -> frozenset[int]:
    """If the copies that `node` made are at hand, only their items can have come from it."""
    results = [own.get(identity) for identity in reader.notes.get(node, ())]
    if not results or any(type(result) is not list for result in results):
        return wanted
    parts = [part for result in results for part in parts_of(result)]
    parts += [part for pair in parts if type(pair) is tuple for part in pair]
    return wanted.intersection(map(id, parts))


def _copies_items(reader: Reader, node: ast.AST) -> bool:
    match node:
        case ast.Call():
            return callee_of(node) in COPIERS
        case ast.Subscript(_, ast.Slice()) | ast.Starred():
            return True
        case ast.BinOp(_, ast.Add() | ast.BitOr()):
            return _may_be_objects(reader, node)
        case ast.Dict(keys):
            return None in keys
    return False


def _handles_objects(reader: Reader, call: ast.Call) -> bool:
    """Whether the call has run, and was given or gave back anything but keys."""
    whole = parent if isinstance(parent := reader.syntax.parents.get(call), ast.Await) else call
    parts = [whole, *call.args, *(keyword.value for keyword in call.keywords)]
    parts += [call.func.value] if isinstance(call.func, ast.Attribute) else []
    return reader.has_run(whole) and any(_may_be_objects(reader, part) for part in parts)


def _may_be_objects(reader: Reader, node: ast.AST) -> bool:
    if any(not is_key(value) for value in reader.known.get(node, ())):
        return True
    if node in reader.noted:
        return any(key is NO_KEY for key in reader.notes.get(node, {}).values())
    if isinstance(node, ast.BinOp):
        return _may_be_objects(reader, node.left) and _may_be_objects(reader, node.right)
    if isinstance(node, ast.Name) and node.id in reader.syntax.parameters:
        values = list(itertools.islice(reader.reach(node), TABLE_SIZE))
        return not values or not all(is_key(found.value) for found in values)
    return not isinstance(node, _SIMPLE)


def _helpers(reader: Reader, call: ast.Call) -> Iterator[Reader]:
    for callee, receiver in reader.callees(call.func):
        if is_a(callee.value, type):
            callee = Reached(inspect.getattr_static(callee.value, "__init__", None), None)
            receiver = Reached(None, None)
        if (helper := reader.enter(callee, call, receiver)) and not helper.noted:
            yield helper


def _filed_by(reader: Reader, node: ast.AST) -> Candidates:
    match node:
        case ast.Assign(targets, value) if _may_be_objects(reader, value):
            for target in targets:
                yield from _set(reader, target)
        case ast.AnnAssign(target, _, ast.expr() as value) if _may_be_objects(reader, value):
            yield from _set(reader, target)
        case ast.AugAssign(target, _, value) if _may_be_objects(reader, value):
            yield from _added(reader, target, [value])
        case ast.Call(ast.Attribute(place, name), arguments, keywords) if name in ADDERS:
            if reader.has_run(node):
                yield from _added(reader, place, [*arguments, *(x.value for x in keywords)])
        case ast.Call(_, [place, *arguments]) if callee_of(node) in INSERTERS:
            if reader.has_run(node):
                yield from _added(reader, place, arguments)


def _set(reader: Reader, target: ast.expr) -> Candidates:
    if isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from _set(reader, part)
    elif not reader.syntax.locals_set_by(target):
        yield from itertools.islice(reader.follow(target, None), TABLE_SIZE)


def _added(reader: Reader, place: ast.expr, values: list[ast.expr]) -> Candidates:
    """The items of the shared object `place` that may have come from `values`."""
    if not (values := [value for value in values if _may_be_objects(reader, value)]):
        return
    for owner, path in reader.reach(place):
        if not path or is_code(owner):
            continue
        if container_class(type(owner)) is None:  # Such as a queue, which has a deque inside.
            parts = [Reached(x, (*path, step)) for step, x in children(owner)]
            yield from (part for part in parts if container_class(type(part.value)) is None)
            containers = [part for part in parts if container_class(type(part.value))]
        else:
            containers = [Reached(owner, path)]
        wanted = {identity for value in values for identity in _ids(reader, value)}
        for container, start in containers:
            yield from _among(container, start or (), set(wanted))


def _ids(reader: Reader, node: ast.expr) -> Iterator[int]:
    """Those of the objects that `node` has come to, or is a list of."""
    yield from (i for i, key in reader.notes.get(node, {}).items() if key is NO_KEY)
    for part in alternatives(node):
        yield from _ids(reader, part)
    for found in itertools.islice(reader.reach(node), TABLE_SIZE):
        if not is_key(found.value):
            yield id(found.value)
            if type(found.value) in (list, tuple) and not found.path:
                yield from (id(item) for item in found.value if not is_key(item))


def _among(container: Any, path: tuple[str, ...], wanted: set[int]) -> Candidates:
    """The items at both ends, and those that are or hold what is wanted."""
    is_keyed = not is_a(container, set | frozenset)
    for count, (key, item) in enumerate(from_both_ends(container)):
        parts = parts_of(item) if wanted and id(item) not in wanted and not is_table(item) else ()
        found = wanted.intersection(map(id, (item, *parts)))
        if count < 2 or found:
            step = item_step(container, key) if is_keyed else None
            yield Reached(item, (*path, step or NO_STEP))
            wanted -= found
        if count and not wanted:
            return


# MERGED _resume/sharing/targets: Walks all that a stop keeps, and says how each shared object in it is stored.
#
# Shared data is stored as its path and a copy. These have no copy, and so mean what is at the path:
#
# - the whole value of a global, or of an attribute of a module, a class, the root's `self` or deps;
# - a client: what cannot be copied, or is reached by attributes alone only to have a method called;
# - a table, which would make each turn cost as much as the table is big.
#
# What has no path is the conversation's own.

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
