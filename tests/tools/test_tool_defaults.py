"""A default that the source does not spell out may be a secret, and only the tool gets it."""

import dataclasses
import enum
import functools
import json
import os
import threading
from typing import Annotated, NamedTuple

import pytest
from pydantic import BaseModel, Field, SecretStr

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ToolCall,
    autograms_function,
    generate_object,
    reply,
    say_instruction,
    tool,
)
from autograms_ctx.testing import ScriptedModel

pytestmark = pytest.mark.asyncio

KEY, LOCK = "hunter2", threading.Lock()


class Unit(enum.Enum):
    KM = "km"


class Query(BaseModel):
    api_key: str = KEY
    size: int = Field(default=10)


class Inherits(Query):
    page: int = 1


@dataclasses.dataclass
class Options:
    api_key: str = dataclasses.field(default=KEY)
    size: int = 10


class Pair(NamedTuple):
    api_key: str = KEY
    size: int = 10


def passed_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def plain(api_key: str = KEY):
    return api_key


def keyword(*, api_key=os.environ.get("NO_SUCH_VARIABLE", KEY)):  # noqa: B008
    return api_key


def positional(api_key: str = KEY, /):
    return api_key


def field(api_key: str = Field(KEY, description="A key.")):
    return api_key


def annotated(api_key: Annotated[str, Field(default=KEY)]):
    return api_key


def aliased(api_key: str = Field(KEY, alias="apiKey")):
    return api_key


def factory(api_key: str = Field(default_factory=lambda: KEY)):
    return api_key


def validated(api_key: SecretStr = Field(KEY, validate_default=True)):  # noqa: B008
    return api_key.get_secret_value()


def in_a_dict(headers: dict[str, str] = {"key": KEY}):  # noqa: B006
    return headers["key"]


def uncopyable(lock=LOCK):
    return KEY if lock is LOCK else "a copy"


@passed_on
def decorated(api_key: str = KEY):
    return api_key


TOOLS = [
    *(plain, keyword, positional, field, annotated, aliased, factory),
    *(validated, in_a_dict, uncopyable, decorated),
]


@autograms_function()
async def ask(call):
    return await reply(f"Allow {call.arguments}?") == "yes"


@pytest.mark.parametrize("function", TOOLS)
async def test_the_tool_alone_gets_its_default(function):
    @autograms_function()
    async def main():
        await say_instruction("Help.", tools=[tool(function, approve=ask)])

    model = ScriptedModel([ToolCall(function.__name__), "Done."])
    bot = Autogram(main, model=model)
    _, memory = await bot.reply("hi")
    stored = memory.to_json()
    assert KEY not in repr(model.requests) + stored
    await bot.reply("yes", MemoryObject.from_json(stored))
    assert model.requests[1].tool_results[0].text == KEY


@pytest.mark.parametrize(("function", "key"), [(plain, "api_key"), (aliased, "apiKey")])
async def test_a_value_that_the_model_gives_is_kept(function, key):
    assert tool(function).validate({key: "mine"}) == {"api_key": "mine"}


async def test_literals_and_members_of_an_enum_are_still_shown():
    def find(size: int = -1, tags: list[str] = ["a"], unit: Unit = Unit.KM, key=KEY): ...  # noqa: B006

    properties = tool(find).spec.parameters["properties"]
    defaults = {name: part["default"] for name, part in properties.items() if "default" in part}
    assert defaults == {"size": -1, "tags": ["a"], "unit": "km"}
    assert tool(find).validate({}) == {"size": -1, "tags": ["a"], "unit": Unit.KM}


@pytest.mark.parametrize("cls", [Query, Inherits, Options, Pair])
async def test_the_fields_of_a_parameter_follow_the_same_rule(cls):
    def find(query: list[cls], other: cls = cls()): ...  # noqa: B008

    schema = json.dumps(tool(find).spec.parameters)
    assert (KEY in schema, '"default": 10' in schema) == (False, True)


async def test_the_fields_of_a_generated_object_follow_the_same_rule():
    model = ScriptedModel(["{}"])
    result = await Autogram(lambda: generate_object("Go.", Query), model=model).apply("hi")
    assert (KEY in repr(model.requests), result.func_return.api_key) == (False, KEY)
