"""`FormLoop`: hears a message, changes the values, and then asks the next question or returns.

It is a built-in frame (`_context/builtin_frames.py`), which goes once round for each message. Of
the program's functions, only `otherwise` may pause.
"""

import inspect
from dataclasses import replace
from typing import Any, NoReturn, Self

from typing_extensions import override

from .._context import BuiltinFrame, InFrame, Outcome, Restoring, current_frame
from .._errors import Cancelled, PauseError, WaitTimeout
from .._limits import exceeded
from .._program import Heard, ask_user, prepare_pause, say, wait_again
from .._state import FormArguments, PausedForm
from .fields import Form, form_of_class, form_of_question, refuse_type
from .listening import Listener
from .phrases import ENGLISH, Phrases
from .questions import Done, Next, next_step
from .schemas import form_of_schema
from .sheet import Sheet
from .watching import Question, watcher


class FormLoop(BuiltinFrame, state=PausedForm):
    """One call of `confirm`, `choose`, `ask` or `fill`."""

    def __init__(self, state: PausedForm, arguments: FormArguments) -> None:
        self._state, self._arguments = state, arguments
        self._phrases: Phrases = arguments.phrases or ENGLISH
        self._is_waiting = False  # It awaits the user or `otherwise`, where a pause is expected.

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
        return replace(self._state.with_answers(self.sheet.answers), kept=tuple(self._kept()))

    @override
    def values(self) -> list[tuple[str, Any]]:
        return [(f"the form's {name}", value) for name, value in self._kept().items()]

    def _kept(self) -> dict[str, Any]:
        caller = self._frame.function
        return self._arguments.flat(caller.function if caller else None)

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
        state.guess = tuple(x for x in state.guess if x[0] in form.fields and x[1])
        self.sheet = Sheet(
            form=form,
            phrases=self._phrases,
            limits=limits,
            answers={name: text for name, text in state.answered.items() if name in form.fields},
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
        state, self._frame = self._state, current_frame()
        turn = self._turn = prepare_pause(has_deadline=state.timeout is not None)
        if resumed:
            self.open()
        listener = Listener(state, self.sheet, self._arguments, turn)
        heard, reason = await self._listen(listener, resumed)
        shown = heard.wait.question if heard else ""
        try:
            with self._inside("form"):
                confirm = self._arguments.confirm
                step = await next_step(state, self.sheet, confirm, listener.intent, shown)
        except Cancelled:
            turn.has_ended_wait, turn.opening = turn.has_ended_wait or bool(resumed), ""
            raise
        if not isinstance(step, Done):
            await self._ask(step, heard, reason)
        turn.has_ended_wait |= bool(resumed)
        if confirm or (state.function == "confirm" and step.result):
            turn.conversation.end_undo("confirm")  # The program is about to act on that yes.
        if resumed and (watch := watcher.get()):
            watch.finishes(state.depth)
        return step.result

    def _inside(self, key_suffix: str, *, is_waiting: bool = False) -> InFrame:
        self._is_waiting = is_waiting
        return InFrame(self._frame.inside(self, key_suffix))

    async def _listen(
        self, listener: Listener, resumed: Outcome | None
    ) -> tuple[Heard | None, str]:
        """Give the listener this turn's message. Returns it, and why it was not understood."""
        if resumed is None:
            with self._inside("form"):
                await listener.read_opening()
            return None, ""
        if self._state.is_digression:
            await self._digress(resumed)
            text, self._turn.unheard = self._turn.unheard, ""
            if text:
                with self._inside("form"):
                    await listener.hear(text, None)
            return None, listener.puzzle()
        with self._inside("form", is_waiting=True):
            heard: Heard = await resumed()
        with self._inside("form"):
            await listener.hear(heard.text, None if heard.crossed else heard.wait)
        if heard.crossed and not (listener.has_changed or listener.aside or listener.intent):
            await self._wait_again(heard)
        is_dealt_with = listener.aside and await self._digress(None, listener.aside)
        return heard, "" if is_dealt_with else listener.puzzle()

    async def _digress(self, resumed: Outcome | None, text: str = "") -> bool:
        """Run `otherwise`, or go on with it. Returns whether it has done anything."""
        state, turn = self._state, self._turn
        if not resumed:
            state.serial, turn.opening = turn.messages_before, text
        state.stage, said = "aside", turn.output.said()
        try:
            # Each message has keys of its own, as for a handler.
            with self._inside(f"message {state.serial}", is_waiting=True):
                verdict = resumed() if resumed else self._arguments.otherwise(text)
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except WaitTimeout:  # The program must not take it for that of the form.
            verdict = True
        except Cancelled as error:
            if not error._is_from_form:
                raise
            verdict = await say(str(error))
        state.stage, turn.opening = "field", ""
        self.sheet.known_options.clear()
        if isinstance(verdict, str) and turn.output.said() == said:
            await say(verdict)
        return verdict is True or turn.output.said() != said

    async def _ask(self, step: Next, heard: Heard | None, reason: str) -> NoReturn:
        state, labels = self._state, tuple(step.choices)
        if step.stage not in ("guess", "cancel"):  # After those, it goes back to the same field.
            state.asked = step.field.name if step.field else ""
        state.stage = step.stage
        if watch := watcher.get():
            watch.asks(Question(step.text, step.field, labels, self._phrases))
        if len(labels) > self._turn.limits.choices:  # Too many for buttons, but they can be typed.
            labels = ()
        is_same = heard and (heard.wait.question, heard.wait.choices) == (step.text, labels)
        if heard and heard.crossed and is_same and step.field and not step.reason:
            await self._wait_again(heard)
        with self._inside("form", is_waiting=True):
            for text in filter(None, [reason, step.reason]):
                await say(text)
            await ask_user(self._turn, step.text, None, state.timeout, labels)

    async def _wait_again(self, heard: Heard) -> NoReturn:
        """A message has crossed the question, and that question stands."""
        with self._inside("form", is_waiting=True):
            await wait_again(heard.wait, is_move=heard.is_move)
