import collections
import dataclasses
import enum
import fractions
import functools
import ipaddress
import json
import operator
import pathlib
import random
import re
import sys
import types
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autograms_ctx import (
    Autogram,
    AutogramsError,
    MemoryObject,
    UnstorableError,
    autograms_function,
    reply,
    storable,
)
from tests.support.saved_json import reloaded, resealed
from tests.support.services import sized


@dataclasses.dataclass(eq=False)
class Box:
    content: object = None


class Pair(NamedTuple):
    left: object
    right: object


class Colour(enum.Enum):
    RED = 1


@storable
class Plain:
    def __init__(self):
        self.content = None


class Money:
    def __init__(self, parts):
        self.parts = list(parts)


storable(Money, dump=lambda money: money.parts, load=Money)

LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.uuids()),
    *(st.decimals(allow_nan=False), st.dates(), st.times(), st.timedeltas()),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.complex_numbers(allow_nan=False),
    st.sampled_from([Colour.RED, pathlib.Path("a/b"), range(3), len, Box, "\ud800"]),
)
MUTABLE = [
    list,
    dict,
    collections.deque,
    collections.Counter,
    collections.OrderedDict,
    Box,
    Plain,
    KeyError,
]


@st.composite
def graphs(draw):
    """Mutable objects first, then immutable ones made of anything, then edges in any direction."""
    shells = [cls() for cls in draw(st.lists(st.sampled_from(MUTABLE), min_size=1, max_size=8))]
    pool = shells + draw(st.lists(LEAVES, max_size=8))

    def pick():
        return pool[draw(st.integers(0, len(pool) - 1))]

    for make in draw(st.lists(st.sampled_from([tuple, Pair._make, frozenset, set]), max_size=5)):
        pool.append(make([pick(), pick()]) if make not in (set, frozenset) else make([Box(pick())]))
    for shell in shells * 2:
        if isinstance(shell, dict):
            shell[draw(st.integers() | st.text() | st.tuples(st.booleans()))] = pick()
        elif hasattr(shell, "append"):
            shell.append(pick())
        else:
            shell.content = pick()
    return pool


def outline(value, seen):
    """Equal for two graphs only if they have the same values, types and sharing."""
    if not isinstance(value, (*MUTABLE, tuple, set, frozenset)):
        return type(value), repr(value)
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = len(seen)
    if isinstance(value, Box | Plain | KeyError):
        return type(value), outline(value.content, seen)
    if isinstance(value, dict):
        return type(value), [(repr(key), outline(item, seen)) for key, item in value.items()]
    return type(value), [outline(item, seen) for item in value]


@settings(max_examples=sized(100, 400))
@given(graphs())
def test_object_graphs_come_back_the_same(graph):
    assert outline(reloaded(graph), {}) == outline(graph, {})


def test_a_registered_class():
    (loop := []).append(loop)
    first, second = reloaded([money := Money([loop, {"a": 1}]), money])
    assert (first is second, first.parts[0][0] is first.parts[0], first.parts[1]) == (
        True,
        True,
        {"a": 1},
    )
    money.parts.append(money)
    with pytest.raises(UnstorableError, match="leads back to itself"):
        reloaded(money)
    with pytest.raises(TypeError, match="both dump and load"):
        storable(Money, dump=vars)
    with pytest.raises(TypeError, match="dump and load"):
        storable(type("Text", (str,), {}))


CALLS = []


class Trap:
    def __new__(cls, *_):
        CALLS.append("new")

    @property
    def touched(self):
        CALLS.append("property")


def trap(*_):
    CALLS.append("function")


@autograms_function()
async def holds_much():
    kept = [Box({1: Pair(1, Colour.RED)}), Money([1]), KeyError(b"x"), [].append, Box().__eq__]
    kept += [form := types.SimpleNamespace(a=1), vars(form), dataclasses.fields(Box), int | None]
    kept += [functools.partial(max, 1), operator.itemgetter(1), operator.methodcaller("a", b=1)]
    kept += [re.match("a", "a"), fractions.Fraction(1, 2), ipaddress.ip_address(1), iter(Colour)]
    kept += [iter(collections.OrderedDict(a=1).items()), types.MappingProxyType({})]
    for item in enumerate(zip(map(str, {1: 2}), {3}, collections.deque("a"), strict=True)):
        await reply("?")
        return kept, item


@pytest.mark.asyncio
async def test_altered_json_imports_nothing_and_calls_nothing_that_it_names():
    bot, rng, errors = Autogram(holds_much), random.Random(0), 0
    text = (await bot.reply())[1].to_json()
    names = [["name", "", __name__, f".{name}"] for name in ("trap", "Trap")]
    names += [
        ["name", "", "this"],
        ["name", "", "antigravity", ".fly"],
        ["name", "", __name__, ".Trap", ".touched"],
    ]
    for _ in range(sized(300, 1500)):
        document = json.loads(text)
        nodes = document["values"]["nodes"]
        node = rng.choice(nodes)
        match rng.randrange(4):
            case 0:
                node[:] = rng.choice(names)
            case 1:
                node[0] = rng.choice(nodes)[0]
            case 2:
                node[rng.randrange(len(node))] = rng.choice([None, -1, "", {}, [rng.randrange(99)]])
            case 3:
                del node[rng.randrange(len(node))]
        try:
            memory = MemoryObject.from_json(resealed(document))
            assert (await bot.apply("x", memory)).finished
        except AutogramsError:
            errors += 1
    assert errors > sized(140, 700)
    assert (CALLS, sys.modules.keys() & {"this", "antigravity"}) == ([], set())
