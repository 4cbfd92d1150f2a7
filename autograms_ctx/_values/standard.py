"""The rarer kinds: dates, paths and other types of the standard library, hints, and pydantic's.

These need modules that are slow to import. So this file is imported only when a value's type or a
stored tag is not known without it: see `kinds.standard_kinds`.
"""

import builtins
import datetime as dt
import decimal
import enum
import fractions
import functools
import gc
import inspect
import ipaddress
import itertools
import operator
import pathlib
import re
import sys
import types
import typing
import uuid
import zoneinfo
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

from .._errors import CannotEncode, CannotResolve
from .fields import kind_of_field
from .instances import INSTANCE, fill_instance, split_instance
from .iterators import not_understood
from .kinds import (
    BY_TAG,
    BY_TYPE,
    FALLBACK_BY_TYPE,
    TOOL,
    Kind,
    StoredTool,
    define,
    define_fallback,
    exactly,
    fields,
    pairs,
    unpair,
)


def kind_of_standard(value: Any) -> Kind | None:
    """Return the kind of a value that is not a built-in type or an instance of a user's class."""
    cls = type(value)
    if cls is types.GeneratorType:
        return _kind_of_generator(value)
    if issubclass(cls, StoredTool):
        return TOOL
    kind = BY_TYPE.get(cls) or FALLBACK_BY_TYPE.get(cls)
    return kind or kind_of_field(value) or _kind_of_hint(value) or _kind_of_pydantic(value)


# Value types of the standard library


def _with_fold(cls: Callable[..., Any]) -> Callable[..., Any]:
    return lambda fold, *parts: cls(*parts, fold=fold)


def _zone_key(zone: zoneinfo.ZoneInfo) -> list[str]:
    if zone.key is None:
        raise CannotEncode("a ZoneInfo that was read from a file", "Make it from its key.")
    return [zone.key]


def _split_address(address: Any) -> list[str]:
    cls, text = type(address), str(address)
    for name in getattr(address, "__dict__", ()):
        if not hasattr(cls, name) and not hasattr(cls(text), name):
            raise CannotEncode(
                f"an {cls.__name__} with the attribute {name!r}",
                "Keep that attribute in a variable.",
            )
    return [text]


def _from_text(cls: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: cls(exactly(text, str))


def _fraction(numerator: int, denominator: int) -> fractions.Fraction:
    return fractions.Fraction(exactly(numerator, int), exactly(denominator, int))


def _pattern(text: str, flags: int) -> re.Pattern[str]:
    return re.compile(exactly(text, str, bytes), exactly(flags, int))


def _matches(pattern: re.Pattern[Any], *where: Any) -> Iterator[re.Match[Any] | None]:
    """Yield every match that a pattern can give for a text, a start and an end."""
    yield pattern.match(*where)
    yield pattern.fullmatch(*where)
    yield from pattern.finditer(*where)


def _split_match(match: re.Match[Any]) -> list[Any]:
    """Return the way to find a match again, since Python cannot construct one."""
    where = match.string, match.pos, match.endpos
    if type(match.string) in (str, bytes):
        for number, found in enumerate(_matches(match.re, *where)):
            if found and (found.regs, found.lastindex) == (match.regs, match.lastindex):
                return [match.re, number, *where]
    raise CannotEncode("a re.Match that cannot be found again", "Keep its groups instead.")


def _match(pattern: Any, number: int, text: Any, start: int, end: int) -> re.Match[Any]:
    where = exactly(text, str, bytes), exactly(start, int), exactly(end, int)
    matches = _matches(exactly(pattern, re.Pattern), *where)
    if found := next(itertools.islice(matches, exactly(number, int), None), None):
        return found
    raise CannotResolve(f"{pattern!r} no longer matches its text")


def _fill_partial(function: Any, parts: list[Any]) -> None:
    target, arguments, keywords, attributes = parts
    function.__setstate__((target, arguments, exactly(keywords, dict), exactly(attributes, dict)))


def _split_getter(getter: Any) -> Any:
    return getter.__reduce__()[1]


def _split_caller(caller: Any) -> list[Any]:
    maker, arguments = caller.__reduce__()
    if isinstance(maker, functools.partial):
        return [tuple(pairs(maker.keywords)), *maker.args, *arguments]
    return [(), *arguments]


def _caller(keywords: Any, *arguments: Any) -> Any:
    return operator.methodcaller(*arguments, **unpair(exactly(keywords, tuple)))


def _split_proxy(proxy: object) -> list[Any]:
    (mapping,) = gc.get_referents(proxy)
    return [mapping]


def _frozendict(*parts: Any) -> Any:
    if not hasattr(builtins, "frozendict"):
        raise CannotResolve("the data holds a frozendict, which needs Python 3.15")
    return builtins.frozendict(unpair(parts))


define(Kind("decimal", lambda d: [str(d)], decimal.Decimal), decimal.Decimal)
define(Kind("uuid", fields("hex"), uuid.UUID), uuid.UUID)
define(Kind("path", lambda p: [str(p)], pathlib.Path), type(pathlib.Path()))
define(Kind("posixpath", lambda p: [str(p)], pathlib.PurePosixPath), pathlib.PurePosixPath)
define(Kind("windowspath", lambda p: [str(p)], pathlib.PureWindowsPath), pathlib.PureWindowsPath)

_DAY = ("year", "month", "day")
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")
define(Kind("date", fields(*_DAY), dt.date), dt.date)
define(Kind("time", fields("fold", *_CLOCK), _with_fold(dt.time)), dt.time)
define(Kind("datetime", fields("fold", *_DAY, *_CLOCK), _with_fold(dt.datetime)), dt.datetime)
define(Kind("timedelta", fields("days", "seconds", "microseconds"), dt.timedelta), dt.timedelta)
define(Kind("timezone", lambda zone: zone.__getinitargs__(), dt.timezone), dt.timezone)
define(Kind("zoneinfo", _zone_key, zoneinfo.ZoneInfo), zoneinfo.ZoneInfo)

define_fallback(
    Kind("fraction", fields("numerator", "denominator"), _fraction),
    fractions.Fraction,
    constant=True,
)
for _version, _what in itertools.product("46", ("Address", "Network", "Interface")):
    _cls = getattr(ipaddress, f"IPv{_version}{_what}")
    define_fallback(
        Kind(_cls.__name__.lower(), _split_address, _from_text(_cls)), _cls, constant=True
    )
define_fallback(Kind("pattern", fields("pattern", "flags"), _pattern), re.Pattern, constant=True)
define_fallback(Kind("match", _split_match, _match), re.Match)

_PARTIAL = fields("func", "args", "keywords", "__dict__")
define_fallback(
    Kind("partial", _PARTIAL, lambda: functools.partial(object), _fill_partial), functools.partial
)
define_fallback(Kind("itemgetter", _split_getter, operator.itemgetter), operator.itemgetter)
define_fallback(Kind("attrgetter", _split_getter, operator.attrgetter), operator.attrgetter)
define_fallback(Kind("methodcaller", _split_caller, _caller), operator.methodcaller)

define_fallback(Kind("mappingproxy", _split_proxy, types.MappingProxyType), types.MappingProxyType)
define_fallback(
    Kind("frozendict", pairs, _frozendict, inspects_parts=True),
    *([builtins.frozendict] if hasattr(builtins, "frozendict") else []),
)
FALLBACK_BY_TYPE[types.SimpleNamespace] = replace(INSTANCE, prefers_name=True)


# Generators over enums, flags and pydantic models
#
# A generator cannot be stored, but `for color in Color` runs on one. For these few generators, the
# remaining items can be read from the frame, so they are stored as an iterator over those items.
# If a frame does not look as expected, the generator is refused.

_Reader = Callable[[Any, Any], list[Any]]  # From a generator and its locals to the items left.


def _kind_of_generator(generator: Any) -> Kind | None:
    return _GENERATOR if _reader_for(generator.gi_code) else None


def _reader_for(code: CodeType) -> _Reader | None:
    """Return the function that reads the remaining items of a generator with this code, if any."""
    model = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    if any(code is constant for constant in enum.EnumType.__iter__.__code__.co_consts):
        return lambda generator, scope: _members_left(generator, scope, 1)
    if any(code is constant for constant in enum.EnumType.__reversed__.__code__.co_consts):
        return lambda generator, scope: _members_left(generator, scope, -1)
    if code is enum.Flag.__iter__.__code__:
        return _flags_left
    return _fields_left if model and code is model.__iter__.__code__ else None


def _is_new(generator: Any) -> bool:
    return inspect.getgeneratorstate(generator) == inspect.GEN_CREATED


def _left_in_list(iterator: Any) -> list[Any]:
    if type(iterator).__name__ != "list_iterator":  # From 3.15, `yield from` hides its place.
        raise ValueError("not an iterator over a list")
    _, (items,), index = iterator.__reduce__()
    return list(items[index:])


def _members_left(generator: Any, scope: Any, step: int) -> list[Any]:
    names = scope["cls"]._member_names_[::step]
    done = 0 if _is_new(generator) else names.index(scope["name"]) + 1
    return [scope["cls"].__members__[name] for name in names[done:]]


def _flags_left(generator: Any, scope: Any) -> list[Any]:
    flags, inner = list(enum.Flag.__iter__(scope["self"])), generator.gi_yieldfrom
    if _is_new(generator):
        return flags
    if inner.gi_yieldfrom is not None:  # Python sorted the flags by value into a list.
        return _left_in_list(inner.gi_yieldfrom)
    return flags[[flag._value_ for flag in flags].index(inner.gi_frame.f_locals["val"]) + 1 :]


def _fields_left(generator: Any, scope: Any) -> list[Any]:
    if _is_new(generator) or scope["self"].__pydantic_extra__ is not None:
        raise ValueError("the generator has not read the model yet, and the model may change")
    return _left_in_list(generator.gi_yieldfrom)


def _split_generator(generator: Any) -> list[Any]:
    read, frame = _reader_for(generator.gi_code), generator.gi_frame
    assert read is not None
    try:
        return [() if frame is None else tuple(read(generator, frame.f_locals)), False, 0]
    except (AttributeError, KeyError, ValueError):
        raise not_understood(generator) from None


_GENERATOR = replace(BY_TAG["sequence-cursor"], split=_split_generator, prefers_name=True)


# Type hints, such as `int | None`, and pydantic's generic models, such as `Page[str]`
#
# A string in a hint is a forward reference, which pydantic would evaluate as code. So a stored hint
# may contain strings only inside a `Literal`.

_ALIASES = ("List", "Dict", "Set", "FrozenSet", "Tuple", "Sequence", "Mapping", "Type")
_FORMS = {name: getattr(typing, name) for name in ("Union", "Literal", *_ALIASES)}
_LITERALS = (str, bytes, int, enum.Enum, types.NoneType)
_GENERIC = "__pydantic_generic_metadata__"


def _kind_of_hint(value: Any) -> Kind | None:
    if isinstance(value, type):
        origin, *arguments = _split_model(value)
        return _MODEL if origin and all(map(_is_plain, arguments)) else None
    return _HINT if _form(value) and _is_plain(value) else None


def _form(hint: Any) -> str | None:
    """Return the outer form of a hint, such as "|" or "List", if that form can be stored."""
    if type(hint) is types.UnionType:
        return "|"
    if type(hint).__module__ != "typing" or not typing.get_args(hint):
        return None
    name = "Union" if hint.__name__ == "Optional" else hint.__name__
    return name if name in _FORMS else None


def _is_plain(hint: Any) -> bool:
    """Whether a hint consists only of classes and literals."""
    if type(hint) is types.GenericAlias:
        return isinstance(hint.__origin__, type) and all(map(_is_plain, hint.__args__))
    if form := _form(hint):
        return _are_plain_arguments(form, hint.__args__)
    return hint is None or hint is ... or isinstance(hint, type)


def _are_plain_arguments(form: str, arguments: tuple[Any, ...]) -> bool:
    return all(isinstance(a, _LITERALS) if form == "Literal" else _is_plain(a) for a in arguments)


def _hint_parts(arguments: tuple[Any, ...]) -> list[Any]:
    return [None if argument is types.NoneType else argument for argument in arguments]


def _hint(form: str, *arguments: Any) -> Any:
    if not _are_plain_arguments(form, arguments):
        raise CannotResolve("a stored type hint is no longer made of types")
    return functools.reduce(operator.or_, arguments) if form == "|" else _FORMS[form][arguments]


def _split_model(cls: type) -> list[Any]:
    generic = vars(cls).get(_GENERIC, {})
    return [generic.get("origin"), *_hint_parts(generic.get("args", ()))]


def _model(origin: Any, *arguments: Any) -> Any:
    base: Any = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
    if isinstance(origin, type) and issubclass(origin, base) and all(map(_is_plain, arguments)):
        try:
            return base.__class_getitem__.__func__(origin, arguments)
        except TypeError:
            pass
    raise CannotResolve(f"{origin!r} is no longer a generic model that takes {arguments!r}")


_HINT = define_fallback(
    Kind("hint", lambda hint: [_form(hint), *_hint_parts(hint.__args__)], _hint)
)
_MODEL = define_fallback(Kind("pydantic-generic", _split_model, _model), constant=True)


# Values that pydantic's validators make or raise
#
# Their classes are looked up by name, as pydantic is optional.


def _kind_of_pydantic(value: object) -> Kind | None:
    cls = type(value)
    is_pydantic = str(cls.__module__).partition(".")[0] in ("pydantic", "pydantic_core")
    return _BY_NAME.get(cls.__name__) if is_pydantic else None


def _pydantic_class(name: str, module: str = "pydantic_core") -> Any:
    if module not in sys.modules:
        raise CannotResolve(f"the data holds pydantic values, and {module} is not imported")
    return getattr(sys.modules[module], name)


def _maker(name: str, part: type, module: str = "pydantic_core") -> Callable[[Any], Any]:
    return lambda value: _pydantic_class(name, module)(exactly(value, part))


def _text(value: object) -> list[str]:
    return [str(value)]


def _split_error(error: Any) -> list[Any]:
    """Split a `ValidationError`, after checking that it can be made again with the same messages.

    Its error lines are stored as tuples. Unlike a list, a tuple is never seen half filled in a
    cycle.
    """
    title, _, *options = error.__reduce__()[1]
    rows = tuple(
        ("url" in line, line["type"], line["msg"], line["loc"], line["input"], *pairs(context))
        for line in error.errors()
        for context in [line.get("ctx", {})]
    )
    parts: list[Any] = [title, rows, *options, *split_instance(error)[1:]]
    try:
        is_same = _messages(_error(*parts)) == _messages(error)
    except (TypeError, ValueError, KeyError):
        is_same = False
    if not is_same or _leads_to_itself(error):
        raise CannotEncode("a ValidationError that cannot be made again", "Keep its errors().")
    return parts


def _messages(error: Any) -> object:
    return error.errors(include_input=False, include_context=False)


def _leads_to_itself(error: Any) -> bool:
    """Whether `error` is in a cycle of `ValidationError`s alone, so that none can be made first."""
    found = [error]
    for link in found:
        linked = [part for part in split_instance(link) if type(part) is type(error)]
        if error in linked:
            return True
        found += [part for part in linked if part not in found]
    return False


def _error_line(known: bool, kind: Any, message: str, place: Any, given: Any, *context: Any) -> Any:
    details = unpair(context) or None
    kind = kind if known else _pydantic_class("PydanticCustomError")(kind, message, details)
    return {"type": kind, "loc": place, "input": given} | ({"ctx": details} if details else {})


def _error(title: str, rows: Any, input_type: str, hide_input: bool, *attributes: Any) -> Any:
    lines = [_error_line(*exactly(row, tuple)) for row in exactly(rows, tuple)]
    error = _pydantic_class("ValidationError").from_exception_data(
        title, lines, input_type, hide_input
    )
    fill_instance(error, list(attributes))
    return error


_TYPES = "pydantic.types"
_BY_NAME = {
    "TzInfo": define(
        Kind(
            "pydantic-zone",
            lambda zone: [zone.utcoffset(None).total_seconds()],
            lambda seconds: _pydantic_class("TzInfo")(seconds),
        )
    ),
    "Url": define(Kind("pydantic-url", _text, _maker("Url", str))),
    "MultiHostUrl": define(Kind("pydantic-hosts", _text, _maker("MultiHostUrl", str))),
    "ByteSize": define(Kind("pydantic-size", lambda n: [int(n)], _maker("ByteSize", int, _TYPES))),
    "PaymentCardNumber": define(
        Kind("pydantic-card", _text, _maker("PaymentCardNumber", str, _TYPES))
    ),
    "ValidationError": define_fallback(
        Kind("pydantic-error", _split_error, _error, inspects_parts=True)
    ),
}
