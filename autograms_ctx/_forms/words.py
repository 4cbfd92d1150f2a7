"""Splits a text into words that can be compared, and reads numbers, dates and times among them."""

import functools
import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal

from .phrases import Phrases

# "9am" and "09:00" are the same word, and so are "three" and "3.0".
Word = str | Decimal | date | time
Words = tuple[Word, ...]

_WORD = re.compile(
    r"""
      (?P<date> \d{4}-\d\d-\d\d ) (?: t(?=\d) | \b )
    | (?P<hour> \d\d? ) (?: :(?P<minute>\d\d) (?: :(?P<second>\d\d) )? | (?=\ ?[ap]\.?m\b) )
      (?: \ ?(?P<half>[ap])\.?m )? \b
    | (?P<number> (?: (?<!\w)-[$€£]? )? (?: (?<![\w.,])[.,] )? (?> \d+ (?:[.,]\d+)* ) ) (?!\w)
    | - (?= \s+ \d ) | (?<=\w) - (?!\w)
    | \w+ (?: (?: ' | (?<=\d)[.,](?=\d) ) \w+ )*
    | [^\w\s.,;:!?¿¡'"()\[\]*$€£。、-]
    """,
    re.VERBOSE,
)
_MOST_DIGITS = 40
_SPELLING = str.maketrans({"\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2212": "-", "_": " "})
_WIDE = re.compile("[\\uff00-\\uffef\\xa0\\u2026\\u202f]+")
_INVISIBLE = re.compile("[\u200b-\u200f\ufe0f\ufeff\U0001f3fb-\U0001f3ff]")
_CURRENCY = re.compile("[$€£]")


def plain(text: str) -> str:
    """`text` without the differences of case, width and quotes that keyboards make."""
    text = _WIDE.sub(lambda x: unicodedata.normalize("NFKC", x[0]), _INVISIBLE.sub("", text))
    text = unicodedata.normalize("NFC", text)
    return text.casefold().translate(_SPELLING).strip()


def words_of(text: str, phrases: Phrases) -> Words:
    spelt = _spelt_numbers(phrases)
    return tuple(
        spelt[match[0]] if match[0] in spelt else _word(match, phrases.decimal_point)
        for match in _WORD.finditer(plain(text))
    )


@functools.lru_cache(maxsize=32)
def _spelt_numbers(phrases: Phrases) -> dict[str, Decimal]:
    """Leaves out any that is also a filler, as "one" is in "the large one"."""
    numbered = enumerate(map(plain, phrases.numbers))
    return {word: Decimal(n) for n, word in numbered if word not in map(plain, phrases.fillers)}


def _word(match: re.Match[str], point: str) -> Word:
    """What looks like a number, a date or a time but is none stays text, which nothing matches."""
    with suppress(ValueError):
        if match["date"]:
            return date.fromisoformat(match["date"])
        if match["hour"]:
            hour = int(match["hour"])
            if match["half"]:
                hour = hour % 12 + 12 * (match["half"] == "p") if 1 <= hour <= 12 else -1
            return time(hour, int(match["minute"] or 0), int(match["second"] or 0))
    if match["number"] and len(digits := _CURRENCY.sub("", match[0])) <= _MOST_DIGITS:
        digits = digits if point == "." else digits.translate(str.maketrans(".,", ",."))
        if re.fullmatch(r"-?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?", digits):
            return Decimal(digits.replace(",", ""))
    return match[0]


def currencies_in(text: str) -> set[str]:
    """The signs that `words_of` leaves out."""
    return set(_CURRENCY.findall(text))


def has_other_currency(text: str, shown: str) -> bool:
    return bool((expected := currencies_in(shown)) and currencies_in(text) - expected)


def as_type(words: Words, cls: type) -> object | None:
    """The `cls` that `words` spell, or None. It is a number, a date, a time or a datetime."""
    match words:
        case [Decimal() as number] if cls in (float, Decimal):
            return cls(number)
        case [Decimal() as number] if cls is int and number == number.to_integral_value():
            return int(number)
        case [date() | time() as value] if cls is type(value):
            return value
        case [date() as day, time() as hour] if cls is datetime:
            return datetime.combine(day, hour)
    return None


def text_of(value: object, phrases: Phrases) -> str:
    """A value as a form shows it. `words_of` reads a number, a date or a time back from that."""
    match value:
        case bool():
            return phrases.yes if value else phrases.no
        case float() | Decimal():
            return f"{Decimal(str(value)):f}".replace(".", phrases.decimal_point)
        case datetime():
            return f"{value.date()} {text_of(value.time(), phrases)}"
        case time():
            return f"{value:%H:%M:%S}".removesuffix(":00")
    return str(value)
