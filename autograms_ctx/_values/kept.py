"""Decides which of the objects that a pause keeps are shared, and how each of those is stored.

An object is shared if the tracer finds a path to it. Any other is the conversation's own, and is
stored by value. Shared data is stored as its path and a copy. These get no copy, and so they mean
whatever is at the path after the pause:

- the whole value of a global, or of an attribute of a module, a class, the root's `self` or deps;
- a client: what cannot be copied, or what is reached by attributes alone only to call a method;
- a large object, since its copy would make every turn cost as much as the object is big.

A ContextVar that the turn has set is kept too, as a local is.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple, Protocol

from .._code import alternatives
from .._compiler import FunctionSyntax, Local, PausePoint, Rewritten
from .._errors import CannotEncode, PauseError
from .._wrappers import resumable_of
from .codec import ContextValue, Encoder, can_be_stored
from .contents import (
    LARGE,
    PLAIN,
    is_code,
    is_constant,
    is_data,
    is_instance,
    is_large,
    kind_of,
    parts_of,
    size_of,
    walk,
)
from .guards import bind_by_name, escaped_variable
from .insertions import Insertions
from .kinds import StoredByName
from .paths import NO_STEP, Path, is_a, search
from .reader import FunctionReader, subject_of
from .references import References
from .shared import SharedObject, remembered
from .tracing import Tracer, TurnNotes


class Call(Protocol):
    """One function that stands at an await. `_pausing.saving.SuspendedCall` has the details."""

    function: Any
    point: PausePoint
    values: dict[str, Any]
    variables: Mapping[str, Any]
    rebound_cells: dict[str, CellType]

    def keeps(self, local: Local) -> bool: ...

    def refuse(self, cause: str, remedy: str) -> PauseError: ...


class _Kept(NamedTuple):
    """A value that a pause keeps. Only the local of a user's function has the other two fields."""

    value: Any
    reader: FunctionReader | None = None
    local: Local | None = None


class KeptValues:
    """The values of one pause. Making this records the shared ones in `references.shared`.

    Make it before encoding anything. It raises a `PauseError` for a pause that would go wrong.
    """

    def __init__(self, stack: Sequence[Call], tools: list[Any], references: References) -> None:
        """`tools` has the values of the library's own frames on the stack."""
        self._stack = stack
        # Each ContextVar, with whether it has to be stored.
        self._context: list[tuple[ContextValue, bool]] = []
        # Each value that a half-done statement will change, with the expression that it came from.
        self._untraced_targets: list[tuple[_Kept, ast.AST]] = []
        try:
            if stack:
                self._trace(tools, references)
        except RecursionError:
            cause = "its variables are set from each other too many times to be followed"
            raise stack[-1].refuse(cause, "Split it into smaller functions.") from None

    def _trace(self, tools: list[Any], references: References) -> None:
        stack = self._stack
        notes: TurnNotes = Rewritten.notes_in(stack[0].variables).turn()
        values = [*tools, *(value for call in stack for value in call.values.values())]
        if not (
            any(map(_may_be_shared, values))
            or _foreign_context_variables(notes)
            or any(call.point.rebound for call in stack)
        ):
            return  # Most pauses keep only strings and numbers, and need no tracer.
        tracer, kept = Tracer(references, notes.functions), list[_Kept]()
        for call in stack:
            reader = tracer.readers[call.function]
            reader.add_locals(call.variables)
            kept += [
                _Kept(call.values[x.name], reader, x) for x in call.point.locals if call.keeps(x)
            ]
        self._refuse_escaped_closures(tracer)
        codes = [call.function.function.__code__ for call in stack]
        bind_by_name(tools, {id(x.value) for x in kept}, references, codes)
        self._context = list(_context_values(notes, tracer))
        kept += map(_Kept, [*tools, *(variable.value for variable, _ in self._context)])
        kept = [x for x in kept if _may_be_shared(x.value)]
        own = _Classifier(tracer, kept).run() if kept else {}
        self._untraced_targets = [
            (x, source)
            for x in kept
            if id(subject_of(x.value)) in own and (source := _untraced_source(x))
        ]
        tracer.close()

    def _refuse_escaped_closures(self, tracer: Tracer) -> None:
        for call in self._stack:
            reader = tracer.readers[call.function]
            if call.point.rebound and (name := escaped_variable(reader, call.rebound_cells)):
                raise call.refuse(
                    f"a nested function that is kept elsewhere shares the variable {name!r}",
                    "Pass it the value as an argument, or keep the value in user_globals.",
                )

    def add_context_variables(self, encoder: Encoder) -> None:
        """Store the ContextVars that the program has set.

        One whose value cannot be stored is left out, unless a paused function names it.
        """
        for variable, is_needed in self._context:
            try:
                encoder.add(variable)
            except CannotEncode as error:
                if is_needed:
                    cause = f"the ContextVar {variable.variable.name!r} is set to {error}"
                    remedy = "Reset it before the pause, and set it again afterwards."
                    raise self._stack[-1].refuse(
                        f"{cause}, which cannot be stored", remedy
                    ) from None

    def refuse_lost_writes(self, encoder: Encoder) -> None:
        """Refuse a half-done statement that would change a copy which nothing else holds.

        In `load(id).rename(await reply("Name?"))`, if `load` cannot be followed, the new name would
        be given to a copy that is then thrown away. Call this once `encoder` has everything.
        """
        stack = self._stack
        for kept, source in self._untraced_targets:
            target = subject_of(kept.value)
            in_locals = sum(item is target for each in stack for item in each.values.values())
            if encoder.uses(target) + in_locals < 2:
                call = next(x for x in stack if any(kept.local is y for y in x.point.locals))
                raise call.refuse(
                    f"it would go on with a copy of `{ast.unparse(source)}`, as it cannot be told "
                    "where that object is kept",
                    "Await in a statement of its own, and fetch the object afterwards.",
                )


def _may_be_shared(value: Any) -> bool:
    """Whether `value` has state of its own, or holds anything that may have."""
    return type(value) not in PLAIN and bool(_has_state(value) or parts_of(value))


def _has_state(value: Any) -> bool:
    """Whether `value` is data, a client or a closure. Other code and tools have their own names."""
    if type(value) is FunctionType:
        return bool(value.__closure__) and not resumable_of(value)
    return not (is_code(value) or is_a(value, StoredByName))


# Shared or own


class _Classifier:
    """Walks all that is kept. It stops at each shared object, and adds it to the shared ones."""

    def __init__(self, tracer: Tracer, kept: Sequence[_Kept]) -> None:
        self._tracer, self._kept = tracer, kept
        self._references, self._shared = tracer.references, tracer.references.shared
        self._insertions = Insertions(tracer)
        self._own_before = set(map(id, self._shared.own))
        self._searched_for: set[int] = set()
        # The objects that are kept only to have a method called, as in `db.save(await ...)`.
        receivers = [x.value.__self__ for x in kept if type(x.value) is MethodType]
        receivers += [x.value for x in kept if x.local and x.local.receives]
        in_variables = (x.value for x in kept if not (x.local and x.local.receives))
        self._receivers = set(map(id, receivers)) - set(map(id, in_variables))

    def run(self) -> dict[int, Any]:
        """Classify everything, and return the conversation's own objects by id."""
        tracer = self._tracer
        self._trace_locals()
        # Each round searches for the objects that so far seem to be the conversation's own. A path
        # that is found changes where the walk stops, so the walk is then made again.
        while True:
            own, has_skipped = self._walk()
            unsearched = own.keys() - self._own_before - self._searched_for
            new = {i for i in unsearched if _has_state(own[i])}
            self._searched_for |= new
            wanted = frozenset(new | tracer.ids_on_the_way_to(new))
            if new:
                self._insertions.trace_into_own(wanted, own)
            if has_found := not wanted.isdisjoint(tracer.found):
                tracer.forget_searches()
            if not (new and (has_skipped or has_found)):
                break
        for shared in list(self._shared.current.values()):
            self._add_common_parts(shared, own)
        self._shared.own = own.values()
        return own

    def _trace_locals(self) -> None:
        """Trace each local that is new in this turn: by the notes, or else by its assignments."""
        tracer = self._tracer
        for value, reader, local in self._kept:
            identity = id(subject := subject_of(value))
            is_known = identity in self._own_before or identity in self._shared.earlier
            if is_known or not _has_state(subject):
                continue
            tracer.path_of(subject)
            if reader and local and local.origin and identity not in tracer.found:
                tracer.trace(reader, local.origin, frozenset([identity]))

    def _walk(self) -> tuple[dict[int, Any], bool]:
        """Return the objects not known to be shared, and whether a large one was left unentered.

        A large container is entered only once it has been searched for, as it may yet prove shared.
        """
        tracer, shared, own_before = self._tracer, self._shared, self._own_before
        suspects = self._references.ids_with_direct_paths() | (tracer.seen_at.keys() - own_before)
        suspects |= {*shared.current, *shared.earlier, *shared.copies}
        suspects |= {*tracer.found, *self._insertions.into_shared}
        own: dict[int, Any] = {}
        todo, has_skipped, bound = [x.value for x in self._kept], False, self._references.bound
        while todo:
            if (identity := id(value := todo.pop())) in own:
                continue
            is_new = identity not in own_before
            is_suspect = identity in suspects or (is_new and remembered.path_of(value))
            if is_suspect and (identity in shared.current or self._add_if_shared(value)):
                continue
            own[identity] = value
            if is_new and identity not in self._searched_for and is_large(value):
                has_skipped = True
            elif identity in bound:
                todo += [x for x in parts_of(value) if id(x) not in bound[identity]]
            else:
                todo += [x for x in parts_of(value) if type(x) not in PLAIN]
        return own, has_skipped

    def _add_if_shared(self, value: Any) -> bool:
        """Add `value` to the shared objects if it is one, and return whether it is."""
        references, shared = self._references, self._shared
        if copy := shared.copies.get(id(value)):  # It goes on standing in for the shared object.
            if is_shared := not is_constant(value):
                shared.current[id(value)] = copy.shared
            return is_shared
        if not _has_state(value) or value is references.user_globals:
            return False
        inserted = self._insertions.into_shared.get(id(value))
        path = (
            self._tracer.path_of(value)
            or (inserted.path if inserted else references.direct_path(value))
            or remembered.path_of(value)  # Another conversation may be holding it.
        )
        if not path or len(path) == 1:  # An anchor itself is stored by name in any case.
            return bool(path)
        path = shared.path_after_moves(value, path)
        if is_data(value):
            return self._add_data(value, path, is_inserted=bool(inserted and inserted.path == path))
        return self._add_client(value, path)

    def _add_client(self, value: Any, path: Path) -> bool:
        """Add an object that is not data, unless it is better stored by value or not at all."""
        shared, was_shared = self._shared, id(value) in self._shared.earlier
        is_there = self._references.program.leads_to(path, value)
        is_new = is_there and not was_shared and self._references.turn_start.is_newly_set(path)
        if is_new and (type(value) is FunctionType or kind_of(value) is not None):
            return False  # This turn has made a closure, a partial or the like: store it by value.
        if any(step[0] == "[" for step in path[1:]) or (was_shared and not is_there):
            shared.add(value, path, must_be_equal=False)
        elif is_there:
            shared.add_client(value, path)
        return id(value) in shared.current

    def _add_data(self, value: Any, path: Path, *, is_inserted: bool) -> bool:
        """Add data that has a path, unless it is a constant whose copy will do as well."""
        references, old = self._references, self._shared.earlier.get(id(value))
        # Whether the path may come to lead to another conversation's object.
        is_volatile = (
            not references.program.leads_to(path, value)
            or references.turn_start.is_newly_set(path)
            or bool(old and old.must_be_equal)
            or is_inserted
        )
        acts_as_client = id(value) in self._receivers and all(step[0] != "[" for step in path)
        if is_constant(value):
            is_attribute_of_deps = path[0] == "@deps" and len(path) == 2
            if is_volatile or not (is_instance(value) and (is_attribute_of_deps or acts_as_client)):
                return False
        needs_no_copy = not is_volatile and (
            acts_as_client or references.program.is_variable(path) or references.path_of_data(value)
        )
        has_copy = not needs_no_copy and self._can_copy(value)
        self._shared.add(value, path, must_be_equal=has_copy or is_volatile, has_copy=has_copy)
        return True

    def _can_copy(self, value: object) -> bool:
        references = self._references
        size = size_of(value, lambda x: references.path_of_data(x) is not None)
        return size <= LARGE and can_be_stored(value, references)

    def _add_common_parts(self, whole: SharedObject, own: dict[int, Any]) -> None:
        """Take from `own` what is also inside the shared object `whole`, as that is shared too."""
        references, shared = self._references, self._shared
        if not whole.has_copy or id(whole.value) in shared.copies:
            return

        def is_stored_apart(x: object) -> bool:
            if x is whole.value:
                return False
            return id(x) in shared.current or references.path_of_data(x) is not None

        for part in walk(whole.value, is_stored_apart):
            if id(part) in own and is_data(part) and not is_constant(part):
                del own[id(part)]
                reached = search([(whole.value, whole.path)], callable)
                path = next((path for x, path in reached if x is part), (*whole.path, NO_STEP))
                shared.add(part, path, must_be_equal=True, has_copy=self._can_copy(part))


# Half-done statements


def _untraced_source(kept: _Kept) -> ast.AST | None:
    """Return the expression that gave an object whose method or `+=` is yet to run.

    Returns None unless the object is mutable data, and the expression cannot be followed.
    """
    value, reader, local = kept
    if not (reader and local and local.origin and local.name.startswith(".")):
        return None
    source, subject = local.origin, subject_of(value)
    if subject is not value and isinstance(source, ast.Attribute):
        source = source.value
    elif not _is_augmented(reader.syntax, source):
        return None
    is_mutable_data = is_data(subject) and not is_constant(subject)
    return source if is_mutable_data and reader.loses_track(source) else None


def _is_augmented(syntax: FunctionSyntax, origin: ast.AST) -> bool:
    """Whether `origin` is the target of a `+=`, or the object that has the target."""
    node, parent = origin, syntax.parents.get(origin)
    while parent and node in alternatives(parent):
        node, parent = parent, syntax.parents.get(parent)
    if isinstance(parent, ast.Attribute | ast.Subscript) and node is parent.value:
        node, parent = parent, syntax.parents.get(parent)
    return isinstance(parent, ast.AugAssign) and node is parent.target


# ContextVars

_UNSET = object()
# By a ContextVar's name: its id, and where the program keeps it, if anywhere.
_variable_paths: dict[str, tuple[int, Path | None]] = {}


def _foreign_context_variables(notes: TurnNotes) -> list[tuple[ContextVar[Any], object]]:
    """Return the ContextVars of the turn's context and their values, except this library's."""
    found = (notes.context() or {}).items()
    return [item for item in found if not item[0].name.startswith("autograms_ctx.")]


def _context_values(notes: TurnNotes, tracer: Tracer) -> Iterator[tuple[ContextValue, bool]]:
    """Yield the program's ContextVars that it has set, each with whether a function names it."""
    references = tracer.references
    for variable, value in _foreign_context_variables(notes):
        uses = _uses_of(variable, tracer)
        is_set = variable in references.context_variables or any(sets for _, sets in uses)
        if is_set or notes.context_at_start.get(variable, _UNSET) is not value:
            named = references.direct_path(variable) or next((path for path, _ in uses), None)
            if path := named or _search_for_variable(variable, references):
                references.shared.add_client(variable, path)
                yield ContextValue(variable, value), named is not None


def _uses_of(variable: ContextVar[Any], tracer: Tracer) -> list[tuple[Path, bool]]:
    """Return the variable's path for each use in this turn, and whether that use was `.set`."""
    uses = []
    for reader, node in tracer.seen_at.get(id(variable), ()):
        parent = reader.syntax.parents.get(node)
        if isinstance(parent, ast.Attribute) and (path := tracer.path_of(variable)):
            uses.append((path, parent.attr == "set"))
    return uses


def _search_for_variable(variable: ContextVar[Any], references: References) -> Path | None:
    """Return the path to a ContextVar if it is the program's own, and not a library's.

    Libraries set their variables in every turn, so the result of the search is cached.
    """
    program = references.program
    identity, path = _variable_paths.get(variable.name, (0, None))
    if identity != id(variable) or (path and not program.leads_to(path, variable)):
        path = program.nearby_path(variable) or program.global_path(variable)
        _variable_paths[variable.name] = id(variable), path
    return path
