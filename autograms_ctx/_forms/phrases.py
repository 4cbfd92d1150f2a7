"""`Phrases`: every fixed word that a form says or understands."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from string import Formatter

from .._arguments import check_text, describe


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


@dataclass(frozen=True, kw_only=True)
class Phrases:
    """The fixed words of a form. Replace them for another language, and pass them as `phrases=`.

    A text may use the placeholders that its default has. A list holds words or short phrases, which
    are matched without regard to case.

    Attributes:
        yes: The label of the choice that agrees.
        no: The label of the choice that declines.
        cancel: The label of the choice that cancels.
        skip: The label of the choice that leaves an optional field out.
        question: Asks for a field that has no description.
        what_to_change: Follows a "no" at the confirmation.
        did_you_mean: Asks about values that were not read for certain.
        is_that_all: Asks about a text that may not have been meant as the answer.
        want_to_cancel: Asks about a message that may have been meant to cancel.
        cancelled: The text of `Cancelled`.
        server_asks: Wraps the message of an MCP server's question.
        go_ahead: Follows such a message, if it has no fields and is no question.
        open_link: Follows such a message, if the server sends the user to a web page.
        if_skipped: Follows the question for a server's field that has a default.
        unclear: The reason for a message that was not understood.
        choose_one: Lists the options.
        not_available: The reason for a value that is not among the options.
        nothing_left: The reason for a field that has no options.
        invalid: Wraps what validation says.
        whole_number: Says how to write an `int`.
        number: Says how to write a `float` or a `Decimal`.
        date: Says how to write a date.
        time: Says how to write a time.
        datetime: Says how to write a date with a time.
        decimal_point: "." or ",". The other one may separate thousands.
        yes_words: Agree.
        no_words: Decline.
        cancel_words: Cancel the form.
        back_words: Go back by one field.
        skip_words: Leave an optional field at its default.
        none_words: Leave a list empty, or a field None.
        change_words: Announce a correction. A message with one is never a yes.
        negations: May reverse or limit the rest. A message with one is never a yes, and without a
            model it gives no value.
        question_words: Begin a question, even one that has no question mark.
        courtesies: May stand beside a yes, which is then still plain.
        fillers: May stand beside a value, and carry no meaning of their own.
        link_words: Stand between a field's name and its text, as in "my name is Ann".
        and_words: Stand between the items of a list, as a comma does.
        numbers: The numbers in words, from zero up.
    """

    yes: str = "Yes"
    no: str = "No"
    cancel: str = "Cancel"
    skip: str = "Skip"

    question: str = "What is the {field}?"
    what_to_change: str = "What would you like to change?"
    did_you_mean: str = "Do you mean {values}?"
    is_that_all: str = '{question}\nIs "{text}" your answer?'
    want_to_cancel: str = "Do you want to cancel?"
    cancelled: str = "Cancelled."

    server_asks: str = "{server} asks: {message}"
    go_ahead: str = "Do you want to go ahead?"
    open_link: str = "Please open this page, and say yes when you have finished there: {url}"
    if_skipped: str = "If you skip this, it is {value}."

    unclear: str = "Sorry, I did not understand that."
    choose_one: str = "Please choose one of these: {options}."
    not_available: str = 'Sorry, "{value}" is not available.'
    nothing_left: str = "Sorry, there is nothing to choose from for the {field}."
    invalid: str = "Sorry, that will not do. {reason}"
    whole_number: str = "Please give a whole number, such as 3."
    number: str = "Please give a number, such as 12.50."
    date: str = "Please give a date, such as 2030-01-31."
    time: str = "Please give a time, such as 14:30."
    datetime: str = "Please give a date and a time, such as 2030-01-31 14:30."
    decimal_point: str = "."

    yes_words: Sequence[str] = _listed(
        "yes, y, yeah, yea, yep, yup, ok, okay, sure, correct, right, exactly, confirm, confirmed, "
        "agree, fine, good, great, perfect, works, alright, go ahead, do it, of course, true, 👍"
    )
    no_words: Sequence[str] = _listed("no, n, nope, nah, wrong, incorrect, false, 👎")
    cancel_words: Sequence[str] = _listed(
        "cancel, stop, quit, abort, never mind, nevermind, forget it"
    )
    back_words: Sequence[str] = _listed("back, previous, undo")
    skip_words: Sequence[str] = ("skip",)
    none_words: Sequence[str] = ("none", "nothing")
    change_words: Sequence[str] = _listed(
        "actually, instead, change, but, wait, sorry, oops, rather, make it, make that, meant, "
        "i mean, correction, switch"
    )
    negations: Sequence[str] = _listed(
        "not, don't, dont, doesn't, isn't, can't, cant, cannot, won't, wouldn't, never, neither, "
        "except, without, remove, anything but, unless, if, maybe, hold on, later, "
        "as long as, so long as, provided, assuming, although, though, until, apart from"
    )
    question_words: Sequence[str] = _listed(
        "is, are, can i, can you, could, do you, does, will it, would it, what, what's, why, how, "
        "when, where, who, which"
    )
    courtesies: Sequence[str] = _listed(
        "please, thanks, thank you, oh, hi, hello, hey, it, it's, it is, that's, that is, this is, "
        "that, sounds, looks, all, very"
    )
    fillers: Sequence[str] = _listed(
        "a, an, the, i, i'd, i'll, i'm, me, my, his, her, our, their, we, you, this, one, is, be, "
        "would, will, want, like, need, to, for, at, on, in, of, with, then, just, let's, go, "
        "take, suits, this one, that one, the one"
    )
    link_words: Sequence[str] = ("is", "to", "should be")
    and_words: Sequence[str] = ("and", "&")
    numbers: Sequence[str] = _listed(
        "zero, one, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve"
    )

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if isinstance(field.default, str):
                if unknown := _placeholders(check_text(value, name)) - _placeholders(field.default):
                    raise ValueError(f"The phrase {name} has no placeholder {{{min(unknown)}}}.")
            elif isinstance(value, str) or not isinstance(value, Sequence):
                raise TypeError(f"{name} must be a list of str, not {describe(value)}.")
            else:
                object.__setattr__(self, name, tuple(check_text(x, name) for x in value))
        if self.decimal_point not in (".", ","):
            raise ValueError(f'decimal_point must be "." or ",", not {self.decimal_point!r:.20}.')


def _placeholders(text: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(text) if name is not None}


ENGLISH = Phrases()
