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

from .codec import ContextValue, Decoder, Encoder
from .cursors import edited_list, lost_items, marks_of
from .guards import refuse_changed_copies, watch_copies
from .instances import storable
from .kept import KeptValues
from .kinds import Node, StoredByName, StoredTool, digesting, read_part, read_table, references
from .paths import Path, children
from .redaction import keys_of, redact_table
from .references import Names, UnresolvedReference, module_of
from .tracing import notes_for, start_notes

__all__ = [
    "ContextValue",
    "Decoder",
    "Encoder",
    "KeptValues",
    "Names",
    "Node",
    "Path",
    "StoredByName",
    "StoredTool",
    "UnresolvedReference",
    "children",
    "digesting",
    "edited_list",
    "keys_of",
    "lost_items",
    "marks_of",
    "module_of",
    "notes_for",
    "read_part",
    "read_table",
    "redact_table",
    "references",
    "refuse_changed_copies",
    "start_notes",
    "storable",
    "watch_copies",
]
