"""A server is sent only the constraints that it can enforce, and the rest is checked afterwards."""

import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl, create_model

from autograms_ctx import generate_fixed_dict, generate_object, multiple_choice, use_memory
from autograms_ctx.testing import ScriptedModel

pytestmark = pytest.mark.anyio
Digits = Annotated[str, Field(pattern=r"^\d+$")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def constraint(body):
    return json.dumps(body.get("response_format") or body.get("output_config"))


@pytest.mark.parametrize(
    ("kind", "keyword", "wrong", "right"),
    [
        (Digits, "pattern", "x", "12"),
        (list[Digits | None], "pattern", ["x"], ["12"]),
        (dict[str, Digits], "pattern", {"a": "x"}, {"a": "1"}),
        (HttpUrl, "uri", "x", "https://example.com/"),
        (Annotated[str, Field(max_length=2)], "maxLength", "abc", "ab"),
        (Annotated[int, Field(gt=0)], "exclusiveMinimum", 0, 1),
    ],
)
async def test_a_keyword_is_checked_afterwards(hosted, server, kind, keyword, wrong, right):
    server.script += [{"text": json.dumps({"value": value})} for value in (wrong, right)]
    with use_memory(model=hosted):
        found = await generate_object("?", create_model("Form", value=kind))
    assert found.model_dump(mode="json") == {"value": right}
    assert f'"{keyword}"' not in constraint(server.bodies[0])
    assert f'"{keyword}"' in server.bodies[0]["messages"][-1]["content"]


async def test_fields_with_the_names_of_keywords_and_bounds_stay(gpt, server):
    form = create_model("Form", pattern=Annotated[int, Field(gt=0, le=5)], format=Literal["uri"])
    server.script.append({"text": '{"pattern": 1, "format": "uri"}'})
    with use_memory(model=gpt):
        await generate_object("?", form)
    sent = server.bodies[0]["response_format"]["json_schema"]
    pattern, form = (sent["schema"]["properties"][name] for name in ("pattern", "format"))
    assert (sent["strict"], pattern["minimum"], pattern["maximum"]) == (True, 1, 5)
    assert form["const"] == "uri"


class Node(BaseModel):
    children: list["Node"]


class Tree(BaseModel):
    root: Node


async def test_anthropic_is_sent_no_recursive_schema(claude, server):
    server.script.append({"text": '{"root": {"children": []}}'})
    with use_memory(model=claude):
        assert await generate_object("?", Tree) == Tree(root=Node(children=[]))
    assert "output_config" not in server.bodies[0]


async def test_a_recursive_class_is_sent_to_openai_as_an_object(gpt, server):
    server.script.append({"text": '{"children": []}'})
    with use_memory(model=gpt):
        assert await generate_object("?", Node) == Node(children=[])
    sent = server.bodies[0]["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"].get("type")) == (True, "object")


@pytest.mark.parametrize("text", ['12" pizza', "two\nlines"])
async def test_a_choice_or_key_that_strict_mode_rejects(gpt, server, text):
    server.script += [{"text": json.dumps({"answer": text})}, {"text": json.dumps({text: "1"})}]
    with use_memory(model=gpt):
        assert await multiple_choice("?", ["other", text]) == 1
        assert await generate_fixed_dict("?", [text]) == {text: "1"}
    assert [b["response_format"]["json_schema"]["strict"] for b in server.bodies] == [False, False]


@pytest.mark.parametrize("count", [3, 60])
async def test_a_retry_names_every_wrong_field(count):
    names = [f"field_{n}_of_the_form" for n in range(count)]
    model = ScriptedModel(json.dumps(dict.fromkeys(names, value)) for value in ("many" * 50, 1))
    with use_memory(model=model):
        await generate_object("?", create_model("Form", **dict.fromkeys(names, int)))
    complaint = model.requests[1].messages[-1]["content"].partition("Answer with JSON")[0]
    assert [name for name in names if name not in complaint] == []
    assert "valid integer" in complaint


async def test_a_retry_names_every_missing_key():
    model = ScriptedModel(['{"b": ""}', '{"a": "", "b": "", "c": ""}'])
    with use_memory(model=model):
        await generate_fixed_dict("?", ["a", "b", "c"])
    assert "no string for 'a', 'c'" in model.requests[1].messages[-1]["content"]
