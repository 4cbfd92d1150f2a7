"""The history that one scope is shown: selected, grouped, fitted and rendered.

In a tool loop, the *tail* is what the loop has added since the user last wrote. In `items` it comes
after the instruction. No unit of it is ever left out, or the model would make its call again: if
the tail does not fit, its results are cut.

A summary stands first, in place of the entries that it covers. It is the last thing to be left out.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, dropwhile, islice, takewhile
from typing import Any, Literal

from .._arguments import describe
from .._errors import ModelError
from .._history import (
    BotMessage,
    Entry,
    Log,
    Summary,
    Thought,
    ToolUse,
    UserMessage,
    attachments_of,
    log_lock,
    size_of,
)
from .._json import dump_json
from .model import Item, ToolSpec
from .rendering import (
    FILE_CHARS,
    NO_INPUT,
    Rendered,
    RenderedItems,
    TurnHistory,
    Unit,
    as_turn_history,
    cut_result,
    group,
)
from .summaries import as_unit

# MERGED _prompting/selection: Which entries of the log a scope is shown.

MaxTurns = int | Literal["question"] | None


def check_max_turns(max_turns: object) -> int | None:
    """The number of turns, or None for all."""
    if max_turns is None:
        return None
    if not isinstance(max_turns, int) or type(max_turns) is bool:
        raise TypeError(f"max_turns must be an int or None, not {describe(max_turns)}.")
    if max_turns < -1:
        raise ValueError(f"max_turns must be 0 or more, or -1 or None for all; not {max_turns}.")
    return None if max_turns == -1 else max_turns


def select(visible: Iterator[Entry], max_turns: MaxTurns) -> Iterator[Entry]:
    """Those of the entries, which are newest first, that `max_turns` allows."""
    if max_turns == "question":
        return _since_question(visible)
    return visible if max_turns is None else _last_turns(visible, max_turns)


def _last_turns(newest_first: Iterator[Entry], count: int) -> Iterator[Entry]:
    """The last `count` bot messages, all that led to them, and all that came after."""
    for entry in newest_first:
        if isinstance(entry, BotMessage) and (count := count - 1) < 0:
            return
        yield entry


def _since_question(newest_first: Iterator[Entry]) -> Iterator[Entry]:
    """Back to the program's last message before the newest user message, and no further."""
    answered = False
    for entry in newest_first:
        yield entry
        if answered and is_question(entry):
            return
        answered = answered or isinstance(entry, UserMessage)


def is_question(entry: Entry) -> bool:
    """Whether a user message after `entry` can be taken for its answer."""
    return isinstance(entry, BotMessage) and not entry.aside


# MERGED _prompting/fitting: Which units go into a request: as many of the newest as fit, and always the user's last.
#
# Every list here is newest first.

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


# MERGED _prompting/blocks: Where a full window begins, so that one request after another starts with the same text.
#
# The visible history has a *mark* at every multiple of the block's size, counted in bytes from its
# start. A full window begins at the oldest mark that fits. So it stays there while it fills up, and
# then drops a block at once. The marks depend on the log alone, so every worker finds the same.

_SMALLEST_ROOM = 1024  # In tokens. Providers cache no less, and a small window needs all it has.
_BLOCK = 0.5  # Of the room for history.
_LEAST_LEFT = 0.4  # Of what would fit.


def block_size(room: int, fixed_bytes: int) -> float:
    """In bytes, for a window of `room` tokens that has `fixed_bytes` of other text. 0 for none."""
    if room < _SMALLEST_ROOM:
        return 0
    return max(room * BYTES_A_TOKEN - fixed_bytes, room) * _BLOCK


def from_a_mark(units: list[Unit], end: int, block: float) -> list[Unit]:
    """Those of the units, which are newest first and stop at the byte `end`, that follow a mark.

    Text can take more tokens than its bytes suggest. If a mark would leave too little, there are
    marks halfway between, and so on.
    """
    sizes = list(accumulate(size_of(unit.entry) for unit in units))
    least = least_kept(units)
    if least == len(units) and isinstance(units[-1].entry, UserMessage):
        least = 1  # Nothing older than that message fits, so the block is taken from what follows.
    while sizes and block >= 1:
        left = sizes[-1] - (sizes[-1] - end) % block
        count = sum(size <= left for size in sizes)
        if count == len(units):
            break
        if count >= least and left >= sizes[-1] * _LEAST_LEFT:
            return keep(units, count)
        block /= 2
    return units


# MERGED _prompting/window: The history that one scope is shown: selected, grouped, fitted and rendered.
#
# In a tool loop, the *tail* is what the loop has added since the user last wrote. In `items` it comes
# after the instruction. No unit of it is ever left out, or the model would make its call again: if
# the tail does not fit, its results are cut.
#
# A summary stands first, in place of the entries that it covers. It is the last thing to be left out.

_SHORTEST_RESULT, _SHORTEST_FILE = 200, 1_000


@dataclass(slots=True)
class _Past:
    """The first `length` entries of a log, as they are rendered for those who see `tracks`."""

    tracks: tuple[int, ...]
    length: int
    rendered: Any


@dataclass(slots=True, kw_only=True)
class Window:
    """What the scope that sees `tracks` is shown of `log`. It can be made smaller, never larger."""

    log: Log
    tracks: tuple[int, ...]
    max_turns: MaxTurns
    prompt: str
    instruction: str
    budget: Budget | None = None
    tools: Sequence[ToolSpec] = ()
    loop_start: int | None = None  # In a tool loop, the length of the log when that began.
    summary: Summary | None = None
    most_history: int | None = None  # In tokens, beside the summary and the tail.
    _kept: list[Unit] | None = None  # Newest first and without the tail, once they are chosen.
    _tail: Sequence[Unit] = ()
    _lead: Sequence[Unit] = ()  # The summary, if that is sent.

    def turn_history(self, *, thoughts: bool) -> TurnHistory:
        hidden = () if thoughts else (Thought, ToolUse)
        units = [unit for unit in self._fitted() if not isinstance(unit.entry, hidden)]
        return as_turn_history(reversed(units), self.prompt, self.instruction)

    def _is_whole(self) -> bool:
        is_bounded = self.budget or self.summary or self.most_history
        return self.max_turns is None and self._kept is None and not is_bounded

    def oldest_first(self) -> list[Unit]:
        """All that is sent before the tail."""
        kept = self._fitted()
        return [*self._lead, *reversed(kept)]

    def unsummarized(self) -> Iterator[tuple[int, Entry]]:
        """The entries between the summary and the tail, newest first, with their indexes."""
        tail = len(self._find_tail())
        end = self.log.index_of_last(self.tracks, tail) if tail else len(self.log)
        return dropwhile(lambda found: found[0] >= end, self.log.after(self.summary, self.tracks))

    def messages(self) -> list[Any]:
        """Fresh messages for a request."""
        if self._is_whole():
            rendered: Rendered = self._remembered("messages", Rendered(), 0)
        else:
            rendered = Rendered().plus(chain(self.oldest_first(), reversed(self._tail)))
        return rendered.for_request(self.prompt, self.instruction)

    def items(self, supports: Collection[str]) -> list[Item]:
        """Fresh items for a request, with every attachment."""
        empty = RenderedItems(has_calls="tools" in supports)
        if self._is_whole():
            tail = self._find_tail()
            head: RenderedItems = self._remembered(empty.has_calls, empty, len(tail))
        else:
            head, tail = empty.plus(self.oldest_first()), list(self._tail)
        rendered = head.plus([self.instruction, *reversed(tail)])
        rendered.end_with_input()
        return rendered.items

    def new_attachments(self, media_types: Collection[str]) -> tuple[int, int]:
        """How many of those types the newest user message has, and how many came after it."""
        later = 0
        for entry in self.log.visible(self.tracks):
            count = sum(file.media_type in media_types for file in attachments_of(entry))
            if isinstance(entry, UserMessage):
                return count, later
            later += count
        return 0, later

    def shrink(self) -> bool:
        """Leave out the older half. False if nothing more can go."""
        before = self._fitted()
        self._kept = halve(before)
        if len(self._kept) < len(before):
            return True
        had_summary, self._lead = bool(self._lead), ()
        return had_summary

    def cut_files(self) -> bool:
        """Cut text files to half of the longest, if that saves a fifth of the history."""
        before = self._fitted()
        most = max((unit.chars for unit in before if unit.logged), default=0) // 2
        if most < _SHORTEST_FILE:
            return False
        cut = list(group((unit.logged or unit.entry for unit in before), most))
        if helps := sum(unit.chars for unit in cut) < 0.8 * sum(unit.chars for unit in before):
            self._kept = cut
        return helps

    def cut_results(self) -> bool:
        """Cut the results in the tail to half of the longest. False if all are short."""
        self._fitted()
        uses = [unit.entry for unit in self._tail if isinstance(unit.entry, ToolUse)]
        most = max((len(use.result.text) for use in uses), default=0) // 2
        if most >= _SHORTEST_RESULT:
            self._tail = list(group(_with_result_cut(unit.entry, most) for unit in self._tail))
        return most >= _SHORTEST_RESULT

    def _find_tail(self) -> list[Unit]:
        if self.loop_start is None:
            return []
        own = self.log.visible(self.tracks, self.loop_start)
        return list(group(takewhile(lambda entry: not isinstance(entry, UserMessage), own)))

    def _fitted(self) -> list[Unit]:
        if self._kept is None:
            self._tail, self._kept = self._find_tail(), []
            if self.summary:
                self._lead = [as_unit(self.summary)]
                rest = (entry for _, entry in self.unsummarized())
                units = self._group(chain(rest, self._covered_message(self.summary)))
            else:
                units = self._group(islice(self._selected(), len(self._tail), None))
            self._kept = self._fit(units) if self.budget or self.most_history else list(units)
        return self._kept

    def _group(self, entries: Iterable[Entry]) -> Iterator[Unit]:
        """A text file leaves room for the rest, even at one token a character."""
        return group(entries, self.budget.room // 2 if self.budget else FILE_CHARS)

    def _covered_message(self, summary: Summary) -> list[Entry]:
        """The newest user message, if `summary` covers it. It is always sent word for word."""
        last, covered = self.log.last_user_message(), self.tracks.index(summary.covers) + 1
        is_covered = self.log.user_messages_end <= summary.end
        return [last] if last and is_covered and last.track in self.tracks[:covered] else []

    def _fit(self, units: Iterator[Unit]) -> list[Unit]:
        budget = self.budget or Budget(context=sys.maxsize, room=sys.maxsize, count=estimate_tokens)
        steady_room = budget.room  # What is the same from one step of a loop to the next.
        if self.budget and self.loop_start is not None:
            budget = self._beside_the_tail(budget)
        if self._lead:
            budget = self._beside_the_summary(budget)
        if self.most_history:
            most = budget.cost(self.prompt, self.instruction) + self.most_history
            budget = replace(budget, room=min(budget.room, most))
        kept, is_all = fit(units, budget, self.prompt, self.instruction)
        return kept if is_all else self._from_a_mark(kept, steady_room)

    def _from_a_mark(self, kept: list[Unit], room: int) -> list[Unit]:
        fixed = [self.prompt, *describe_tools(self.tools), *(unit.input for unit in self._lead)]
        block = block_size(room, len("".join(fixed).encode(errors="replace")))
        if self.most_history:
            block = min(block, block_size(self.most_history, 0))
        if not block:
            return kept
        tail = islice(self.log.visible(self.tracks), len(self._tail))
        return from_a_mark(kept, self.log.size(self.tracks) - sum(map(size_of, tail)), block)

    def _beside_the_summary(self, budget: Budget) -> Budget:
        """What is left by the summary. One that would take most of the room is left out."""
        used = budget.cost(self._lead[0].input)
        if used > (budget.room - budget.cost(self.prompt, self.instruction)) * 3 // 4:
            self._lead, used = (), 0
        return replace(budget, room=budget.room - used)

    def _selected(self) -> Iterator[Entry]:
        """`max_turns` counts from where a loop began, so that all of the loop is seen."""
        visible, start = self.log.visible(self.tracks), self.loop_start
        own = 0 if start is None else len(list(self.log.visible(self.tracks, start)))
        return chain(islice(visible, own), select(visible, self.max_turns))

    def _beside_the_tail(self, budget: Budget) -> Budget:
        """What is left by the tools' descriptions, and by the tail once that is cut to fit."""
        room = budget.room - budget.cost(*describe_tools(self.tools))
        share = (room - budget.cost(self.prompt, self.instruction)) * 3 // 4
        while (used := sum(budget.cost(u.input, u.output) for u in self._tail)) > share:
            if not self.cut_results():
                break
        return replace(budget, room=room - used)

    def _remembered(self, form: object, empty: Any, but_last: int) -> Any:
        """All history but the last entries. Only what is new since the last request is rendered."""
        past, tracks = self.log.rendered.get(form), self.tracks
        with log_lock:
            length = self.log.index_of_last(tracks, but_last) if but_last else len(self.log)
            if not (isinstance(past, _Past) and past.tracks == tracks and past.length <= length):
                past = _Past(tracks, 0, empty)
            new = list(self.log.visible(self.tracks, since=past.length))[but_last:]
        rendered = past.rendered.plus(group(reversed(new)))
        self.log.rendered = {**self.log.rendered, form: _Past(tracks, length, rendered)}
        return rendered


def _with_result_cut(entry: Entry, most: int) -> Entry:
    if not isinstance(entry, ToolUse):
        return entry
    return replace(entry, result=replace(entry.result, text=cut_result(entry.result.text, most)))
