"""Every kind of value, in a local, in `user_globals` and in a question's data."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import itertools
import pathlib
import typing
import uuid
import zoneinfo

import pydantic

from autograms_ctx import autograms_function, reply, storable, user_globals

from ..sample import seen, story


class Colour(enum.Enum):
    RED = 1


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Point(typing.NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True, slots=True)
class Price:
    cents: int

    def times(self, number):
        return self.cents * number


@storable
class Note:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == other.text

    def __repr__(self):
        return f"Note({self.text!r})"


@storable(dump=lambda tag: [tag.text], load=lambda dumped: Tag(*dumped))
class Tag(Note):
    pass


class Link(pydantic.BaseModel):
    url: pydantic.AnyUrl
    when: dt.datetime


def chained():
    error = ValueError("outer", 1)
    error.__cause__, error.__context__ = KeyError("cause"), OSError(2, "context")
    error.add_note("noted")
    return error


def data():
    lisbon, east = zoneinfo.ZoneInfo("Europe/Lisbon"), dt.timezone(dt.timedelta(hours=2), "East")
    return {
        "json": [None, True, -1, 1.5, -0.0, "é\0\u2028😀", "\ud83d\ude00", "\ud83d|"],
        "numbers": [2**53, -(10**30), float("nan"), float("-inf"), 1 - 2j, decimal.Decimal("1.10")],
        "bytes": [b"\0\xff", bytearray(b"ab")],
        "containers": [(1, (2,)), {3}, frozenset({4}), {(5,): 6, None: 7}],
        "counter": collections.Counter("abb"),
        "ordereddict": collections.OrderedDict(b=1, a=2),
        "defaultdict": collections.defaultdict(list, a=[1]),
        "deque": collections.deque("abc", 2),
        "syntax": [range(1, 9, 2), slice(1, None, -1), ..., dict[str, list[int]]],
        "uuid": uuid.UUID(int=7),
        "paths": [pathlib.Path("a/b"), pathlib.PurePosixPath("c"), pathlib.PureWindowsPath("D:/e")],
        "date": dt.date(2030, 1, 31),
        "time": dt.time(1, 2, 3, 4, east, fold=1),
        "datetimes": [dt.datetime(2030, 10, 27, 1, 30, tzinfo=lisbon, fold=1), dt.datetime.min],
        "timedelta": dt.timedelta(-1, 2, 3),
        "utc": dt.UTC,
        "enums": [Colour.RED, Right.READ | Right.WRITE],
        "instances": [Point(1, 2), Price(250), Note("attributes"), Tag("dumped"), chained()],
        "pydantic": Link(url="https://example.com/a", when="2030-01-31T12:00:00+01:00"),
        "code": [len, str.upper, int, Price, data, decimal],
    }


@story(("Data?", "ok"), returns=(data(), data()))
@autograms_function()
async def by_value():
    local, user_globals["data"] = data(), data()
    seen(await reply("Data?", data=data()))
    return local, user_globals["data"]


def cursors():
    """Iterators that have each given one item, and views."""
    letters = {"a": 1, "b": 2, "c": 3}
    started = {
        "list": iter([1, 2, 3]),
        "reversed": reversed((1, 2, 3)),
        "str": iter("aéc"),
        "bytes": iter(b"abc"),
        "range": iter(range(0, 9, 3)),
        "spent": iter([1]),
        "dict": iter(letters),
        "dict values": iter(letters.values()),
        "dict items": iter(letters.items()),
        "reversed dict": reversed(letters),
        "reversed values": reversed(letters.values()),
        "reversed items": reversed(letters.items()),
        "set": iter({1, 2, 3}),
        "deque": iter(collections.deque("abc")),
        "reversed deque": reversed(collections.deque("abc")),
        "enumerate": enumerate("abc", 5),
        "zip": zip("abc", [1, 2, 3], strict=True),
        "map": map(str.upper, "abc"),
        "filter": filter(None, [1, 0, 2]),
        "count": itertools.count(10, 5),
    }
    for cursor in started.values():
        next(cursor)
    return started | {"keys": letters.keys(), "values": letters.values(), "items": letters.items()}


def rest(iterables):
    return {name: list(itertools.islice(items, 4)) for name, items in iterables.items()}


REST = {
    "list": [2, 3],
    "reversed": [2, 1],
    "str": ["é", "c"],
    "bytes": [98, 99],
    "range": [3, 6],
    "spent": [],
    "dict": ["b", "c"],
    "dict values": [2, 3],
    "dict items": [("b", 2), ("c", 3)],
    "reversed dict": ["b", "a"],
    "reversed values": [2, 1],
    "reversed items": [("b", 2), ("a", 1)],
    "set": [2, 3],
    "deque": ["b", "c"],
    "reversed deque": ["b", "a"],
    "enumerate": [(6, "b"), (7, "c")],
    "zip": [("b", 2), ("c", 3)],
    "map": ["B", "C"],
    "filter": [2],
    "count": [15, 20, 25, 30],
    "keys": ["a", "b", "c"],
    "values": [1, 2, 3],
    "items": [("a", 1), ("b", 2), ("c", 3)],
}


@story(("Cursors?", "ok"), returns=(REST, REST))
@autograms_function()
async def iterators():
    local, user_globals["cursors"] = cursors(), cursors()
    seen(await reply("Cursors?"))
    return rest(local), rest(user_globals["cursors"])


@story(("How many?", "3"), returns=(750, 750, [3, 4], {"k": None}, 2))
@autograms_function()
async def bound():
    numbers = []
    times, append, fromkeys, size = Price(250).times, numbers.append, dict.fromkeys, numbers.__len__
    user_globals.update(times=Price(250).times, append=numbers.append)
    number = int(seen(await reply("How many?")))
    append(number)
    user_globals["append"](number + 1)
    return times(number), user_globals["times"](number), numbers, fromkeys("k"), size()


@story(("Shared?", "tea"), returns=(True, True, ["tea"], False))
@autograms_function()
async def graph():
    basket, ring = [], []
    ring.append((ring, basket))
    user_globals["basket"] = basket
    if basket:
        unset = None
    basket.append(seen(await reply("Shared?")))
    try:
        was_set = unset is None
    except UnboundLocalError:
        was_set = False
    return ring[0][0] is ring, ring[0][1] is basket, user_globals["basket"], was_set
