"""Finds the program's own ContextVars that a turn has set. They are kept as locals are."""

import ast
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ..values import ContextValue, Names, Path
from .notes import TurnNotes
from .reaching import Tracer

_UNSET = object()


def others_variables(notes: TurnNotes) -> list[tuple[ContextVar[Any], object]]:
    """All that have a value in the turn, but for this library's."""
    found = (notes.context() or {}).items()
    return [item for item in found if not item[0].name.startswith("autograms_ctx.")]


def context_values(notes: TurnNotes, tracer: Tracer) -> Iterator[tuple[ContextValue, bool]]:
    """Each with whether a paused function names it. Only then is it sure to be needed."""
    names = tracer.names
    for variable, value in others_variables(notes):
        named = _named(variable, tracer)
        is_set = variable in names.context_variables or any(is_set for _, is_set in named)
        if is_set or notes.at_first.get(variable, _UNSET) is not value:
            path = names.held(variable) or next((path for path, _ in named), None)
            if lasting := path or _in_the_program(variable, names):
                names.pin_client(variable, lasting)
                yield ContextValue(variable, value), path is not None


def _named(variable: ContextVar[Any], tracer: Tracer) -> list[tuple[Path, bool]]:
    """Its path for each use in this turn, and whether that use was to set it."""
    uses = []
    for reader, node in tracer.sightings.get(id(variable), ()):
        parent = reader.syntax.parents.get(node)
        if isinstance(parent, ast.Attribute) and (path := tracer.path_of(variable)):
            uses.append((path, parent.attr == "set"))
    return uses


_paths: dict[str, tuple[int, Path | None]] = {}  # By name: a variable's id, and where it was found.


def _in_the_program(variable: ContextVar[Any], names: Names) -> Path | None:
    """Libraries set variables in every turn. Each is searched for only once."""
    identity, path = _paths.get(variable.name, (0, None))
    if identity != id(variable) or (path and not names.leads_to(path, variable)):
        _paths[variable.name] = id(variable), (path := names.path_in_the_program(variable))
    return path
