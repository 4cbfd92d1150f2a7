"""Chooses a form's next question, or finds that it is done.

Invariants

1. A yes ends the form only if the confirmation is still word for word what was shown.
2. A value is dropped only if it does not fit, and the user is then told why.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arguments import check_text
from .._concurrency import call
from .._errors import Cancelled, Invalid
from .._state import FormStage, PausedForm
from .fields import Field
from .reading import Intent
from .sheet import LIST_SEPARATOR, Review, Sheet

_LONGEST_QUOTE = 200


class Next(NamedTuple):
    """The question to ask, after any `reason`."""

    stage: FormStage
    text: str
    choices: Sequence[str]
    field: Field | None = None
    reason: str = ""


class Done(NamedTuple):
    result: Any


async def next_step(
    state: PausedForm, sheet: Sheet, confirm: Any, intent: Intent, shown: str
) -> Next | Done:
    """`intent` is the user's answer to the question `shown`. This may raise `Cancelled`."""
    phrases = sheet.phrases
    yes_or_no = phrases.yes, phrases.no
    if intent == "cancel":
        raise _cancelled(phrases.cancelled)
    if intent == "maybe cancel":
        return Next("cancel", phrases.want_to_cancel, yes_or_no)
    if state.guess:
        return Next("guess", _about_guess(state, sheet), yes_or_no)

    review = await sheet.review()
    if review.invalid:
        return _refuse(review.invalid, sheet, review)
    if intent == "change":
        return _what_to_change(sheet)
    not_yet = sheet.options.keys() - review.options.keys()
    again = [x.name for x in sheet.open_fields if x.name == state.asked and x.name not in not_yet]
    for name in again + review.missing:
        return _for_field(sheet.form.fields[name], sheet, review)
    try:
        result = sheet.build(review)
    except Invalid as invalid:
        return _refuse(invalid, sheet, review)

    if state.function == "confirm":
        if intent in ("yes", "no"):
            return Done(intent == "yes")
        return Next("confirm", state.question, yes_or_no)
    if intent == "no":
        return _what_to_change(sheet)
    if confirm is None:
        return Done(result)
    question = check_text(await call(confirm, result), "What confirm returns")
    is_confirmed = intent == "yes" and question == shown
    return Done(result) if is_confirmed else Next("confirm", question, yes_or_no)


def _cancelled(text: str) -> Cancelled:
    error = Cancelled(text)
    error._is_from_form = True
    return error


def _about_guess(state: PausedForm, sheet: Sheet) -> str:
    fields, phrases = sheet.form.fields, sheet.phrases
    texts = {
        name: text.replace(LIST_SEPARATOR, ", ") if fields[name].is_list else text
        for name, text in state.guess
    }
    if texts.keys() != {state.asked}:
        parts = (f"{text} ({fields[name].label})" for name, text in texts.items())
        return phrases.did_you_mean.format(values=", ".join(parts))
    asked, text = fields[state.asked], texts[state.asked]
    if not sheet.is_text(asked):
        return phrases.did_you_mean.format(values=text)
    text = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
    return phrases.is_that_all.format(question=asked.question, text=text)


def _refuse(invalid: Invalid, sheet: Sheet, review: Review) -> Next:
    """Drop a value that does not fit, and ask for it again with the reason."""
    if not invalid.field:
        return _what_to_change(sheet)._replace(reason=invalid.text)
    one = next((x for x in sheet.open_fields if x.name == invalid.field), None)
    if one is None:  # No message could mend it.
        raise invalid
    if review.options.get(one.name) == {}:
        raise _cancelled(invalid.text)
    sheet.answers[one.name] = ""
    return _for_field(one, sheet, review)._replace(reason=invalid.text)


def _what_to_change(sheet: Sheet) -> Next:
    return Next("change", sheet.phrases.what_to_change, sheet.what_can_change)


def _for_field(one: Field, sheet: Sheet, review: Review) -> Next:
    choices = list(review.options.get(one.name, ()))
    if (one.may_skip or one.is_list) and sheet.phrases.skip not in choices:
        choices.append(sheet.phrases.skip)
    return Next("field", one.question, choices, one)
