"""What `redact` needs of attachments: their text, and their place in a program's stored values."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import replace

from .._public import public_path
from .._resume import Decoder, Names, Node, Saved
from .attachments import Attachment, base64_of

_BINARY = ("image/", "audio/", "video/", "application/pdf")


def file_text(media_type: str, data: bytes) -> tuple[str, str] | None:
    """Its text, and an encoding to write that back in. None if it is no text file."""
    if media_type.startswith(_BINARY) and not media_type.endswith("+xml"):
        return None
    encoding = "utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeError:
        if not media_type.startswith("text/"):
            return None
        text = data.decode(encoding := "latin-1")
    return None if "\0" in text else (text, encoding)


def stored_attachments(nodes: list[Node]) -> dict[int, Attachment]:
    """Each by the number of its node."""
    name, decoder = ("name", "", *(public_path(Attachment) or ())), Decoder(nodes, Names())
    return {
        number: decoder.value((number,))
        for number, node in enumerate(nodes)
        if node[0] == "instance" and nodes[node[1][0]] == name
    }


def structure_of(nodes: list[Node], numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The node and the place of each one's media type, and of its bytes."""
    places = []
    for number in numbers:
        node = nodes[number]
        media_type, data = (3 + 2 * node[2::2].index(name) for name in ("media_type", "data"))
        places += [(number, media_type), *([(node[data][0], 1)] if node[data] else [])]
    return places


def put_attachments(saved: Saved, files: Mapping[int, Attachment | None]) -> Saved:
    """Give each the bytes of its file; or for None, leave only its media type.

    The program counts on its variables, so one that is dropped cannot just go.
    """
    nodes, kept = list(saved.nodes), saved.kept
    for number, file in files.items():
        tag, cls, *parts = nodes[number]
        fields = dict(zip(parts[::2], parts[1::2], strict=True))
        if file is None:
            if fields["data"] is None:
                fields["data"] = (len(nodes),)
                nodes.append(())
                kept = len(nodes) if number < kept else kept
            fields |= {"url": None, "name": None}
        if fields["data"]:  # In their place, as a variable may hold them too.
            nodes[fields["data"][0]] = "bytes", base64_of(file) if file else ""
        nodes[number] = tag, cls, *(part for pair in fields.items() for part in pair)
    return replace(saved, nodes=nodes, kept=kept, _text="")
