"""Validating a call of a `Tool`, and running it."""

import contextvars
import dataclasses
import datetime
import functools
import inspect
import math
import threading
from typing import Annotated, Literal

import anyio
import pytest
from pydantic import AfterValidator, BaseModel, Field

from autograms_ctx import ToolError, autograms_function, tool, use_memory

pytestmark = pytest.mark.anyio


class Address(BaseModel):
    city: str


@dataclasses.dataclass
class Line:
    count: int


async def call(made, **arguments):
    return await made.run(made.validate(arguments))


def allow(call):
    return True


def test_arguments_become_python_values_and_defaults_are_filled_in():
    def ship(
        to: Address, lines: list[Line], day: datetime.date, size: tuple[int, int] = (1, 2)
    ): ...

    given = {"to": {"city": "Oslo"}, "lines": [{"count": "2"}], "day": "2030-01-31"}
    assert tool(ship).validate(given) == {
        "to": Address(city="Oslo"),
        "lines": [Line(2)],
        "day": datetime.date(2030, 1, 31),
        "size": (1, 2),
    }


def test_every_bad_field_is_named():
    def ship(to: Address, count: Annotated[int, Field(gt=0)], note: str): ...

    with pytest.raises(ToolError) as caught:
        tool(ship).validate({"to": {"city": 1}, "count": 0, "colour": "red"})
    for words in ("to.city: ", "count: ", "note: Field required", "colour: Extra"):
        assert words in str(caught.value)


@pytest.mark.parametrize(
    "amount", [math.nan, "NaN", "inf", pytest.param(object(), id="object"), "\ud800"], ids=ascii
)
def test_what_is_not_a_json_number_is_invalid(amount):
    def pay(amount: float): ...

    with pytest.raises(ToolError, match="Invalid arguments"):
        tool(pay).validate({"amount": amount})


async def test_any_name_and_any_kind_of_parameter():
    def odd(json: int, /, model_config: str, _copy: int = 3, *, schema: int, self: int):
        return json, model_config, _copy, schema, self

    made = tool(odd)
    values = made.validate({"json": 1, "model_config": "2", "schema": 4, "self": 5})
    assert await made.run(values) == made(1, "2", schema=4, self=5) == (1, "2", 3, 4, 5)


@pytest.mark.parametrize("parameters", [None, {"type": "object"}])
def test_a_model_cannot_replace_what_a_partial_has_set(parameters):
    def orders(user: int): ...

    with pytest.raises(ToolError, match="user: Extra"):
        tool(functools.partial(orders, user=7), parameters=parameters).validate({"user": 8})


async def test_an_explicit_schema_passes_arguments_on_as_they_came():
    made = tool(lambda **given: given, name="raw", parameters={"required": ["a-b"]})
    assert await call(made, **{"a-b": "1", "more": [2]}) == {"a-b": "1", "more": [2]}
    with pytest.raises(ToolError, match="a-b: Field required"):
        made.validate({})


class Shop:
    name = "corner"

    @tool(approve=allow)
    async def method(self, word: str):
        return self.name, word

    @tool(approve=allow)
    @classmethod
    def of_class(cls, word: str):
        return cls.name, word

    @tool(approve=allow)
    @staticmethod
    def static(word: str):
        return "corner", word

    bound_elsewhere = tool(
        functools.partial(lambda a, word: (a, word), name), name="x", approve=allow
    )


@pytest.mark.parametrize("name", ["method", "of_class", "static", "bound_elsewhere"])
async def test_a_tool_in_a_class(name):
    made = tool(getattr(Shop(), name))
    assert (await call(made, word="tea"), made.approve) == (("corner", "tea"), allow)


async def test_a_tool_can_be_called_like_its_function():
    assert await Shop().method("tea") == await Shop.method(Shop(), "tea") == ("corner", "tea")
    assert list(inspect.signature(Shop().method).parameters) == ["word"]


async def test_an_object_that_can_be_called():
    class Search:
        async def __call__(self, word: str):
            return word.upper()

    assert await call(tool(Search(), name="search"), word="tea") == "TEA"


@pytest.mark.parametrize("again", [tool, lambda made: tool(functools.partial(made, 1))])
def test_a_tool_made_from_a_tool_keeps_its_settings(again):
    made = again(tool(lambda a, b: a, name="pay", approve=allow))
    assert (made.spec.name, made.approve, made.checkpoint) == ("pay", allow, True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, False),
        ({"approve": allow}, True),
        ({"checkpoint": True}, True),
        ({"approve": allow, "checkpoint": False}, False),
    ],
)
def test_an_approval_implies_a_checkpoint(options, expected):
    assert tool(lambda: 1, name="one", **options).checkpoint is expected


async def test_a_tool_that_can_pause_runs_as_its_own_coroutine():
    @autograms_function()
    async def ask(word: str):
        return word

    made = tool(ask)
    with use_memory():
        running = made.run({"word": "tea"})
        assert (made.can_pause, running.cr_code, await running) == (True, ask.__code__, "tea")


def test_other_tools_cannot_pause():
    assert not Shop().method.can_pause
    assert not tool(autograms_function(lambda: 1), name="one").can_pause


async def test_a_plain_function_runs_in_a_thread_with_the_callers_context():
    (variable := contextvars.ContextVar("variable")).set("set")
    made = tool(lambda: (variable.get(), threading.get_ident()), name="look")
    value, thread = await call(made)
    assert value == "set" and thread != threading.get_ident()


async def test_a_plain_function_that_blocks_does_not_hold_up_a_cancellation():
    release = threading.Event()
    with anyio.move_on_after(0.05) as scope:
        await call(tool(lambda: release.wait(60), name="block"))
    release.set()
    assert scope.cancelled_caught


async def test_a_lambda_may_return_a_coroutine():
    assert await call(tool(lambda: Shop().method("tea"), name="tea")) == ("corner", "tea")


def renamed(total: int): ...
def added(amount: int, reason: str): ...
def added_field(amount: int, reason: str = Field(min_length=1)): ...
def retyped(amount: str | None): ...
def narrowed(amount: Literal[1, 2]): ...


@pytest.mark.parametrize("edited", [renamed, added, added_field, retyped, narrowed])
def test_values_that_no_longer_fit_are_refused_before_anything_starts(edited):
    with pytest.raises(ToolError, match="has changed"):
        tool(edited).run({"amount": 5})


async def test_a_new_parameter_takes_its_default():
    def pay(amount: float, note: str = "", tags: list[str] = Field(default_factory=list)):  # noqa: B008
        return amount, note, tags

    assert await tool(pay).run({"amount": 5}) == (5, "", [])


async def test_values_are_not_validated_a_second_time():
    def pay(amount: Annotated[int, AfterValidator(lambda n: f"${n}")], to: str = None):  # noqa: RUF013
        return amount, to

    assert await call(tool(pay), amount=5) == ("$5", None)
