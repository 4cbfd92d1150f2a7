"""`generate_object` with types other than a dataclass or a model."""

import dataclasses
import datetime
import json
from typing import Annotated, Literal

import pytest
from pydantic import Field, RootModel, TypeAdapter
from typing_extensions import TypedDict

from autograms_ctx import generate_object, use_memory
from autograms_ctx.testing import ScriptedModel

pytestmark = pytest.mark.anyio


@dataclasses.dataclass
class Item:
    name: str


@dataclasses.dataclass
class Complaint:
    reason: str


class Point(TypedDict):
    x: int


async def generated(hint, *answers):
    with use_memory(model=(model := ScriptedModel(answers))):
        return await generate_object("?", hint), model.requests


@pytest.mark.parametrize("is_wrapped", [True, False])
@pytest.mark.parametrize(
    ("hint", "answer", "expected"),
    [
        (list[Item], [{"name": "tea"}], [Item("tea")]),
        (Item | Complaint, {"reason": "late"}, Complaint("late")),
        (Item | None, None, None),
        (Literal["S", "L"], "L", "L"),
        (int, 3, 3),
        (datetime.date, "2030-01-31", datetime.date(2030, 1, 31)),
        (Annotated[tuple[int, int], ["cannot be hashed"]], [1, 2], (1, 2)),
    ],
)
async def test_any_type_is_asked_for_inside_an_object(hint, answer, expected, is_wrapped):
    value, (request,) = await generated(
        hint, json.dumps({"answer": answer} if is_wrapped else answer)
    )
    assert value == expected
    assert (request.schema["type"], request.schema["required"]) == ("object", ["answer"])


async def test_definitions_stay_at_the_root():
    _, (request,) = await generated(list[Item], "[]")
    assert request.schema["properties"]["answer"]["items"] == {"$ref": "#/$defs/Item"}
    assert list(request.schema["$defs"]) == ["Item"]


@pytest.mark.parametrize(
    ("hint", "answer"),
    [
        (Item, '{"name": "tea"}'),
        (RootModel[list[int]], "[1]"),
        (Point, '{"x": 1}'),
        (dict[str, int], '{"answer": 1}'),
    ],
)
async def test_classes_and_objects_are_not_wrapped(hint, answer):
    value, (request,) = await generated(hint, answer)
    adapter = TypeAdapter(hint)
    assert (value, request.schema) == (adapter.validate_json(answer), adapter.json_schema())


async def test_a_wrong_answer_is_corrected():
    value, requests = await generated(Annotated[int, Field(gt=0)], '{"answer": 0}', '{"answer": 1}')
    assert value == 1 and "greater than 0" in requests[1].messages[-1]["content"]


@pytest.mark.parametrize("hint", ["int", None, {"type": "object"}, [Item], list[ScriptedModel]])
async def test_what_is_not_a_type_that_json_describes(hint):
    with pytest.raises(TypeError, match=r"must be a type|JSON cannot describe"):
        await generated(hint)
