"""Idempotency keys that are made from values.

The values are encoded as they would be for a pause. That table also records the order of each set
and dict, and which objects are shared. So each node is digested by itself, from the digests of its
parts, and those of a set or a dict are sorted first.

Keys are compared across processes and releases: what goes into a digest must not change.
"""

import graphlib
import hashlib
from typing import Any

from .._limits import Limits, exceeded
from .._resume import Decoder, Names, TooBig, digesting, save

_SETS = ("set", "frozenset")
_NUMBERS = ("int", "float", "decimal")
# The kinds of node that end in keys and values, in no order: a name, and where those start.
_MAPPINGS = {
    "dict": ("dict", 0),
    "counter": ("dict", 0),
    "defaultdict": ("dict", 1),
    "instance": ("instance", 1),
}


def digest(*texts: str) -> str:
    """32 hex digits, which are others for any other sequence of texts."""
    joined = "".join(f"{len(text)}:{text}" for text in texts)
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()[:32]


def digest_values(values: tuple[object, ...], limits: Limits) -> str:
    """The same for equal values, in any process."""
    try:
        with digesting():
            saved = save(values, "In key_for(), parts", Names(), room=limits.state_bytes)
    except TooBig:
        raise exceeded(limits, "state_bytes", "The parts of a key are too big") from None
    nodes, digests = saved.nodes, dict[int, str]()
    needs = {n: [part[0] for part in node if type(part) is tuple] for n, node in enumerate(nodes)}
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:
        raise ValueError(
            "key_for() cannot use a value that contains itself. Pass what identifies the "
            "operation, such as its name, an id and an amount."
        ) from None
    decoder = Decoder(nodes, Names())
    for number in order:
        tag, *parts = nodes[number]
        if tag in _NUMBERS:
            digests[number] = _scalar(decoder.value((number,)))
        elif tag == "datetime" and (offset := decoder.value((number,)).utcoffset()) is not None:
            moment = decoder.value((number,))
            digests[number] = digest(
                "moment", str(moment.replace(tzinfo=None) - moment.min - offset)
            )
        else:
            texts = [digests[part[0]] if type(part) is tuple else _scalar(part) for part in parts]
            digests[number] = _node(tag, texts)
    return digests[saved.shared[0]]


def _node(tag: str, parts: list[str]) -> str:
    if tag in _SETS:
        return digest("set", *sorted(parts))
    if tag not in _MAPPINGS:
        return digest(tag, *parts)
    name, start = _MAPPINGS[tag]
    pairs = dict(zip(parts[start::2], parts[start + 1 :: 2], strict=True))
    head = []
    if tag == "instance":
        head = parts[:start]
        pairs.pop(_scalar("__pydantic_fields_set__"), None)  # Equal models may differ in this.
    return digest(name, *head, *sorted(map(digest, pairs, pairs.values())))


def _scalar(value: Any) -> str:
    """A number is taken by its value alone, so 20, 20.0 and Decimal("20.00") are one."""
    if value is None or isinstance(value, str | bool):
        return digest(type(value).__name__, str(value))
    from decimal import Decimal  # Only now, as it is slow to import.

    number = Decimal.from_float(value) if isinstance(value, float) else Decimal(value)
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int) or not number:
        return digest("number", "0" if number.is_zero() else str(number))
    significant = "".join(map(str, digits)).rstrip("0")
    return digest(
        "number", f"{'-' * sign}{significant}e{exponent + len(digits) - len(significant)}"
    )
