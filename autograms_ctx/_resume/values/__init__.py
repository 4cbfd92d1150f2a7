"""Storing values: an object graph as a flat table of JSON nodes, and back.

A *part* is JSON's own null, boolean, number or string, or `[n]` for the object in node n.
A *node* is `[tag, *parts]`. Because objects refer to each other by number, sharing and cycles need
no special case, a user's data cannot be mistaken for a tag, and nothing here recurses.

`kinds`, `instances`, `iterators` and `functions` say how each type is taken apart and put together,
and `others` leads to the rarer types. `layouts` and `class_fields` cover an object's attributes.
`names`, `places`, `labels`, `paths`, `rows`, `baseline` and `tools` cover what is stored by name.
`table` has the form in memory. `encoding` and `decoding` walk the graph, and `redaction` changes
the strings in a table.
"""

from .decoding import Decoder
from .encoding import Encoder, fits, is_constant, is_key, kind_of
from .for_keys import digesting
from .functions import NAME_IT, cell_contents
from .instances import storable
from .labels import former_names
from .layouts import attributes
from .names import Names, UnresolvedReference
from .paths import MARK, Path, children, follow, is_a, item_of, item_step, resumable_of, unwrapped
from .places import module_of
from .redaction import keys_of, redact_table
from .table import Node, read_part, read_table, references
from .tools import StoredByName, StoredTool, function_in

__all__ = [
    "MARK",
    "NAME_IT",
    "Decoder",
    "Encoder",
    "Names",
    "Node",
    "Path",
    "StoredByName",
    "StoredTool",
    "UnresolvedReference",
    "attributes",
    "cell_contents",
    "children",
    "digesting",
    "fits",
    "follow",
    "former_names",
    "function_in",
    "is_a",
    "is_constant",
    "is_key",
    "item_of",
    "item_step",
    "keys_of",
    "kind_of",
    "module_of",
    "read_part",
    "read_table",
    "redact_table",
    "references",
    "resumable_of",
    "storable",
    "unwrapped",
]
