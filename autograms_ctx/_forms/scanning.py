"""`Scan`: finds the options, numbers, dates, names and fixed phrases in a text."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from itertools import accumulate, chain, islice
from operator import attrgetter
from typing import Literal, cast

from .fields import Field, Options
from .phrases import Phrases
from .sheet import LIST_SEPARATOR, Sheet
from .words import Word, Words, as_type, has_other_currency, plain, text_of, words_of

CLAUSE_END = re.compile(r"[,.;!](?:\s+|$)|\n+|[，。]")  # noqa: RUF001
ITEM_END = re.compile(r"(?<!\d),|,(?!\d)|[;\n、]")
MOST_CHARS = 2_000  # A longer message is no short answer, and is not searched.
_SHORTEST_PREFIX = 3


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


@dataclass(slots=True)
class _Piece:
    """A word or a phrase of a message."""

    words: Words
    # That of a fixed phrase, such as "yes"; "value"; "own" for a word of the form's own texts; or
    # "unknown".
    kind: str
    texts: dict[str, str] = field(default_factory=dict)  # A value, by each field that may take it.
    is_whole: bool = True  # Otherwise it is a part of an option's label.


@functools.lru_cache(maxsize=32)
def _vocabulary(phrases: Phrases) -> dict[Words, str]:
    """Each fixed phrase, with its kind. Where one has two kinds, the later holds."""
    lists = {
        "filler": (*phrases.fillers, *phrases.and_words),
        "courtesy": phrases.courtesies,
        "yes": (*phrases.yes_words, phrases.yes),
        "back": phrases.back_words,
        "skip": (*phrases.skip_words, phrases.skip),
        "none": phrases.none_words,
        "change": phrases.change_words,
        "negation": phrases.negations,
        "cancel": (*phrases.cancel_words, phrases.cancel),
        "no": (*phrases.no_words, phrases.no),
    }
    return {words_of(x, phrases): kind for kind, texts in lists.items() for x in texts}


class Scan:
    """What the words of one text are, in one situation.

    Attributes:
        kinds: Those of its pieces that are no values.
        values: The values that it has, by field.
        is_sure: Whether it can mean nothing but those values and phrases.
    """

    def __init__(self, text: str, at: Situation) -> None:
        self._at, self._phrases = at, at.sheet.phrases
        self.words = words_of(text[:MOST_CHARS], self._phrases)
        openers = [words_of(x, self._phrases) for x in self._phrases.question_words]
        self._begins_question = any(x and self.words[: len(x)] == x for x in openers)
        self.is_question = is_question(text) or self._begins_question
        self._labels = self._all_labels()
        self._names = self._field_names()
        self._pieces = [_Piece(self.words, "unknown"), _Piece((), "negation")]
        if len(text) <= MOST_CHARS:
            self._pieces = self._split(text)
        if has_other_currency(text, " ".join([at.question, *chain(*at.options.values())])):
            self._pieces.append(_Piece((), "negation"))
        self._matches = [piece for piece in self._pieces if piece.texts]
        self.kinds = {piece.kind for piece in self._pieces} - {"value"}
        self._is_ambiguous = False
        self.values, are_sure = self._assign()
        is_doubtful = self.kinds & {"unknown", "negation"} or self._is_ambiguous
        is_doubtful = is_doubtful or self._has_unparted_items(text)
        self.is_sure = are_sure and not (is_doubtful or self.is_question)

    @property
    def has_values(self) -> bool:
        return bool(self._matches)

    @property
    def has_option(self) -> bool:
        return any(x.texts.keys() & self._at.options.keys() for x in self._matches if x.is_whole)

    @property
    def is_mostly_known(self) -> bool:
        """Whether half of it or more is fixed phrases and the form's own words."""
        others = [x for x in self._pieces if x.kind in ("unknown", "value")]
        return 2 * sum(len(x.words) for x in others) <= len(self.words)

    @property
    def guess(self) -> dict[str, str]:
        return {} if "negation" in self.kinds or self._is_ambiguous else self.values

    @property
    def names(self) -> set[str]:
        """The fields that it names."""
        pieces = [x for x in self._pieces if x.kind == "own" or len(self.words) == 1]
        return {self._names[x.words] for x in pieces if x.words in self._names}

    @property
    def named(self) -> str:
        """The one field that it names, if it does."""
        return min(self.names) if len(self.names) == 1 else ""

    def could_be_yes(self) -> bool:
        """Whether it has no sign of a refusal, a condition or another value than those shown."""
        at = self._at
        seen = {
            x for text in (at.question, *at.shown.values()) for x in words_of(text, self._phrases)
        }
        if self._begins_question or self.kinds & {"no", "negation", "change", "cancel", "back"}:
            return False
        if any(not isinstance(word, str) and word not in seen for word in self.words):
            return False
        return all(seen.issuperset(x.words) for x in self._matches if x.is_whole)

    def _split(self, text: str) -> list[_Piece]:
        pieces: list[_Piece] = []
        longest = max(map(len, [*self._labels, *_vocabulary(self._phrases)]))
        ends = set(accumulate(len(words_of(x, self._phrases)) for x in CLAUSE_END.split(text)))
        place, open_no = 0, None
        while place < len(self.words):
            pieces.append(piece := self._piece_at(self.words[place : place + longest]))
            if open_no and piece.kind in ("value", "own", "unknown"):
                open_no.kind = "negation"  # "No olives" refuses them. "No, olives" asks for them.
            if piece.kind == "no" and any(x.texts for x in pieces):
                piece.kind = "negation"  # As in "Delete it, no thanks".
            place += len(piece.words)
            is_over = place in ends or piece.kind == "change"
            open_no = None if is_over else piece if piece.kind == "no" else open_no
        if self._at.asked and all(x.kind in ("filler", "courtesy", "own") for x in pieces):
            spelt: list[Word] = [plain(x) for x in self._phrases.numbers]  # As in "just one".
            alone = (x.words[0] for x in pieces if len(x.words) == 1)
            numbers = [Decimal(spelt.index(x)) for x in alone if x in spelt]
            pieces += [x for number in numbers if (x := self._piece_at((number,))).texts]
        return pieces

    def _piece_at(self, words: Words) -> _Piece:
        """The longest piece that `words` begin with."""
        at, vocabulary, word = self._at, _vocabulary(self._phrases), words[0]
        runs = (words[:end] for end in range(len(words), 0, -1))
        run = next((x for x in runs if x in self._labels or x in vocabulary), words[:1])
        free = {x.name: x.type for x in at.sheet.open_fields if x.type and x.name not in at.options}
        if datetime in free.values() and as_type(words[:2], datetime):
            run = words[:2]
        typed = {name: as_type(run, cls) for name, cls in free.items()}
        texts = {name: text_of(x, self._phrases) for name, x in typed.items() if x is not None}
        if texts := texts | self._labels.get(run, {}):
            return _Piece(run, "value", texts)
        kind, asked = vocabulary.get(run), self._asked_words
        is_verb = kind is None and at.stage == "confirm" and run == asked[:1]
        if is_verb or (kind in ("cancel", "back") and word in asked):
            return _Piece(run, "courtesy")  # As in "Yes, cancel it", after "Cancel your order?"
        if kind:
            return _Piece(run, kind)
        part = None if run in self._names else self._part_of_label(word)
        return part or _Piece(run, "own" if word in self._own_words else "unknown")

    def _all_labels(self) -> dict[Words, dict[str, str]]:
        """By the words of each option, its label in each field that has it; or "" if two have them.

        An option such as "No" or "A" is also a fixed phrase. It counts only when it is asked for.
        """
        found: dict[Words, dict[str, str]] = defaultdict(dict)
        vocabulary, asked = _vocabulary(self._phrases), self._at.asked
        for name, options in self._at.options.items():
            is_asked = asked is not None and name == asked.name and asked.type is not bool
            for label in options:
                spellings = [words_of(label, self._phrases)]
                if is_asked and (hour := as_type(spellings[0], time)):  # As in "at 9".
                    spellings.append((Decimal(cast(time, hour).hour),))
                for words in (x for x in spellings if x and (is_asked or x not in vocabulary)):
                    found[words][name] = "" if name in found[words] else label
        return dict(found)

    def _part_of_label(self, word: Word) -> _Piece | None:
        """The one option that has `word`, or a word that begins so."""
        found = list(islice(self._labels_by_part.get(word, ()), 2))
        if len(found) != 1:
            return None
        return _Piece((word,), "value", self._labels[found[0]], is_whole=False)

    def _field_names(self) -> dict[Words, str]:
        """Each word that only one field has in its label, or else in its question."""
        names: dict[Words, str] = {}
        for text_of_field in attrgetter("question"), attrgetter("label"):
            owners: dict[Words, set[str]] = defaultdict(set)
            for one in self._at.sheet.open_fields:
                for word in words_of(text_of_field(one), self._phrases):
                    owners[word,].add(one.name)
            names |= {word: min(x) if len(x) == 1 else "" for word, x in owners.items()}
        parts = {(word,) for words in self._labels for word in words}
        return {word: name for word, name in names.items() if name and word not in parts}

    @functools.cached_property
    def _asked_words(self) -> Words:
        return words_of(self._at.question[:MOST_CHARS], self._phrases)

    @functools.cached_property
    def _labels_by_part(self) -> dict[Word, dict[Words, None]]:
        """The labels that have each word, and each start of a word."""
        index: dict[Word, dict[Words, None]] = defaultdict(dict)
        for words in self._labels:
            for word in words:
                ends = range(_SHORTEST_PREFIX, min(len(word), 40)) if isinstance(word, str) else ()
                for part in word, *(str(word)[:end] for end in ends):
                    index[part][words] = None
        return index

    @functools.cached_property
    def _own_words(self) -> set[Word]:
        sheet = self._at.sheet
        title = re.sub("(?<=[a-z])(?=[A-Z])", " ", sheet.form.title)
        texts = [title, *(text for x in sheet.open_fields for text in (x.label, x.question))]
        return {x for text in texts for x in words_of(text, self._phrases) if isinstance(x, str)}

    def _assign(self) -> tuple[dict[str, str], bool]:
        """Give each value to one field. Also return whether all of that is certain."""
        at, found, sure = self._at, defaultdict[str, dict[str, None]](dict), set[str]()
        is_correction = bool(self.kinds & {"change", "no"}) or at.stage in ("confirm", "change")
        asked = at.asked.name if at.asked else ""
        whole = {name for x in self._matches if x.is_whole for name in x.texts}
        for place, piece in enumerate(self._pieces):
            if not piece.texts or (not piece.is_whole and whole & piece.texts.keys()):
                continue
            names = list(piece.texts)
            if named := [x for x in self._names_beside(place) if x in names]:
                names = named[:1]
            elif asked in names and not self._has_foreign_lead(place):
                names = list({asked, *(x for x in names if is_correction and x in at.shown)})
            if len(names) > 1 or not piece.texts[names[0]]:
                self._is_ambiguous = True
                continue
            found[name := names[0]][piece.texts[name]] = None
            # A number by itself, for a field that was not asked, could be anything.
            is_stray = isinstance(piece.words[0], Decimal) and len(self._matches) == 1
            if named or is_correction or name == asked or not is_stray:
                sure.add(name)
        fields = at.sheet.form.fields
        self._is_ambiguous |= any(len(found[x]) > 1 and not fields[x].is_list for x in found)
        is_sure = sure == set(found) and all(
            x.is_whole or self._is_clear(x, whole) for x in self._matches
        )
        return {name: LIST_SEPARATOR.join(x) for name, x in found.items()}, is_sure

    def _is_clear(self, part: _Piece, whole: set[str]) -> bool:
        """Whether a part of a label leaves no doubt. `whole` has the fields that have a whole one.

        It is a label's first word, alone; or only the start of a word, beside a whole label.
        """
        labels = [words_of(label, self._phrases) for label in part.texts.values()]
        if whole & part.texts.keys():
            return not any(part.words[0] in words for words in labels)
        return {words[:1] for words in labels} == {self.words}

    def _has_unparted_items(self, text: str) -> bool:
        """Whether a list has more items than its commas allow, as "1-3" and "Mon to Fri" have."""
        fields = self._at.sheet.form.fields
        counts = [
            x.count(LIST_SEPARATOR) + 1 for name, x in self.values.items() if fields[name].is_list
        ]
        joins = {word for x in self._phrases.and_words for word in words_of(x, self._phrases)}
        return max(counts, default=0) > len(ITEM_END.split(text)) + sum(
            x in joins for x in self.words
        )

    def _has_foreign_lead(self, place: int) -> bool:
        """Whether the word before a value may point to another field, as in "to Paris"."""
        before = self._pieces[max(place - 1, 0)]
        is_lead = before.kind in ("filler", "own", "unknown")
        return is_lead and before.words[-1] not in self._asked_words

    def _names_beside(self, place: int) -> Iterator[str]:
        """The fields that are named next to a value: "from Paris", "2 adults", "amount is 50"."""
        pieces = dict(enumerate(self._pieces))
        has_link = place > 0 and pieces[place - 1].kind == "filler"
        before, after = [place - 1, place - 2] if has_link else [place - 1], [place + 1]
        for near in (
            after + before if isinstance(pieces[place].words[0], Decimal) else before + after
        ):
            if (piece := pieces.get(near)) and piece.words in self._names:
                is_direction = near == place - 1 and "change" not in self.kinds
                if piece.kind == "own" or is_direction:  # Not the "to" of "change it to Paris".
                    yield self._names[piece.words]


def is_question(text: str) -> bool:
    return re.search(r"[?؟](?![a-z\d])", plain(text)) is not None  # But not a URL.


def first_clause(text: str) -> tuple[str, str]:
    head, *tail = CLAUSE_END.split(text.strip(), maxsplit=1)
    return head, "".join(tail)
