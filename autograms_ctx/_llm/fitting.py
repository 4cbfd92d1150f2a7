"""How many tokens a model can be sent, and which entries of the history fit in that many.

A request gets as many of the newest entries as fit, and always the newest user message. Every list
of entries in this file is newest first.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from .._errors import ModelError
from .._history import BotMessage, Entry, UserMessage, size_of
from .._json import dump_json
from .model import ModelRequest, ToolSpec
from .wording import NO_INPUT, EntryText

_BYTES_A_TOKEN = 3
_FRAMING = 4  # Tokens that a chat template puts around each message.
_MOST_RESERVED = 4096  # Tokens kept free for an answer whose length has no limit.


def estimate_tokens(text: str) -> int:
    """Estimate the tokens in `text`: too many for English, and about right for other scripts."""
    return len(text.encode(errors="replace")) // _BYTES_A_TOKEN + 1


def token_counter(model: object) -> Callable[[str], int]:
    """Return the model's own function for counting tokens, or else the estimate."""
    return getattr(model, "count_tokens", None) or estimate_tokens


def describe_tools(tools: Iterable[ToolSpec]) -> list[str]:
    """Return texts that are about as long as what a model is told of the tools."""
    return [f"{tool.name} {tool.description} {dump_json(tool.parameters)}" for tool in tools]


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """How many tokens a model can be sent, and how it counts them. By default, any number."""

    context: int = sys.maxsize
    input_tokens: int = sys.maxsize  # The context, less what is kept free for the answer.
    count: Callable[[str], int] = estimate_tokens

    @staticmethod
    def of(
        model: object, max_tokens: int | None, conversation: Callable[[], str] | None = None
    ) -> "Budget | None":
        """Return the budget of one call, or None if nothing is known of the model's context.

        `conversation()` gives the identity of the call's conversation. The budget is smaller if
        the model has refused a request of that conversation as too long.
        """
        declared, count = None, token_counter(model)
        if (context := getattr(model, "context_tokens", None)) is not None:
            answer = max_tokens or getattr(model, "max_tokens", None)
            reserved = min(answer, context // 2) if answer else min(context // 4, _MOST_RESERVED)
            declared = Budget(context=context, input_tokens=context - reserved, count=count)
        learned = learned_limits.get(model, conversation, max_tokens) if conversation else None
        return declared if learned is None else (declared or Budget(count=count)).at_most(learned)

    def cost(self, *texts: str | None) -> int:
        """Return the tokens that `texts` take, with the framing of one message."""
        return sum(self.count(text) for text in texts if text) + _FRAMING

    def at_most(self, tokens: int) -> "Budget":
        return replace(self, input_tokens=min(self.input_tokens, tokens))

    def less(self, tokens: int) -> "Budget":
        return replace(self, input_tokens=self.input_tokens - tokens)


_MOST_REMEMBERED = 10_000
_MARGIN = 0.8  # The share of a refused size that is tried from then on. The rest is for the answer.


class LearnedLimits:
    """Remembers how long a request a model has refused, so that later turns send less at once.

    There is a limit for each model, conversation and `max_tokens`. Conversations are kept apart
    because tokens are only estimated: one user's dense text must not shorten another's history.
    The oldest limits are forgotten first.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A model need not be hashable. The reference tells it from a later one with the same id.
        self._limits: dict[tuple[int, str, int | None], tuple[Callable[[], object], int]] = {}

    def learn(self, model: object, conversation: str, refused: ModelRequest) -> None:
        """Note that `model` has refused a request of this conversation as too long."""
        cost = Budget(count=token_counter(model)).cost
        size = sum(cost(message["content"]) for message in refused.messages)
        size += cost(*describe_tools(refused.tools))
        key = id(model), conversation, refused.max_tokens
        with self._lock:
            self._limits.pop(key, None)
            self._limits[key] = _reference(model), int(size * _MARGIN)
            if len(self._limits) > _MOST_REMEMBERED:
                del self._limits[next(iter(self._limits))]

    def get(
        self, model: object, conversation: Callable[[], str], max_tokens: int | None
    ) -> int | None:
        """Return the most tokens to send, or None if no request has been refused."""
        found = self._limits.get((id(model), conversation(), max_tokens)) if self._limits else None
        return found[1] if found and found[0]() is model else None


def _reference(model: object) -> Callable[[], object]:
    try:
        return weakref.ref(model)
    except TypeError:
        return lambda: model


learned_limits = LearnedLimits()


def fit(
    history: Iterator[EntryText], budget: Budget, prompt: str, instruction: str
) -> tuple[list[EntryText], bool]:
    """Return the newest entries that fit in `budget`, and whether those are all the entries.

    It stops reading at the first entry that does not fit, so old history costs nothing.
    """
    recent = []  # Back to the newest user message.
    for one in history:
        recent.append(one)
        if _is_user(one):
            break
    user = recent[-1] if recent and _is_user(recent[-1]) else None
    used = sum(budget.cost(text) for text in (prompt, instruction, user and user.input) if text)
    if used > budget.context:
        raise too_long(f"about {used:,} tokens, and context_tokens is {budget.context:,}")
    filler, taken = budget.cost(NO_INPUT), list[EntryText]()
    for one in chain(recent, history):
        if one is not user:
            used += budget.cost(one.input, one.output)
        if taken and not _is_user(one) and not _is_user(taken[-1]):
            used += filler  # `NO_INPUT` will stand between these two outputs.
        if used + (0 if _is_user(one) else filler) > budget.input_tokens:
            return _keep([*taken, one, *recent[len(taken) + 1 :]], len(taken)), False
        taken.append(one)
    return taken, True


def newer_half(history: list[EntryText]) -> list[EntryText]:
    """Return the newer half of the entries. The newest user message is always among them."""
    return _keep(history, (len(history) - 1) // 2) if history else history


def _keep(history: list[EntryText], count: int) -> list[EntryText]:
    """Return at most `count` entries, and the newest user message even if it is older than those.

    The cut is made after a bot message if it can be, so that no answer is left without its input.
    """
    user = _newest_user_message(history)
    if user is not None and count <= user:
        return [*history[:count], history[user]]
    least = 0
    if user is not None:  # The question that the user answers stays, even without its own input.
        least = _count_back_to_the_question(history[:count], user)
    cuts = (n for n in range(count, least - 1, -1) if isinstance(history[n].entry, BotMessage))
    return history[: next(cuts, count)]


def _newest_user_message(history: list[EntryText]) -> int | None:
    return next((n for n, one in enumerate(history) if _is_user(one)), None)


def _count_back_to_the_question(history: list[EntryText], user: int) -> int:
    """Count the entries back to the user message at index `user`, or to the question before it."""
    return next((n for n in range(user, len(history)) if is_question(history[n].entry)), user) + 1


def _is_user(one: EntryText) -> bool:
    return isinstance(one.entry, UserMessage)


def is_question(entry: Entry) -> bool:
    """Return whether a user message after `entry` can be taken for its answer."""
    return isinstance(entry, BotMessage) and not entry.aside


def too_long(detail: str, raw: str = "") -> ModelError:
    """Return the error for a request from which nothing more can be left out."""
    return ModelError(
        f"The prompt and the newest message alone do not fit in the model's context ({detail}). "
        "Shorten them, or use a model with more room.",
        "context_length",
        raw,
    )


# Keeping the start of a request the same from turn to turn, for the provider's cache.
#
# The visible history is divided into blocks of equal size, counted in bytes from its start. A full
# window begins at the oldest boundary between blocks that fits. So its start stays in place while
# it fills up, and then a whole block is dropped. The boundaries depend on the log alone, so every
# worker finds the same ones.

_SMALLEST_CACHED = 1024  # In tokens. Providers cache no less, and a small window needs all it has.
_BLOCK = 0.5  # The share of the history's budget that one block takes.
_LEAST_LEFT = 0.4  # The share of the history that fits which a cut at a boundary must leave.


def block_size(tokens: int, fixed_bytes: int) -> float:
    """Return the bytes in a block, for a budget of `tokens` that also holds `fixed_bytes` of text.

    It is 0 if the budget is too small for blocks.
    """
    if tokens < _SMALLEST_CACHED:
        return 0
    return max(tokens * _BYTES_A_TOKEN - fixed_bytes, tokens) * _BLOCK


def start_at_a_block(history: list[EntryText], end: int, block: float) -> list[EntryText]:
    """Return the entries after the oldest block boundary in `history`, which ends at byte `end`.

    Text can take more tokens than its bytes suggest. So if a boundary would leave too little, the
    blocks are halved until one does not.
    """
    sizes = list(accumulate(size_of(one.entry) for one in history))
    user = _newest_user_message(history)
    least = 1 if user is None else _count_back_to_the_question(history, user)
    if least == len(history) and _is_user(history[-1]):
        least = 1  # Nothing older than that message fits, so the block is taken from what follows.
    while sizes and block >= 1:
        left = sizes[-1] - (sizes[-1] - end) % block
        count = sum(size <= left for size in sizes)
        if count == len(history):
            break
        if count >= least and left >= sizes[-1] * _LEAST_LEFT:
            return _keep(history, count)
        block /= 2
    return history
