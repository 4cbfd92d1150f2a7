"""`Sheet`: a form's values so far, and which of them still fit.

What the user gave is kept as text, and an option as its label. So it is plain data, which any later
version of the form can read. Each `review` reads and validates those texts afresh.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from .._concurrency import call
from .._errors import Invalid
from .._limits import Limits
from .fields import NO_DEFAULT, Field, Form, Options, Values, as_invalid, label_of, labelled
from .phrases import Phrases
from .words import as_type, has_other_currency, plain, text_of, words_of

# By field. None is for one that the user has skipped, and "" for one that has to be asked again.
Answers = dict[str, str | None]

LIST_SEPARATOR = "\n"  # Between the items of a list, in its answer.
_HINTS = {"int": "whole_number", "float": "number", "Decimal": "number"}


@dataclass
class Review:
    """What the values so far come to."""

    read: Values = field(default_factory=dict)  # Those that were given, before validation.
    values: Values = field(default_factory=dict)  # Those that are valid, and the defaults.
    options: dict[str, Options] = field(default_factory=dict)  # As far as they can be known.
    missing: list[str] = field(default_factory=list)
    invalid: Invalid | None = None  # The first value that does not fit. Its field may be "".


@dataclass(kw_only=True)
class Sheet:
    """A form that is being filled."""

    form: Form
    phrases: Phrases
    limits: Limits
    answers: Answers
    given: Values  # What the program gave. An answer replaces it.
    defaults: Values  # What the fields' factories made, so that it stays as it was shown.
    options: Mapping[str, Any]  # By field: the options, or a function that gives them.
    check: Callable[[Values], Any] | None
    # The options that each function has given, by its field and the texts of the fields before it.
    known_options: dict[tuple[object, ...], Options] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, one in self.form.fields.items():
            if one.make_default and name not in self.defaults:
                self.defaults[name] = one.make_default()

    @property
    def open_fields(self) -> list[Field]:
        """The fields that a message can give."""
        fields = self.form.fields.values()
        return [x for x in fields if x.type or x.options or x.name in self.options]

    def is_text(self, one: Field) -> bool:
        """Whether any text at all could be its value."""
        return one.type is str and one.name not in self.options

    def shown(self, review: Review) -> dict[str, str]:
        """The text of each open field that has a value."""
        texts = {}
        for one in self.open_fields:
            name = one.name
            if answer := self.answers.get(name):
                texts[name] = answer
            elif (value := review.read.get(name, review.values.get(name))) not in (None, "", []):
                options = review.options.get(name, {})
                items = value if one.is_list else [value]
                labels = (_label_in(options, x) or text_of(x, self.phrases) for x in items)
                texts[name] = LIST_SEPARATOR.join(labels)
        return texts

    @property
    def what_can_change(self) -> list[str]:
        """The choices after a "no"."""
        labels = (x.label[:1].upper() + x.label[1:] for x in self.open_fields)
        return list(dict.fromkeys([*labels, self.phrases.cancel]))

    def field_before(self, one: Field | None) -> str:
        """The name of the field that is asked before `one`, or last of all; or "" if none is."""
        earlier = takewhile(lambda x: x is not one, self.open_fields)
        return ["", *(x.name for x in earlier if x.is_asked)][-1]

    def advice_for(self, one: Field, options: Options | None) -> str:
        """How to give a value for the field."""
        if options:
            return self.advice_on(options)
        kind = one.type.__name__ if one.type else ""
        return str(getattr(self.phrases, _HINTS.get(kind, kind), ""))

    def advice_on(self, labels: Collection[str]) -> str:
        is_short = len(labels) <= self.limits.choices
        return self.phrases.choose_one.format(options=", ".join(labels)) if is_short else ""

    async def review(self, supposing: Mapping[str, str] | None = None) -> Review:
        """Go through the fields in order, up to the first value that does not fit.

        With `supposing`, these count as answers too, and `check` is not called.
        """
        review, answers = Review(), {**self.answers, **(supposing or {})}
        review.options = {x.name: x.options for x in self.open_fields if x.options}
        try:
            for one in self.form.fields.values():
                await self._take(one, answers, review)
            if self.check and supposing is None:
                await self._check(self.check, review)
        except Invalid as invalid:
            if invalid.field and invalid.field not in self.form.fields:
                raise ValueError(
                    f"Invalid names the field {invalid.field!r:.80}, but the form has only "
                    f"{', '.join(self.form.fields)}."
                ) from None
            review.invalid = invalid
        return review

    def build(self, review: Review) -> Any:
        """The form's result. It raises `Invalid` if the class refuses the values together."""
        try:
            return self.form.build(review.read, review.values)
        except ValueError as error:
            raise as_invalid(error, self.form, self.phrases) from None

    async def _take(self, one: Field, answers: Answers, review: Review) -> None:
        name, source = one.name, self.options.get(one.name)
        value = answers[name] if name in answers else self.given.get(name)
        if one.is_list and not one.may_skip and name in answers and value is None:
            value = []
        is_missing = value == "" or (value is None and one.is_asked and name not in answers)
        if callable(source) and not isinstance(source, type):
            if review.missing:  # Its options are not known yet, so nor is whether its value fits.
                review.options.pop(name, None)
                if is_missing or value is not None:
                    review.missing.append(name)
                return
            review.options[name] = await self._options_from(source, name, answers, review.values)
        elif source is not None:
            review.options[name] = labelled(source, self.phrases, self.limits)
        options = review.options.get(name)
        if options == {} and (is_missing or value is not None) and not one.may_skip:
            raise self._nothing_left(one)
        if (is_missing and options != {}) or (value is None and one.is_asked and not one.may_skip):
            review.missing.append(name)
        elif is_missing or value is None:
            if (default := self.defaults.get(name, one.default)) is not NO_DEFAULT:
                review.values[name] = default
                if one.is_asked or name in self.defaults:
                    review.read[name] = default
        else:
            review.read[name] = value = self._read(one, value, options)
            with self._unless_too_early(review):
                try:
                    review.values[name] = one.validate(value, review.values)
                except ValueError as error:
                    raise as_invalid(error, self.form, self.phrases, name) from None

    async def _options_from(
        self, source: Any, name: str, answers: Answers, so_far: Values
    ) -> Options:
        key = name, *map(answers.get, so_far)
        if key not in self.known_options:
            options = await call(source, dict(so_far))
            self.known_options[key] = labelled(options, self.phrases, self.limits)
        return self.known_options[key]

    def _nothing_left(self, one: Field) -> Invalid:
        """Only a change to an earlier field can give it options, so the last of those is asked."""
        earlier = self.field_before(one) if callable(self.options[one.name]) else ""
        return Invalid(earlier or one.name, self.phrases.nothing_left.format(field=one.label))

    async def _check(self, check: Callable[[Values], Any], review: Review) -> None:
        try:
            with self._unless_too_early(review):
                if (verdict := await call(check, dict(review.values))) not in (None, True):
                    raise TypeError(
                        f"check returned a {type(verdict).__name__}. To refuse a value, it must "
                        "raise Invalid(field, text)."
                    )
        except Invalid as invalid:
            is_early = invalid.field in self.form.fields and invalid.field not in review.read
            if not (is_early and review.missing):
                raise

    @contextmanager
    def _unless_too_early(self, review: Review) -> Iterator[None]:
        """A check or a validator that reads a field before it has a value is put off till then."""
        try:
            yield
        except KeyError as error:
            if not (review.missing and error.args and error.args[0] in self.form.fields):
                raise

    def _read(self, one: Field, value: Any, options: Options | None) -> Any:
        """Turn an answer, or what the program gave, into a value of the field's type."""
        if not one.is_list or not (one.type or options is not None):
            return self.read_item(one, value, options)
        items = value.split(LIST_SEPARATOR) if isinstance(value, str) else value
        return [self.read_item(one, item, options) for item in items]

    def read_item(self, one: Field, value: Any, options: Options | None) -> Any:
        phrases = self.phrases
        if options is not None:
            if label := self.label_for(value, options):
                return options[label]
            text = phrases.not_available.format(value=f"{label_of(value, phrases):.200}")
            raise Invalid(one.name, text)
        if one.type is None or type(value) is one.type:
            return value
        if one.type is str:
            return str(value) if isinstance(value, str | int) else value
        words = words_of(text_of(value, phrases), phrases)
        if (read := as_type(words, one.type)) is None:
            raise Invalid(one.name, self.advice_for(one, None))
        return read

    def label_for(self, value: Any, options: Options) -> str | None:
        """The label of the one option that `value` is, or that it spells."""
        phrases = self.phrases
        if isinstance(value, str) and value in options:
            return value
        if label := _label_in(options, value):
            return label
        try:
            text = label_of(value, phrases)
        except TypeError:
            return None
        for spelling in plain, lambda x: words_of(x, phrases):
            wanted = spelling(text)
            if found := [x for x in options if wanted and spelling(x) == wanted]:
                found = [x for x in found if not has_other_currency(text, x)]
                return found[0] if len(found) == 1 else None
        return None


def _label_in(options: Options, value: object) -> str | None:
    return next((label for label, option in options.items() if option == value), None)
