"""Decoding that can fail and be tried again, with instances of changed classes made anew."""

import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..errors import CannotResolve
from ..values import Decoder, Node, references

_WITH_FIELDS = ("instance", "namedtuple")
_OF_A_CLASS = (*_WITH_FIELDS, "enum", "custom")


class ConversionError(CannotResolve):
    """A function that was given to `convert` has raised. That exception is the cause."""


class Unfit(NamedTuple):
    """A stored instance that its class no longer takes."""

    label: str  # Of the class.
    cls: type | None  # None if it is gone.
    old: Any  # What a conversion would be given.
    kind: str  # The tag of its node.
    is_whole: bool = True  # Whether `old` has all its data. A model may have private or extra.

    def members(self) -> list[Any]:
        """The names of an enum's member, or of each flag in a combination."""
        names = self.old.split("|") if isinstance(self.old, str) else [self.old]
        return [int(name) if str(name).isdecimal() else name for name in names]

    def converted(self, make: Callable[[Any], Any]) -> object:
        """Flags are converted one by one, and only those that their class has lost."""
        if self.kind != "enum":
            return make(self.old)
        kept = getattr(self.cls, "__members__", {})
        members = [kept[name] if name in kept else make(name) for name in self.members()]
        return functools.reduce(operator.or_, members)


class Conversions:
    """Reads values for all calls of one stack, so that what they share stays shared."""

    def __init__(self, nodes: list[Node], decoder: Decoder) -> None:
        self._nodes, self._decoder, self.names = nodes, decoder, decoder.names
        self.makers: dict[str, Callable[[Any], object]] = {}  # By the class's stored name.

    def value(self, part: Any) -> Any:
        if type(part) is not tuple:
            return part
        if self.makers:
            self.convert_under(part)
        return self._decode(part)

    def convert_under(self, part: Any) -> None:
        for number, label in self._instances_under(part):
            make = self.makers.get(name := label.partition(":")[2])
            if make and (unfit := self._unfit(number, label)):
                try:
                    self._decoder.objects[number] = unfit.converted(make)
                except Exception as error:
                    raise ConversionError(f"the conversion of {name} raised {error!r}") from error

    def unfit_under(self, part: Any) -> list[Unfit]:
        """Those that are at fault themselves, and not by something that they hold."""
        return [x for found in self._instances_under(part) if (x := self._unfit(*found))]

    def _decode(self, part: Any) -> Any:
        objects = self._decoder.objects
        known = len(objects)
        try:
            return self._decoder.value(part)
        except CannotResolve:
            while len(objects) > known:  # Some may be half made.
                objects.popitem()
            raise

    def _unfit(self, number: int, label: str) -> Unfit | None:
        with suppress(CannotResolve):
            self._decode((number,))
            return None
        kind, its_class, *parts = self._nodes[number]
        cls = None
        with suppress(CannotResolve):
            cls = self._decode(its_class)
        try:
            items = [self._decode(part) for part in parts]
        except CannotResolve:
            return None
        if kind not in _WITH_FIELDS:
            return Unfit(label, cls, items[0], kind)
        state = dict(zip(items[::2], items[1::2], strict=True))
        fields = {name: item for name, item in state.items() if not name.startswith((".", "__"))}
        is_whole = not (state.get("__pydantic_private__") or state.get("__pydantic_extra__"))
        return Unfit(label, cls, fields, kind, is_whole)

    def _instances_under(self, part: Any) -> Iterator[tuple[int, str]]:
        """Those that are not yet decoded, each after what it holds, with its class's label."""
        nodes, objects = self._nodes, self._decoder.objects
        if type(part) is not tuple or part[0] in objects:
            return
        seen, stack = {part[0]}, [(part[0], references(nodes[part[0]]))]
        while stack:
            number, children = stack[-1]
            child = next((n for n in children if n not in seen and n not in objects), None)
            if child is not None:
                seen.add(child)
                stack.append((child, references(nodes[child])))
                continue
            stack.pop()
            match nodes[number]:
                case [kind, [int(cls)], *_] if kind in _OF_A_CLASS and nodes[cls][0] == "name":
                    yield number, nodes[cls][1]
