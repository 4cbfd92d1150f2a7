"""The parameters of a tool that a model fills in: their schema, and the check of a call."""

import functools
import inspect
import json
import operator
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, cast

from typing_extensions import TypedDict

from .._arguments import extra
from .._errors import ToolError
from .._prompting import adapter_and_schema, is_public, problems
from .._resume import Resumable
from .callables import Parts, label_of
from .docstrings import read_docstring
from .hints import UndefinedName, could_be, hint_of, note_in, signature_of

_KIND = inspect.Parameter
_EDITABLE = ("__code__", "__defaults__", "__kwdefaults__", "__doc__")  # Autoreload replaces these.
_NOT_JSON = ("schema-for-unknown-type", "invalid-for-json-schema")  # pydantic's error codes.
_NOT_FOR_THE_MODEL = (
    "If it is not for the model to fill in, set it with functools.partial, or read it with "
    "get_deps()."
)


def _jsonable(value: object) -> Any:
    """A stand-in model may give a date, say, where a real one gives text."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


_ENCODER = json.JSONEncoder(allow_nan=False, default=_jsonable)


class _Typed(NamedTuple):
    """What pydantic has made of the parameters. `fields` has each one's `FieldInfo`."""

    adapter: Any
    schema: dict[str, Any]
    hints: dict[str, Any]
    fields: dict[str, Any]
    unshown: list[str]  # Those whose default may be a secret, and is filled in as the tool runs.


class Signature:
    """The parameters of a function that `parts` leaves open.

    It is cached for as long as the function lives, and so must not keep the function alive.
    """

    def __init__(self, parts: Parts, written: Any) -> None:
        self._label, self._doc = label_of(written), getattr(written, "__doc__", None)
        if inspect.isgeneratorfunction(parts.function) or inspect.isasyncgenfunction(
            parts.function
        ):
            raise TypeError(f"The tool {self._label} cannot be a generator. Return a list instead.")
        resumable = Resumable.inside(parts.function)
        self.can_pause = resumable is not None and inspect.iscoroutinefunction(resumable.function)
        self.is_async = self.can_pause or inspect.iscoroutinefunction(parts.function)
        given = functools.partial(
            parts.function, *[None] * parts.positional, **dict.fromkeys(parts.keywords)
        )
        try:
            parameters = signature_of(given).parameters
        except ValueError as error:
            raise TypeError(
                f"The parameters of the tool {self._label} cannot be read ({error}). "
                "Call it from a function of your own."
            ) from None
        # What a partial has set is the program's, and no model may see or replace it.
        self._given = parts.keywords
        self._open = {name: p for name, p in parameters.items() if name not in parts.keywords}
        self._named = {
            name: p
            for name, p in self._open.items()
            if p.kind not in (_KIND.VAR_POSITIONAL, _KIND.VAR_KEYWORD)
        }
        self._takes_any = any(p.kind is _KIND.VAR_KEYWORD for p in self._open.values())
        self._positional = [n for n, p in self._named.items() if p.kind is _KIND.POSITIONAL_ONLY]
        self._typed: _Typed | None = None

    @functools.cached_property
    def _docs(self) -> tuple[str, dict[str, str]]:
        return read_docstring(self._doc)

    @property
    def description(self) -> str:
        return self._docs[0]

    def check(self, written: Any, *, is_bound: bool) -> None:
        """Raise if no schema can be made, as far as that can be known yet."""
        if self._typed:
            return
        if len(self._named) < len(self._open):
            raise TypeError(
                f"The tool {self._label} cannot take *args or **kwargs. Name each parameter, "
                "or give tool() a JSON Schema as parameters=."
            )
        # A method has no object yet, and a type may be defined further down the module.
        outer = self._label.rpartition(".")[0]
        if is_bound or not outer or outer.endswith(">"):
            with suppress(UndefinedName):
                self.schema(written)

    def schema(self, written: Any) -> dict[str, Any]:
        """Reads the annotations of the function as it was `written`. Call it before `validate`."""
        if self._typed is None:
            self._typed = self._read_types(written)
        return self._typed.schema

    def _read_types(self, written: Any) -> _Typed:
        with extra("tools", "A tool"):
            from pydantic.fields import Field, FieldInfo

        hints = {}
        for place, (name, parameter) in enumerate(self._named.items()):
            if (place, parameter.annotation) == (0, _KIND.empty) and name in ("self", "cls"):
                raise TypeError(
                    f"The tool {self._label} is a method. Take it from an object, not its class."
                )
            hint, default = hint_of(parameter, written), parameter.default
            if default is not _KIND.empty:
                hint = Annotated[hint, default if type(default) is FieldInfo else Field(default)]
            hints[name] = hint
        adapter, schema = self._adapter_and_schema(hints, written)
        schema.pop("title", None)
        fields = {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}
        documented = self._docs[1]
        for name, field in fields.items():
            alias = field.validation_alias
            keys = [x for x in (*getattr(alias, "choices", [alias]), name) if isinstance(x, str)]
            if text := note_in(hints[name]) or documented.get(name):
                schema["properties"].get(keys[0], {}).setdefault("description", text)
        unshown = [
            name
            for name, field in fields.items()
            if not (field.is_required() or is_public(field.default, [written]))
        ]
        return _Typed(adapter, schema, hints, fields, unshown)

    def _adapter_and_schema(self, hints: dict[str, Any], written: Any) -> tuple[Any, Any]:
        # Unlike a model's fields, the keys of a TypedDict can have any name.
        arguments = cast(Any, TypedDict)("Arguments", hints)
        arguments.__pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}
        try:
            return adapter_and_schema(arguments, written)
        except TypeError as error:
            for name in hints if len(hints) > 1 else ():  # To find the one that is at fault.
                self._adapter_and_schema({name: hints[name]}, written)
            is_foreign = getattr(error.__cause__, "code", None) in _NOT_JSON
            raise TypeError(
                f"JSON cannot describe the parameter {', '.join(map(repr, hints))} of the tool "
                f"{self._label}. {_NOT_FOR_THE_MODEL if is_foreign else error}"
            ) from error

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        assert self._typed is not None
        try:
            text = _ENCODER.encode(arguments)
        except (ValueError, TypeError, RecursionError) as error:
            raise ToolError(f"Invalid arguments: they are not JSON ({error}).") from None
        try:
            values: dict[str, Any] = self._typed.adapter.validate_json(text)
        except ValueError as error:  # pydantic's ValidationError
            raise ToolError(f"Invalid arguments: {problems(error, 'the arguments')}.") from None
        for name in self._typed.unshown:
            key = self._typed.fields[name].validation_alias or name
            if isinstance(key, str) and key not in arguments:
                del values[name]
        return values

    def misfits(self, values: dict[str, Any], required: Iterable[str] = ()) -> list[str]:
        """Why the function could not be called with these names, or without any of `required`."""
        needed = [name for name, p in self._named.items() if p.default is _KIND.empty]
        missing = dict.fromkeys(name for name in (*required, *needed) if name not in values)
        unknown = [
            name
            for name in values
            if name in self._given or not (self._takes_any or name in self._named)
        ]
        return [f"{name}: Field required" for name in missing] + [
            f"{name!s:.300}: Extra inputs are not permitted" for name in unknown
        ]

    def refitted(self, values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Values that an older version of the function has validated, and what no longer fits.

        A parameter that has no value takes its default.
        """
        assert self._typed is not None
        values, wrong, required = dict(values), [], []
        for name, field in self._typed.fields.items():
            if name not in values and field.is_required():
                required.append(name)
            elif name not in values:
                values[name] = self._default(name, values)
            elif not (
                type(values[name]) is field.annotation
                or could_be(values[name], self._typed.hints[name])
                # A default is not validated, and so need not be of the parameter's type.
                or field.default_factory
                or type(values[name]) is type(field.default)
            ):
                wrong.append(f"{name}: Input is not of this parameter's type")
        if required or len(values) > len(self._named):
            wrong += self.misfits(values, required)
        return values, wrong

    def _default(self, name: str, values: dict[str, Any]) -> object:
        assert self._typed is not None
        field = self._typed.fields[name]
        if field.default_factory is None and name in self._typed.unshown:
            default = field.default  # It may be a client, which cannot be copied.
        else:
            default = field.get_default(call_default_factory=True, validated_data=values)
        if field.validate_default:
            from pydantic import TypeAdapter

            return TypeAdapter(field.rebuild_annotation()).validate_python(default)
        return default

    def split(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments of a call."""
        keywords = dict(values)
        return [keywords.pop(n, self._named[n].default) for n in self._positional], keywords


# By function: its `_EDITABLE` attributes, and a signature for each way of giving it arguments.
_cache: weakref.WeakKeyDictionary[Any, tuple[list[Any], dict[Any, Signature]]] = (
    weakref.WeakKeyDictionary()
)


def signature_for(parts: Parts, written: Any) -> Signature:
    """`written` is the function inside any decorators of `parts.function`."""
    version = [getattr(written, name, None) for name in _EDITABLE]
    try:
        cached = _cache.get(parts.function)
    except TypeError:  # It cannot be hashed, or weakly referred to.
        return Signature(parts, written)
    if cached is None or not all(map(operator.is_, cached[0], version)):
        cached = _cache[parts.function] = version, {}
    key = parts.positional, parts.keywords
    return cached[1].get(key) or cached[1].setdefault(key, Signature(parts, written))
