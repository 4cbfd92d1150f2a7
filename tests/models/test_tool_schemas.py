"""A tool's schema, of any draft, is sent in a form that every provider takes."""

import copy
from dataclasses import replace

import pytest

from tests.models.typed_requests import WEATHER, generate, request
from tests.support.providers.hosted import on, on_asyncio

pytestmark = on_asyncio
TEXT, COUNT = {"type": "string"}, {"type": "integer"}


def having(**properties):
    return {"type": "object", "properties": properties}


async def sent(provider, schema):
    before = copy.deepcopy(schema)
    await generate(provider.model, request(tools=[replace(WEATHER, parameters=schema)]))
    assert schema == before
    tool = provider.seen[0].body["tools"][0]
    return tool.get("input_schema") or tool["function"]["parameters"]


@on("gemini")
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        (True, {}),
        ({"const": "a"}, {"enum": ["a"]}),
        ({"type": ["string", "null"]}, {"anyOf": [TEXT, {"type": "null"}]}),
        ({"oneOf": [TEXT, COUNT], "discriminator": {}}, {"anyOf": [TEXT, COUNT]}),
        (COUNT | {"default": 1, "minimum": 0}, COUNT | {"default": 1, "minimum": 0}),
        (COUNT | {"exclusiveMinimum": 0}, COUNT | {"description": '{"exclusiveMinimum": 0}'}),
        (
            TEXT | {"description": "A code.", "pattern": "^a"},
            TEXT | {"description": 'A code. {"pattern": "^a"}'},
        ),
        (
            {"type": "array", "items": [TEXT]},
            {"type": "array", "items": {}, "description": '{"prefixItems": [{"type": "string"}]}'},
        ),
        ({"$ref": "https://example.com/schema"}, {}),
        ({"$ref": "#/$defs/Missing"}, {}),
    ],
)
async def test_a_parameter(provider, given, expected):
    assert await sent(provider, having(pattern=given)) == having(pattern=expected)


NODE = having(next={"$ref": "#/$defs/Node"})


@on("gemini", "anthropic")
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, having()),
        ({"$schema": "draft-07", "type": "object"}, having()),
        ({"required": ["a"]}, having(a={}) | {"required": ["a"]}),
        (
            having(a={"$ref": "#/definitions/A"}) | {"definitions": {"A": TEXT}},
            having(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": TEXT}},
        ),
        (
            having(a=TEXT, b={"$ref": "#/properties/a"}),
            having(a=TEXT, b={"$ref": "#/$defs/a"}) | {"$defs": {"a": TEXT}},
        ),
        (
            {"$ref": "#/$defs/Node", "$defs": {"Node": NODE}},
            NODE | {"required": [], "$defs": {"Node": NODE}},
        ),
        (
            {"oneOf": [having(a=TEXT) | {"required": ["a"]}, having(a=COUNT, b=TEXT)]},
            having(a={"anyOf": [TEXT, COUNT]}, b=TEXT) | {"required": []},
        ),
        (
            {"allOf": [having(a=TEXT) | {"required": ["a"]}, having(b=TEXT)]},
            having(a=TEXT, b=TEXT) | {"required": ["a"]},
        ),
    ],
)
async def test_the_root(provider, given, expected):
    assert await sent(provider, given) == expected


@on("anthropic")
async def test_a_parameter_whose_name_claude_refuses_is_described(provider):
    schema = await sent(provider, having(größe=COUNT, city=TEXT) | {"required": ["größe"]})
    assert (list(schema["properties"]), schema["required"]) == (["city"], [])
    assert '"größe": {"type": "integer"}' in schema["description"]
