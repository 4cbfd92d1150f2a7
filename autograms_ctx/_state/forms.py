"""What is stored of a form: its state, which is plain text, and the arguments of its call."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, Literal, Self

from .._errors import ResumeError
from .._pausing import COMPUTED, RestoredCall, callee_at, captured_by, written_value
from .pauses import PausedBuiltin
from .waits import Redactor

FormFunction = Literal["confirm", "choose", "ask", "fill", "schema"]
FormStage = Literal["field", "guess", "cancel", "confirm", "change", "aside"]

# The parameters of the forms' functions, with the keys of `FormArguments.flat` that they give.
_POSITIONAL = {"fill": ("form",), "ask": ("question", "type"), "choose": ("question", "options")}
_KEYS = {"form": "subject", "type": "subject", "options": "options.answer"}


@dataclass(kw_only=True)
class FormArguments:
    """The objects that a form works with."""

    subject: Any = None  # The class of `fill`, the type of `ask` as it can be stored, or a schema.
    check: Any = None
    confirm: Any = None
    otherwise: Any = None
    phrases: Any = None
    model: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    given: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)  # What the fields' factories have made.

    def flat(self, caller: FunctionType | None) -> dict[str, Any]:
        """Each object under a key of its own, such as "options.time", so that each loads alone."""
        found: dict[str, Any] = {}
        for name, value in vars(self).items():
            if name in ("options", "given", "defaults"):
                found |= {f"{name}.{key}": item for key, item in value.items()}
            elif value is not None:
                found[name] = value
        captured = [captured_by(function, caller) for function in found.values() if caller]
        return found | {f"captured.{name}": x for one in captured for name, x in one.items()}

    @classmethod
    def from_flat(cls, flat: dict[str, Any]) -> Self:
        arguments = cls()
        for key, value in flat.items():
            name, _, inner = key.partition(".")
            if not inner:
                setattr(arguments, name, value)
            elif name != "captured":
                getattr(arguments, name)[inner] = value
        return arguments


@dataclass(kw_only=True)
class PausedForm(PausedBuiltin):
    """The state of a form. A running form changes a copy of its own.

    `stage` says what the user was last asked:

        field    for the field `asked`
        guess    whether they meant the values in `guess`
        cancel   whether they meant to cancel
        confirm  to confirm
        change   what to change
        aside    nothing, as `otherwise` is running
    """

    kind, has_values = "form", True

    function: FormFunction
    question: str  # That of `confirm`, `choose` or `ask`.
    timeout: float | None
    stage: FormStage = "field"
    asked: str = ""
    # Each field's name and its text; or its name alone, if the user has skipped it.
    answers: tuple[tuple[str, ...], ...] = ()
    guess: tuple[tuple[str, str], ...] = ()
    # The message that began the form, until a field's options are known and it is read again.
    opening: str = field(default="", metadata={"is_optional": True})
    serial: int = 0  # Of the message that it asks about, or `otherwise` has: see `PausedHandler`.
    kept: tuple[str, ...] = ()  # The keys of its values: see `FormArguments.flat`.

    @property
    def awaited(self) -> str:
        return self.function

    @property
    def is_digression(self) -> bool:
        return self.stage == "aside"

    @property
    def answered(self) -> dict[str, str | None]:
        """The answers by field, with None for one that was skipped."""
        return {name: text[0] if text else None for name, *text in self.answers}

    def with_answers(self, answers: Mapping[str, str | None]) -> Self:
        rows = ((name,) if text is None else (name, text) for name, text in answers.items())
        return replace(self, answers=tuple(rows))

    def redacted(self, redactor: Redactor) -> Self:
        """An answer that would change is dropped, and so is asked for again."""

        def kept(text: str) -> str:
            return text if redactor.text(text) == text else ""

        answers = tuple((name, *map(kept, texts)) for name, *texts in self.answers)
        guess = tuple((name, kept(text)) for name, text in self.guess)
        question, opening = redactor.text(self.question), kept(self.opening)
        return replace(self, question=question, answers=answers, guess=guess, opening=opening)

    def revised(self, values: Sequence[Any], caller: RestoredCall) -> list[Any]:
        """One `FormArguments`. A given value that no longer loads is left out, to be asked for."""
        lost_data = ("given.", "defaults.", "captured.")
        flat = {
            key: value
            for key, value in zip(self.kept, values, strict=True)
            if not (isinstance(value, ResumeError) and key.startswith(lost_data))
        }
        if callee_at(caller.function, caller.point) == self.function:
            flat = self._as_written_today(flat, caller)
        for value in flat.values():
            if isinstance(value, ResumeError):
                raise value
        return [FormArguments.from_flat(flat)]

    def _as_written_today(self, stored: dict[str, Any], caller: RestoredCall) -> dict[str, Any]:
        """Take each argument from today's source if that shows it, and else as it was stored."""
        call = caller.point.node.value
        assert isinstance(call, ast.Call)
        if any(type(x) is ast.Starred for x in call.args) or not all(x.arg for x in call.keywords):
            return stored
        nodes = dict(zip(_POSITIONAL.get(self.function, ()), call.args, strict=False))
        nodes |= {x.arg: x.value for x in call.keywords if x.arg}
        flat = {key: x for key, x in stored.items() if key.startswith(("given.", "defaults."))}
        flat |= {"subject": str} if self.function == "ask" else {}
        variables = {
            x.removeprefix("captured."): stored[x] for x in stored if x.startswith("captured.")
        }

        def take(key: str, node: ast.expr) -> None:
            if (value := written_value(caller, node, variables)) is not COMPUTED:
                flat[key] = value
            elif key in stored:
                flat[key] = stored[key]
            elif caller.is_edited:  # Otherwise it was None.
                flat[key] = _new_argument(key, caller)

        for name, node in nodes.items():
            keys = [getattr(x, "value", None) for x in getattr(node, "keys", [None])]
            if name != "options" or self.function != "fill":
                if name not in ("question", "given", "label", "timeout"):
                    take(_KEYS.get(name, name), node)
            elif isinstance(node, ast.Dict) and all(type(key) is str for key in keys):
                for key, value in zip(keys, node.values, strict=True):
                    take(f"options.{key}", value)
            elif (whole := written_value(caller, node, variables)) is not COMPUTED:
                flat |= {f"options.{key}": x for key, x in (whole or {}).items()}
            elif old := {key: x for key, x in stored.items() if key.startswith("options.")}:
                flat |= old
            elif caller.is_edited:
                flat[name] = _new_argument(name, caller)
        if "confirm" in stored and not flat.get("confirm") and self.stage != "field":
            flat["confirm"] = stored["confirm"]  # Or a "no" to it would end the form.
        return flat


def _new_argument(key: str, caller: RestoredCall) -> ResumeError:
    function, line = caller.function.wrapper.__qualname__, caller.point.line
    cause = f"its form at line {line} now computes {key}, for which nothing was stored"
    error = ResumeError(
        f"The program is paused in {function}, and cannot go on: {cause}. Give it as a function's "
        "name, a constant in capitals, or a lambda that uses no new local variable."
    )
    error.function, error.line, error.cause = function, line, cause
    return error
