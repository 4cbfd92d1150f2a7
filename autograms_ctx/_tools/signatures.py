"""The parameters of a tool that a model fills in: their schema, and the check of a call.

`Signature` has pydantic make both from the function's annotations, and takes the descriptions from
its docstring. pydantic and griffe are an extra, and are imported only when they are needed.
"""

import builtins
import dataclasses
import enum
import functools
import inspect
import json
import operator
import re
import sys
import types
import weakref
from collections.abc import Iterable
from contextlib import suppress
from inspect import Parameter
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from typing_extensions import TypedDict

from .._arguments import extra
from .._errors import ToolError
from .._llm import adapter_and_schema, is_public, problems
from .._wrappers import Bindings, resumable_inside

_EDITABLE = ("__code__", "__defaults__", "__kwdefaults__", "__doc__")  # Autoreload replaces these.
_NOT_JSON = ("schema-for-unknown-type", "invalid-for-json-schema")  # pydantic's error codes.
_NOT_FOR_THE_MODEL = (
    "If it is not for the model to fill in, set it with functools.partial, or read it with "
    "get_deps()."
)


def _jsonable(value: object) -> Any:
    """Return `value` as JSON data. A fake model in a test may give a date, say, for its text."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


_ENCODER = json.JSONEncoder(allow_nan=False, default=_jsonable)


class _Types(NamedTuple):
    """What pydantic has made of the parameters."""

    adapter: Any  # A `TypeAdapter` for the dict of all arguments.
    schema: dict[str, Any]
    hints: dict[str, Any]
    fields: dict[str, Any]  # Each parameter's `FieldInfo`.
    # The parameters whose default may be a secret. Such a default is not in the schema, nor among
    # the validated values, which a pause stores. It is filled in just before the tool runs.
    hidden_defaults: list[str]


class Signature:
    """The parameters of a function that are left once a method or a partial has bound some.

    It is cached for as long as the function lives, and so must not keep the function alive. That is
    why methods are given `undecorated`, the function inside any decorators, for its annotations.
    """

    def __init__(self, bindings: Bindings, undecorated: Any) -> None:
        self._label, self._doc = label_of(undecorated), getattr(undecorated, "__doc__", None)
        if inspect.isgeneratorfunction(bindings.function) or inspect.isasyncgenfunction(
            bindings.function
        ):
            raise TypeError(f"The tool {self._label} cannot be a generator. Return a list instead.")
        resumable = resumable_inside(bindings.function)
        self.can_pause = resumable is not None and inspect.iscoroutinefunction(resumable.function)
        self.is_async = self.can_pause or inspect.iscoroutinefunction(bindings.function)
        given = functools.partial(
            bindings.function, *[None] * bindings.positional, **dict.fromkeys(bindings.keywords)
        )
        try:
            parameters = _signature_of(given).parameters
        except ValueError as error:
            raise TypeError(
                f"The parameters of the tool {self._label} cannot be read ({error}). "
                "Call it from a function of your own."
            ) from None
        # What a partial has set is the program's, and no model may see or replace it.
        self._bound_keywords = bindings.keywords
        unbound = {name: p for name, p in parameters.items() if name not in bindings.keywords}
        self._named = {
            name: p
            for name, p in unbound.items()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        self._takes_stars = len(self._named) < len(unbound)
        self._takes_kwargs = any(p.kind is p.VAR_KEYWORD for p in unbound.values())
        self._positional = [n for n, p in self._named.items() if p.kind is p.POSITIONAL_ONLY]
        self._cached_types: _Types | None = None

    @functools.cached_property
    def _docs(self) -> tuple[str, dict[str, str]]:
        return _read_docstring(self._doc)

    @property
    def description(self) -> str:
        return self._docs[0]

    def check(self, undecorated: Any, *, is_bound: bool) -> None:
        """Raise now if no schema can be made, so that the error points at the `@tool`."""
        if self._cached_types:
            return
        if self._takes_stars:
            raise TypeError(
                f"The tool {self._label} cannot take *args or **kwargs. Name each parameter, "
                "or give tool() a JSON Schema as parameters=."
            )
        # Two cases must wait until the tool is used: a method in its class's body, which still has
        # its `self`, and an annotation that names a type from further down the module.
        outer = self._label.rpartition(".")[0]
        if is_bound or not outer or outer.endswith(">"):
            with suppress(_UndefinedName):
                self.schema(undecorated)

    def schema(self, undecorated: Any) -> dict[str, Any]:
        """Return the JSON Schema of the parameters."""
        return self._types(undecorated).schema

    def _types(self, undecorated: Any) -> _Types:
        if self._cached_types is None:
            self._cached_types = self._read_types(undecorated)
        return self._cached_types

    def _read_types(self, undecorated: Any) -> _Types:
        with extra("tools", "A tool"):
            from pydantic.fields import Field, FieldInfo

        hints = {}
        for place, (name, parameter) in enumerate(self._named.items()):
            if (place, parameter.annotation) == (0, Parameter.empty) and name in ("self", "cls"):
                raise TypeError(
                    f"The tool {self._label} is a method. Take it from an object, not its class."
                )
            hint, default = _hint_of(parameter, undecorated), parameter.default
            if default is not Parameter.empty:
                hint = Annotated[hint, default if type(default) is FieldInfo else Field(default)]
            hints[name] = hint
        adapter, schema = self._adapter_and_schema(hints, undecorated)
        schema.pop("title", None)
        fields = {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}
        documented = self._docs[1]
        for name, field in fields.items():
            alias = field.validation_alias
            keys = [x for x in (*getattr(alias, "choices", [alias]), name) if isinstance(x, str)]
            if text := _note_in(hints[name]) or documented.get(name):
                schema["properties"].get(keys[0], {}).setdefault("description", text)
        hidden_defaults = [
            name
            for name, field in fields.items()
            if not (field.is_required() or is_public(field.default, [undecorated]))
        ]
        return _Types(adapter, schema, hints, fields, hidden_defaults)

    def _adapter_and_schema(self, hints: dict[str, Any], undecorated: Any) -> tuple[Any, Any]:
        # Unlike a model's fields, the keys of a TypedDict can have any name.
        arguments = cast(Any, TypedDict)("Arguments", hints)
        arguments.__pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}
        try:
            return adapter_and_schema(arguments, undecorated)
        except TypeError as error:
            for name in hints if len(hints) > 1 else ():  # To find the one that is at fault.
                self._adapter_and_schema({name: hints[name]}, undecorated)
            is_foreign = getattr(error.__cause__, "code", None) in _NOT_JSON
            raise TypeError(
                f"JSON cannot describe the parameter {', '.join(map(repr, hints))} of the tool "
                f"{self._label}. {_NOT_FOR_THE_MODEL if is_foreign else error}"
            ) from error

    def validate(self, arguments: dict[str, Any], undecorated: Any) -> dict[str, Any]:
        """Return each parameter's value from a call's JSON, or raise `ToolError`."""
        typed = self._types(undecorated)
        try:
            text = _ENCODER.encode(arguments)
        except (ValueError, TypeError, RecursionError) as error:
            raise ToolError(f"Invalid arguments: they are not JSON ({error}).") from None
        try:
            values: dict[str, Any] = typed.adapter.validate_json(text)
        except ValueError as error:  # pydantic's ValidationError
            raise ToolError(f"Invalid arguments: {problems(error, 'the arguments')}.") from None
        for name in typed.hidden_defaults:
            key = typed.fields[name].validation_alias or name
            if isinstance(key, str) and key not in arguments:
                del values[name]
        return values

    def check_names(self, values: dict[str, Any], required: Iterable[str] = ()) -> list[str]:
        """Return a line for each argument that is missing or unknown, in pydantic's words.

        `required` has names that must be there even if the function has a default for them.
        """
        needed = [name for name, p in self._named.items() if p.default is Parameter.empty]
        missing = dict.fromkeys(name for name in (*required, *needed) if name not in values)
        unknown = [
            name
            for name in values
            if name in self._bound_keywords or not (self._takes_kwargs or name in self._named)
        ]
        return [f"{name}: Field required" for name in missing] + [
            f"{name!s:.300}: Extra inputs are not permitted" for name in unknown
        ]

    def recheck(self, values: dict[str, Any], undecorated: Any) -> tuple[dict[str, Any], list[str]]:
        """Check values that were validated earlier, perhaps for an older version of the function.

        Return the values, with the default of each parameter that has none, and a line for each
        problem. No validator runs a second time.
        """
        typed = self._types(undecorated)
        values, errors, required = dict(values), [], []
        for name, field in typed.fields.items():
            if name not in values and field.is_required():
                required.append(name)
            elif name not in values:
                values[name] = _default(typed, name, values)
            elif not (
                type(values[name]) is field.annotation
                or _could_be(values[name], typed.hints[name])
                # A default is not validated, and so need not be of the parameter's type.
                or field.default_factory
                or type(values[name]) is type(field.default)
            ):
                errors.append(f"{name}: Input is not of this parameter's type")
        if required or len(values) > len(self._named):
            errors += self.check_names(values, required)
        return values, errors

    def split(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments with which to call the function."""
        keywords = dict(values)
        return [keywords.pop(n, self._named[n].default) for n in self._positional], keywords


def _default(typed: _Types, name: str, values: dict[str, Any]) -> object:
    """Return the default of a parameter, as pydantic would. A factory may read `values`."""
    field = typed.fields[name]
    if field.default_factory is None and name in typed.hidden_defaults:
        default = field.default  # It may be a client, which cannot be copied.
    else:
        default = field.get_default(call_default_factory=True, validated_data=values)
    if field.validate_default:
        from pydantic import TypeAdapter

        return TypeAdapter(field.rebuild_annotation()).validate_python(default)
    return default


# For each function: the values of its `_EDITABLE` attributes, and a signature for each set of
# bound parameters. If one of those attributes is replaced, the signatures are made again.
_cache: weakref.WeakKeyDictionary[Any, tuple[list[Any], dict[Any, Signature]]] = (
    weakref.WeakKeyDictionary()
)


def signature_for(bindings: Bindings, undecorated: Any) -> Signature:
    """Return the signature of `bindings.function`, which is `undecorated` inside its decorators."""
    version = [getattr(undecorated, name, None) for name in _EDITABLE]
    try:
        cached = _cache.get(bindings.function)
    except TypeError:  # It cannot be hashed, or weakly referred to.
        return Signature(bindings, undecorated)
    if cached is None or not all(map(operator.is_, cached[0], version)):
        cached = _cache[bindings.function] = version, {}
    key = bindings.positional, bindings.keywords
    return cached[1].get(key) or cached[1].setdefault(key, Signature(bindings, undecorated))


def label_of(function: object) -> str:
    """Return the name by which errors call `function`."""
    return getattr(function, "__qualname__", type(function).__qualname__)


# Annotations.

_BUILT_IN = (str, bytes, int, bool, types.NoneType, list, tuple, dict, set, frozenset)


class _UndefinedName(TypeError):
    """An annotation names something that is not defined, or not yet."""


def _signature_of(function: Any) -> inspect.Signature:
    """Like `inspect.signature`, but an undefined name in an annotation is no error yet."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def _hint_of(parameter: Parameter, function: Any) -> Any:
    """Return the type of one parameter of `function`.

    Each annotation is evaluated alone, because that of a bound parameter, which a model never sees,
    may name a type that is imported only under `TYPE_CHECKING`.
    """
    if parameter.annotation is parameter.empty:
        return Any
    namespace = getattr(function, "__globals__", {})
    local_names = {
        name: value
        for name, value in _class_members(function, namespace).items()
        if name not in namespace and not hasattr(builtins, name)
    } | {variable.__name__: variable for variable in getattr(function, "__type_params__", ())}
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    what = f"The type of the parameter {parameter.name!r} of the tool {label_of(function)}"
    try:
        return get_type_hints(holder, namespace, local_names, include_extras=True)["hint"]
    except NameError as error:
        raise _UndefinedName(
            f"{what} cannot be found: {error}. Define or import it at the top of the module, "
            "and not only under TYPE_CHECKING."
        ) from None
    except (AttributeError, SyntaxError, TypeError) as error:
        raise TypeError(f"{what} is not a valid type: {error}.") from None


def _class_members(function: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    """Return what the class of a method defines, such as a nested enum that an annotation names."""
    members: dict[str, Any] = {}
    for name in label_of(function).split(".")[:-1]:
        if not isinstance(owner := namespace.get(name), type):
            return {}
        members = namespace = dict(vars(owner))
    return members


def _note_in(hint: Any) -> str:
    """Return the text in a hint such as `Annotated[int, "In cents."]`, or in a union of such."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        notes = (getattr(note, "documentation", note) for note in arguments[1:])  # As `Doc` has.
        return " ".join(note for note in notes if isinstance(note, str)) or _note_in(arguments[0])
    is_union = origin in (Union, types.UnionType)
    return " ".join(filter(None, map(_note_in, arguments))) if is_union else ""


def _could_be(value: object, hint: Any) -> bool:
    """Return False only if `value` is plainly not of the type `hint`. This runs no validator."""
    from pydantic import BaseModel
    from pydantic.fields import FieldInfo

    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:  # Any other note may be a validator, which can return anything.
        is_plain = all(isinstance(note, FieldInfo | str) for note in arguments[1:])
        return not is_plain or _could_be(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(_could_be(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    cls = origin or hint
    if cls is float:
        return isinstance(value, int | float)
    is_known = isinstance(cls, type) and (
        cls in _BUILT_IN or issubclass(cls, enum.Enum | BaseModel) or dataclasses.is_dataclass(cls)
    )
    return not is_known or isinstance(value, cls)


# Docstrings, in the Google, NumPy or Sphinx style.

_PARAMETERS = ("parameters", "other parameters")


def _read_docstring(text: str | None) -> tuple[str, dict[str, str]]:
    """Return the function's description, and the description of each parameter by its name.

    The function's is the prose, with any notes and warnings. What the function returns, and its
    examples, are written for a Python caller and are left out.
    """
    if not text:
        return "", {}
    with extra("tools", "A tool"):
        import griffe

    # griffe would read a "Warnings:" section as a list of exception classes, and not as prose.
    docstring = griffe.Docstring(re.sub(r"(?mi)^(warning)s:", r"\1:", inspect.cleandoc(text)))
    readings = [
        parse(docstring, warnings=False)
        for parse in (griffe.parse_google, griffe.parse_numpy, griffe.parse_sphinx)
    ]
    sections = max(readings, key=lambda found: sum(_weight(s.kind.value) for s in found))
    prose, parameters = [], dict[str, str]()
    for section in sections:
        if section.kind.value == "text":
            prose.append(section.value)
        elif section.kind.value == "admonition":
            prose.append(f"{section.title}: {section.value.contents}")
        elif section.kind.value in _PARAMETERS:
            parameters |= {item.name: " ".join(item.description.split()) for item in section.value}
    return "\n\n".join(prose).strip(), parameters


def _weight(kind: str) -> int:
    """Return how strongly a section of this kind shows that the parser was the right one."""
    return 100 if kind in _PARAMETERS else int(kind != "text")
