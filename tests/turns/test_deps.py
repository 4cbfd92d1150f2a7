"""`get_deps` gives this turn's deps, or says what is wrong with them."""

import gc
import weakref
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NotRequired, Protocol, TypedDict, TypeVar, runtime_checkable
from unittest.mock import Mock

import pytest

from autograms_ctx import Autogram, TurnError, autograms_function, get_deps, reply, use_memory

pytestmark = pytest.mark.asyncio

T_co = TypeVar("T_co", covariant=True)


@dataclass
class Shop:
    password: str

    def stock(self):
        return 1


class FakeShop(Shop):
    pass


class HasStock(Protocol[T_co]):
    password: str

    def stock(self) -> T_co: ...


@runtime_checkable
class Stocked(Protocol):
    def stock(self): ...


class Keys(TypedDict):
    token: str
    region: NotRequired[str]


async def got(cls, deps):
    return (await Autogram(lambda: [get_deps(cls)]).apply(deps=deps)).func_return[0]


FITTING = {
    "the class": (Shop, Shop("secret")),
    "a subclass": (Shop, FakeShop("secret")),
    "a mock with a spec": (Shop, Mock(spec=Shop)),
    "a protocol": (HasStock, SimpleNamespace(password="", stock=int)),
    "a generic protocol": (HasStock[int], Shop("secret")),
    "a mock for a runtime protocol": (Stocked, Mock()),
    "a generic class, and false deps": (dict[str, int], {}),
    "a typed dict": (Keys, {"token": "secret"}),
}


@pytest.mark.parametrize("case", FITTING)
async def test_deps_that_fit_are_returned(case):
    cls, deps = FITTING[case]
    assert await got(cls, deps) is deps


@pytest.mark.parametrize(
    ("cls", "deps", "words"),
    [
        (Shop, None, r"get_deps\(Shop\) found no deps.*deps=\.\.\."),
        (Shop, {"password": "secret"}, r"of the class dict\. Pass a Shop.*Mock\(spec=Shop\)"),
        (HasStock, SimpleNamespace(password="secret"), r"SimpleNamespace, which lack stock\."),
        (Keys, {"region": "secret"}, r"dict, which lack token\."),
    ],
)
async def test_deps_that_do_not_fit_are_refused_without_showing_them(cls, deps, words):
    with pytest.raises(TurnError, match=words) as caught:
        await got(cls, deps)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("wrong", ["Shop", Shop(""), Shop | None])
async def test_the_argument_is_one_class(wrong):
    with pytest.raises(TypeError, match="takes one class"):
        await got(wrong, Shop(""))


async def test_there_are_no_deps_outside_a_turn():
    with use_memory(), pytest.raises(TurnError, match=r"get_deps\(\) works only"):
        get_deps(Shop)


@autograms_function()
async def holding():
    shop = get_deps(Shop)
    copied = shop.password
    await reply("?")
    return f"{copied} {shop.password} {get_deps(Shop).password}"


async def test_deps_that_are_held_across_a_pause_are_the_next_turns():
    bot = Autogram(holding)
    _, memory = await bot.reply(deps=Shop("first"))
    assert (await bot.reply("go", memory, deps=Shop("second")))[0] == "first second second"


async def test_a_turns_deps_do_not_wait_for_the_collector():
    class Client:
        pass

    @autograms_function()
    async def root():
        while True:
            await reply("?")

    bot, references = Autogram(root), []
    gc.disable()
    try:
        for _ in range(2):
            references.append(weakref.ref(deps := Client()))
            await bot.reply("hi", conversation_id="a", deps=deps)
            del deps
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
