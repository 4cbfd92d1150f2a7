"""Fails a turn that has changed a copy of shared data, since that change would be lost."""

from collections.abc import Iterator
from typing import Any

from ..._errors import ResumeError
from ..values import PLAIN, Decoder, Names, Node, Pin, inside, is_pinned, spelt, state_of


def watch_copies(nodes: list[Node], decoder: Decoder) -> None:
    """Note the state of each copy that `decoder` has given in place of a shared object."""
    names = decoder.names

    def is_named(item: object) -> bool:
        return id(item) in names.earlier or names.held(item) is not None

    for copy, stored in _copies(nodes, decoder):
        for item in inside(copy, is_named):
            if not is_named(item) and (item is copy or id(item) not in names.copies):
                pin = Pin(item, stored if item is copy else (), has_copy=True)
                names.copies[id(item)] = pin, state_of(item), spelt(stored)


def _copies(nodes: list[Node], decoder: Decoder) -> Iterator[tuple[Any, tuple[str, ...]]]:
    objects = decoder.objects
    for number, value in objects.items():
        if nodes[number][0] == "either":
            _, (copy,), (name,) = nodes[number]
            stored = nodes[name][2:]
            # Format 2 let a program change a copy. After a redaction, no path is left.
            if value is objects.get(copy) and (is_pinned(stored) or not stored):
                yield value, stored


def refuse_changed_copies(names: Names) -> None:
    for pin, (text, parts), where in names.copies.values():
        text_now, parts_now = state_of(pin.value)
        if (
            text_now != text
            or len(parts_now) != len(parts)
            or not all(map(_same, parts, parts_now))
        ):
            cause = f"it changes a copy of {where or 'shared data'}"
            error = ResumeError(
                f"The program cannot go on: {cause}. It was holding that object at a pause, and "
                "this process does not have the object as it was then, so the change would be "
                "lost. Fetch it again after the pause, and change it then. To start this "
                "conversation's program afresh, use bot.restart(id)."
            )
            error.cause = cause
            raise error


def _same(old: object, new: object) -> bool:
    return old is new or (type(old) is type(new) and type(old) in PLAIN and old == new)
