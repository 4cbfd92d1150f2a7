"""Instances of classes that bend Python's rules come back as they were."""

import dataclasses
import threading
import types

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    PauseError,
    autograms_function,
    get_turn,
    reply,
    storable,
)
from autograms_ctx.testing import simulate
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


# Objects whose class has no name in `__module__`, as Cython's functions and many proxies have.


class Proxy:
    @property
    def __module__(self):
        return "elsewhere"

    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self):
        return "called"


PROXY = Proxy()


@autograms_function()
async def from_a_global():
    held = PROXY
    await reply("Ready?")
    return held()


@autograms_function()
async def from_deps():
    held = get_turn().deps
    await reply("Ready?")
    return held()


@autograms_function()
async def from_nowhere():
    held = Proxy()
    await reply("Ready?")
    return held()


@pytest.mark.parametrize("root", [from_a_global, from_deps])
@pytest.mark.anyio
async def test_one_is_held_across_a_pause(root):
    _, memory = await Autogram(root).reply(deps=Proxy())
    memory = MemoryObject.from_json(memory.to_json())
    assert (await Autogram(root).reply("yes", memory, deps=Proxy()))[0] == "called"


@pytest.mark.anyio
async def test_one_that_has_no_name_is_refused_like_any_other_object():
    with pytest.raises(PauseError, match="held"):
        await Autogram(from_nowhere).reply()


@pytest.mark.anyio
async def test_a_program_that_reaches_one_can_be_simulated():
    simulation = await simulate(Autogram(from_a_global), conversations=2, turn_seconds=60)
    assert (simulation.findings, simulation.unreached) == ([], [])
