"""Finds the shared objects that the notes alone do not lead to.

There are two ways for a kept object to be shared although no noted expression took it from shared
data:

- The program made it, and then put it into shared data, as with `QUEUE.append(ticket)`.
- A helper, or a function such as `sorted`, moved it from shared data into the program's own.

Both are found by reading the source for the statements that can do so.
"""

import ast
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from .._code import alternatives, callee_of
from .contents import LARGE, container_class, from_both_ends, is_code, is_key, is_large, parts_of
from .paths import NO_STEP, children, is_a, item_step
from .reader import (
    COPIERS,
    MAX_NOTES,
    NOT_A_KEY,
    Candidates,
    FunctionReader,
    Located,
    call_made_by,
    parts_with_paths,
)
from .tracing import Tracer

# The methods that add to their object, and the functions that add to their first argument.
ADDERS = {"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"}
ADDERS |= {"put", "put_nowait", "__setitem__"}
INSERTERS = {"setattr", "setitem", "heappush", "insort", "insort_left", "insort_right"}
_SIMPLE = (ast.Constant, ast.JoinedStr, ast.Compare, ast.UnaryOp)  # These give plain values.


class Insertions:
    """Reads all the code that ran in this turn: the decorated functions, and their helpers."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    @functools.cached_property
    def _readers(self) -> list[FunctionReader]:
        readers = list(self._tracer.readers.values())
        entered: set[tuple[ast.AST, object]] = set()
        with self._tracer.sampling():
            for reader in readers:  # The list grows as helpers are found.
                for call in reader.syntax.calls:
                    if not reader.noted or _handles_objects(reader, call):
                        for helper in _helpers(reader, call_made_by(call)):
                            if (call, helper.function) not in entered:
                                entered.add((call, helper.function))
                                readers.append(helper)
        return readers

    @functools.cached_property
    def into_shared(self) -> dict[int, Located]:
        """By id, the data that this turn may have put into shared data, and all its parts."""
        found: dict[int, Located] = {}
        for reader in self._readers:
            for node in reader.syntax.statements_and_calls:
                for whole in _inserted_by(reader, node):
                    for part in () if id(whole.value) in found else parts_with_paths(whole):
                        found.setdefault(id(part.value), part)
        return found

    def trace_into_own(self, wanted: frozenset[int], own: dict[int, Any]) -> None:
        """Have the tracer find the `wanted` objects that helpers and copies took from shared data.

        `own` has, by id, the objects that are so far taken for the conversation's own.
        """
        tracer = self._tracer
        for reader in self._readers:
            for node in reader.syntax.nodes:
                if not reader.has_run(node):
                    continue
                is_unknown = not reader.noted or len(reader.notes.get(node, ())) >= MAX_NOTES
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
    reader: FunctionReader, node: ast.AST, own: dict[int, Any], wanted: frozenset[int]
) -> frozenset[int]:
    """Narrow `wanted` to the items of the lists that `node` made, if those are all in `own`."""
    results = [own.get(identity) for identity in reader.notes.get(node, ())]
    if not results or any(type(result) is not list for result in results):
        return wanted
    parts = [part for result in results for part in parts_of(result)]
    parts += [part for pair in parts if type(pair) is tuple for part in pair]
    return wanted.intersection(map(id, parts))


def _copies_items(reader: FunctionReader, node: ast.AST) -> bool:
    """Whether `node` makes a container from another's items, as `sorted(x)` and `x[:3]` do."""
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


def _handles_objects(reader: FunctionReader, call: ast.Call) -> bool:
    """Whether the call has run, and was given or returned anything but keys."""
    whole = parent if isinstance(parent := reader.syntax.parents.get(call), ast.Await) else call
    parts = [whole, *call.args, *(keyword.value for keyword in call.keywords)]
    parts += [call.func.value] if isinstance(call.func, ast.Attribute) else []
    return reader.has_run(whole) and any(_may_be_objects(reader, part) for part in parts)


def _may_be_objects(reader: FunctionReader, node: ast.AST) -> bool:
    """Whether `node` may have had a value that is not a key, and so may be shared."""
    if any(not is_key(value) for value in reader.known.get(node, ())):
        return True
    if node in reader.noted:
        return any(key is NOT_A_KEY for key in reader.notes.get(node, {}).values())
    if isinstance(node, ast.BinOp):
        return _may_be_objects(reader, node.left) and _may_be_objects(reader, node.right)
    if isinstance(node, ast.Name) and node.id in reader.syntax.parameters:
        values = list(itertools.islice(reader.candidates(node), LARGE))
        return not values or not all(is_key(found.value) for found in values)
    return not isinstance(node, _SIMPLE)


def _helpers(reader: FunctionReader, call: ast.Call) -> Iterator[FunctionReader]:
    """Yield a reader for each helper that `call` may have run. A class runs its `__init__`."""
    for callee, receiver in reader.callees(call.func):
        if is_a(callee.value, type):
            callee = Located(inspect.getattr_static(callee.value, "__init__", None), None)
            receiver = Located(None, None)
        if (helper := reader.enter(callee, call, receiver)) and not helper.noted:
            yield helper


def _inserted_by(reader: FunctionReader, node: ast.AST) -> Candidates:
    """Yield what the statement or call `node` may have put into shared data."""
    match node:
        case ast.Assign(targets, value) if _may_be_objects(reader, value):
            for target in targets:
                yield from _assigned_to(reader, target)
        case ast.AnnAssign(target, _, ast.expr() as value) if _may_be_objects(reader, value):
            yield from _assigned_to(reader, target)
        case ast.AugAssign(target, _, value) if _may_be_objects(reader, value):
            yield from _added_to(reader, target, [value])
        case ast.Call(ast.Attribute(place, name), arguments, keywords) if name in ADDERS:
            if reader.has_run(node):
                yield from _added_to(reader, place, [*arguments, *(x.value for x in keywords)])
        case ast.Call(_, [place, *arguments]) if callee_of(node) in INSERTERS:
            if reader.has_run(node):
                yield from _added_to(reader, place, arguments)


def _assigned_to(reader: FunctionReader, target: ast.expr) -> Candidates:
    """Yield what the target of an assignment holds now, unless the target is a local."""
    if isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from _assigned_to(reader, part)
    elif not reader.syntax.locals_set_by(target):
        yield from itertools.islice(reader.candidates_by_source(target, None), LARGE)


def _added_to(reader: FunctionReader, place: ast.expr, values: list[ast.expr]) -> Candidates:
    """Yield the items of the shared object `place` that may have come from `values`."""
    if not (values := [value for value in values if _may_be_objects(reader, value)]):
        return
    for owner, path in reader.candidates(place):
        if not path or is_code(owner):
            continue
        if container_class(type(owner)) is None:  # Such as a queue, which has a deque inside.
            parts = [Located(x, (*path, step)) for step, x in children(owner)]
            yield from (part for part in parts if container_class(type(part.value)) is None)
            containers = [part for part in parts if container_class(type(part.value))]
        else:
            containers = [Located(owner, path)]
        wanted = {identity for value in values for identity in _ids_of(reader, value)}
        for container, start in containers:
            yield from _find_among(container, start or (), set(wanted))


def _ids_of(reader: FunctionReader, node: ast.expr) -> Iterator[int]:
    """Yield the ids of the values that `node` had, and of their items if they are new lists."""
    yield from (i for i, key in reader.notes.get(node, {}).items() if key is NOT_A_KEY)
    for part in alternatives(node):
        yield from _ids_of(reader, part)
    for found in itertools.islice(reader.candidates(node), LARGE):
        if not is_key(found.value):
            yield id(found.value)
            if type(found.value) in (list, tuple) and not found.path:
                yield from (id(item) for item in found.value if not is_key(item))


def _find_among(container: Any, path: tuple[str, ...], wanted: set[int]) -> Candidates:
    """Yield the items at both ends of a container, and those that are or hold what is wanted."""
    is_keyed = not is_a(container, set | frozenset)
    for count, (key, item) in enumerate(from_both_ends(container)):
        parts = parts_of(item) if wanted and id(item) not in wanted and not is_large(item) else ()
        found = wanted.intersection(map(id, (item, *parts)))
        if count < 2 or found:
            step = item_step(container, key) if is_keyed else None
            yield Located(item, (*path, step or NO_STEP))
            wanted -= found
        if count and not wanted:
            return
