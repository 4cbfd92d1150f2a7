"""`Listener`: what a message changes in a form.

Invariants

1. A yes counts only if it answers the confirmation, and changes no value.
2. A guess stays until the user says yes or no to it, gives its field, or moves to another field.
3. A crossing message may give values, but it answers no question, and cannot end the form.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from .._context import ActiveTurn, current_frame
from .._errors import ModelError, logger
from .._state import FormArguments, PausedForm, ReplyWait
from .model_reading import read_by_model
from .reading import Intent, Reading, read_by_words, read_exactly
from .scanning import Situation
from .sheet import Sheet
from .watching import is_reading
from .words import words_of


class Listener:
    """Reads this turn's message, and changes the form's `state` and `sheet` by it.

    Attributes:
        intent: What is left to do: "cancel", "maybe cancel", "change", or a "yes" or "no".
        aside: The text for `otherwise`.
        has_changed: Whether the message has changed a value, or may have.
    """

    def __init__(
        self, state: PausedForm, sheet: Sheet, arguments: FormArguments, turn: ActiveTurn
    ) -> None:
        self._state, self._sheet, self._arguments, self._turn = state, sheet, arguments, turn
        self.intent: Intent = ""
        self.aside, self.has_changed = "", False
        self._unclear: tuple[str, Reading, Situation] | None = None

    # The message that began the form.

    async def read_opening(self) -> None:
        """Take values from this turn's message, unless another form has had it."""
        turn, sheet, log = self._turn, self._sheet, self._turn.conversation.log
        if (text := turn.opening) is None:
            text = log.user_text_since(max(turn.messages_before, log.user_messages_end - 1))
        if self._state.function == "fill" and text.strip():
            at = await self._situation()
            self._begin_with(await self._read(text, at), sheet.form.fields)
            if self._empty(sheet.options) - at.options.keys():
                self._state.opening = text

    async def _read_opening_again(self) -> None:
        """Look in it for the options that a function has given only now."""
        late = self._empty(x for x, source in self._sheet.options.items() if callable(source))
        if late & (at := await self._situation()).options.keys():
            text, self._state.opening = self._state.opening, ""
            self._begin_with(await read_by_words(text, at), late)

    def _begin_with(self, reading: Reading, names: Iterable[str]) -> None:
        values, guess, empty = reading.values, reading.guess, self._empty(names)
        if self._arguments.confirm:  # That will ask about a guess.
            values, guess = values | guess, {}
        self._sheet.answers |= {name: x for name, x in values.items() if name in empty}
        self._doubt({name: x for name, x in guess.items() if name in empty})

    def _empty(self, names: Iterable[str]) -> set[str]:
        return set(names) - self._sheet.answers.keys() - self._sheet.given.keys()

    # A later message.

    async def hear(self, text: str, wait: ReplyWait | None) -> None:
        """Take a message that answers `wait`; or with None, one that has crossed it."""
        state, at = self._state, await self._situation_at(wait)
        text = "\n\n".join(part for part, _ in groupby(text.split("\n\n")))  # It was sent twice.
        if wait and (reading := self._settle_doubt(text, at)):
            self._apply(reading, at)
        else:
            reading = await self._read(text, at)
            if at.asks_text and reading.aside and self._is_repeated(text):  # It may be the answer.
                reading = replace(reading, aside="")
            reading = reading if wait else await self._without_answer(reading, at)
            if not self._apply(reading, at) and (wait or reading.guess):
                self._unclear = text, reading, at
            if reading.aside != text:  # The guess is from another part, so it outlasts `otherwise`.
                self._doubt(reading.guess)
        if state.opening and reading.values and not state.guess:
            await self._read_opening_again()

    def _is_repeated(self, text: str) -> bool:
        log = self._turn.conversation.log
        last_two = log.user_messages_since(log.earlier_user_messages_end - 1)
        return [message.text for message in last_two] == [text, text]

    def puzzle(self) -> str:
        """Go on with a message that nothing has dealt with. Returns what to tell the user."""
        if self._unclear is None:
            return ""
        (text, reading, at), sheet, phrases = self._unclear, self._sheet, self._sheet.phrases
        if reading.guess:
            self._doubt(reading.guess)
            return ""
        if at.asked and at.asks_text and text.strip():
            self._doubt({at.asked.name: text.strip()})
            return phrases.unclear
        if reading.intent == "change" and at.stage == "field" and at.shown:
            self.intent = "change"  # Or the old value would stay, as if nothing had been said.
            return phrases.unclear
        if at.stage == "change":
            self.intent, advice = "change", sheet.advice_on(sheet.what_can_change)
        elif at.asked and not self._state.guess:
            advice = sheet.advice_for(at.asked, at.options.get(at.asked.name))
        else:
            advice = sheet.advice_on([phrases.yes, phrases.no])
        return f"{phrases.unclear} {advice}".strip()

    async def _situation(self) -> Situation:
        sheet = self._sheet
        review = await sheet.review(supposing={})
        shown = sheet.shown(review)
        return Situation(sheet=sheet, stage="opening", options=review.options, shown=shown)

    async def _situation_at(self, wait: ReplyWait | None) -> Situation:
        state, at = self._state, await self._situation()
        if wait is None:
            return replace(at, stage="crossing")
        if state.stage in ("confirm", "change"):
            return replace(at, stage=state.stage, question=wait.question)
        asked = next((x for x in self._sheet.open_fields if x.name == state.asked), None)
        if asked and state.stage == "field" and (options := at.options.get(asked.name)) is not None:
            # An option that was offered and is now gone must be understood, to be refused as that.
            gone = [x for x in wait.choices if x not in (*options, self._sheet.phrases.skip)]
            at.options[asked.name] = options | {label: label for label in gone}
        return replace(at, stage="field", asked=asked, question=asked.question if asked else "")

    def _settle_doubt(self, text: str, at: Situation) -> Reading | None:
        """The meaning of a plain yes or no, if the form has asked whether it understood rightly."""
        state, turn = self._state, self._turn
        if state.stage not in ("guess", "cancel"):
            return None
        reading = read_exactly(text, replace(at, asked=None, question=""))
        if reading is None or reading.intent not in ("yes", "no"):
            return None
        turn.opening, is_yes = "", reading.intent == "yes"
        if state.stage == "cancel":
            return Reading(intent="cancel" if is_yes else "")
        values, state.guess = dict(state.guess), ()
        if is_yes:
            self._used(turn.conversation.log.user_messages_since(state.serial)[0].text)
        return Reading(values=values if is_yes else {})

    async def _read(self, text: str, at: Situation) -> Reading:
        turn, model = self._turn, self._arguments.model
        if reading := read_exactly(text, at) if text.strip() else Reading():
            turn.opening = ""
            return reading
        self._used(text)
        if model is None and current_frame().session.model is None:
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

    async def _without_answer(self, reading: Reading, at: Situation) -> Reading:
        """What counts of a crossing message."""
        if reading.intent == "cancel":
            return reading
        if self._state.function != "fill":
            return Reading()
        values = {x: text for x, text in reading.values.items() if self._is_change(x, text, at)}
        if values and not (self._arguments.confirm or (await self._sheet.review(values)).missing):
            self.has_changed = True
            return Reading(guess=values)
        return Reading(values=values, aside=reading.aside)

    def _is_change(self, name: str, text: str, at: Situation) -> bool:
        old, phrases = at.shown.get(name, ""), self._sheet.phrases
        if name in at.options or self._sheet.form.fields[name].type is str:
            return old != text
        return words_of(old, phrases) != words_of(text, phrases)

    def _apply(self, reading: Reading, at: Situation) -> bool:
        """Change the values, and the field to ask for. Returns whether that was understood."""
        state, sheet, asked, intent = self._state, self._sheet, at.asked, reading.intent
        self.has_changed |= any(self._is_change(x, text, at) for x, text in reading.values.items())
        self.aside = reading.aside if self._arguments.otherwise else ""
        sheet.answers |= reading.values
        state.guess = tuple(x for x in state.guess if x[0] not in reading.values)
        if intent == "cancel" or (intent == "maybe cancel" and not reading.values):
            self.intent = intent
        elif reading.values and (self.has_changed or state.asked in reading.values):
            state.asked = ""
        elif at.stage == "confirm" and intent in ("yes", "no"):
            self.intent = intent
        elif reading.named:
            state.asked, state.guess = reading.named, ()
        elif intent == "skip" and asked and (asked.may_skip or asked.is_list):
            sheet.answers[asked.name], state.asked, state.guess = None, "", ()
        elif intent == "skip" and at.stage == "change":  # There is nothing to change after all.
            state.asked = ""
        elif intent == "back":
            state.asked, state.guess = sheet.field_before(asked) or state.asked, ()
        else:
            is_gone = at.stage == "field" and state.asked != "" and asked is None  # After a deploy.
            return is_gone or bool(reading.values)  # It has repeated what the form has.
        return True

    def _doubt(self, guess: dict[str, str]) -> None:
        if guess:
            self._state.guess = tuple((dict(self._state.guess) | guess).items())
            self._state.serial = self._turn.messages_before
