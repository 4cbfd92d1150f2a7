"""Every kind of value, the paths to shared data, and the blocks that a pause may stand in."""

import collections
import contextlib
import dataclasses
import enum
import fractions
import functools
import ipaddress
import operator
import re
import types
import typing
import warnings

import pydantic
import pydantic_core

from autograms_ctx import (
    ModelError,
    ToolError,
    Usage,
    autograms_function,
    get_deps,
    reply,
    user_globals,
)
from tests.formats.v1.programs import values as v1
from tests.formats.v1.sample import seen

from ..chat import message, opening
from ..sample import Services, did, sample


def once(name, returns, **options):
    """A sample that is paused at "Ready?", and ends on "go"."""
    return sample(name, [opening("Ready?")], [message("go", "")], returns, **options)


class Size(enum.StrEnum):
    BIG = "big"


class Level(enum.IntEnum):
    HIGH = 3


class Mode(enum.IntFlag):
    READ = 4
    WRITE = 2


@dataclasses.dataclass
class Line:
    item: str
    count: int | None = 1


Item = typing.TypeVar("Item")


class Page(pydantic.BaseModel, typing.Generic[Item]):
    items: list[Item]
    size: Size = Size.BIG


def data():
    addresses = ["10.0.0.1", "::1"]
    return {
        "whole floats": [20.0, 1e22],
        "enums": [Size.BIG, Level.HIGH, v1.Right.WRITE, v1.Right(0), Mode(6), Mode(12)],
        "instances": [Line("tea", 2), Page[Line](items=[Line("jam")])],
        "fraction": fractions.Fraction(1, 3),
        "addresses": [ipaddress.ip_address(text) for text in addresses],
        "networks": [ipaddress.ip_network(text) for text in addresses],
        "interfaces": [ipaddress.ip_interface(text) for text in addresses],
        "pattern": re.compile("a+", re.IGNORECASE),
        "namespace": types.SimpleNamespace(a=[1]),
        "proxy": types.MappingProxyType({"a": 1}),
        "hints": [int | None, typing.Literal["a", 1]],
        "pydantic": [pydantic.ByteSize(1024), pydantic_core.MultiHostUrl("db://a:1,b:2/c")],
        "usage": [Usage(3, 4), Usage(3, 4, cached_tokens=2)],
    }


@once("values-by_value", [[v1.data(), data()]] * 2)
@autograms_function()
async def by_value():
    local, user_globals["data"] = [v1.data(), data()], [v1.data(), data()]
    seen(await reply("Ready?", data=[v1.data(), data()]))
    return [local, user_globals["data"]]


@once(
    "values-iterators",
    [v1.REST, {"cursor": ["b"], "views": [["a", "b"], [1, 2], [("a", 1), ("b", 2)]]}],
)
@autograms_function()
async def iterators():
    cursors, ordered = v1.cursors(), collections.OrderedDict(a=1, b=2)
    cursor, views = iter(ordered), [ordered.keys(), ordered.values(), ordered.items()]
    next(cursor)
    seen(await reply("Ready?"))
    return [v1.rest(cursors), {"cursor": list(cursor), "views": list(map(list, views))}]


@once("values-callables", ["12", 5, 2, "tea", ["a", "b"], 500, ["go"], "count"])
@autograms_function()
async def callables():
    match, binary = re.search(r"\d+", "no. 12"), functools.partial(int, base=2)
    second, item = operator.itemgetter(1), operator.attrgetter("item")
    split, times, notes = operator.methodcaller("split", sep="-"), v1.Price(250).times, []
    append, field = notes.append, dataclasses.fields(Line)[1]
    append(seen(await reply("Ready?")))
    used = [match[0], binary("101"), second([1, 2]), item(Line("tea")), split("a-b"), times(2)]
    return [*used, notes, field.name]


@once("values-attributes", ["till", "go", False, 2, {"items"}])
@autograms_function()
async def attributes():
    counter, line, unset = collections.Counter("a"), Line("tea"), object.__new__(Line)
    counter.owner, namespace, page = "till", vars(line), Page[int](items=[2])
    namespace["item"] = seen(await reply("Ready?"))
    return [counter.owner, line.item, hasattr(unset, "item"), *page.items, page.model_fields_set]


class Login(pydantic.BaseModel):
    user: str
    password: pydantic.SecretStr


@once("values-secret", ["guest", "not-a-real-password"])
@autograms_function()
async def secret():
    login = Login(user="guest", password="not-a-real-password")
    seen(await reply("Ready?"))
    return [login.user, login.password.get_secret_value()]


@once("values-card_number", ["0002"])
@autograms_function()
async def card_number():
    with warnings.catch_warnings(action="ignore"):  # pydantic has deprecated this class.
        card = pydantic.PaymentCardNumber("4000000000000002")
    seen(await reply("Ready?"))
    return [card.last4]


@once("values-lambdas", [13, 2, ["go"]])
@autograms_function()
async def lambdas():
    rate, notes = 3, []
    prices = {"tea": lambda count, extra=1: rate * count + extra}

    def note(text, *, times=2):
        notes.append(text)
        return times

    answer = seen(await reply("Ready?"))
    return [prices["tea"](4), note(answer), notes]


class Declined(Exception):
    def __init__(self, code):
        super().__init__(f"Declined with {code}.")
        self.code = code


def errors():
    return [Declined(51), ToolError("No."), ModelError("Cut off.", "cut_off", "Once upon")]


@once("values-exceptions", [errors(), [("items", 0)]])
@autograms_function()
async def exceptions():
    kept = errors()
    try:
        Page[int](items=["x"])
    except pydantic.ValidationError as error:
        seen(await reply("Ready?"))
        return [kept, [line["loc"] for line in error.errors()]]


@once("blocks-finally", ["go"], effects=["go", "freed 12A"])
@autograms_function()
async def cleanup():
    seat = did("12A")
    try:
        return [did(seen(await reply("Ready?")))]
    finally:
        did(f"freed {seat}")


@once("blocks-except_and_suppress", ["suppressed"], effects=["go 51", "cleaned"])
@autograms_function()
async def reraises():
    with contextlib.suppress(Declined):
        try:
            raise Declined(51)
        except Declined as error:
            did(f"{seen(await reply('Ready?'))} {error.code}")
            raise
        finally:
            did("cleaned")
    return ["suppressed"]


# Each program leaves these as it found them.
USERS = {"guest": {"notes": [], "visits": [0]}}
LEDGER = []
STANDARD = v1.Price(100)
CORNERS = ((0, 0), (1, 1))


@once("shared-name", [True, True])
@autograms_function()
async def by_name():
    ledger, users = LEDGER, USERS
    seen(await reply("Ready?"))
    return [ledger is LEDGER, users is USERS]


@once("shared-constant", [True, True])
@autograms_function()
async def constants():
    price, corners = STANDARD, CORNERS
    seen(await reply("Ready?"))
    return [price is STANDARD, corners is CORNERS]


@once("shared-through_keys", ["go"])
@autograms_function()
async def through_keys():
    USERS["guest"]["notes"].append(seen(await reply("Ready?")))
    return [USERS["guest"]["notes"].pop()]


@once("shared-augmented", [2])
@autograms_function()
async def augmented():
    USERS["guest"]["visits"][0] += len(seen(await reply("Ready?")))
    visits, USERS["guest"]["visits"][0] = USERS["guest"]["visits"][0], 0
    return [visits]


@dataclasses.dataclass
class Table:
    number: int
    orders: list

    @autograms_function()
    async def serve(self):
        answer = seen(await reply("Ready?"))
        self.orders.append(answer)


FLOOR = types.SimpleNamespace(tables=[Table(1, []), Table(2, [])])


@once("shared-self_in_a_list", ["go"])
@autograms_function()
async def self_in_a_list():
    await FLOOR.tables[1].serve()
    return [FLOOR.tables[1].orders.pop()]


def describe(table, answer):
    return [table.number, answer]


@once("shared-either", [2, "go"])
@autograms_function()
async def as_an_argument():
    return describe(FLOOR.tables[1], seen(await reply("Ready?")))


@once("shared-deps", [True, True, ["row"], "Open 9 to 5."])
@autograms_function()
async def from_deps():
    services = get_deps(Services)
    client, rows, hours = services.client, services.rows, services.opening_hours
    seen(await reply("Ready?"))
    now = get_deps(Services)
    return [services is now, client is now.client, list(rows), hours()]
