"""Random users, and a stand-in model whose answers are random but valid."""

import json
import math
import re
import string
import uuid
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from .._context import Pending
from .._history import ToolCall
from .._llm import ModelRequest, ToolSpec

_MESSAGES = (
    *("yes", "no", "ok", "hello", "cancel", "help", "I don't know"),
    *("0", "1", "2", "42", "-1", "3.5"),
    *(" ", "ünï 😀", "<b>&'\"", "two\nlines", "someone@example.com", "2030-01-31", "long " * 100),
)
_FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:30:00Z",
    "time": "09:30:00",
    "duration": "PT1H",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
}
_DEEPEST = 5


def user_message(rng: Random, pending: Pending | None) -> str:
    """Mostly something that the question offers, so that a conversation gets somewhere."""
    offered = list(_strings(pending.data, _DEEPEST)) if pending else []
    words = re.findall(r"\w[\w:]*", pending.text) if pending else []
    if offered and rng.random() < 0.7:
        return rng.choice(offered)
    return rng.choice(words if words and rng.random() < 0.4 else _MESSAGES)


def _strings(data: object, depth: int) -> Iterator[str]:
    if isinstance(data, str | int) and data != "":
        yield str(data)
    elif depth and isinstance(data, dict | list | tuple):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _strings(item, depth - 1)


def model_answer(rng: Random, request: ModelRequest) -> str:
    if schema := request.output_schema:
        return json.dumps(_instance(rng, schema, schema, 0))
    return f"(model text {rng.randrange(1000)})"


def tool_calls(rng: Random, tools: Sequence[ToolSpec]) -> list[ToolCall]:
    """Mostly one call, and sometimes two at once. An optional argument may be left out."""
    calls = []
    for tool in rng.choices(tools, k=1 + (rng.random() < 0.2)):
        schema = tool.parameters
        values, required = _instance(rng, schema, schema, 0), schema.get("required", ())
        given = {name: v for name, v in values.items() if name in required or rng.random() < 0.5}
        calls.append(ToolCall(tool.name, given))
    return calls


def _instance(rng: Random, schema: Any, root: dict[str, Any], depth: int) -> Any:
    def inner(part: Any) -> Any:
        return _instance(rng, part if isinstance(part, dict) else {}, root, depth + 1)

    def count(least: str, most: str) -> int:
        low = schema.get(least, 0)
        return rng.randint(low, min(schema.get(most, math.inf), low + 3 * (depth < _DEEPEST)))

    if "$ref" in schema:
        return inner(_referred_to(schema["$ref"], root) if depth < 10 * _DEEPEST else {})
    if "const" in schema or "enum" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    examples = schema.get("examples")
    if isinstance(examples, list) and examples and ("pattern" in schema or rng.random() < 0.8):
        return rng.choice(examples)
    options = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if isinstance(schema.get("type"), list):
        options = [schema | {"type": kind} for kind in schema["type"]]
    if options and (schema.get("type") != "object" or "properties" not in schema):
        ends = [x for x in options if isinstance(x, dict) and x.get("type") == "null"]
        return inner(rng.choice(ends if ends and depth > _DEEPEST else options))
    match schema.get("type"):
        case "object" if "properties" in schema:
            parts = schema["properties"]
            names = parts if depth <= 2 * _DEEPEST else schema.get("required", ())
            return {name: inner(parts.get(name)) for name in names}
        case "object":
            size = count("minProperties", "maxProperties")
            return {str(n): inner(schema.get("additionalProperties")) for n in range(size)}
        case "array" if "prefixItems" in schema:
            return list(map(inner, schema["prefixItems"]))
        case "array":
            return [inner(schema.get("items")) for _ in range(count("minItems", "maxItems"))]
        case "integer" | "number" as kind:
            return _number(rng, schema, kind == "integer")
        case "boolean":
            return rng.random() < 0.5
        case "null":
            return None
    if schema.get("format", "").startswith("uuid"):
        return str(uuid.UUID(int=rng.getrandbits(128), version=4))
    letters = "".join(rng.choices(string.ascii_lowercase, k=count("minLength", "maxLength")))
    return _FORMATS.get(schema.get("format", ""), letters)


def _referred_to(reference: str, root: dict[str, Any]) -> Any:
    found: Any = root
    for key in reference.split("/")[1:]:
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _number(rng: Random, schema: dict[str, Any], whole: bool) -> float:
    step = schema.get("multipleOf", 1 if whole else 2**-10)
    low, high = schema.get("minimum"), schema.get("maximum")
    low = schema["exclusiveMinimum"] + step if "exclusiveMinimum" in schema else low
    high = schema["exclusiveMaximum"] - step if "exclusiveMaximum" in schema else high
    low = min(-1, (high or 0) - 10) if low is None else low
    high = low + 20 if high is None else high
    low, high = math.ceil(low / step), math.floor(high / step)
    steps = rng.choice([low, high, min(max(0, low), high), rng.randint(low, max(low, high))])
    return int(steps * step) if whole else float(steps * step)
