"""Reads a message with one call of a model, and believes only as much as the message bears out.

A small model fills in fields that the message does not mention, so each value is compared with the
message's words.
"""

import re
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from .._errors import Invalid, ModelError
from .._llm import Model, Shape, json_in
from .._program import ModelCall
from .fields import Field
from .model_prompt import FORMATS, instruction_for, known_items, schema_for
from .reading import Intent, Reading
from .scanning import Scan, Situation, first_clause, is_question
from .sheet import LIST_SEPARATOR
from .words import Word, plain, text_of, words_of

_INTENTS: dict[str, Intent] = {"yes": "yes", "no": "no", "back": "back", "cancel": "maybe cancel"}
_AGREEING = {"yes", "courtesy", "filler"}
_SHORT_ANSWER = 2  # So many words may agree with none of `Phrases.yes_words`, as "will do" does.
_STEM = 4  # So many letters show that "sharing" is about the field "shared".

_Words = frozenset[Word]


class _Claim(NamedTuple):
    """A value that the model has read."""

    text: str  # As the form would keep it.
    words: _Words  # Those of the message that it rests on.
    is_sure: bool  # Otherwise it fits its field, but the words do not show it.


async def read_by_model(text: str, at: Situation, model: Model | None, now: float) -> Reading:
    """Raises `ModelError` if the model fails, or if its answer is of no use."""
    call = ModelCall(
        instruction_for(text, at, now), max_turns=0, model=model, temperature=None, max_tokens=None
    )
    call.hide_history()
    answer = await call.shaped(Shape("Answer with JSON alone.", _parsed, schema=schema_for(at)))
    if not (isinstance(answer, dict) and isinstance(given := answer.get("values", {}), dict)):
        raise ModelError("The model's reading of a message was not of its schema.", "unparsable")
    claims, has_invented = _claims(given, text, at)
    values = {name: x.text for name, x in claims.items() if x.is_sure}
    guess = {name: x.text for name, x in claims.items() if not x.is_sure}
    sources = [x.words for name, x in claims.items() if x.words and x.text != at.shown.get(name)]
    aside = _aside(answer, text, sources, at)
    intent, rest = _intent(answer.get("intent"), at), answer.get("rest")
    if intent == "yes" and (has_invented or guess or not _could_be_yes(text, aside, rest, at)):
        intent = ""
    return Reading(intent=intent, values=values, guess=guess, aside=aside)


def _parsed(text: str) -> object:
    """It never raises, so that a message costs one call even if the answer is useless."""
    with suppress(ValueError):
        return json_in(text)
    return None


def _claims(given: dict[str, Any], message: str, at: Situation) -> tuple[dict[str, _Claim], bool]:
    """The values that may be right, and whether the model has made up any other."""
    fields = {x.name: x for x in at.sheet.open_fields}
    given = {name: x for name, x in given.items() if x not in (None, "", [])}
    read = {x: _claim(fields[x], value, message, at) for x, value in given.items() if x in fields}
    claims = {name: claim for name, claim in read.items() if claim}
    # A word that is said once gives one value. If two rest on it, only the asked field keeps it.
    new = {name: x for name, x in claims.items() if x.text != at.shown.get(name)}
    overused = Counter(word for x in new.values() for word in x.words)
    overused -= Counter(_words(message, at))
    for name, claim in new.items():
        if claim.words & overused.keys() and fields[name] is not at.asked:
            del claims[name]
    has_invented = len(claims) < len(given)
    for name, claim in list(claims.items()):
        is_echo = name not in new and not (claim.is_sure and claim.words)
        # After one invention, an unasked field takes only what the words prove. Any text would fit.
        is_proven = claim.is_sure and not at.sheet.is_text(fields[name])
        if is_echo or (has_invented and not is_proven and fields[name] is not at.asked):
            del claims[name]
    return claims, has_invented


def _claim(one: Field, given: object, message: str, at: Situation) -> _Claim | None:
    items = given if one.is_list and isinstance(given, list) else [given]
    claims = [claim for item in items if (claim := _item(one, item, message, at))]
    if len(claims) < len(items):
        return None
    texts, old = [x.text for x in claims], known_items(one, at)
    is_sure = all(x.is_sure or x.text in old for x in claims)
    if one.is_list and one is not at.asked:  # An item leaves the list only if the user names it.
        said = set(_words(message, at))
        is_sure &= all(x in texts or said.issuperset(_words(x, at)) for x in old)
    words = frozenset(word for x in claims for word in x.words)
    return _Claim(LIST_SEPARATOR.join(texts), words, is_sure)


def _item(one: Field, given: object, message: str, at: Situation) -> _Claim | None:
    """It must be an option, be of the field's type, or be made of the user's own words."""
    sheet, phrases, options = at.sheet, at.sheet.phrases, at.options.get(one.name)
    if not isinstance(given, str | int | float):
        return None
    text, said = text_of(given, phrases).strip(), set(_words(message, at))
    truths = {"true": True, "yes": True, plain(phrases.yes): True}
    truths |= {"false": False, "no": False, plain(phrases.no): False}
    if one.type is bool and plain(text) in truths:
        return _truth(one, truths[plain(text)], message, at)
    if options and (label := sheet.label_for(text, options)):
        others = (x for x in (*options, *phrases.fillers, *phrases.courtesies) if x != label)
        own = frozenset(_words(label, at))
        is_sure = own <= said or (own & said).difference(*(_words(x, at) for x in others))
        return _Claim(label, own & said, bool(is_sure))
    if one.type in FORMATS and options is None:
        with suppress(Invalid):
            number = text.replace(".", phrases.decimal_point) if "," not in text else text
            text = text_of(sheet.read_item(one, number, None), phrases)
            own = frozenset(_words(text, at))
            return _Claim(text, own & said, own <= said)
    return _text(one, text, message, at)


def _truth(one: Field, value: bool, message: str, at: Situation) -> _Claim:
    """It is sure if the message is about this field, and is negative exactly when it is False."""
    stems = {str(x)[:_STEM] for x in _words(one.label, at) if len(str(x)) >= _STEM}
    names = frozenset(x for x in _words(message, at) if str(x)[:_STEM] in stems)
    kinds = Scan(message, at).kinds
    if one is at.asked:
        is_about = bool(names or kinds & {"yes", "no", "negation"})
    else:
        is_about = bool(names) and stems == {str(x)[:_STEM] for x in names}
    agrees = value != bool(kinds & {"no", "negation"})
    return _Claim(text_of(value, at.sheet.phrases), names, is_about and agrees)


def _text(one: Field, text: str, message: str, at: Situation) -> _Claim | None:
    """It is sure if it is a quote, and not a question. Some languages put no spaces around one."""
    own, said, old = frozenset(_words(text, at)), _words(message, at), at.shown.get(one.name, "")
    is_quote = re.search(rf"(?<![a-z\d]){re.escape(plain(text))}(?![a-z\d])", plain(message))
    if own and is_quote and (own.issubset(said) or not text.isascii()):
        is_asking = is_question(text) or (is_question(message) and own.issuperset(said))
        return _Claim(text, own, not is_asking)
    if text in known_items(one, at):
        return _Claim(text, frozenset(), True)
    if not own.issubset([*said, *_words(old, at)]):
        return None
    if used := own.intersection(said):
        return _Claim(text, used, False)
    return _Claim(old, used, True) if old and not one.is_list else None  # A part of the old value.


def _words(text: str, at: Situation) -> list[Word]:
    """Here "one" is a number too."""
    numbers = {plain(x): Decimal(n) for n, x in enumerate(at.sheet.phrases.numbers)}
    return [numbers.get(str(x), x) for x in words_of(text, at.sheet.phrases)]


def _aside(answer: dict[str, Any], message: str, sources: list[_Words], at: Situation) -> str:
    """The part of the message that is not about the form. It is never the model's own text.

    `sources` has the words that each new value rests on. The part that gives a value is no aside.
    """
    quote = answer.get("aside")
    quote = quote.strip(" .?!") if isinstance(quote, str) else ""
    has_more = is_question(message) or "unknown" in Scan(first_clause(message)[1], at).kinds
    if found := quote and re.search(rf"{re.escape(quote)}[^.?!\n]*[.?!]*", message, re.IGNORECASE):
        aside = found[0]
    elif answer.get("intent") == "other" or (quote and has_more):
        aside = message
    else:
        return ""
    outside = _words(message.replace(aside, " "), at)
    return "" if any(words.isdisjoint(outside) for words in sources) else aside


def _intent(said: object, at: Situation) -> Intent:
    """A cancel is asked about. If nothing can be changed, a wish for a change is no answer."""
    if said in ("change", "condition") and at.sheet.open_fields:
        return "no"
    return _INTENTS.get(str(said), "")


def _could_be_yes(message: str, aside: str, rest: object, at: Situation) -> bool:
    """A mistaken yes costs the most, so the words must leave no room for anything else."""
    before, _, after = message.partition(aside) if aside else (message, "", "")
    agreement, is_asking = Scan(before, at), is_question(aside)
    statements = before + after if is_asking else message
    afterthought = statements.strip().partition("\n")[2]
    seen = _words("\n".join([at.question, *at.shown.values()]), at)
    new_words = set(words_of(message, at.sheet.phrases)).difference(seen)
    signs_of_more = (
        not ("yes" in agreement.kinds or 0 < len(agreement.words) <= _SHORT_ANSWER),
        # Unless the words prove a yes, the model must account for all of them. A weak one fails to.
        rest and not Scan(statements, at).kinds <= _AGREEING,
        is_question(before + after) or is_question(first_clause(message)[0]),
        aside and not is_asking and before.rstrip().endswith(","),  # "Yes, once I am paid."
        "unknown" in Scan(afterthought, at).kinds,  # As in the second message of a burst.
        any(re.search(r"\d", str(x)) for x in new_words),  # "Good, on the 14th."
    )
    return not any(signs_of_more) and Scan(message, at).could_be_yes()
