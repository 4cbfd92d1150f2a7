"""Which objects on a stopped stack are stored as the path that the program wrote.

Shared data in a variable comes back as a copy, which is a rule that the program can follow: it can
fetch the data again. A statement that is half done cannot. So these get their paths:

- the object of a method that is yet to be called, and a paused method's `self`;
- the object that a `+=` is about to change;
- an argument that comes before the await.

An object that the statement is not known to change is also copied, if it is small. Another process
goes on with the copy, since its own shared data may lack the object, or have another in its place.
"""

import ast
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, NamedTuple

from ..compiler import (
    CHANGERS,
    MUTATORS,
    FunctionSyntax,
    Refusal,
    Stop,
    alternatives,
    argument_chains,
    links,
    parameters,
    root_name,
)
from ..positions import callee_of
from ..values import Names, Path, fits, is_constant, kind_of, resumable_of
from .reaching import Reached, Reader, subject_of

_MOST_COPIED_BYTES = 20_000
# These call one of their arguments, the one at this place, with those after it.
_RUNNERS = {"to_thread": 0, "run_sync": 0, "run_in_threadpool": 0, "run_in_executor": 1}
_CONTAINERS = ("list", "dict", "set", "deque")
_UNFOLLOWED = Refusal(
    "it would change a copy of {}, as it cannot be told where that object is kept",
    "Await in a statement of its own, and make the change afterwards.",
)
_JUST_SET = Refusal(
    "it would change {}, which this turn has set and another conversation may set again",
    "Await in a statement of its own. Keep a conversation's own data in a local or user_globals.",
)


class LostWrite(NamedTuple):
    """A change that would go to a copy, unless the conversation's own data also holds `value`."""

    value: object
    refusal: Refusal


def give_paths(
    reader: Reader, stop: Stop, values: dict[str, Any], kept: set[int]
) -> Iterator[LostWrite]:
    """Tell `reader.names` the path of each such object among the `values` of a paused call.

    `kept` has the ids of the objects that the stack needs afterwards in its ordinary variables.
    """
    names = reader.names
    for local in stop.locals:
        value = values.get(local.name)
        subject = subject_of(value)
        # A closure has state, so one that is shared must not be copied either.
        is_closure = type(value) is FunctionType and value.__closure__ and not resumable_of(value)
        if local.origin is None or (is_constant(subject) and not is_closure):
            continue
        if local.name.startswith(".") and not is_closure:
            yield from _in_hand(reader, local.origin, value, kept)
        # Data in another variable only if it has a name anyway: that may not be the one it took.
        elif (
            local.receives
            or is_closure
            or local.name in reader.syntax.imports
            or names.shared(subject)
        ):
            path = _path(reader, local.origin, subject)
            if path and not names.is_newly_set(path):
                _pin(names, subject, path, or_copy=local.receives and id(subject) in kept)


def _in_hand(reader: Reader, origin: ast.AST, value: Any, kept: set[int]) -> Iterator[LostWrite]:
    """`value` is what the chain `origin` came to, before the await in its statement."""
    if isinstance(origin, ast.List | ast.Tuple | ast.Dict | ast.Starred):
        chains = alternatives(origin)
        items = list(value.values() if isinstance(value, dict) else value)
        for part, item in zip(chains, items, strict=False):
            if len(chains) == len(items) and not is_constant(item):
                yield from _in_hand(reader, part, item, kept)
        return
    names, subject, use = reader.names, subject_of(value), _use(reader.syntax, origin)
    is_method, is_builtin = subject is not value, isinstance(value, BuiltinMethodType)
    is_sure = isinstance(use, ast.AugAssign) or (is_builtin and value.__name__ in MUTATORS)
    is_changed = is_sure or _is_changed(reader, origin, value, use)
    could_be_copied = not is_changed and fits(subject, names, _MOST_COPIED_BYTES)
    may_scan = not could_be_copied or (is_method and not is_builtin)
    reader = reader.afresh(wanted=subject, may_scan=may_scan)
    chain = origin.value if is_method and isinstance(origin, ast.Attribute) else origin
    path, refusal = _path(reader, chain, subject), None
    if path and names.is_newly_set(path) and kind_of(subject):
        refusal = _JUST_SET if is_changed else None
    elif path:
        is_from_call = any(isinstance(link, ast.Call) for link in links(origin))
        is_spare = could_be_copied and (is_from_call or not is_method)
        _pin(names, subject, path, or_copy=is_spare or id(subject) in kept)
    elif is_sure and reader.lost and (not is_method or reader.syntax.is_discarded(use)):
        refusal = _UNFOLLOWED  # Were the object new, to change it and drop it would be pointless.
    if refusal:
        cause = refusal.cause.format(f"`{ast.unparse(chain)}`")
        yield LostWrite(subject, Refusal(cause, refusal.remedy))


def _pin(names: Names, value: object, path: Path, *, or_copy: bool) -> None:
    or_copy = or_copy and not names.shared(value) and fits(value, names, _MOST_COPIED_BYTES)
    if not (or_copy and path[0] == "@deps"):  # The next turn's deps are others, so that is a copy.
        names.pin(value, path, is_data=kind_of(value) is not None, or_copy=or_copy)


def _path(reader: Reader, origin: ast.AST, value: object) -> Path | None:
    if path := reader.names.earlier_path(value):
        return path
    for found in reader.reach(origin):
        if found.value is value and found.path:
            if reader.names.leads_to(found.path, value):
                return found.path
            reader.lost.append(origin)
    return None


def _use(syntax: FunctionSyntax, origin: ast.AST) -> ast.Call | ast.AugAssign | None:
    """The call or the `+=` that is waiting to use the value of `origin`."""
    node, parent = origin, syntax.parents.get(origin)
    while parent and node in alternatives(parent):
        node, parent = parent, syntax.parents.get(parent)
    if isinstance(parent, ast.Attribute | ast.Subscript) and isinstance(parent.ctx, ast.Store):
        node, parent = parent, syntax.parents.get(parent)
    if isinstance(parent, ast.AugAssign):
        return parent if node is parent.target else None
    return parent if isinstance(parent, ast.Call) else None


def _is_changed(reader: Reader, origin: ast.AST, value: object, use: ast.AST | None) -> bool:
    """Whether the call `use` changes the object that it has from `origin`."""
    if isinstance(value, MethodType):
        method = reader.enter(Reached(value.__func__, None), origin, None)
        return bool(method and any(changes_to(method, parameters(method.syntax.node.args)[:1])))
    return isinstance(use, ast.Call) and _call_changes(reader, use, {origin}, set())


def _call_changes(reader: Reader, call: ast.Call, chains: set[ast.AST], seen: set[object]) -> bool:
    def has_chain(argument: ast.AST) -> bool:
        return argument in chains or any(map(has_chain, alternatives(argument)))

    if (place := _RUNNERS.get(callee_of(call))) is not None and call.args[place:]:
        call = ast.Call(call.args[place], call.args[place + 1 :], call.keywords)
    first_is_chain = bool(call.args) and has_chain(call.args[0])
    if first_is_chain and callee_of(call) in CHANGERS:
        return True
    for found, receiver in reader.callees(call.func):
        if callee := reader.enter(found, call, receiver):
            given = argument_chains(call, callee.syntax, is_bound=receiver is not None)
            names = tuple(name for name in given if has_chain(given[name]))
            if names and (callee.function, names) not in seen:
                seen.add((callee.function, names))
                if any(changes_to(callee, names, seen)):
                    return True
    is_unbound = isinstance(call.func, ast.Attribute) and root_name(call.func) in _CONTAINERS
    return first_is_chain and is_unbound and callee_of(call) in MUTATORS


def changes_to(
    reader: Reader, variables: Iterable[str], seen: set[object] | None = None
) -> Iterator[ast.expr]:
    """Where the function may change the object in one of `variables`, or anything inside that.

    `seen` has the callees that have been read already, each with its parameters.
    """
    syntax, names = reader.syntax, list(variables)
    for name in names:  # It grows by the variables that are set from those in it.
        names += [n for n in syntax.locals - {*names} if name in map(root_name, syntax.sources(n))]
    yield from (node for chain, node in syntax.changes() if root_name(chain) in names)
    for call in (node for node in syntax.nodes if isinstance(node, ast.Call)):
        arguments = (*call.args, *(keyword.value for keyword in call.keywords))
        chains: set[ast.AST] = {chain for chain in arguments if root_name(chain) in names}
        # A method that is called for its effect alone is taken to change its object.
        is_method = isinstance(call.func, ast.Attribute) and root_name(call.func) in names
        if (is_method and syntax.is_discarded(call)) or (
            chains and _call_changes(reader, call, chains, seen or set())
        ):
            yield call
