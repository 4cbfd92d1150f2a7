"""The part of a JSON Schema that is safe to give a server as a constraint.

The model reads the whole schema in its instruction, and the answer is validated against all of it.
So a keyword that is left out here costs at worst another attempt. One that a server cannot compile
makes it fail, crash, or silently drop the whole constraint.
"""

from collections.abc import Iterator
from typing import Any

_Schema = dict[str, Any]

_PLAIN = {"type", "enum", "const", "$ref", "required", "title", "description", "minimum", "maximum"}
FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
MOST_ITEMS = 100  # A grammar spells out each repetition.


def portable(schema: _Schema) -> _Schema:
    """A copy that allows all that `schema` does, in keywords that servers agree on."""
    kept: _Schema = {}
    for key, value in schema.items():
        match key:
            case "properties" | "$defs":
                kept[key] = {name: _part(part) for name, part in value.items()}
            case "anyOf" | "oneOf" | "allOf" | "prefixItems":
                kept["anyOf" if key == "oneOf" else key] = list(map(_part, value))
            case "items" | "additionalProperties":
                kept[key] = _part(value)
            case "exclusiveMinimum":
                kept["minimum"] = value + (schema.get("type") == "integer")
            case "exclusiveMaximum":
                kept["maximum"] = value - (schema.get("type") == "integer")
            case "minItems" | "maxItems" if value <= MOST_ITEMS:
                kept[key] = value
            case "format" if value in FORMATS:
                kept[key] = value
            case _ if key in _PLAIN:
                kept[key] = value
    if "$defs" in kept and "$ref" in kept:  # A recursive class. Servers want an object at the root.
        return {**kept["$defs"][_target(kept)], "$defs": kept["$defs"]}
    return kept


def _part(part: Any) -> Any:
    return portable(part) if isinstance(part, dict) else part


def _target(reference: _Schema) -> str:
    return str(reference["$ref"].rpartition("/")[2])


def subschemas(schema: Any) -> Iterator[_Schema]:
    if isinstance(schema, dict):
        yield schema
        for key in ("properties", "$defs"):
            for part in schema.get(key, {}).values():
                yield from subschemas(part)
        for key in ("anyOf", "allOf", "prefixItems"):
            for part in schema.get(key, ()):
                yield from subschemas(part)
        for key in ("items", "additionalProperties"):
            yield from subschemas(schema.get(key))


def is_closed(schema: _Schema) -> bool:
    """Whether it is an object whose every part has one type and known keys, as providers demand."""
    for part in subschemas(schema):
        open_ended = part.get("type") == "object" and "properties" not in part
        untyped = not part.keys() & {"type", "$ref", "anyOf"}
        if open_ended or untyped or "prefixItems" in part:
            return False
    return schema.get("type") == "object"


def is_recursive(schema: _Schema) -> bool:
    uses = {
        name: {_target(part) for part in subschemas(definition) if "$ref" in part}
        for name, definition in schema.get("$defs", {}).items()
    }
    while finite := [name for name, used in uses.items() if not used & uses.keys()]:
        for name in finite:
            del uses[name]
    return bool(uses)


def literals(schema: _Schema) -> Iterator[str]:
    """The keys and choices that an answer has to spell exactly."""
    for part in subschemas(schema):
        values = [*part.get("properties", ()), *part.get("enum", ()), part.get("const")]
        yield from (value for value in values if isinstance(value, str))
