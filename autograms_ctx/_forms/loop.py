"""`FormLoop`: hears a message, changes the values, and then asks the next question or returns.

It is a built-in frame (`_context/builtin_frames.py`), which goes once round for each message.

Invariants

1. A yes ends the form only if it answers the confirmation, changes no value, and the confirmation
   is still word for word what was shown.
2. A value is dropped only if it does not fit, and the user is then told why.
3. Of the program's functions, only `otherwise` may pause.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NoReturn, Self

from typing_extensions import override

from .._arguments import check_text
from .._context import BuiltinFrame, InFrame, Outcome, Restoring, current_frame
from .._errors import Cancelled, Invalid, ModelError, PauseError, logger
from .._limits import exceeded
from .._program import Heard, ask_user, prepare_pause, say, wait_again
from .._state import FormArguments, FormStage, PausedForm
from .fields import Field, Form, form_of_class, form_of_question, refuse_type
from .model_reading import read_by_model
from .phrases import ENGLISH, Phrases
from .reading import Reading, Situation, read_by_words, read_exactly
from .schemas import form_of_schema
from .sheet import LIST_SEPARATOR, Review, Sheet, result_of
from .watching import Question, is_reading, watcher
from .words import words_of

_LONGEST_QUOTE = 200


class FormLoop(BuiltinFrame, state=PausedForm):
    """One call of `confirm`, `choose`, `ask` or `fill`."""

    def __init__(self, state: PausedForm, arguments: FormArguments) -> None:
        self._state, self._arguments = state, arguments
        self._phrases: Phrases = arguments.phrases or ENGLISH
        self._is_waiting = False  # It awaits the user or `otherwise`, where a pause is expected.
        self._heard: Heard | None = None
        self._reasons: list[str] = []  # To be said before the next question.

    @classmethod
    @override
    def restore(cls, state: PausedForm, given: Restoring) -> Self:
        return cls(replace(state), given.values[0])

    @override
    def paused(self) -> PausedForm:
        if not self._state.depth:
            raise PauseError(
                f"Cannot pause: {self._state.function}() was not called in a decorated function. "
                "Await it in an `async def` that has @autograms_function."
            )
        if not self._is_waiting:
            raise PauseError(
                "Cannot pause: a form's options, check and confirm run again for each message, so "
                "they cannot wait. Ask before or after the form, or in its otherwise=."
            )
        sheet = self.sheet
        answers = ((x,) if text is None else (x, text) for x, text in sheet.answers.items())
        return replace(self._state, answers=tuple(answers), kept=tuple(self._arguments.flat()))

    @override
    def values(self) -> list[tuple[str, Any]]:
        return [(f"the form's {name}", value) for name, value in self._arguments.flat().items()]

    @property
    @override
    def takes_messages(self) -> bool:
        return not self._state.is_digression

    @property
    @override
    def is_abandoned(self) -> bool | None:
        return False if self._state.is_digression else None

    def open(self) -> None:
        """Make the sheet, from today's class. It raises for one that is no form."""
        state, arguments, limits = self._state, self._arguments, current_frame().session.limits
        if state.function == "confirm":
            form = Form(fields={}, build=lambda *_: True)
        elif state.function == "fill":
            form = form_of_class(arguments.subject, self._phrases)
        elif state.function == "schema":
            form = form_of_schema(arguments.subject, state.question, self._phrases)
        else:
            form = form_of_question(state.question, arguments.subject, self._phrases)
        if len(form.fields) > limits.form_fields:
            raise exceeded(limits, "form_fields", "The form has too many fields")
        answers = {name: text[0] if text else None for name, *text in state.answers}
        state.guess = tuple(x for x in state.guess if x[0] in form.fields)
        self.sheet = Sheet(
            form=form,
            phrases=self._phrases,
            limits=limits,
            answers={name: text for name, text in answers.items() if name in form.fields},
            given=arguments.given,
            defaults=arguments.defaults,
            options=arguments.options,
            check=arguments.check,
        )
        open_names = {x.name for x in self.sheet.open_fields} | arguments.given.keys()
        for one in form.fields.values():
            if one.is_asked and one.name not in open_names:
                is_field = state.function == "fill"
                raise refuse_type(f"{form.title}.{one.name}" if is_field else "That type")

    @override
    async def run(self, resumed: Outcome | None = None) -> Any:
        self._frame = current_frame()
        self._turn = prepare_pause(has_deadline=self._state.timeout is not None)
        intent = ""
        if resumed:
            self.open()
        if resumed is None:
            await self._read_opening()
        elif self._state.is_digression:
            await self._digress(resumed)
        else:
            with self._inside("form", is_waiting=True):
                heard = self._heard = await resumed()
            intent = await self._take(heard)
        with self._inside("form"):
            if resumed and self._state.opening and self._state.stage == "field":
                await self._read_opening_again()
            result = await self._ask_or_finish(intent)
        self._turn.has_ended_wait |= resumed is not None
        if resumed and (watch := watcher.get()):
            watch.finishes(self._state.depth)
        return result

    def _inside(self, key_suffix: str, *, is_waiting: bool = False) -> InFrame:
        self._is_waiting = is_waiting
        return InFrame(self._frame.inside(self, key_suffix))

    # Hearing a message.

    async def _read_opening(self) -> None:
        """Take values from this turn's message, unless another form has had it."""
        turn, sheet, log = self._turn, self.sheet, self._turn.conversation.log
        if (text := turn.opening) is None:
            text = log.user_text_since(max(turn.messages_before, log.user_messages_end - 1))
        if self._state.function != "fill" or not text.strip():
            return
        with self._inside("form"):
            at = await self._situation(None)
            self._begin_with(await self._read(text, at), sheet.form.fields)
        if sheet.options.keys() - at.options.keys() - sheet.answers.keys() - sheet.given.keys():
            self._state.opening = text  # It may have options that are not known yet.

    async def _read_opening_again(self) -> None:
        """Look in it for an option of a field that was not yet known to have it."""
        state, sheet = self._state, self.sheet
        at = await self._situation(None)
        late = {name for name, source in sheet.options.items() if callable(source)}
        if (late & at.options.keys()) - sheet.answers.keys() - sheet.given.keys():
            text, state.opening = state.opening, ""
            self._begin_with(await read_by_words(text, at), late)

    def _begin_with(self, reading: Reading, names: Iterable[str]) -> None:
        """Give those of these fields that have no value yet the values of the opening message."""
        sheet, values, guess = self.sheet, reading.values, reading.guess
        if self._arguments.confirm:  # That will ask about a guess.
            values, guess = values | guess, {}
        empty = set(names) - sheet.answers.keys() - sheet.given.keys()
        sheet.answers |= {name: x for name, x in values.items() if name in empty}
        self._doubt({name: x for name, x in guess.items() if name in empty})

    async def _take(self, heard: Heard) -> str:
        """Do what the message asks. Returns "yes" or "no" if it answers the confirmation."""
        state, sheet = self._state, self.sheet
        with self._inside("form"):
            at = await self._situation(heard)
            text = "\n\n".join(x for x, _ in groupby(heard.text.split("\n\n")))  # Sent twice.
            reading = self._settle_doubt(text, at) or await self._read(text, at)
            if heard.crossed:
                reading = await self._without_answer(reading, at)
        if reading.intent == "cancel":
            self._cancel(self._phrases.cancelled)
        has_changed = any(self._is_change(name, x, at) for name, x in reading.values.items())
        is_aside = bool(reading.aside and self._arguments.otherwise)
        if heard.crossed and not (has_changed or reading.guess or is_aside):
            await self._repeat(heard)
        is_confirming = state.stage == "confirm" and not has_changed
        is_understood = self._apply(reading, at, has_changed=has_changed)
        is_understood |= is_confirming and reading.intent in ("yes", "no")
        if is_aside and await self._digress(None, reading.aside):
            sheet.known_options.clear()
        elif reading.guess or not (is_understood or heard.crossed):
            self._puzzle_over(text, reading, at)
        return reading.intent if is_confirming and state.stage == "field" else ""

    async def _without_answer(self, reading: Reading, at: Situation) -> Reading:
        """What counts of a crossing message. It may give values, but it cannot end the form."""
        if reading.intent == "cancel":
            return reading
        values = {x: text for x, text in reading.values.items() if self._is_change(x, text, at)}
        if self._state.function != "fill":
            return Reading()
        if values and not (self._arguments.confirm or (await self.sheet.review(values)).missing):
            return Reading(guess=values)
        return Reading(values=values, aside=reading.aside)

    async def _situation(self, heard: Heard | None) -> Situation:
        sheet, state = self.sheet, self._state
        review = await sheet.review(supposing={})
        at = Situation(
            sheet=sheet, stage="opening", options=review.options, shown=sheet.shown(review)
        )
        if heard is None or heard.crossed:
            return at if heard is None else replace(at, stage="crossing")
        if state.stage in ("confirm", "change"):
            return replace(at, stage=state.stage, question=heard.wait.question)
        asked = next((x for x in sheet.open_fields if x.name == state.asked), None)
        if asked and state.stage == "field" and (options := at.options.get(asked.name)) is not None:
            # An option that was offered and is now gone must be understood, to be refused as that.
            gone = [x for x in heard.wait.choices if x not in (*options, self._phrases.skip)]
            at.options[asked.name] = options | {label: label for label in gone}
        return replace(at, stage="field", asked=asked, question=asked.question if asked else "")

    def _settle_doubt(self, text: str, at: Situation) -> Reading | None:
        """The meaning of a plain yes or no, if the form has asked whether it understood rightly."""
        state = self._state
        if at.stage == "crossing" or state.stage not in ("guess", "cancel"):
            return None
        reading = read_exactly(text, replace(at, asked=None, question=""))
        if reading is None or reading.intent not in ("yes", "no"):
            return None
        if reading.intent == "no":
            self._turn.opening = ""
            return Reading(named=state.asked, intent="no")
        if state.stage == "cancel":
            return Reading(intent="cancel")
        self._used(self._turn.conversation.log.user_messages_since(state.serial)[0].text)
        return Reading(values=dict(state.guess))

    async def _read(self, text: str, at: Situation) -> Reading:
        turn, model = self._turn, self._arguments.model
        if reading := read_exactly(text, at) if text.strip() else Reading():
            turn.opening = ""
            return reading
        self._used(text)
        if model is None and self._frame.session.model is None:
            return await read_by_words(text, at)
        token = is_reading.set(True)
        try:
            return await read_by_model(text, at, model, turn.clock())
        except ModelError as error:
            failure = error.kind
        finally:
            is_reading.reset(token)
        reading = await read_by_words(text, at)
        if failure == "no_model":
            return reading
        logger.warning("A form reads a message by its words, as the model failed (%s).", failure)
        return Reading(guess=reading.values) if at.asks_text and reading.values else reading

    def _used(self, text: str) -> None:
        """Only the answer to a menu, such as "Send 50 to Ann", may also begin the next form."""
        self._turn.opening = text if self._state.function in ("choose", "confirm") else ""

    def _is_change(self, name: str, text: str, at: Situation) -> bool:
        old, spelt = at.shown.get(name, ""), partial(words_of, phrases=self._phrases)
        is_typed = name not in at.options and self.sheet.form.fields[name].type is not str
        return spelt(old) != spelt(text) if is_typed else old != text

    def _apply(self, reading: Reading, at: Situation, *, has_changed: bool) -> bool:
        """Change the values, and the field to ask for. Returns whether there was anything to do."""
        state, sheet, asked = self._state, self.sheet, at.asked
        was_doubt = state.stage in ("guess", "cancel") and reading.intent == "no"
        is_gone = at.stage == "field" and state.asked != "" and asked is None  # After a deploy.
        # Another value does not settle a guess, which is then asked about again.
        state.guess = tuple(x for x in state.guess if reading.values and x[0] not in reading.values)
        state.stage = "guess" if state.guess else "field"
        sheet.answers |= reading.values
        if has_changed or state.asked in reading.values:
            state.asked = ""
        elif reading.named:
            state.asked = reading.named
        elif reading.intent == "skip" and asked and (asked.may_skip or asked.is_list):
            sheet.answers[asked.name], state.asked = None, ""
        elif reading.intent == "back":
            names = [x.name for x in sheet.open_fields if x.is_asked or x is asked]
            earlier = names[: names.index(asked.name)] if asked else names
            state.asked = earlier[-1] if earlier else state.asked
        elif reading.intent == "maybe cancel":
            state.stage = "cancel"
        else:
            is_repeated = bool(reading.values) and not (asked or reading.intent)
            return was_doubt or is_gone or is_repeated
        return True

    def _puzzle_over(self, text: str, reading: Reading, at: Situation) -> None:
        """Ask about a guess, or say that the message was not understood."""
        phrases, asked = self._phrases, at.asked
        if reading.guess:
            self._doubt(reading.guess)
        elif asked and at.asks_text and text.strip():
            self._reasons.append(phrases.unclear)
            self._doubt({asked.name: text.strip()})
        else:
            hint = self.sheet.hint(asked, at.options.get(asked.name)) if asked else ""
            if at.stage == "confirm":
                hint = phrases.choose_one.format(options=f"{phrases.yes}, {phrases.no}")
            elif at.stage == "change":
                hint = phrases.choose_one.format(options=", ".join(self._what_can_change()))
            self._reasons.append(f"{phrases.unclear} {hint}".strip())
            self._state.stage = "change" if at.stage == "change" else "field"

    def _doubt(self, guess: dict[str, str]) -> None:
        if guess:
            self._state.stage, self._state.guess = "guess", tuple(guess.items())
            self._state.serial = self._turn.messages_before

    async def _digress(self, resumed: Outcome | None, text: str = "") -> bool:
        """Run `otherwise`, or go on with it. Returns whether it has done anything."""
        state, turn = self._state, self._turn
        if not resumed:
            state.serial = turn.messages_before
        stage, state.stage, said = state.stage, "aside", turn.output.said()
        turn.opening = turn.opening if resumed else text
        try:
            # Each message has keys of its own, as for a handler.
            with self._inside(f"message {state.serial}", is_waiting=True):
                verdict = resumed() if resumed else self._arguments.otherwise(text)
                verdict = await verdict if hasattr(verdict, "__await__") else verdict
        except Cancelled as error:
            if not error._is_from_form:
                raise
            verdict = await say(str(error))
        state.stage = "field" if resumed else stage
        turn.opening = ""
        if isinstance(verdict, str) and turn.output.said() == said:
            await say(verdict)
        return verdict is True or turn.output.said() != said

    def _cancel(self, text: str) -> NoReturn:
        self._turn.has_ended_wait |= self._heard is not None
        self._turn.opening = ""
        error = Cancelled(text)
        error._is_from_form = True
        raise error

    # Asking.

    async def _ask_or_finish(self, intent: str) -> Any:
        """Return the result if the form is done. Otherwise pause at its next question."""
        state, sheet, phrases = self._state, self.sheet, self._phrases
        yes_or_no = phrases.yes, phrases.no
        if state.stage == "cancel":
            await self._ask("cancel", phrases.want_to_cancel, yes_or_no)
        if state.stage == "guess":
            await self._ask("guess", self._about_guess(), yes_or_no)
        review = await sheet.review()
        if review.invalid:
            await self._refuse(review.invalid, review)
        can_ask = {x.name for x in sheet.open_fields} - (
            sheet.options.keys() - review.options.keys()
        )
        if name := state.asked if state.asked in can_ask else "".join(review.missing[:1]):
            await self._ask_field(sheet.form.fields[name], review)
        try:
            result = sheet.build(review)
        except Invalid as invalid:
            await self._refuse(invalid, review)
        if state.function == "confirm":
            question = state.question
        elif self._arguments.confirm:
            question = await result_of(self._arguments.confirm, result)
        else:
            return result
        if intent == "yes" and self._heard and self._heard.wait.question == question:
            return result
        if intent == "no" and state.function == "confirm":
            return False
        if intent == "no" or state.stage == "change":
            await self._ask_what_to_change()
        await self._ask("confirm", check_text(question, "What confirm returns"), yes_or_no)

    def _about_guess(self) -> str:
        sheet, guess = self.sheet, dict(self._state.guess)
        texts = {
            name: text.replace(LIST_SEPARATOR, ", ") if sheet.form.fields[name].is_list else text
            for name, text in guess.items()
        }
        asked = sheet.form.fields.get(self._state.asked)
        if asked and guess.keys() == {asked.name}:
            if sheet.is_text(asked):
                text = texts[asked.name]
                text = text[:_LONGEST_QUOTE] + "…" * (len(text) > _LONGEST_QUOTE)
                return self._phrases.is_that_all.format(question=asked.question, text=text)
            return self._phrases.did_you_mean.format(values=texts[asked.name])
        parts = (f"{text} ({sheet.form.fields[name].label})" for name, text in texts.items())
        return self._phrases.did_you_mean.format(values=", ".join(parts))

    async def _refuse(self, invalid: Invalid, review: Review) -> NoReturn:
        """Drop a value that does not fit, and ask for it again with the reason."""
        sheet, name = self.sheet, invalid.field
        one = next((x for x in sheet.open_fields if x.name == name), None)
        if name and one is None:  # No message could mend it.
            raise invalid
        if one is None:
            self._reasons.append(invalid.text)
            await self._ask_what_to_change()
        if review.options.get(name) == {}:
            self._cancel(invalid.text)
        self._reasons.append(invalid.text)
        sheet.answers[name] = ""
        await self._ask_field(one, review)

    async def _ask_field(self, one: Field, review: Review) -> NoReturn:
        choices = list(review.options.get(one.name, ()))
        if (one.may_skip or one.is_list) and self._phrases.skip not in choices:
            choices.append(self._phrases.skip)
        await self._ask("field", one.question, choices, one.name)

    async def _ask_what_to_change(self) -> NoReturn:
        await self._ask("change", self._phrases.what_to_change, self._what_can_change())

    def _what_can_change(self) -> list[str]:
        labels = (x.label[:1].upper() + x.label[1:] for x in self.sheet.open_fields)
        return list(dict.fromkeys([*labels, self._phrases.cancel]))

    async def _ask(
        self, stage: FormStage, question: str, choices: Iterable[str], field: str = ""
    ) -> NoReturn:
        state, heard, labels = self._state, self._heard, tuple(choices)
        state.stage, state.asked = stage, state.asked if stage in ("guess", "cancel") else field
        if watch := watcher.get():
            watch.asks(Question(question, self.sheet.form.fields.get(field), labels, self._phrases))
        if len(labels) > self._turn.limits.choices:  # Too many for buttons, but they can be typed.
            labels = ()
        for reason in self._reasons:
            await say(reason)
        self._is_waiting = True
        is_same = heard and (heard.wait.question, heard.wait.choices) == (question, labels)
        if heard and heard.crossed and is_same and stage == "field" and not self._reasons:
            await wait_again(heard.wait, is_move=heard.is_move)
        await ask_user(self._turn, question, None, state.timeout, labels)

    async def _repeat(self, heard: Heard) -> NoReturn:
        """A message has crossed the question and changed nothing, so that question stands."""
        with self._inside("form", is_waiting=True):
            await wait_again(heard.wait, is_move=heard.is_move)
