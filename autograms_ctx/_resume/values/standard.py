"""The standard library's types that are stored by value."""

import datetime as dt
import decimal
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

from ..errors import CannotEncode
from .kinds import Kind, define, fields


def _with_fold(cls: Callable[..., Any]) -> Callable[..., Any]:
    return lambda fold, *parts: cls(*parts, fold=fold)


def _zone_key(zone: zoneinfo.ZoneInfo) -> list[str]:
    if zone.key is None:
        raise CannotEncode("a ZoneInfo that was read from a file", "Make it from its key.")
    return [zone.key]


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
