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
    kind_of,
    parts_of,
    size_of,
    state_of,
)
from .decoding import Decoder
from .encoding import CONTEXT, ContextValue, Encoder, can_be_stored
from .for_keys import digesting
from .functions import NAME_IT, cell_contents
from .instances import storable
from .labels import former_names
from .layouts import attributes
from .names import Names, UnresolvedReference
from .paths import (
    MARK,
    NO_STEP,
    Path,
    children,
    follow,
    is_a,
    item_of,
    item_step,
    resumable_of,
    unwrapped,
)
from .pins import Pin, is_pinned, spelt
from .places import module_of
from .redaction import keys_of, redact_table
from .rows import remembered
from .table import Node, read_part, read_table, references
from .tools import StoredByName, StoredTool, function_in

__all__ = [
    "CONTEXT",
    "MARK",
    "NAME_IT",
    "NO_STEP",
    "PLAIN",
    "TABLE_SIZE",
    "ContextValue",
    "Decoder",
    "Encoder",
    "Names",
    "Node",
    "Path",
    "Pin",
    "StoredByName",
    "StoredTool",
    "UnresolvedReference",
    "attributes",
    "can_be_stored",
    "cell_contents",
    "children",
    "container_class",
    "digesting",
    "follow",
    "former_names",
    "function_in",
    "inside",
    "is_a",
    "is_code",
    "is_constant",
    "is_data",
    "is_instance",
    "is_key",
    "is_pinned",
    "is_table",
    "item_of",
    "item_step",
    "keys_of",
    "kind_of",
    "module_of",
    "parts_of",
    "read_part",
    "read_table",
    "redact_table",
    "references",
    "remembered",
    "resumable_of",
    "size_of",
    "spelt",
    "state_of",
    "storable",
    "unwrapped",
]
