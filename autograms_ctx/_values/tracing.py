"""Finds the path by which the program reached each object that a pause keeps.

While a decorated function runs, it takes *notes* of its expressions' values. For `user = USERS[id]`
it notes the key that `id` was, and the id of the object that `USERS[id]` gave. At a pause, the
`Tracer` looks up which expressions had a kept object as their value, and has a `FunctionReader`
follow those to the path `USERS["ann"]`.

A note keeps a value only if it could be a key. So every other object is freed when Python would
free it.
"""

import ast
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from types import ModuleType
from typing import Any

from .._errors import CannotEncode
from .contents import PLAIN, is_key
from .paths import Path
from .reader import MAX_NOTES, NOT_A_KEY, Candidates, FunctionReader, Located, until_found
from .references import References


class FunctionNotes:
    """The notes of all the calls of one function in one turn."""

    def __init__(self, turn: "TurnNotes") -> None:
        # By the expression's number, and then by the value's id: the value, or `NOT_A_KEY`.
        self.values: dict[int, dict[int, Any]] = defaultdict(dict)
        self.entries: list[Any] = []  # The `RestoredCall` of each call that was resumed.
        self.turn = weakref.ref(turn)

    def note(self, number: int, value: Any) -> Any:
        """Note that expression `number` had this value, and return the value."""
        seen = self.values[number]
        if len(seen) < MAX_NOTES:
            try:
                seen[id(value)] = value if type(value) in PLAIN or is_key(value) else NOT_A_KEY
            except Exception:  # A proxy may refuse to be looked at. The program must not notice.
                seen[id(value)] = NOT_A_KEY
        return value


class TurnNotes:
    """The notes of each decorated function that has run in the turn's `context`."""

    def __init__(self, context: Context) -> None:
        self.functions: dict[Any, FunctionNotes] = {}
        self.context, self.context_at_start = weakref.ref(context), context.copy()


_turn_notes: ContextVar[TurnNotes] = ContextVar("autograms_ctx.notes")


def start_notes(context: Context) -> None:
    """Have the decorated functions that run in `context` take notes, for one turn."""
    context.run(_turn_notes.set, TurnNotes(context))


def notes_for(function: Any, entry: Any) -> FunctionNotes:
    """Return the notes for a call of `function` that begins, or that resumes from `entry`."""
    turn = _turn_notes.get(None) or TurnNotes(Context())
    notes = turn.functions.get(function) or turn.functions.setdefault(function, FunctionNotes(turn))
    if entry:
        notes.entries.append(entry)
    return notes


class Tracer:
    """Finds the paths of objects for one pause, from the notes of all functions that have run."""

    def __init__(self, references: References, notes: Mapping[Any, FunctionNotes]) -> None:
        self.references = references
        self.found: dict[int, Located] = {}  # By id, the objects whose paths have been found.
        self.dead_ends: list[ast.AST] = []  # The expressions that could not be followed.
        self.may_search = True  # See `sampling`.
        self.readers = {function: self._reader(function, notes[function]) for function in notes}
        # By id, the expressions that had an object as their value.
        self.seen_at: dict[int, list[tuple[FunctionReader, ast.AST]]] = defaultdict(list)
        for reader in self.readers.values():
            for node, values in reader.notes.items():
                for identity, key in values.items():
                    if type(key) not in PLAIN:
                        self.seen_at[identity].append((reader, node))
        self._traced: set[tuple[FunctionReader, ast.AST, bool]] = set()

    def _reader(self, function: Any, notes: FunctionNotes) -> FunctionReader:
        syntax = function.rewritten.syntax
        nodes = list(syntax.noted)
        reader = FunctionReader(
            function=function.function,
            syntax=syntax,
            tracer=self,
            path=self.references.program.path_of_paused(function.wrapper),
            noted=syntax.noted,
            notes={nodes[number]: values for number, values in notes.values.items()},
        )
        for entry in notes.entries:
            for local in entry.point.locals:
                if local.name in entry.values and local.origin:
                    # A name with a dot is a temporary, which holds a part of a half-done statement.
                    place = local.origin if local.name.startswith(".") else local.name
                    reader.known[place].append(entry.values[local.name])
        return reader

    def path_of(self, value: object) -> Path | None:
        """Return the path that the program took to `value`, or else any name that it has."""
        references, identity = self.references, id(value)
        if shared := references.shared.earlier.get(identity):
            return shared.path
        for reader, node in self.seen_at.get(identity, ()):
            if identity not in self.found and (reader, node, self.may_search) not in self._traced:
                self._traced.add((reader, node, self.may_search))
                self.trace(reader, node, frozenset(reader.notes[node]))
        if found := self.found.get(identity):
            return found.path
        if isinstance(value, type | ModuleType):
            with suppress(CannotEncode):
                return references.name_of_code(value)[1:] or None
        return references.path_of_data(value)

    def ids_on_the_way_to(self, identities: set[int]) -> set[int]:
        """Return the ids of the objects with no known path that the program passed to reach these.

        For the value of `user.notes[0]`, those are the values of `user.notes` and of `user`.
        """
        passed = set()
        for reader, node in (x for i in identities for x in self.seen_at.get(i, ())):
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
                passed |= {i for i, key in reader.notes.get(node, {}).items() if key is NOT_A_KEY}
        return passed - self.found.keys() - self.references.shared.earlier.keys()

    def trace(self, reader: FunctionReader, node: ast.AST, wanted: frozenset[int]) -> None:
        """Follow the expression `node`, and record the path of each wanted object that it gives."""
        self.collect(reader.candidates_by_source(node, wanted), wanted)

    def collect(self, candidates: Candidates, wanted: frozenset[int]) -> None:
        """Record the path of each wanted object among `candidates`."""
        count = len(self.dead_ends)
        for found in until_found(candidates, wanted):
            if found.path:
                self.found.setdefault(id(found.value), found)
        del self.dead_ends[count:]  # They are not those of the expression that is being followed.

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Search no container in this block. Where the key is unknown, one item stands for all."""
        before, self.may_search = self.may_search, False
        try:
            yield
        finally:
            self.may_search = before

    def forget_searches(self) -> None:
        """Let every search run again, as it may get further with the paths found since."""
        self._traced.clear()
        for reader in self.readers.values():
            reader.forget_searches()

    def close(self) -> None:
        """Break the cycle between the tracer and its readers, which would keep the deps alive."""
        vars(self).clear()
