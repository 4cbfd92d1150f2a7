"""What a form asks for: its fields, as a dataclass or a pydantic model declares them.

pydantic is imported only for a class or a type that is made with it, or that only it can read.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from importlib import import_module
from typing import Annotated, Any, get_args, get_origin

from .._arguments import describe, extra
from .._errors import Invalid
from .._limits import Limits, exceeded
from .._llm import adapter_and_schema
from .phrases import Phrases
from .words import text_of

Options = dict[str, Any]  # By their labels.
Values = dict[str, Any]  # By the names of their fields.

NO_DEFAULT: Any = object()
_WRITTEN = (str, bool, int, float, Decimal, date, time, datetime)
_CAN_ASK = (
    "A form can ask for text, a number, a bool, a date, a time, a Literal or an Enum, "
    "and for a list of those"
)


@dataclass(frozen=True, kw_only=True)
class Field:
    """One value of a form."""

    name: str
    label: str  # What the user is told that it is called.
    question: str
    type: type | None  # How a text is read: one of `_WRITTEN`. None if only options can give it.
    hint: Any = None  # Its type as it is declared, with any constraints.
    options: Options | None = None  # Those that its type has.
    is_list: bool = False
    is_asked: bool = True  # The form asks for it. Otherwise the user can only offer it.
    default: Any = NO_DEFAULT  # What it is if it is left out. Without one, it cannot be.
    make_default: Callable[[], Any] | None = None
    # Given a value and the values so far, returns it validated, or raises `ValueError`.
    validate: Callable[[Any, Values], Any] = lambda value, _: value

    @property
    def may_skip(self) -> bool:
        return self.default is not NO_DEFAULT or self.make_default is not None


@dataclass(frozen=True, kw_only=True)
class Form:
    """The fields, in the order in which they are asked, and how they make the result."""

    title: str = ""
    fields: dict[str, Field]
    # Given the values as they were read and as they were validated. It may raise `ValueError`.
    build: Callable[[Values, Values], Any]


def form_of_class(cls: Any, phrases: Phrases) -> Form:
    if isinstance(cls, type) and hasattr(cls, "__pydantic_fields__"):
        return _pydantic_form(cls, phrases)
    if isinstance(cls, type) and dataclasses.is_dataclass(cls):
        return _dataclass_form(cls, phrases)
    raise TypeError(f"fill() takes a dataclass or a pydantic model itself, not {describe(cls)}.")


def form_of_question(question: str, hint: Any, phrases: Phrases) -> Form:
    """The form of `ask` and `choose`, whose one field is called "answer"."""
    if isinstance(hint, list) and len(hint) > 1:  # From `storable_hint`.
        notes = (import_module("pydantic").Field(**x) if type(x) is dict else x for x in hint[1:])
        hint = Annotated[hint[0], *notes]
    field = field_for("answer", hint, phrases, question=question)
    return Form(fields={"answer": field}, build=lambda _, values: values["answer"])


def storable_hint(hint: Any) -> Any:
    """Neither `Annotated` nor a `pydantic.Field` can be stored, so this takes them apart."""
    if get_origin(hint) is not Annotated:
        return hint
    inner, *notes = get_args(hint)
    notes = [x for note in filter(_constrains, notes) for x in getattr(note, "metadata", [note])]
    parts = [dict(vars(x)) if type(x).__name__.startswith("_") else x for x in notes]
    return [inner, *parts] if parts else inner


def field_for(
    name: str, hint: Any, phrases: Phrases, /, *, label: str = "", question: str = "", **rest: Any
) -> Field:
    """The field that holds a `hint`. `rest` has further arguments of `Field`."""
    inner, may_be_none, notes = _unwrapped(hint)
    if is_list := get_origin(inner) is list and bool(get_args(inner)):
        inner, _, item_notes = _unwrapped(get_args(inner)[0])
    else:
        item_notes = []
    options = None
    if inner is bool:
        options = labelled([True, False], phrases)
    elif get_origin(inner) is typing.Literal:
        options = labelled([x for x in get_args(inner) if x is not None], phrases)
        may_be_none |= None in get_args(inner)
    elif isinstance(inner, type) and issubclass(inner, Enum):
        options = labelled(inner, phrases)
    cls = inner if inner in _WRITTEN else None
    is_foreign = cls is None and options is None and _is_text_to_pydantic(inner)
    if "validate" not in rest and (is_foreign or any(map(_constrains, notes + item_notes))):
        with extra("objects", "A form with such a field"):
            from pydantic import TypeAdapter
        adapter = TypeAdapter(hint)
        rest["validate"] = lambda value, _: adapter.validate_python(value)
    if (
        may_be_none
        and rest.get("default", NO_DEFAULT) is NO_DEFAULT
        and not rest.get("make_default")
    ):
        rest["default"] = None
    rest.setdefault("hint", hint)
    label = label or _noted(notes, "title") or name.replace("_", " ").strip()
    return Field(
        name=name,
        label=label,
        question=question or _noted(notes, "description") or phrases.question.format(field=label),
        type=str if is_foreign else cls,
        options=options,
        is_list=is_list,
        **rest,
    )


def refuse_type(what: str) -> TypeError:
    return TypeError(
        f"{what} cannot be asked for. {_CAN_ASK}. For anything else, give options. A secret cannot "
        "be stored, so take it outside the chat."
    )


def _unwrapped(hint: Any) -> tuple[Any, bool, list[Any]]:
    """The type inside aliases, `Annotated` and `| None`; whether None is allowed; and the notes."""
    may_be_none, notes = False, list[Any]()
    while True:
        arguments = get_args(hint)
        if get_origin(hint) is Annotated:
            hint, notes = arguments[0], [*notes, *arguments[1:]]
        elif get_origin(hint) in (typing.Union, types.UnionType) and type(None) in arguments[:2]:
            if len(arguments) > 2:
                return hint, True, notes
            hint, may_be_none = next(x for x in arguments if x is not type(None)), True
        elif type(hint).__name__ in ("TypeAliasType", "NewType"):
            hint = hint.__supertype__ if hasattr(hint, "__supertype__") else hint.__value__
        else:
            return hint, may_be_none, notes


def _noted(notes: list[Any], name: str) -> str:
    """The title or description that a `pydantic.Field` among `notes` has."""
    return next(filter(None, (getattr(x, name, "") for x in notes if _constrains(x))), "")


def _constrains(note: object) -> bool:
    return type(note).__module__.partition(".")[0] in ("pydantic", "annotated_types")


def _is_text_to_pydantic(hint: Any) -> bool:
    """Whether it is a class such as `UUID` or `EmailStr`. A secret is not: it cannot be stored."""
    if not isinstance(hint, type) or hint.__module__ == "builtins":
        return False
    try:
        schema = adapter_and_schema(hint)[1]
    except (ImportError, TypeError):
        return False
    return schema.get("type") == "string" and not schema.get("writeOnly")


def labelled(options: object, phrases: Phrases, limits: Limits | None = None) -> Options:
    """Options by their labels. A mapping has the labels as its keys."""
    if isinstance(options, str | bytes) or not isinstance(options, Iterable):
        raise TypeError(f"Options must be a list, or a dict by label, not {describe(options)}.")
    pairs = options.items() if isinstance(options, Mapping) else ((x, x) for x in options)
    found: Options = {}
    for key, option in pairs:
        label = label_of(key, phrases)
        if not label or (label in found and found[label] != option):
            raise ValueError(
                f"Each option needs a label of its own, and {label!r:.80} is none. Give the "
                "options as a dict, with their labels as the keys."
            )
        found[label] = option
        if limits and len(found) > limits.form_options:
            raise exceeded(limits, "form_options", "A field has too many options")
    return dict(sorted(found.items())) if isinstance(options, set | frozenset) else found


def label_of(option: object, phrases: Phrases) -> str:
    """An object's `repr` may show the user what is not meant for them, so it needs a `__str__`."""
    method = type(option).__str__
    has_text = method.__qualname__ not in ("object.__str__", "BaseModel.__str__")
    if isinstance(option, Enum) and getattr(method, "__module__", "enum") == "enum":
        return option.value if isinstance(option.value, str) else option.name.replace("_", " ")
    if not (has_text or isinstance(option, _WRITTEN)):
        raise TypeError(
            f"An option of the class {type(option).__name__} has no text to show. Give the class a "
            "__str__, or give the options as a dict, with their labels as the keys."
        )
    return text_of(option, phrases).strip()


def as_invalid(error: ValueError, form: Form, phrases: Phrases, name: str = "") -> Invalid:
    """Word what validation has raised. Its field is `name`, or the one that pydantic names."""
    reason = str(error)
    if callable(errors := getattr(error, "errors", None)):
        first = errors()[0]
        reason = str(first.get("ctx", {}).get("error") or first["msg"])
        if first["type"] == "string_pattern_mismatch":  # It would show the expression.
            reason = ""
        name = name or next((str(x) for x in first["loc"][:1] if x in form.fields), "")
    reason = reason[:1].upper() + reason[1:] + ("." if reason[-1:].isalnum() else "")
    return Invalid(name, phrases.invalid.format(reason=reason).strip())


def _dataclass_form(cls: Any, phrases: Phrases) -> Form:
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise TypeError(
            f"The types of {cls.__name__} must be known to its module: {error}."
        ) from None
    fields = {}
    for field in (x for x in dataclasses.fields(cls) if x.init):
        if _constrains(field.default):
            raise TypeError(
                f"{cls.__name__}.{field.name} has a pydantic Field as its default, which a plain "
                "dataclass ignores. Write Annotated[type, Field(...)], or use a BaseModel."
            )
        make = None if field.default_factory is MISSING else field.default_factory
        fields[field.name] = field_for(
            field.name,
            hints[field.name],
            phrases,
            label=field.metadata.get("title", ""),
            question=field.metadata.get("description", ""),
            is_asked=field.default is MISSING and make is None,
            default=NO_DEFAULT if field.default is MISSING else field.default,
            make_default=make,
        )
    return Form(title=cls.__name__, fields=fields, build=lambda _, values: cls(**values))


def _pydantic_form(cls: Any, phrases: Phrases) -> Form:
    whole, one = _validators(cls)
    fields, keys = {}, {}
    for name, info in cls.__pydantic_fields__.items():
        if info.init is False:
            continue
        alias = info.validation_alias or name
        keys[name] = next((x for x in getattr(alias, "choices", [alias]) if type(x) is str), name)
        takes_data = getattr(info, "default_factory_takes_validated_data", False)
        fields[name] = field_for(
            name,
            info.annotation,
            phrases,
            hint=Annotated[info.annotation, info],
            label=info.title or "",
            question=info.description or "",
            is_asked=info.is_required(),
            default=NO_DEFAULT if info.is_required() or info.default_factory else info.default,
            make_default=None if takes_data else info.default_factory,
            validate=functools.partial(_validate_one, one, name),
        )

    def build(read: Values, _: Values) -> Any:
        by_key = {keys[name]: value for name, value in read.items()}
        return (
            cls(**by_key) if hasattr(cls, "__dataclass_fields__") else whole.validate_python(by_key)
        )

    return Form(title=cls.__name__, fields=fields, build=build)


def _validate_one(validator: Any, name: str, value: Any, so_far: Values) -> Any:
    return validator.validate_assignment(dict(so_far), name, value)[0][name]


@functools.lru_cache(maxsize=256)
def _validators(cls: Any) -> tuple[Any, Any]:
    """pydantic's validator of the class, and one of its fields alone.

    The second runs a field's constraints and `@field_validator`s while other fields are missing.
    """
    from pydantic import TypeAdapter
    from pydantic_core import SchemaValidator

    adapter: Any = TypeAdapter(cls)
    schema, config = adapter.core_schema, None
    definitions = {x["ref"]: x for x in schema.get("definitions", ())}
    while "fields" not in schema or "schema" in schema:
        config = schema.get("config", config)
        if not (schema := schema.get("schema") or definitions.get(schema.get("schema_ref"))):
            raise refuse_type(cls.__name__)
    old = schema["fields"]  # A frozen field would refuse to be validated alone.
    if isinstance(old, dict):
        new: Any = {name: x | {"frozen": False} for name, x in old.items()}
    else:
        new = [x | {"frozen": False} for x in old]
    fields = {"schema": schema | {"fields": new}, "definitions": [*definitions.values()]}
    return adapter, SchemaValidator({"type": "definitions", **fields}, config)
