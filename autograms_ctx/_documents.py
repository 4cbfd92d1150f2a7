"""Checks on stored JSON, for the code that reads it.

Data of the wrong shape is damaged, which is a `ValueError`. Data of a good shape that has
something unknown in it comes from a later release, which is `NotKnown`. Neither is ever skipped.
"""

from typing import Any, TypeVar

from ._arguments import describe

T = TypeVar("T")


class NotKnown(Exception):
    """The message names what the data has, as in "the key 'x'"."""


def typed(value: object, cls: type[T]) -> T:
    if type(value) is not cls:
        raise ValueError(f"{describe(value)} stands where a {cls.__name__} belongs")
    return value


def each(values: object, cls: type[T]) -> tuple[T, ...]:
    return tuple(typed(value, cls) for value in typed(values, list))


def keyed(document: object, *required: str, **optional: object) -> list[Any]:
    """The values of an object that has no other keys. An optional one comes with its default."""
    found = typed(document, dict)
    for key in found:
        if key not in required and key not in optional:
            raise NotKnown(f"the key {key!r:.40}")
    return [found[key] for key in required] + [found.get(*item) for item in optional.items()]


def listed(row: object, *classes: type) -> list[Any]:
    """The items of a list that has exactly one of each class."""
    if len(items := typed(row, list)) > len(classes):
        raise NotKnown(f"the extra field {items[len(classes)]!r:.40}")
    return [typed(item, cls) for item, cls in zip(items, classes, strict=True)]
