"""The random user of `simulate`, where a form asks; and the forms that this user never finishes."""

import re
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from random import Random
from typing import Any

from .._context import MemoryObject, conversation_of
from .._forms import Question
from .._llm import adapter_and_schema
from .._state import PausedForm
from ._random_values import random_value

_TEXTS = ("Ann Lee", "someone@example.com", "12345678")
_NUMBERS = ("-1", "0", "1", "2", "19", "60")
_DAYS_AHEAD = (1, 2, 7, 30, -1, -11_000)  # The last is for a date of birth.
_TIMES = ("09:30", "14:00", "19:00")
_LITERAL = re.compile(r"\w+(?:[-:.,@]\w+)*")


def suitable_messages(question: Question, said: str, rng: Random, now: float) -> list[str]:
    """Return messages that are likely to be valid answers to a form's question.

    `said` is all that the bot has just said. Its numbers and codes are tried too, since the reason
    for a refusal often shows what would do.
    """
    one, phrases, choices = question.field, question.phrases, list(question.choices)
    if one is None:
        return choices
    skips = [phrases.skip] if one.may_skip else []
    if not (items := [x for x in choices if x not in skips]):
        shown = [x for x in _LITERAL.findall(said) if re.search(r"\d", x)]
        items = _texts(one.type, _declared(one.hint, rng), shown, now)
        if one.type is not str:
            items = [x.replace(".", phrases.decimal_point) for x in items]
    lists = [", ".join(rng.sample(items, min(n, len(items)))) for n in (2, 3) if one.is_list]
    return items + lists + skips


def _texts(cls: type | None, declared: list[str], shown: list[str], now: float) -> list[str]:
    """Return answers for a field of that type. The likelier ones are there more than once."""
    days = [str(datetime.fromtimestamp(now, UTC).date() + timedelta(n)) for n in _DAYS_AHEAD]
    if cls in (int, float, Decimal):
        near = [int(x) + step for x in shown if re.fullmatch(r"\d{1,9}", x) for step in (-1, 0, 1)]
        numbers = [x for x in declared if re.fullmatch(r"-?[\d.]+", x)]
        return [*(numbers or _NUMBERS), *map(str, near)]
    if cls is datetime:
        return [f"{day} {_TIMES[n % len(_TIMES)]}" for n, day in enumerate(days)]
    return [*declared, *shown, *(days if cls is date else _TIMES if cls is time else _TEXTS)]


def _declared(hint: Any, rng: Random) -> list[str]:
    """Return values that fit the type's constraints or are its examples; none if it has neither."""
    # Without pydantic a type has no constraints. With it, a field's alias gives a warning here.
    with suppress(ImportError, TypeError), warnings.catch_warnings(action="ignore"):
        schema = adapter_and_schema(hint)[1]
        if re.search("'(examples|format|multipleOf|(exclusiveM|m)(in|ax)[A-Za-z]*)':", str(schema)):
            values = [random_value(rng, schema, schema, 0) for _ in range(8)]
            items = (x for value in values for x in (value if type(value) is list else [value]))
            return [
                str(round(x, 2) if type(x) is float else x) for x in items if x not in (None, "")
            ]
    return []


class FormLog:
    """What has become of the forms in all conversations, by their places."""

    def __init__(self) -> None:
        self.said = defaultdict[str, Counter[str]](Counter)
        self.finished = set[str]()

    def unfinished(self) -> list[str]:
        return [
            f"{place}, which most often said {said.most_common(1)[0][0]!r:.200}"
            for place, said in sorted(self.said.items())
            if place not in self.finished
        ]


class FormUser:
    """Watches the forms of one conversation, and answers them.

    Unless it `may_stray`, it only answers, so that even a long form is finished in time.
    """

    def __init__(self, rng: Random, log: FormLog, *, may_stray: bool) -> None:
        self._rng, self._log, self._may_stray = rng, log, may_stray
        self._questions: dict[str, Question] = {}  # By text. A handler may put one off for a while.
        self._pending: Question | None = None
        self._said = ""
        self._paused: list[tuple[int, str]] = []  # The depth and the place of each paused form.

    def asks(self, question: Question) -> None:
        self._questions[question.text] = question

    def finishes(self, depth: int) -> None:
        self._log.finished.update([place for at, place in self._paused if at == depth][-1:])

    def hears(self, text: str, memory: MemoryObject) -> None:
        """Note what a turn has said, and where it has left the program."""
        conversation, stack = conversation_of(memory, "memory"), memory.stack
        frames = conversation.pause.builtins if conversation.pause else ()
        self._said, self._pending, self._paused = text, None, []
        for form in (frame for frame in frames if isinstance(frame, PausedForm)):
            scope = stack[form.depth - 1]
            place = f"{form.function}() in {scope.function}, line {scope.line}"
            self._paused.append((form.depth, place))
            if form is frames[-1] and not form.is_digression and (wait := conversation.reply_wait):
                self._pending = self._questions.get(wait.question)
                self._log.said[place][text] += 1

    def message(self, now: float) -> str:
        """Return a message for the form that asks; or "" if any message will do."""
        rng, question = self._rng, self._pending
        if question is None:
            return ""
        phrases = question.phrases
        if self._may_stray and rng.random() < 0.35:
            earlier = rng.choice([x for x in self._questions.values() if x.field] or [question])
            value = rng.choice(suitable_messages(earlier, "", rng, now))
            correction = " ".join([*phrases.change_words[:1], value])
            return rng.choice(
                [correction, correction, *phrases.back_words[:1], phrases.cancel, "", ""]
            )
        if question.field is None and phrases.yes in question.choices and rng.random() < 0.5:
            return phrases.yes
        return rng.choice(suitable_messages(question, self._said, rng, now))
