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


def keyed(document: object, *keys: str) -> list[Any]:
    """The values of an object that has exactly those keys."""
    found = typed(document, dict)
    for key in found:
        if key not in keys:
            raise NotKnown(f"the key {key!r:.40}")
    return [found[key] for key in keys]
