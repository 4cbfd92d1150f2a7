"""Reads a message by its words, with no model.

A message is read for certain only if every word is accounted for: as an option, a number, a date or
a time that one field can take, a field's name, or one of the `Phrases`. What is found among other
words is only a *guess*, which the form asks about.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from .fields import Field
from .scanning import CLAUSE_END, ITEM_END, MOST_CHARS, Scan, Situation, first_clause, is_question
from .sheet import LIST_SEPARATOR
from .words import currencies_in, plain, text_of

Intent = Literal["", "yes", "no", "change", "back", "skip", "cancel", "maybe cancel"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a message means to a form. If nothing is set, it was not understood."""

    intent: Intent = ""
    values: dict[str, str] = field(default_factory=dict)
    guess: dict[str, str] = field(default_factory=dict)  # Values that it may or may not give.
    named: str = ""  # A field that the user wants to change, without saying to what.
    aside: str = ""  # What is not about the form.


def read_exactly(text: str, at: Situation) -> Reading | None:
    """Read a choice, a bare answer or a bare command. For these, no model is needed."""
    label = at.asked and at.sheet.label_for(text, at.options.get(at.asked.name, {}))
    if at.asked and label and is_question(text) <= is_question(label):
        return Reading(values={at.asked.name: label})
    if at.stage == "change":
        for one in at.sheet.open_fields:
            if plain(one.label) == plain(text):
                return Reading(named=one.name)
    if at.asked and at.asks_text and (quoted := re.fullmatch('["“]([^"“”]+)["”]', text.strip())):
        return Reading(values={at.asked.name: quoted[1]})  # So that even "Stop" can be given.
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
    for name in scan.values.keys() & at.shown.keys() if at.stage != "crossing" else ():
        # The items may be meant to replace the list, to join it or to leave it.
        if at.sheet.form.fields[name].is_list and not (at.asked and at.asked.name == name):
            return Reading(named=name)
    if reading := _certain(scan, at):
        return reading
    if tail and scan.is_question and not Scan(tail, at).has_values:  # "Monday. Is parking free?"
        first = _certain(await _scan(head, at, {}), at)
        if first and (first.values or first.intent == "yes"):
            # The question may be a correction, as in "Yes, can it be a day earlier?"
            return Reading(values=first.values, aside=tail)
    if "cancel" in scan.kinds and "negation" not in scan.kinds and not scan.is_question:
        return Reading(intent="maybe cancel")
    if named := _named_texts(text, at):
        return Reading(values=named) if at.stage in ("confirm", "change") else Reading(guess=named)
    if at.stage == "opening":  # A number by itself may be about anything.
        is_bare = len(scan.guess) == 1 and not (scan.has_option or currencies_in(text))
        return Reading(guess={} if is_bare and "own" not in scan.kinds else scan.guess)
    if scan.guess:
        return Reading(guess=scan.guess, aside=text if scan.is_question else "")
    if scan.kinds & {"change", "no"} and scan.named and not scan.is_question:
        return Reading(named=scan.named)
    objections = set() if scan.is_question else scan.kinds & {"no", "change", "negation"}
    if objections and at.stage == "confirm" and at.sheet.open_fields:
        return Reading(intent="no", aside=text)
    return Reading(intent="change" if "change" in objections else "", aside=text)


def _named_texts(text: str, at: Situation) -> dict[str, str]:
    """The values in "my name is Ann, city is Oslo", for fields of any text."""
    clauses = CLAUSE_END.split(text.strip()) if len(text) <= MOST_CHARS else []
    found = [_named_text(clause, at) for clause in clauses if clause]
    if len(found) > 1 and all(found):
        return {name: value for one in found for name, value in one.items()}
    return _named_text(text, at) if clauses else {}


def _named_text(text: str, at: Situation) -> dict[str, str]:
    """The value in "my name is Ann" or "no, change the name to Ann", for a field of any text."""
    links = "|".join(map(re.escape, at.sheet.phrases.link_words))
    for one in filter(at.sheet.is_text, at.sheet.open_fields):
        pattern = rf"(.*?)\b{re.escape(one.label)}(?::| (?:{links})) (.+?)[.!]?"
        if not one.is_list and (match := re.fullmatch(pattern, text.strip(), re.I)):
            before, value = Scan(match[1], at), Scan(match[2], at)
            is_text = value.kinds - {"filler", "courtesy"} == {"unknown"} and not value.has_values
            is_led = (
                before.kinds <= {"filler", "courtesy", "change", "no"} and not before.has_values
            )
            if is_led and is_text and not value.is_question:
                return {one.name: match[2]}
    return {}


def _certain(scan: Scan, at: Situation) -> Reading | None:
    """What the text means, if its words leave no doubt."""
    kinds, asked = scan.kinds - {"filler", "courtesy"}, at.asked
    if not scan.is_sure:
        return None
    if kinds == {"none"} and not scan.values:  # It must not give a default such as True.
        is_empty = (
            asked is None or asked.default in (None, []) or (asked.is_list and not asked.may_skip)
        )
        return Reading(intent="skip") if is_empty else None
    if "none" in kinds:
        return None
    if commands := kinds & {"cancel", "back", "skip"}:
        if scan.values or len(commands) > 1 or (commands != {"cancel"} and "own" in kinds):
            return None
        return Reading(
            intent="cancel" if "cancel" in kinds else "back" if "back" in kinds else "skip"
        )
    is_yes = scan.kinds - {"courtesy"} == {"yes"}
    if asked and asked.type is bool and (is_yes or kinds == {"no"}):
        return Reading(values={asked.name: text_of(is_yes, at.sheet.phrases), **scan.values})
    if is_yes and scan.could_be_yes():
        return Reading(intent="yes", values=scan.values)
    if "no" in kinds and scan.values and scan.values.items() <= at.shown.items():
        return Reading(intent="no")  # It has changed nothing.
    if scan.values:
        # To name a bool, as in "the sleeper car", may be to give it.
        flags = {x.name for x in at.sheet.open_fields if x.type is bool and x is not asked}
        return None if flags & scan.names else Reading(values=scan.values)
    if scan.named and (kinds & {"change", "no"} or at.stage == "change"):
        return Reading(named=scan.named)
    return Reading(intent="no") if "no" in kinds and not kinds & {"yes", "own"} else None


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
        items = ITEM_END.split(part) if asked.is_list else [part]
        return {asked.name: LIST_SEPARATOR.join(filter(None, map(str.strip, items)))}

    def is_doubtful(part: str, scan: Scan) -> bool:
        begins_with_change = "change" in Scan(" ".join(part.split()[:2]), at).kinds
        is_mixed = scan.has_option or "cancel" in scan.kinds or "\n\n" in part  # As a burst is.
        is_mixed = is_mixed or (asked.is_list and '"' in part)
        return is_mixed or begins_with_change or scan.is_mostly_known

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
    if named := _named_texts(text, at):
        return Reading(values=named) if asked.name in named else Reading(guess=named)
    if whole.is_question or is_doubtful(text, whole):
        return Reading(guess=answer(text), aside=text if whole.is_question else "")
    return Reading(values=answer(text))
