"""Which units go into a request: as many of the newest as fit, and always the user's last.

Every list here is newest first.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from .._conversation import BotMessage, UserMessage
from .._errors import ModelError
from .._jsontext import dump_json
from .items import ToolSpec
from .selection import is_question
from .units import NO_INPUT, Unit

BYTES_A_TOKEN = 3
_FRAMING = 4  # Tokens that a chat template puts around each message.
_MOST_RESERVED = 4096


def estimate_tokens(text: str) -> int:
    """Errs on the high side for English, and is about right for other scripts."""
    return len(text.encode(errors="replace")) // BYTES_A_TOKEN + 1


def counter_of(model: object) -> Callable[[str], int]:
    return getattr(model, "count_tokens", None) or estimate_tokens


def describe_tools(tools: Iterable[ToolSpec]) -> list[str]:
    """Texts that are about as long as what a model is told of the tools."""
    return [f"{tool.name} {tool.description} {dump_json(tool.parameters)}" for tool in tools]


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """How many tokens a model can be sent, and how it counts them."""

    context: int
    room: int  # What is left of the context beside the answer.
    count: Callable[[str], int]

    @staticmethod
    def of(model: object, max_tokens: int | None) -> "Budget | None":
        """None for a model that does not say how big its context is."""
        context = getattr(model, "context_tokens", None)
        if context is None:
            return None
        answer = max_tokens or getattr(model, "max_tokens", None)
        reserved = min(answer, context // 2) if answer else min(context // 4, _MOST_RESERVED)
        return Budget(context=context, room=context - reserved, count=counter_of(model))

    def cost(self, *texts: str | None) -> int:
        return sum(self.count(text) for text in texts if text) + _FRAMING


def fit(
    units: Iterator[Unit], budget: Budget, prompt: str, instruction: str
) -> tuple[list[Unit], bool]:
    """What fits, and whether that is all.

    No unit is measured twice, and those beyond the first too many never.
    """
    recent = []
    for unit in units:
        recent.append(unit)
        if _is_user(unit):
            break
    user = recent[-1] if recent and _is_user(recent[-1]) else None
    used = sum(budget.cost(text) for text in (prompt, instruction, user and user.input) if text)
    if used > budget.context:
        raise too_long(f"about {used:,} tokens, and context_tokens is {budget.context:,}")
    filler, taken = budget.cost(NO_INPUT), list[Unit]()
    for unit in chain(recent, units):
        if unit is not user:
            used += budget.cost(unit.input, unit.output)
        if taken and not _is_user(unit) and not _is_user(taken[-1]):
            used += filler  # It stands between two outputs.
        if used + (0 if _is_user(unit) else filler) > budget.room:
            return keep([*taken, unit, *recent[len(taken) + 1 :]], len(taken)), False
        taken.append(unit)
    return taken, True


def halve(units: list[Unit]) -> list[Unit]:
    """Leave out the older half. Nothing goes if only the newest user message is left."""
    return keep(units, (len(units) - 1) // 2) if units else units


def keep(units: list[Unit], count: int) -> list[Unit]:
    """At most `count` of the units, and the newest user message even if it lies beyond those.

    The cut is made after a bot message if it can be, so that no answer is left without its input.
    """
    user = next((n for n, unit in enumerate(units) if _is_user(unit)), None)
    if user is not None and count <= user:
        return [*units[:count], units[user]]
    least = 0
    if user is not None:  # The question that it answers stays if it fits, even without its input.
        least = next((n for n in range(user, count) if is_question(units[n].entry)), user) + 1
    cuts = (n for n in range(count, least - 1, -1) if isinstance(units[n].entry, BotMessage))
    return units[: next(cuts, count)]


def least_kept(units: list[Unit]) -> int:
    """How many units reach back to the newest user message, and to any question before it."""
    user = next((n for n, unit in enumerate(units) if _is_user(unit)), None)
    if user is None:
        return 1
    return next((n for n in range(user, len(units)) if is_question(units[n].entry)), user) + 1


def _is_user(unit: Unit) -> bool:
    return isinstance(unit.entry, UserMessage)


def too_long(detail: str, raw: str = "") -> ModelError:
    return ModelError(
        f"The prompt and the newest message alone do not fit in the model's context ({detail}). "
        "Shorten them, or use a model with more room.",
        "context_length",
        raw,
    )
