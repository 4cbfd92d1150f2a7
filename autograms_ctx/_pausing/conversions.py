"""Decodes stored values, with the conversions that migrations give for classes that have changed.

After `call.convert("Order", make)`, each stored `Order` that no longer loads is replaced by
`make(its fields)`. The replacement goes into the decoder's table of finished objects, so everything
that referred to the old instance gets the same new one.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._errors import CannotResolve
from .._values import Decoder, Node, child_nodes

# The tags of the nodes whose first part is a class of the user's.
_TAGS_WITH_FIELDS = ("instance", "namedtuple")
_TAGS_WITH_CLASS = (*_TAGS_WITH_FIELDS, "enum", "custom")


class ConversionError(CannotResolve):
    """A function that was given to `convert` has raised. Its exception is the `__cause__`."""


class OutdatedInstance(NamedTuple):
    """A stored instance that no longer loads, because its class has changed or is gone."""

    label: str  # The stored name of its class, such as "shop:Order".
    cls: type | None  # None if the class is gone.
    old: Any  # What a conversion is given: its fields, its member's name, or what `dump` returned.
    kind: str  # The tag of its node.
    # Whether `old` has all its data. It lacks a pydantic model's private and extra attributes.
    is_whole: bool = True

    def members(self) -> list[Any]:
        """Return the name of an enum's member, or of each flag. A nameless bit is an int."""
        names = self.old.split("|") if isinstance(self.old, str) else [self.old]
        return [int(name) if str(name).isdecimal() else name for name in names]

    def converted(self, make: Callable[[Any], Any]) -> object:
        """Return the replacement. In a combination of flags, `make` gets each flag that is gone."""
        if self.kind != "enum":
            return make(self.old)
        remaining = getattr(self.cls, "__members__", {})
        members = [remaining[name] if name in remaining else make(name) for name in self.members()]
        return functools.reduce(operator.or_, members)


class ConvertingDecoder:
    """A decoder that applies `conversions`, and that can be tried again after a failure.

    All calls of one stack use the same one, so that an object that they share stays one object.
    """

    def __init__(self, nodes: list[Node], decoder: Decoder) -> None:
        self.nodes, self._decoder, self.references = nodes, decoder, decoder.references
        self.conversions: dict[str, Callable[[Any], object]] = {}  # By the class's stored name.

    def value(self, part: Any) -> Any:
        """Return the object that `part` stands for, or raise `CannotResolve`."""
        if type(part) is not tuple:
            return part
        self.convert_under(part)
        return self._decode(part)

    def convert_under(self, part: Any) -> None:
        """Replace each outdated instance that `part` reaches, if its class has a conversion."""
        if not self.conversions:
            return
        for number, label in self._instances_under(part):
            make = self.conversions.get(name := label.partition(":")[2])
            if make and (instance := self._if_outdated(number, label)):
                try:
                    self._decoder.objects[number] = instance.converted(make)
                except Exception as error:
                    raise ConversionError(f"the conversion of {name} raised {error!r}") from error

    def outdated_under(self, part: Any) -> list[OutdatedInstance]:
        """Return the outdated instances that `part` reaches."""
        return [x for found in self._instances_under(part) if (x := self._if_outdated(*found))]

    def _decode(self, part: Any) -> Any:
        objects = self._decoder.objects
        count = len(objects)
        try:
            return self._decoder.value(part)
        except CannotResolve:
            while len(objects) > count:  # Forget this attempt's objects: some may be half made.
                objects.popitem()
            raise

    def _if_outdated(self, number: int, label: str) -> OutdatedInstance | None:
        """Describe that node's instance; or return None if it loads, or fails only by a field."""
        with suppress(CannotResolve):
            self._decode((number,))
            return None
        kind, class_part, *parts = self.nodes[number]
        cls = None
        with suppress(CannotResolve):
            cls = self._decode(class_part)
        try:
            items = [self._decode(part) for part in parts]
        except CannotResolve:
            return None
        if kind not in _TAGS_WITH_FIELDS:
            return OutdatedInstance(label, cls, items[0], kind)
        state = dict(zip(items[::2], items[1::2], strict=True))
        fields = {name: item for name, item in state.items() if not name.startswith((".", "__"))}
        is_whole = not (state.get("__pydantic_private__") or state.get("__pydantic_extra__"))
        return OutdatedInstance(label, cls, fields, kind, is_whole)

    def _instances_under(self, part: Any) -> Iterator[tuple[int, str]]:
        """Yield the node number and class label of each undecoded instance that `part` reaches.

        An instance comes after those that it holds, so its conversion is given converted fields.
        """
        nodes, objects = self.nodes, self._decoder.objects
        if type(part) is not tuple or part[0] in objects:
            return
        seen, stack = {part[0]}, [(part[0], child_nodes(nodes[part[0]]))]
        while stack:
            number, children = stack[-1]
            child = next((n for n in children if n not in seen and n not in objects), None)
            if child is not None:
                seen.add(child)
                stack.append((child, child_nodes(nodes[child])))
                continue
            stack.pop()
            match nodes[number]:
                case [kind, [int(cls)], *_] if kind in _TAGS_WITH_CLASS and nodes[cls][0] == "name":
                    yield number, nodes[cls][1]
