"""A form whose subject is a flat JSON Schema, such as an MCP server sends with its question.

The schema comes from outside the program. So it is checked before anything is said, its texts are
only ever shown, and its `pattern`s are left to whoever sent it.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

from .._limits import Limits
from .fields import NO_DEFAULT, Field, Form, Options, Values, labelled
from .phrases import Phrases
from .words import plain, text_of

Schema = dict[str, Any]

_TYPES: dict[str, type] = {"string": str, "integer": int, "number": float, "boolean": bool}
_DATES: dict[str, type] = {"date": date, "date-time": datetime}
_FORMATS = {
    "email": (r"[^@\s]+@[^@\s.]+(\.[^@\s.]+)+", "it must be an email address"),
    "uri": (r"[A-Za-z][A-Za-z0-9+.-]*:\S+", "it must be an address, such as https://example.com"),
}
_Bounds = dict[str, tuple[Callable[[Any, Any], bool], str]]
_NUMBER_BOUNDS: _Bounds = {
    "minimum": (operator.ge, "it must be at least {}"),
    "maximum": (operator.le, "it must be at most {}"),
    "exclusiveMinimum": (operator.gt, "it must be more than {}"),
    "exclusiveMaximum": (operator.lt, "it must be less than {}"),
}
_TEXT_BOUNDS: _Bounds = {
    "minLength": (operator.ge, "it must have at least {} characters"),
    "maxLength": (operator.le, "it must have at most {} characters"),
}
_LIST_BOUNDS: _Bounds = {
    "minItems": (operator.ge, "please give at least {}"),
    "maxItems": (operator.le, "please give at most {}"),
}


def form_of_schema(schema: Schema, message: str, phrases: Phrases) -> Form:
    """Its result is JSON data, by field. Raises `ValueError` if the schema cannot be asked.

    `message` says what the form is for, and goes with the question of the first field.
    """
    properties, required = _part(schema, "properties", dict), _part(schema, "required", list)
    if schema.get("type", "object") != "object" or not all(x in [*properties] for x in required):
        raise ValueError("it does not describe the fields of an object")
    fields: dict[str, Field] = {}
    for name, one in properties.items():
        try:
            opening = "" if fields else message
            fields[name] = _field(name, one, opening, name in required, len(properties), phrases)
        except ValueError as error:
            raise ValueError(f"its field {name!r:.80} {error}") from None
    return Form(fields=fields, build=_content)


def check_size(form: Form, limits: Limits) -> None:
    """Raise `ValueError` for a form that would go past a limit while it is asked."""
    fields = form.fields.values()
    sizes = {
        "form_fields": [len(fields)],
        "form_options": [len(x.options or ()) for x in fields],
        "message_chars": [len(", ".join([x.question, *(x.options or ())])) for x in fields],
    }
    for name, found in sizes.items():
        if max(found, default=0) > getattr(limits, name):
            raise ValueError(f"it is past the limit {name}")


def is_asking(text: str) -> bool:
    return plain(text).endswith(("?", "؟"))


def _part(schema: Schema, key: str, cls: type) -> Any:
    """The value of `key`, or an empty one if there is none."""
    value = schema.get(key)
    if not isinstance(value, cls | None):
        raise ValueError(f"has a wrong {key}")
    return cls() if value is None else value


def _field(
    name: str, schema: Any, message: str, is_required: bool, count: int, phrases: Phrases
) -> Field:
    if not (isinstance(schema, dict) and name.strip()):
        raise ValueError("is no field")
    is_list = schema.get("type") == "array"
    item = _part(schema, "items", dict) if is_list else schema
    cls, options = _type_and_options(item, phrases)
    if is_list and cls not in (str, None):
        raise ValueError("is a list of other things than texts")
    for key in _NUMBER_BOUNDS | _TEXT_BOUNDS | _LIST_BOUNDS:
        if any(type(x.get(key, 0)) not in (int, float) for x in (schema, item)):
            raise ValueError(f"has a wrong {key}")

    title, words = _part(schema, "title", str).strip(), name.replace("_", " ").strip()
    title = "" if title == words.title() else title  # pydantic makes such a title from the name.
    label, note = title or words or name, _part(schema, "description", str).strip() or title
    question = _question(message, label, note, cls, phrases, is_alone=count == 1)
    default = schema.get("default")
    if default not in (None, "", []):
        shown = _shown(default, options, phrases, is_list=is_list)
        question += " " + phrases.if_skipped.format(value=shown)
    elif is_required and is_list and not schema.get("minItems"):
        default = []
    else:
        default = NO_DEFAULT if is_required else None
    return Field(
        name=name,
        label=label,
        question=question,
        type=cls,
        options=options,
        is_list=is_list,
        default=default,
        validate=partial(_validate, schema),
    )


def _type_and_options(schema: Schema, phrases: Phrases) -> tuple[type | None, Options | None]:
    if titled := _part(schema, "oneOf", list) or _part(schema, "anyOf", list):
        if not all(isinstance(x, dict) and "const" in x for x in titled):
            raise ValueError("has several types")
        values, titles = [x["const"] for x in titled], [_part(x, "title", str) for x in titled]
    elif values := _part(schema, "enum", list):
        titles = _part(schema, "enumNames", list) or [""] * len(values)
    else:
        if "enum" in schema or (cls := _TYPES.get(str(schema.get("type")))) is None:
            raise ValueError("is not text, a number, a yes or no, or a choice")
        cls = _DATES.get(_part(schema, "format", str), str) if cls is str else cls
        return cls, labelled([True, False], phrases) if cls is bool else None
    if len(titles) != len(values) or not all(isinstance(x, str | int | float) for x in values):
        raise ValueError("has wrong options")
    texts = [text_of(x, phrases) for x in values]
    labels = [" ".join(str(x or text).split()) for x, text in zip(titles, texts, strict=True)]
    counts, options = Counter(labels), {}
    for label, text, value in zip(labels, texts, values, strict=True):
        is_clear = label and counts[label] == 1
        options[label if is_clear else " ".join(f"{label} ({text})".split())] = value
    return None, options


def _question(
    message: str, label: str, note: str, cls: type | None, phrases: Phrases, *, is_alone: bool
) -> str:
    """A message that is a question already asks for a form's only field."""
    if is_alone and is_asking(message):
        question, message = message, ""
    elif is_asking(note):
        question = note
    elif is_asking(label) or cls is bool:
        question = label[:1].upper() + label[1:].removesuffix("?") + "?"
    else:
        question = phrases.question.format(field=label)
    is_new = plain(note) not in plain(question)
    question += (f" ({note})" if is_new else "") + (" (UTC)" if cls is datetime else "")
    return f"{message}\n{question}".strip()


def _shown(default: Any, options: Options | None, phrases: Phrases, *, is_list: bool) -> str:
    items = default if is_list else [default]
    if not (isinstance(items, list) and all(isinstance(x, str | int | float) for x in items)):
        raise ValueError("has a wrong default")
    labels = {value: label for label, value in (options or {}).items()}
    return ", ".join(labels.get(x) or text_of(x, phrases) for x in items)


def _validate(schema: Schema, value: Any, so_far: Values) -> Any:
    if isinstance(value, list):
        value = list(dict.fromkeys(_validate(schema["items"], x, so_far) for x in value))
        _check(len(value), _LIST_BOUNDS, schema)
    elif isinstance(value, str):
        _check(len(value), _TEXT_BOUNDS, schema)
        pattern, reason = _FORMATS.get(str(schema.get("format")), ("", ""))
        if pattern and not re.fullmatch(pattern, value):
            raise ValueError(reason)
    elif isinstance(value, int | float):
        _check(value, _NUMBER_BOUNDS, schema)
    return value


def _check(number: float, bounds: _Bounds, schema: Schema) -> None:
    for key, (holds, reason) in bounds.items():
        if key in schema and not holds(number, schema[key]):
            raise ValueError(reason.format(str(schema[key]).removesuffix(".0")))


def _content(_: Values, values: Values) -> Values:
    def as_json(value: Any) -> Any:
        value = value.replace(tzinfo=UTC) if isinstance(value, datetime) else value
        return value.isoformat().replace("+00:00", "Z") if isinstance(value, date) else value

    return {name: as_json(value) for name, value in values.items() if value is not None}
