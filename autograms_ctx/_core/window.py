"""Which entries go into a request: as many of the newest as fit, and always the user's last."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from .._base.errors import ModelError
from .history import NO_INPUT, for_request, last_turns, since_question, split_turns
from .log import BOT, THOUGHT, USER, Entry, Log

MaxTurns = int | Literal["question"] | None

_FRAMING = 4  # Tokens that a chat template puts around each message.
_MOST_RESERVED = 4096


def estimate_tokens(text: str) -> int:
    """Errs on the high side for English, and is about right for other scripts."""
    return len(text.encode(errors="replace")) // 3 + 1


class Window:
    """The entries that `turns` allows, less the oldest if the model's context is too small."""

    __slots__ = ("_entries", "_instruction", "_prompt", "_source")

    def __init__(
        self, log: Log, scopes: tuple[int, ...], turns: MaxTurns, prompt: str, instruction: str
    ) -> None:
        self._prompt, self._instruction = prompt, instruction
        self._entries: list[Entry] = []
        visible = log.visible(scopes)
        self._source = (
            since_question(visible) if turns == "question" else last_turns(visible, turns)
        )

    def fill(self, model: object, max_tokens: int | None) -> None:
        """Take what fits beside the answer. No entry is measured twice, and older ones never."""
        context = getattr(model, "context_tokens", None)
        if context is None:
            self._entries += self._source
            return
        count: Callable[[str], int] = getattr(model, "count_tokens", None) or estimate_tokens
        entries = self._entries
        for entry in self._source:
            entries.append(entry)
            if entry.kind == USER:
                break
        newest = self._newest_user()
        essential = [self._prompt, self._instruction, newest.shown if newest else ""]
        used = sum(count(text) + _FRAMING for text in essential if text)
        if used > context:
            raise too_long(f"about {used:,} tokens, and context_tokens is {context:,}")
        answer = max_tokens or getattr(model, "max_tokens", None)
        room = context - (
            min(answer, context // 2) if answer else min(context // 4, _MOST_RESERVED)
        )
        filler = count(NO_INPUT) + _FRAMING
        for place, entry in enumerate(self._reading_on()):
            if entry is not newest:
                used += count(entry.shown) + _FRAMING + (count(entry.note) if entry.note else 0)
            if place and entry.kind != USER and entries[place - 1].kind != USER:
                used += filler  # It stands between two outputs.
            if used + (filler if entry.kind != USER else 0) > room:
                return self._keep(place)

    def _reading_on(self) -> Iterator[Entry]:
        yield from self._entries[:]
        for entry in self._source:
            self._entries.append(entry)
            yield entry

    def _newest_user(self) -> Entry | None:
        return next((entry for entry in self._entries if entry.kind == USER), None)

    def _keep(self, count: int) -> None:
        """Keep at most that many and the newest user message, in whole turns if that can be."""
        entries, newest = self._entries, self._newest_user()
        least = entries.index(newest) + 1 if newest else 0
        if newest:  # The question that it answers goes too if it fits, even without its own turn.
            asked = (n for n in range(least, count) if entries[n].kind == BOT)
            least = next(asked, least - 1) + 1
        ends = (n for n in range(count, least - 1, -1) if entries[n].kind not in (USER, THOUGHT))
        self._entries = entries[: next(ends, count)]
        if newest and count < least:
            self._entries.append(newest)

    def shrink(self) -> bool:
        """Leave out the older half. False if nothing more can go."""
        before = len(self._entries)
        if before:
            self._keep((before - 1) // 2)
        return len(self._entries) < before

    def messages(self) -> list[Any]:
        return for_request(self._prompt, *split_turns(reversed(self._entries), self._instruction))


def too_long(detail: str) -> ModelError:
    return ModelError(
        f"The prompt and the newest message alone do not fit in the model's context ({detail}). "
        "Shorten them, or use a model with more room.",
        "context_length",
    )
