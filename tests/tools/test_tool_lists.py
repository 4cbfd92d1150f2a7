"""The list that is given as `tools=`, and what a model is told of a tool's result."""

import asyncio
import dataclasses
import datetime
import json
import math

import pytest
from pydantic import BaseModel, Field

from autograms_ctx import Attachment, Autogram, say_instruction, tool
from autograms_ctx._tools import check_tools, list_tools, result_of
from autograms_ctx.testing import ScriptedModel

PHOTO, PAGE = Attachment("image/png", data=b"\xff"), Attachment("text/plain", data=b"x", name="a")


def find(): ...
def pay(): ...


class Listed:
    def __init__(self, listed):
        self.listed = listed

    async def tools(self):
        return self.listed


class NotAsync:
    def tools(self):
        return []


def without_waiting(coroutine):
    with pytest.raises(StopIteration) as end:
        coroutine.send(None)
    return end.value.value


def test_toolsets_are_flattened_in_order():
    items = check_tools([pay, Listed([find, tool(pay, name="refund")])])
    found = without_waiting(list_tools(items))
    assert [(name, one.function) for name, one in found.items()] == [
        ("pay", pay),
        ("find", find),
        ("refund", pay),
    ]


@pytest.mark.parametrize(
    ("tools", "error", "words"),
    [
        (find, TypeError, "must be a list"),
        (Listed([]), TypeError, "must be a list"),
        ({find}, TypeError, "must be a list"),
        ([None], TypeError, "function or a method"),
        ([Listed], TypeError, "function or a method"),
        ([find, tool(pay, name="find")], ValueError, "Two tools are named 'find'"),
    ],
)
def test_a_bad_list(tools, error, words):
    bot = Autogram(lambda: say_instruction("Help.", tools=tools), model=ScriptedModel([]))
    with pytest.raises(error, match=words):
        asyncio.run(bot.reply("hi"))


@pytest.mark.parametrize(
    ("toolset", "error", "words"),
    [
        (NotAsync(), TypeError, "async def"),
        (Listed(None), TypeError, r"Listed.tools\(\) returns must be a list"),
        (Listed([find]), ValueError, "Two tools are named 'find'"),
    ],
)
def test_a_bad_toolset(toolset, error, words):
    with pytest.raises(error, match=words):
        list_tools([find, toolset]).send(None)


@dataclasses.dataclass
class Claim:
    day: datetime.date
    photos: list[Attachment]


class Report(BaseModel):
    claim: Claim
    secret: Attachment = Field(PAGE, exclude=True)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ('"é"', ('"é"', ())),
        (None, ("null", ())),
        (["é", 1.5, math.inf], ('["é",1.5,"Infinity"]', ())),
        (Claim(datetime.date(2030, 1, 31), []), ('{"day":"2030-01-31","photos":[]}', ())),
        (PHOTO, ("", (PHOTO,))),
        (["Front:", PHOTO, "Back:", PAGE], ("Front:\nBack:", (PHOTO, PAGE))),
        ([1, {"back": PAGE}], ('[1,{"back":"[Attachment 1: a]"}]', (PAGE,))),
    ],
)
def test_a_result(value, expected):
    assert result_of(value) == expected


def test_attachments_are_found_inside_models_and_dataclasses():
    text, attachments = result_of(Report(claim=Claim(datetime.date(2030, 1, 31), [PHOTO])))
    claim = {"day": "2030-01-31", "photos": ["[Attachment 1: image/png]"]}
    assert (json.loads(text), attachments) == ({"claim": claim}, (PHOTO,))


def circle():
    (items := []).append(items)
    return items


@pytest.mark.parametrize("value", [object(), {"file": b"\xff"}, circle()])
def test_a_result_that_cannot_be_json(value):
    with pytest.raises(TypeError, match="cannot be JSON"):
        result_of(value)
