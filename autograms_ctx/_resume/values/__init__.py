"""Storing values: an object graph as a flat table of JSON nodes, and back.

A *part* is JSON's own null, boolean, number or string, or `[n]` for the object in node n.
A *node* is `[tag, *parts]`. Because objects refer to each other by number, sharing and cycles need
no special case, a user's data cannot be mistaken for a tag, and nothing here recurses.

`kinds`, `instances` and `iterators` say how each type is taken apart and put together, and `others`
leads to the rarer types. `class_fields` covers the fields that a class declares.
`names` and `paths` cover what is stored by name. `encoding` and `decoding` walk the graph.
"""

from .decoding import Decoder, check_part, check_table
from .encoding import Encoder, is_constant, references
from .instances import storable
from .names import Names, module_of
from .paths import MARK, Path, children, resumable_of, unwrapped

__all__ = [
    "MARK",
    "Decoder",
    "Encoder",
    "Names",
    "Path",
    "check_part",
    "check_table",
    "children",
    "is_constant",
    "module_of",
    "references",
    "resumable_of",
    "storable",
    "unwrapped",
]
