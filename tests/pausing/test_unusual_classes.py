"""Instances of classes that bend Python's rules come back as they were."""

import dataclasses
import types

import pytest

from autograms_ctx import MemoryObject, storable
from tests.support.saved_json import reloaded


class EqualByName(type):
    def __eq__(cls, other):
        return isinstance(other, EqualByName) and cls.__name__ == other.__name__

    def __hash__(cls):
        return hash(cls.__name__)


class Orders:
    @dataclasses.dataclass
    class Row(metaclass=EqualByName):
        id: int


class Refunds:
    @dataclasses.dataclass
    class Row(metaclass=EqualByName):
        id: int


def test_equal_classes_are_not_taken_for_each_other():
    order, refund = reloaded([Orders.Row(1), Refunds.Row(2)])
    assert type(order) is Orders.Row
    assert type(refund) is Refunds.Row


class WithDict:
    pass


@storable
class ReadOnlyDict(WithDict):
    __slots__ = ("id",)

    @property
    def __dict__(self):
        return types.MappingProxyType({"id": self.id})


@storable
class PairsForDict:
    __slots__ = ("id",)

    @property
    def __dict__(self):
        return [("id", self.id)]


@pytest.mark.parametrize("cls", [ReadOnlyDict, PairsForDict])
def test_a_class_may_show_its_slots_as_a_dict(cls):
    value = cls()
    value.id = 7
    assert reloaded(value).id == 7


@storable
class Pen:
    __slots__ = ("colour",)


Pen.color = Pen.colour


def test_a_slot_may_get_another_name_after_its_class_is_registered():
    memory = MemoryObject()
    pen = memory.user_globals["pen"] = Pen()
    pen.colour = "red"
    assert '"color","red"' in memory.to_json()  # As the last release stores it.
    assert reloaded(pen).color == "red"
