"""Storing values: an object graph as a flat table of JSON nodes, and back.

A *part* is JSON's own null, boolean, number or string, or `[n]` for the object in node n.
A *node* is `[tag, *parts]`. Because objects refer to each other by number, sharing and cycles need
no special case, a user's data cannot be mistaken for a tag, and nothing here recurses.

`kinds`, `instances`, `iterators` and `functions` say how each type is taken apart and put together,
and `others` leads to the rarer types. `layouts` and `class_fields` cover an object's attributes.
`names`, `places`, `labels`, `paths`, `baseline` and `tools` cover what is stored by name, and
`pins` and `rows` shared data. `contents` says what an object is and holds.
`flags` and `renames` keep the meaning of values whose class has changed, and `for_keys` their keys.
`table` has the form in memory. `encoding` and `decoding` walk the graph, and `redaction` changes
the strings in a table.
"""

from .._wrappers import resumable_of  # OLD FORM
from .codec import CONTEXT, ContextValue, Decoder, Encoder
from .contents import NAME_IT, is_constant, kind_of
from .fields import attributes
from .guards import (
    bind_by_name,
    context_values,
    escaped_variable,
    others_variables,
    refuse_changed_copies,
    watch_copies,
)
from .instances import storable
from .kinds import Node, StoredByName, StoredTool, digesting, read_part, read_table, references
from .paths import Path, children, former_names
from .redaction import keys_of, redact_table
from .references import Names, UnresolvedReference, module_of
from .sharing import Kept, LostWrite, give_paths, may_be_shared
from .tracing import Tracer, TurnNotes, notes_for, turn_notes

__all__ = [
    "CONTEXT",
    "NAME_IT",
    "ContextValue",
    "Decoder",
    "Encoder",
    "Kept",
    "LostWrite",
    "Names",
    "Node",
    "Path",
    "StoredByName",
    "StoredTool",
    "Tracer",
    "TurnNotes",
    "UnresolvedReference",
    "attributes",
    "bind_by_name",
    "children",
    "context_values",
    "digesting",
    "escaped_variable",
    "former_names",
    "give_paths",
    "is_constant",
    "keys_of",
    "kind_of",
    "may_be_shared",
    "module_of",
    "notes_for",
    "others_variables",
    "read_part",
    "read_table",
    "redact_table",
    "references",
    "refuse_changed_copies",
    "resumable_of",
    "storable",
    "turn_notes",
    "watch_copies",
]
