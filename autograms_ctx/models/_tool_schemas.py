"""A tool's parameters in the part of JSON Schema that every provider takes.

A tool's schema may come from anywhere, in any draft. The result allows all that it does, and the
arguments are validated against the original. So a rule that is not safe to send is put into the
description, where the model still reads it.
"""

import json
from typing import Any
from urllib.parse import unquote

from ._schemas import FORMATS, MOST_ITEMS

_Schema = dict[str, Any]

_TEXTS = {"title", "description"}
_NUMBERS = {"minimum", "maximum"}
_BRANCHES = ("anyOf", "oneOf", "allOf")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_OF_NO_USE = {"definitions", "discriminator", "id"}


def parameters_for(schema: _Schema) -> _Schema:
    """An object with `properties`, and with no reference or alternatives at its root."""
    adapter = _Adapter(schema)
    root = adapter.flatten(adapter.adapt(schema), set())
    root.pop("enum", None)
    defs = {"$defs": adapter.defs} if adapter.defs else {}
    return {**root, "type": "object", "properties": root.get("properties", {}), **defs}


def described(schema: _Schema, rules: _Schema) -> _Schema:
    """`schema`, with `rules` at the end of its description."""
    if not rules:
        return schema
    words = f"{schema.get('description', '')} {json.dumps(rules, ensure_ascii=False)}"
    return {**schema, "description": words.strip()}


class _Adapter:
    """Adapts the parts of one schema, and gathers all that they refer to in `defs`."""

    def __init__(self, whole: _Schema) -> None:
        self._whole, self._names = whole, dict[str, str]()
        self.defs: dict[str, _Schema] = {}

    def adapt(self, schema: object) -> _Schema:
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
        return described(_with_one_type(kept), rules)

    def _reference(self, pointer: str) -> _Schema:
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
        """Merges an object's reference and alternatives into its own properties."""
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
            return value in FORMATS
        case (("minItems" | "maxItems"), int(count)):
            return count <= MOST_ITEMS
        case ("enum", [_, *_]) | ("additionalProperties", bool()) | ("default", _):
            return True
    return isinstance(value, str if key in _TEXTS else (int, float) if key in _NUMBERS else ())
