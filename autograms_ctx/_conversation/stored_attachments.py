"""The attachments that a program keeps in its own values, as they stand in a table of nodes."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from .._public import public_path
from .._resume import Decoder, Names, Node, Saved
from .attachments import Attachment


def stored_attachments(nodes: list[Node]) -> dict[int, Attachment]:
    """Each by the number of its node."""
    name, decoder = ("name", "", *(public_path(Attachment) or ())), Decoder(nodes, Names())
    return {
        number: decoder.value((number,))
        for number, node in enumerate(nodes)
        if node[0] == "instance" and nodes[node[1][0]] == name
    }


def media_types_in(nodes: list[Node], numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The node and the place of each one's media type."""
    return [(number, 3 + 2 * nodes[number][2::2].index("media_type")) for number in numbers]


def empty_attachments(saved: Saved, numbers: Collection[int]) -> Saved:
    """Leave only their media types. The program counts on its variables, so they cannot just go."""
    nodes, kept = list(saved.nodes), saved.kept
    for number in numbers:
        tag, cls, *parts = nodes[number]
        fields = dict(zip(parts[::2], parts[1::2], strict=True))
        if fields["data"] is None:
            fields["data"] = (len(nodes),)
            nodes.append(())
            kept = len(nodes) if number < kept else kept
        nodes[fields["data"][0]] = "bytes", ""  # In its place, as a variable may hold it too.
        fields |= {"url": None, "name": None}
        nodes[number] = tag, cls, *(part for pair in fields.items() for part in pair)
    return replace(saved, nodes=nodes, kept=kept, _text="")
