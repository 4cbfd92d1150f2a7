"""Reads a message by its words, with no model.

A message is read for certain only if every word is accounted for: as an option, a number, a date or
a time that one field can take, a field's name, or one of the `Phrases`. What is found among other
words is only a *guess*, which the form asks about.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from decimal import Decimal
from typing import Literal, NamedTuple

from .fields import Field, Options
from .phrases import Phrases
from .sheet import LIST_SEPARATOR, Sheet
from .words import Word, Words, as_type, plain, text_of, words_of

Intent = Literal["", "yes", "no", "back", "skip", "cancel", "maybe cancel"]

_CLAUSE_END = re.compile(r"[,.;!](?:\s+|$)|\n+|[，。]")  # noqa: RUF001
_CURRENCY = re.compile("[$€£]")
_MOST_WORDS = 300  # A longer message is no short answer, and is not searched.
_SHORTEST_PREFIX = 3


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a message means to a form. If nothing is set, it was not understood."""

    intent: Intent = ""
    values: dict[str, str] = field(default_factory=dict)
    guess: dict[str, str] = field(default_factory=dict)  # Values that it may or may not give.
    named: str = ""  # A field that the user wants to change, without saying to what.
    aside: str = ""  # What is not about the form.


@dataclass(frozen=True, kw_only=True)
class Situation:
    """Where a form stands when a message comes."""

    sheet: Sheet
    # "opening": the message began the form. "crossing": its sender had not seen the question.
    stage: Literal["opening", "crossing", "field", "confirm", "change"]
    question: str = ""  # What the message answers.
    asked: Field | None = None
    options: dict[str, Options]  # By field, where they are known.
    shown: dict[str, str]  # The values so far, as text.

    @property
    def asks_text(self) -> bool:
        return self.asked is not None and self.sheet.is_text(self.asked)


class _Match(NamedTuple):
    """A piece of a message that some fields could take as their value."""

    place: int
    end: int
    texts: dict[str, str]  # By field.
    is_whole: bool = True  # Otherwise it is a part of an option's label.
    is_sure: bool = True


@functools.lru_cache(maxsize=32)
def _vocabulary(phrases: Phrases) -> dict[Words, str]:
    """Each fixed phrase, with its kind. Where one has two kinds, the later holds."""
    lists = {
        "filler": phrases.fillers,
        "yes": (*phrases.yes_words, phrases.yes),
        "back": phrases.back_words,
        "skip": (*phrases.skip_words, phrases.skip),
        "change": phrases.change_words,
        "negation": phrases.negations,
        "cancel": (*phrases.cancel_words, phrases.cancel),
        "no": (*phrases.no_words, phrases.no),
    }
    return {words_of(x, phrases): kind for kind, texts in lists.items() for x in texts}


class Scan:
    """What the words of one text are, in one situation.

    Attributes:
        kinds: The kinds of fixed phrase that it has. "own" is a word of the form's own texts, and
            "unknown" any other that is no value.
        values: The values that it has, by field.
        is_sure: Whether it can mean nothing but those values and phrases.
    """

    def __init__(self, text: str, at: Situation) -> None:
        self._at, self._phrases = at, at.sheet.phrases
        self.words, self.is_question = words_of(text, self._phrases), is_question(text)
        self.kinds: set[str] = set()
        self._matches: list[_Match] = []
        self._names: dict[int, str] = {}  # The field that the word at each place names.
        self._is_ambiguous = False
        if len(self.words) > _MOST_WORDS:
            self.kinds |= {"unknown", "negation"}
        else:
            self._find(self.words)
        spelt: list[Word] = [plain(x) for x in self._phrases.numbers]
        if not self._matches and at.asked and self.kinds <= {"filler", "own"}:  # As in "just one".
            self._find(tuple(Decimal(spelt.index(x)) if x in spelt else x for x in self.words))
        self.values, are_sure = self._assign()
        is_doubtful = self.kinds & {"unknown", "negation"} or self._is_ambiguous
        self.is_sure = are_sure and not (is_doubtful or self.is_question)

    @property
    def has_values(self) -> bool:
        return bool(self._matches)

    @property
    def has_option(self) -> bool:
        return any(x.texts.keys() & self._at.options.keys() for x in self._matches if x.is_sure)

    @property
    def guess(self) -> dict[str, str]:
        return {} if "negation" in self.kinds or self._is_ambiguous else self.values

    @property
    def named(self) -> str:
        """The one field that it names, if it does."""
        vocabulary = _vocabulary(self._phrases)
        is_alone = len(self.words) == 1
        names = {
            x for n, x in self._names.items() if is_alone or (self.words[n],) not in vocabulary
        }
        return names.pop() if len(names) == 1 else ""

    def could_be_yes(self) -> bool:
        """Whether it has no sign of a refusal, a condition or another value than those shown."""
        at = self._at
        seen = {
            x for text in (at.question, *at.shown.values()) for x in words_of(text, self._phrases)
        }
        if self.kinds & {"no", "negation", "change", "cancel", "back"}:
            return False
        if any(not isinstance(word, str) and word not in seen for word in self.words):
            return False
        return all(seen.issuperset(self.words[x.place : x.end]) for x in self._matches if x.is_sure)

    def _find(self, words: Words) -> None:
        at, vocabulary = self._at, _vocabulary(self._phrases)
        labels, names, own = self._labels(), self._field_names(), self._own_words()
        longest, place = max(map(len, [*labels, *vocabulary])), 0
        asked = words_of(at.question, self._phrases)
        verb = asked[:1] if at.stage == "confirm" else ()
        while place < len(words):
            runs = (words[place:end] for end in range(min(place + longest, len(words)), place, -1))
            run = next(
                (x for x in runs if x in labels or x in vocabulary), words[place : place + 1]
            )
            run, texts = self._literal(words[place : place + 2], run, labels)
            kind, word = vocabulary.get(run), run[0]
            if len(run) == 1 and word in names:
                self._names[place] = names[word]
            if texts:
                self._matches.append(_Match(place, place + len(run), texts))
            elif kind in (None, "cancel", "back") and word in (asked if kind else verb):
                self.kinds.add("filler")  # As in "Yes, cancel it", after "Cancel your order?"
            elif kind and not (
                kind == "filler"
                and at.asked
                and len(words) == 1
                and any(x[0] == word for x in labels)
            ):
                self.kinds.add(kind)
            elif (part := self._part_of_label(word, place, labels)) and word not in names:
                self._matches.append(part)
            else:
                self.kinds.add("own" if word in own or word in names else "unknown")
            place += len(run)

    def _labels(self) -> dict[Words, dict[str, str]]:
        """By the words of each option, its label in each field that has it.

        An option such as "No" or "A" is also a fixed phrase. It counts only when it is asked for.
        """
        found: dict[Words, dict[str, str]] = defaultdict(dict)
        vocabulary, asked = _vocabulary(self._phrases), self._at.asked
        for name, options in self._at.options.items():
            is_asked = asked is not None and name == asked.name and asked.type is not bool
            for label in options:
                if (words := words_of(label, self._phrases)) and (
                    is_asked or words not in vocabulary
                ):
                    found[words][name] = "" if name in found[words] else label
                if is_asked and len(words) == 1 and isinstance(hour := words[0], time):  # "At 9".
                    owners = found[Decimal(hour.hour),]
                    owners[name] = "" if name in owners else label
        return dict(found)

    def _literal(
        self, pair: Words, run: Words, labels: dict[Words, dict[str, str]]
    ) -> tuple[Words, dict[str, str]]:
        """The value that begins with `run`, for each field that could take it."""
        at = self._at
        free = [x for x in at.sheet.open_fields if x.type and x.name not in at.options]
        if any(x.type is datetime for x in free) and as_type(pair, datetime):
            run = pair
        typed = ((x.name, as_type(run, x.type)) for x in free if x.type)
        texts = {name: text_of(value, self._phrases) for name, value in typed if value is not None}
        return run, texts | labels.get(run, {})

    def _part_of_label(
        self, word: Word, place: int, labels: dict[Words, dict[str, str]]
    ) -> _Match | None:
        """The one option that has `word`. Only its first word, whole, names it for certain."""

        def is_part(other: Word) -> bool:
            is_long = isinstance(word, str) and len(word) >= _SHORTEST_PREFIX
            return other == word or (is_long and str(other).startswith(str(word)))

        found = [words for words in labels if any(map(is_part, words))]
        if len(found) != 1:
            return None
        return _Match(place, place + 1, labels[found[0]], False, found[0][0] == word)

    def _field_names(self) -> dict[Word, str]:
        """The words of the fields' labels that only one field has."""
        owners: dict[Word, set[str]] = defaultdict(set)
        for one in self._at.sheet.open_fields:
            for word in words_of(one.label, self._phrases):
                owners[word].add(one.name)
        return {word: min(names) for word, names in owners.items() if len(names) == 1}

    def _own_words(self) -> set[Word]:
        sheet = self._at.sheet
        title = re.sub("(?<=[a-z])(?=[A-Z])", " ", sheet.form.title)
        texts = [title, *(text for x in sheet.open_fields for text in (x.label, x.question))]
        return {x for text in texts for x in words_of(text, self._phrases) if isinstance(x, str)}

    def _assign(self) -> tuple[dict[str, str], bool]:
        """Give each match to one field. Also return whether all of that is certain."""
        at, found, sure = self._at, defaultdict[str, dict[str, None]](dict), set[str]()
        is_correction = bool(self.kinds & {"change", "no"}) or at.stage in ("confirm", "change")
        certain = {name for x in self._matches if x.is_whole for name in x.texts}
        for match in (x for x in self._matches if x.is_whole or not certain & x.texts.keys()):
            names = list(match.texts)
            if named := [x for x in self._names_beside(match) if x in names]:
                names = named[:1]
            elif at.asked and at.asked.name in names:
                rivals = [x for x in names if is_correction and x in at.shown]
                names = list({at.asked.name, *rivals})
            if len(names) > 1 or not match.texts[names[0]]:
                self._is_ambiguous = True
                continue
            found[name := names[0]][match.texts[name]] = None
            # A number by itself, for a field that was not asked, could be anything.
            is_stray = isinstance(self.words[match.place], Decimal) and len(self._matches) == 1
            is_expected = named or is_correction or (at.asked and at.asked.name == name)
            if match.is_sure and (is_expected or not is_stray):
                sure.add(name)
        fields = at.sheet.form.fields
        self._is_ambiguous |= any(
            len(x) > 1 and not fields[name].is_list for name, x in found.items()
        )
        return {name: LIST_SEPARATOR.join(x) for name, x in found.items()}, sure == set(found)

    def _names_beside(self, match: _Match) -> Iterator[str]:
        """The fields that are named next to a value: "from Paris", "2 adults", "amount is 50"."""
        vocabulary, taken = _vocabulary(self._phrases), {x.end - 1 for x in self._matches}
        before, after = [match.place - 1, match.place - 2], [match.end]
        is_count = isinstance(self.words[match.place], Decimal)
        for place in after + before if is_count else before + after:
            if place in self._names and not (place == match.place - 2 and place + 1 in taken):
                is_filler = (self.words[place],) in vocabulary
                if not is_filler or (place == match.place - 1 and "change" not in self.kinds):
                    yield self._names[place]


def read_exactly(text: str, at: Situation) -> Reading | None:
    """Read a choice, a bare answer or a bare command. For these, no model is needed."""
    label = at.asked and at.sheet.label_for(text, at.options.get(at.asked.name, {}))
    if at.asked and label and is_question(text) <= is_question(label):
        return Reading(values={at.asked.name: label})
    if at.stage == "change":
        for one in at.sheet.open_fields:
            if plain(one.label) == plain(text):
                return Reading(named=one.name)
    scan = Scan(text, at)
    reading = _certain(scan, at)
    is_bare = not scan.has_values or (at.asked and scan.values.keys() == {at.asked.name})
    if reading and is_bare and not (at.asks_text and reading.intent in ("yes", "no")):
        return reading
    return None


async def read_by_words(text: str, at: Situation) -> Reading:
    """Read a message that `read_exactly` cannot."""
    head, tail = first_clause(text)
    if at.asked and at.asks_text:
        return await _read_text(text, head, tail, at.asked, at)
    scan = await _scan(text, at, {})
    if reading := _certain(scan, at):
        return reading
    if tail and scan.is_question and not Scan(tail, at).has_values:  # "Monday. Is parking free?"
        first = _certain(await _scan(head, at, {}), at)
        if first and (first.values or first.intent == "yes"):
            # The question may be a correction, as in "Yes, can it be a day earlier?"
            return Reading(values=first.values, aside=tail)
    if "cancel" in scan.kinds and "negation" not in scan.kinds and not scan.is_question:
        return Reading(intent="maybe cancel")
    if at.stage == "opening":  # A number by itself may be about anything.
        is_stray = len(scan.guess) == 1 and not scan.has_option and not scan.named
        return Reading(guess={} if is_stray and not _CURRENCY.search(text) else scan.guess)
    if named := _named_text(text, at):
        return Reading(guess=named)
    if scan.guess:
        return Reading(guess=scan.guess, aside=text * scan.is_question)
    if scan.kinds & {"change", "no"} and scan.named and not scan.is_question:
        return Reading(named=scan.named)
    objects = scan.kinds & {"no", "change", "negation"} and not scan.is_question
    is_no = at.stage == "confirm" and at.sheet.open_fields and objects
    return Reading(intent="no" if is_no else "", aside=text)


def _named_text(text: str, at: Situation) -> dict[str, str]:
    """The value in "my name is Ann" or "no, change the name to Ann", for a field of any text."""
    links = "|".join(map(re.escape, at.sheet.phrases.link_words))
    for one in filter(at.sheet.is_text, at.sheet.open_fields):
        pattern = rf"(.*?)\b{re.escape(one.label)} (?:{links}) (.+?)[.!]?"
        if links and not one.is_list and (match := re.fullmatch(pattern, text.strip(), re.I)):
            before, value = Scan(match[1], at), Scan(match[2], at)
            is_text = value.kinds - {"filler", "own"} == {"unknown"} and not value.has_values
            is_led = before.kinds <= {"filler", "change", "no"} and not before.has_values
            if is_led and is_text and not value.is_question:
                return {one.name: match[2]}
    return {}


def is_question(text: str) -> bool:
    return re.search(r"[?؟](?![a-z\d])", plain(text)) is not None  # But not a URL.


def first_clause(text: str) -> tuple[str, str]:
    head, *tail = _CLAUSE_END.split(text.strip(), maxsplit=1)
    return head, "".join(tail)


def _certain(scan: Scan, at: Situation) -> Reading | None:
    """What the text means, if its words leave no doubt."""
    kinds, asked = scan.kinds - {"filler"}, at.asked
    if not scan.is_sure:
        return None
    if commands := kinds & {"cancel", "back", "skip"}:
        if scan.values or len(commands) > 1 or (commands != {"cancel"} and "own" in kinds):
            return None
        return Reading(
            intent="cancel" if "cancel" in kinds else "back" if "back" in kinds else "skip"
        )
    is_yes, is_no = kinds == {"yes"}, "no" in kinds and "yes" not in kinds
    if asked and asked.type is bool and (is_yes or kinds == {"no"}):
        return Reading(values={asked.name: text_of(is_yes, at.sheet.phrases), **scan.values})
    # "No Monday" may refuse it, and "No, Monday" may ask for it. Only a change is a correction.
    is_correction = "change" in kinds or at.stage == "confirm"
    if (
        "no" in kinds
        and scan.values
        and (not is_correction or scan.values.items() <= at.shown.items())
    ):
        return None
    if is_yes and scan.could_be_yes():
        return Reading(intent="yes", values=scan.values)
    if scan.values:
        return Reading(values=scan.values)
    if scan.named and (kinds & {"change", "no"} or at.stage == "change"):
        return Reading(named=scan.named)
    return Reading(intent="no") if is_no and "own" not in kinds else None


async def _scan(text: str, at: Situation, supposing: dict[str, str]) -> Scan:
    """Scan again for as long as the values that were found give later fields new options."""
    scan = Scan(text, at)
    for _ in at.sheet.options:
        review = await at.sheet.review(supposing | scan.values)
        merged = {x: at.options.get(x, {}) | options for x, options in review.options.items()}
        if all(x in at.options and merged[x].keys() == at.options[x].keys() for x in merged):
            break
        scan = Scan(text, at := replace(at, options=at.options | merged))
    return scan


async def _read_text(text: str, head: str, tail: str, asked: Field, at: Situation) -> Reading:
    """Any text could be the answer. It is taken as that, unless it shows signs of being more."""

    def answer(part: str) -> dict[str, str]:
        items = re.split("[,\n]", part) if asked.is_list else [part]
        return {asked.name: LIST_SEPARATOR.join(filter(None, map(str.strip, items)))}

    def is_doubtful(part: str, scan: Scan) -> bool:
        begins_with_change = "change" in Scan(" ".join(part.split()[:2]), at).kinds
        is_all_known = not (scan.kinds & {"unknown", "own"} or scan.has_values)
        return scan.has_option or begins_with_change or is_all_known or "cancel" in scan.kinds

    whole = await _scan(text, at, answer(head))
    if whole.kinds & {"change", "no"} and (reading := _certain(whole, at)) and not reading.intent:
        return reading
    if tail and not is_doubtful(head, Scan(head, at)):
        rest = await _scan(tail, replace(at, asked=None), answer(head))
        if (reading := _certain(rest, at)) and reading.intent == "cancel" and "\n" in text:
            return reading  # The second message of a burst.
        is_new = all(x in at.sheet.options or x in at.options for x in rest.values)
        is_new = is_new and not rest.values.keys() & at.sheet.answers.keys()
        if reading and reading.values and (is_new or "change" in rest.kinds):
            return Reading(values=answer(head) | reading.values)
    if named := _named_text(text, at):
        return Reading(values=named) if asked.name in named else Reading(guess=named)
    if whole.is_question or is_doubtful(text, whole):
        return Reading(guess=answer(text), aside=text * whole.is_question)
    return Reading(values=answer(text))
