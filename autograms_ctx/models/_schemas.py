"""A JSON Schema in the form that a provider accepts. All our changes to a schema are here.

There are two kinds: the schema of an answer, which the server enforces, and that of a tool's
parameters. Either is only ever loosened here, because the library validates what the model writes
against the original. So a keyword that is left out costs at worst another attempt, whereas one that
a server cannot compile makes it fail, crash, or silently ignore the whole schema.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from .._llm import sendable

_Schema = dict[str, Any]

_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_MOST_ITEMS = 100  # A server's grammar spells out each repetition.


# The schema of an answer. The model reads all of the original in its instruction.

_PLAIN = {"type", "enum", "const", "$ref", "required", "title", "description", "minimum", "maximum"}
# OpenAI's strict mode takes no key or choice that has one of these characters.
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')


def openai_schema(original: _Schema) -> _Schema:
    """Return the `name`, `schema` and `strict` of OpenAI's format for an answer.

    A schema that OpenAI cannot enforce is marked as not strict. Local servers enforce it even so.
    """
    schema = portable_schema(sendable(original))
    if strict := _is_closed(schema) and not any(map(_NEEDS_ESCAPE.search, _literals(schema))):
        for part in _subschemas(schema):
            if "$ref" in part:  # Strict mode allows nothing beside it.
                for key in part.keys() - {"$ref"}:
                    del part[key]
            elif part.get("type") == "object":
                part.update(required=list(part["properties"]), additionalProperties=False)
    return {"name": "answer", "schema": schema, "strict": strict}


def strict_schema(original: _Schema) -> _Schema | None:
    """Return the schema for a provider that has only a strict mode; or None if that cannot hold it.

    That is Anthropic, and whichever provider is behind Pydantic AI.
    """
    schema = portable_schema(sendable(original))
    return schema if _is_closed(schema) and not _is_recursive(schema) else None


def portable_schema(schema: _Schema) -> _Schema:
    """Return a copy that allows all that `schema` does, in keywords that servers agree on."""
    kept: _Schema = {}
    for key, value in schema.items():
        match key:
            case "properties" | "$defs":
                kept[key] = {name: _portable_part(part) for name, part in value.items()}
            case "anyOf" | "oneOf" | "allOf" | "prefixItems":
                kept["anyOf" if key == "oneOf" else key] = list(map(_portable_part, value))
            case "items" | "additionalProperties":
                kept[key] = _portable_part(value)
            case "exclusiveMinimum":
                kept["minimum"] = value + (schema.get("type") == "integer")
            case "exclusiveMaximum":
                kept["maximum"] = value - (schema.get("type") == "integer")
            case "minItems" | "maxItems" if value <= _MOST_ITEMS:
                kept[key] = value
            case "format" if value in _FORMATS:
                kept[key] = value
            case _ if key in _PLAIN:
                kept[key] = value
    if "$defs" in kept and "$ref" in kept:  # A recursive class. Servers want an object at the root.
        return {**kept["$defs"][_target(kept)], "$defs": kept["$defs"]}
    return kept


def _portable_part(part: Any) -> Any:
    return portable_schema(part) if isinstance(part, dict) else part


def _target(reference: _Schema) -> str:
    """Return the name in `$defs` that a reference points to."""
    return str(reference["$ref"].rpartition("/")[2])


def _subschemas(schema: Any) -> Iterator[_Schema]:
    """Yield `schema`, and every schema inside it."""
    if isinstance(schema, dict):
        yield schema
        for key in ("properties", "$defs"):
            for part in schema.get(key, {}).values():
                yield from _subschemas(part)
        for key in ("anyOf", "allOf", "prefixItems"):
            for part in schema.get(key, ()):
                yield from _subschemas(part)
        for key in ("items", "additionalProperties"):
            yield from _subschemas(schema.get(key))


def _is_closed(schema: _Schema) -> bool:
    """Return whether it is an object in which every part has a type, and all keys are known."""
    for part in _subschemas(schema):
        open_ended = part.get("type") == "object" and "properties" not in part
        untyped = not part.keys() & {"type", "$ref", "anyOf"}
        if open_ended or untyped or "prefixItems" in part:
            return False
    return schema.get("type") == "object"


def _is_recursive(schema: _Schema) -> bool:
    """Return whether some definition in `$defs` refers to itself, directly or not."""
    uses = {
        name: {_target(part) for part in _subschemas(definition) if "$ref" in part}
        for name, definition in schema.get("$defs", {}).items()
    }
    while finite := [name for name, used in uses.items() if not used & uses.keys()]:
        for name in finite:
            del uses[name]
    return bool(uses)


def _literals(schema: _Schema) -> Iterator[str]:
    """Yield the keys and choices that an answer has to spell exactly."""
    for part in _subschemas(schema):
        values = [*part.get("properties", ()), *part.get("enum", ()), part.get("const")]
        yield from (value for value in values if isinstance(value, str))


# The schema of a tool's parameters. It may come from anywhere, in any draft of JSON Schema. A rule
# that is not safe to send moves into the description, where the model still reads it.

_TEXTS = {"title", "description"}
_NUMBERS = {"minimum", "maximum"}
_BRANCHES = ("anyOf", "oneOf", "allOf")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_OF_NO_USE = {"definitions", "discriminator", "id"}
_ANTHROPIC_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def portable_parameters(schema: _Schema) -> _Schema:
    """Return the schema as an object with `properties`, and no reference or union at its root."""
    rewriter = _ParameterRewriter(schema)
    root = rewriter.flatten(rewriter.adapt(schema), set())
    root.pop("enum", None)
    defs = {"$defs": rewriter.defs} if rewriter.defs else {}
    return {**root, "type": "object", "properties": root.get("properties", {}), **defs}


def anthropic_parameters(schema: _Schema) -> _Schema:
    """Move the parameters whose names Anthropic refuses, such as "$filter", into the description.

    `schema` has been through `portable_parameters`.
    """
    properties = schema["properties"]
    odd = {n: form for n, form in properties.items() if not _ANTHROPIC_PARAMETER.fullmatch(n)}
    if odd:
        required = schema.get("required", [])
        schema = _with_rules(schema, {"properties": odd, "required": required}) | {
            "properties": {name: form for name, form in properties.items() if name not in odd},
            "required": [name for name in required if name not in odd],
            "additionalProperties": True,
        }
    return schema


def _with_rules(schema: _Schema, rules: _Schema) -> _Schema:
    """Return `schema` with `rules`, as JSON, at the end of its description."""
    if not rules:
        return schema
    words = f"{schema.get('description', '')} {json.dumps(rules, ensure_ascii=False)}"
    return {**schema, "description": words.strip()}


class _ParameterRewriter:
    """Rewrites the parts of one tool's schema, and gathers all that they refer to in `defs`."""

    def __init__(self, whole: _Schema) -> None:
        self._whole, self._names = whole, dict[str, str]()
        self.defs: dict[str, _Schema] = {}

    def adapt(self, schema: object) -> _Schema:
        """Return one part of the schema with only safe keywords."""
        if not isinstance(schema, dict):
            return {}
        kept: _Schema = {}
        rules: _Schema = {}
        for key, value in schema.items():
            match key, value:
                case "$ref", str():
                    kept |= self._reference(value)
                case "properties", dict():
                    kept[key] = {name: self.adapt(part) for name, part in value.items()}
                case (("anyOf" | "oneOf" | "allOf"), [_, *_]):
                    kept["anyOf" if key == "oneOf" else key] = list(map(self.adapt, value))
                case (("items" | "additionalProperties"), dict()):
                    kept[key] = self.adapt(value)
                case (("items" | "prefixItems"), list()):
                    rules["prefixItems"] = list(map(self.adapt, value))
                case "const", _:
                    kept["enum"] = [value]
                case "required", list():
                    kept[key] = list(dict.fromkeys(map(str, value)))
                case _ if _is_safe(key, value):
                    kept[key] = value
                case _ if key not in _OF_NO_USE and not key.startswith(("$", "x-")):
                    rules[key] = value
        if "prefixItems" in rules:  # `items` then speaks only of those that follow.
            kept.pop("items", None)
        if "patternProperties" in rules:
            kept.pop("additionalProperties", None)
        if set(kept.get("required", ())) - set(kept.get("properties", ())):
            kept["properties"] = {name: {} for name in kept["required"]} | kept.get(
                "properties", {}
            )
        return _with_rules(_with_one_type(kept), rules)

    def _reference(self, pointer: str) -> _Schema:
        """Copy what `pointer` points to into `defs`, and return a reference to that copy."""
        if pointer not in self._names:
            steps = pointer.split("/")
            target: Any = self._whole if steps[0] == "#" else None
            for step in steps[1:]:
                step = unquote(step).replace("~1", "/").replace("~0", "~")
                if isinstance(target, list):
                    target = {str(number): part for number, part in enumerate(target)}
                target = target.get(step) if isinstance(target, dict) else None
            if not isinstance(target, dict):
                return {}
            name = steps[-1]
            if not (name.isascii() and name.isidentifier()) or name in self._names.values():
                name = f"part-{len(self._names)}"
            self._names[pointer] = name  # Before it is adapted, since it may refer to itself.
            self.defs[name] = self.adapt(target)
        return {"$ref": f"#/$defs/{self._names[pointer]}"}

    def flatten(self, schema: _Schema, entered: set[str]) -> _Schema:
        """Merge an object's reference and alternatives into its own properties.

        `entered` has the definitions that are being merged already, to end a cycle.
        """
        flat = {key: value for key, value in schema.items() if key not in (*_BRANCHES, "$ref")}
        every = [self.flatten(part, entered) for part in schema.get("allOf", ())]
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in entered:
            every.append(self.flatten(self.defs[name], entered | {name}))
        if some := [self.flatten(part, entered) for part in schema.get("anyOf", ())]:
            every.append(_either(some))
        for part in every:
            required = [*flat.get("required", ()), *part.get("required", ())]
            own = flat.get("properties", {})
            properties = own | {
                n: p for n, p in part.get("properties", {}).items() if not own.get(n)
            }
            flat = (
                part | flat | {"properties": properties, "required": list(dict.fromkeys(required))}
            )
            flat.pop("additionalProperties", None)
        return flat


def _either(objects: list[_Schema]) -> _Schema:
    """Return one object with the properties of all. It requires what they all require."""
    forms: dict[str, list[_Schema]] = {}
    for one in objects:
        for name, form in one.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    return {
        "properties": {
            n: some[0] if len(some) == 1 else {"anyOf": some} for n, some in forms.items()
        },
        "required": [n for n in forms if all(n in one.get("required", ()) for one in objects)],
    }


def _with_one_type(schema: _Schema) -> _Schema:
    """Turn a list of types into `anyOf`, and give an array the `items` that some servers demand."""
    kind = schema.get("type")
    if kind == "array":
        return {**schema, "items": schema.get("items", {})}
    if not isinstance(kind, list):
        return schema
    outer = {key: schema[key] for key in schema if key in (*_TEXTS, "default")}
    inner = {key: schema[key] for key in schema if key not in outer}
    forms = [{"type": k} if k == "null" else _with_one_type(inner | {"type": k}) for k in kind]
    return {**outer, "anyOf": forms}


def _is_safe(key: str, value: object) -> bool:
    match key, value:
        case "type", [_, *_] as kinds:
            return all(kind in _TYPES for kind in kinds)
        case "type", _:
            return value in _TYPES
        case "format", str():
            return value in _FORMATS
        case (("minItems" | "maxItems"), int(count)):
            return count <= _MOST_ITEMS
        case ("enum", [_, *_]) | ("additionalProperties", bool()) | ("default", _):
            return True
    return isinstance(value, str if key in _TEXTS else (int, float) if key in _NUMBERS else ())
