"""Finds the shared objects that no noted expression leads to.

Those are what the program has put into shared data, as by `QUEUE.append(ticket)`, and what a plain
helper or a function such as `sorted` has put into the program's own data.
"""

import ast
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from ..compiler import alternatives, binds
from ..positions import callee_of
from ..values import (
    NO_STEP,
    TABLE_SIZE,
    children,
    container_class,
    is_a,
    is_code,
    is_key,
    is_table,
    item_step,
    parts_of,
)
from .notes import MOST_NOTES, NO_KEY
from .reaching import (
    COPIERS,
    Candidates,
    Reached,
    Reader,
    Tracer,
    call_made_by,
    from_both_ends,
    parts_with_paths,
)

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
    elif not binds([target]) & reader.syntax.locals:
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
