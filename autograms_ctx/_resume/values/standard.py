"""The standard library's types that are stored by value."""

import builtins
import datetime as dt
import decimal
import fractions
import functools
import gc
import ipaddress
import itertools
import operator
import pathlib
import re
import types
import uuid
import zoneinfo
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ..errors import CannotEncode, CannotResolve
from .instances import INSTANCE
from .kinds import UNLESS_REGISTERED, Kind, define, define_other, exactly, fields, pairs, unpair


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
            raise CannotEncode(f"an {cls.__name__} with the attribute {name!r}", "Keep it apart.")
    return [text]


def _from_text(cls: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: cls(exactly(text, str))


def _fraction(numerator: int, denominator: int) -> fractions.Fraction:
    return fractions.Fraction(exactly(numerator, int), exactly(denominator, int))


def _pattern(text: str, flags: int) -> re.Pattern[str]:
    return re.compile(exactly(text, str, bytes), exactly(flags, int))


def _matches(pattern: re.Pattern[Any], *where: Any) -> Iterator[re.Match[Any] | None]:
    """Each match that a pattern can give for a text and its bounds."""
    yield pattern.match(*where)
    yield pattern.fullmatch(*where)
    yield from pattern.finditer(*where)


def _split_match(match: re.Match[Any]) -> list[Any]:
    """A match cannot be built, so it is stored as the way to find it again."""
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

define_other(
    Kind("fraction", fields("numerator", "denominator"), _fraction),
    fractions.Fraction,
    constant=True,
)
for _version, _what in itertools.product("46", ("Address", "Network", "Interface")):
    _cls = getattr(ipaddress, f"IPv{_version}{_what}")
    define_other(Kind(_cls.__name__.lower(), _split_address, _from_text(_cls)), _cls, constant=True)
define_other(Kind("pattern", fields("pattern", "flags"), _pattern), re.Pattern, constant=True)
define_other(Kind("match", _split_match, _match), re.Match)

_PARTIAL = fields("func", "args", "keywords", "__dict__")
define_other(
    Kind("partial", _PARTIAL, lambda: functools.partial(object), _fill_partial), functools.partial
)
define_other(Kind("itemgetter", _split_getter, operator.itemgetter), operator.itemgetter)
define_other(Kind("attrgetter", _split_getter, operator.attrgetter), operator.attrgetter)
define_other(Kind("methodcaller", _split_caller, _caller), operator.methodcaller)

define_other(Kind("mappingproxy", _split_proxy, types.MappingProxyType), types.MappingProxyType)
define_other(
    Kind("frozendict", pairs, _frozendict, late=True),
    *([builtins.frozendict] if hasattr(builtins, "frozendict") else []),
)
UNLESS_REGISTERED[types.SimpleNamespace] = replace(INSTANCE, last_resort=True)
