"""The part of the log that one model call is shown.

A window selects the entries that its scope sees and that `max_turns` allows, keeps as many as fit
in the model's budget, and has them rendered. Two parts are treated specially:

- In a tool loop, the *tail* is what the loop has added since the user last wrote. It comes after
  the instruction. No entry of it is ever left out, or the model would make the same call again.
  If the tail does not fit, its results are cut short.
- A summary comes first, in place of the entries that it covers. It is the last to be left out.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice, takewhile
from typing import Literal

from .._arguments import describe
from .._history import (
    FILE_CHARS,
    BotMessage,
    Entry,
    Log,
    Summary,
    Thought,
    ToolUse,
    UserMessage,
    log_lock,
    size_of,
)
from .fitting import (
    Budget,
    block_size,
    describe_tools,
    fit,
    is_question,
    newer_half,
    start_at_a_block,
)
from .model import Item, ToolSpec, UserItem
from .rendering import (
    Renderer,
    TurnHistory,
    attachments_in,
    choice_line,
    choice_message,
    limit_attachments,
    with_files_read,
)
from .wording import EntryText, cut_result, text_of

MaxTurns = int | Literal["question"] | None

_SHORTEST_RESULT, _SHORTEST_FILE = 200, 1_000  # In characters. Neither is ever cut to less.


def check_max_turns(max_turns: object) -> int | None:
    """Check a user's `max_turns`, and return the number of turns, or None for all."""
    if max_turns is None:
        return None
    if not isinstance(max_turns, int) or type(max_turns) is bool:
        raise TypeError(f"max_turns must be an int or None, not {describe(max_turns)}.")
    if max_turns < -1:
        raise ValueError(f"max_turns must be 0 or more, or -1 or None for all; not {max_turns}.")
    return None if max_turns == -1 else max_turns


@dataclass(slots=True, kw_only=True)
class Window:
    """What the scope that sees `tracks` is shown of `log`. It can be made smaller, never larger."""

    log: Log
    tracks: tuple[int, ...]
    max_turns: MaxTurns
    prompt: str
    instruction: str
    budget: Budget | None = None
    supports: Collection[str] = ()  # What the model takes beyond text.
    attachments_shown: float = math.inf  # As in `Limits`.
    tools: Sequence[ToolSpec] = ()
    loop_start: int | None = None  # In a tool loop, the length of the log when the loop began.
    summary: Summary | None = None
    history_tokens: int | None = None  # A further limit, on all but the summary and the tail.
    _choice: tuple[str, Sequence[str]] | None = None  # A question, and its options.
    # What is sent, in three parts that are each newest first. `_fitted` chooses them.
    _tail: Sequence[EntryText] = ()
    _kept: list[EntryText] | None = None
    _summary_text: Sequence[EntryText] = ()

    def ask_as_choice(self, options: Sequence[str]) -> None:
        """Make the instruction a multiple-choice question: one message that quotes the history."""
        self._choice = self.instruction, options
        self.instruction = choice_message(*self._choice)
        if budget := self.budget:
            bare = self.prompt, self.instruction
            self.budget = replace(
                budget, count=lambda text: budget.count(text if text in bare else choice_line(text))
            )

    # Rendering.

    def items(self, max_attachments: float = math.inf) -> list[Item]:
        """Return a new list of the items for a request."""
        renderer = Renderer(
            takes_calls="tools" in self.supports, takes_attachments=bool(self.supports)
        )
        is_bounded = self.budget or self.summary or self.history_tokens or self._kept is not None
        if is_bounded or self.max_turns is not None:
            renderer.add(self._before_the_tail())
            tail = self._tail
        else:
            tail = self._find_tail()
            renderer = self._whole_history(renderer, len(tail))
        if renderer.takes_calls:
            renderer.add_instruction(self.instruction)
            renderer.add(reversed(tail))
        else:  # Calls in words are the assistant's turns, and the request must end with the user's.
            renderer.add(reversed(tail))
            renderer.add_instruction(self.instruction)
        items = renderer.finish()
        if renderer.takes_attachments and self.log.has_attachments:
            limit_attachments(items, self.supports, self.attachments_shown, max_attachments)
        if self._choice:
            shown = tuple(attachments_in(items))
            text = choice_message(*self._choice, self._before_the_tail(), shown)
            return [UserItem(text=text, attachments=shown)]
        return items

    async def with_bytes(self, items: list[Item]) -> list[Item]:
        """Return `items`, with any files in them that are still in a store read from there."""
        if not self.log.bytes_apart:
            return items
        return await with_files_read(items, self.log.read)

    def text_of(self, entry: Entry, file_chars: int = FILE_CHARS) -> EntryText:
        return text_of(entry, file_chars, with_author=self.log.has_several_authors)

    def turn_history(self, *, thoughts: bool) -> TurnHistory:
        """Return what `get_turn_history` does. Without `thoughts`, calls are left out too."""
        hidden = () if thoughts else (Thought, ToolUse)
        renderer = Renderer(keeps_blank_turns=True)
        renderer.add(one for one in self._before_the_tail() if not isinstance(one.entry, hidden))
        renderer.add_instruction(self.instruction)
        return renderer.finish_as_turns(self.prompt)

    def _before_the_tail(self) -> list[EntryText]:
        """Return the summary and the entries that are kept, oldest first."""
        kept = self._fitted()
        return [*self._summary_text, *reversed(kept)]

    def _whole_history(self, empty: Renderer, tail_length: int) -> Renderer:
        """Return a renderer like `empty` that has been given every entry before the tail.

        The log keeps that renderer for the next request, which then renders only what is new.
        """
        log, tracks = self.log, self.tracks
        key = empty.takes_calls, empty.takes_attachments, log.has_several_authors
        past = log.rendered.get(key)
        with log_lock:
            length = log.index_of_last(tracks, tail_length) if tail_length else len(log)
            if not (isinstance(past, _Past) and past.tracks == tracks and past.length <= length):
                past = _Past(tracks, 0, empty)
            new = list(log.visible(tracks, since=past.length))[tail_length:]
        renderer = past.renderer.copy()  # Copies of the log share the one that is kept.
        renderer.add(map(self.text_of, reversed(new)))
        log.rendered = {**log.rendered, key: _Past(tracks, length, renderer)}
        return renderer.copy()

    # Selecting.

    def unsummarized(self) -> Iterator[tuple[int, Entry]]:
        """Yield the entries between the summary and the tail, newest first, with their indexes."""
        tail = len(self._find_tail())
        end = self.log.index_of_last(self.tracks, tail) if tail else len(self.log)
        return dropwhile(lambda found: found[0] >= end, self.log.after(self.summary, self.tracks))

    def _find_tail(self) -> list[EntryText]:
        if self.loop_start is None:
            return []
        own = self.log.visible(self.tracks, self.loop_start)
        return list(map(self.text_of, takewhile(lambda x: not isinstance(x, UserMessage), own)))

    def _within_max_turns(self) -> Iterator[Entry]:
        """Yield entries, newest first. In a tool loop, turns are counted from the loop's start."""
        visible, start = self.log.visible(self.tracks), self.loop_start
        if self.max_turns is None:
            return visible
        own = 0 if start is None else len(list(self.log.visible(self.tracks, start)))
        if self.max_turns == "question":
            return chain(islice(visible, own), _since_question(visible))
        return chain(islice(visible, own), _last_turns(visible, self.max_turns))

    def _summarized_message(self, summary: Summary) -> list[Entry]:
        """Return the newest user message if `summary` covers it: it is still sent word for word."""
        last, covered = self.log.last_user_message(), self.tracks.index(summary.covers) + 1
        is_covered = self.log.user_messages_end <= summary.end
        return [last] if last and is_covered and last.track in self.tracks[:covered] else []

    # Fitting.

    def _fitted(self) -> list[EntryText]:
        """Choose what is sent, unless that is done. Return the part between summary and tail."""
        if self._kept is None:
            self._tail, self._kept = self._find_tail(), []
            entries: Iterable[Entry]
            if self.summary:
                self._summary_text = [self.text_of(self.summary)]
                rest = (entry for _, entry in self.unsummarized())
                entries = chain(rest, self._summarized_message(self.summary))
            else:
                entries = islice(self._within_max_turns(), len(self._tail), None)
            # A text file must leave space for the rest, even at one token a character.
            file_chars = self.budget.input_tokens // 2 if self.budget else FILE_CHARS
            history = (self.text_of(entry, file_chars) for entry in entries)
            self._kept = self._fit(history) if self.budget or self.history_tokens else list(history)
        return self._kept

    def _fit(self, history: Iterator[EntryText]) -> list[EntryText]:
        budget = whole = self.budget or Budget()
        if self.budget and self.loop_start is not None:
            budget = self._reserve_for_the_tail(budget)
        if self._summary_text:
            budget = self._reserve_for_the_summary(budget)
        if self.history_tokens:
            budget = budget.at_most(
                budget.cost(self.prompt, self.instruction) + self.history_tokens
            )
        kept, is_all = fit(history, budget, self.prompt, self.instruction)
        # Blocks are sized by the whole budget, which stays the same as a tool loop's tail grows.
        return kept if is_all else self._start_at_a_block(kept, whole.input_tokens)

    def _reserve_for_the_tail(self, budget: Budget) -> Budget:
        """Return what is left beside the tools and the tail, which is cut if it takes too much."""
        budget = budget.less(budget.cost(*describe_tools(self.tools)))
        most = self._largest_share(budget)
        while (used := sum(budget.cost(one.input, one.output) for one in self._tail)) > most:
            if not self.cut_results():
                break
        return budget.less(used)

    def _reserve_for_the_summary(self, budget: Budget) -> Budget:
        """Return what is left beside the summary, which is left out if it takes too much."""
        used = budget.cost(self._summary_text[0].input)
        if used > self._largest_share(budget):
            self._summary_text, used = (), 0
        return budget.less(used)

    def _largest_share(self, budget: Budget) -> int:
        """Return the most tokens for the tail or the summary: three quarters of what is free."""
        return (budget.input_tokens - budget.cost(self.prompt, self.instruction)) * 3 // 4

    def _start_at_a_block(self, kept: list[EntryText], tokens: int) -> list[EntryText]:
        fixed = [self.prompt, *describe_tools(self.tools), *(x.input for x in self._summary_text)]
        block = block_size(tokens, len("".join(fixed).encode(errors="replace")))
        if self.history_tokens:
            block = min(block, block_size(self.history_tokens, 0))
        if not block:
            return kept
        tail = islice(self.log.visible(self.tracks), len(self._tail))
        return start_at_a_block(kept, self.log.size(self.tracks) - sum(map(size_of, tail)), block)

    # Shrinking, after a model has refused the request. Each returns whether it changed anything.

    def cut_files(self) -> bool:
        """Cut text files to half the length of the longest, if that saves a fifth of all text."""
        before = self._fitted()
        most = max((one.chars for one in before if one.original), default=0) // 2
        if most < _SHORTEST_FILE:
            return False
        cut = [self.text_of(one.original, most) if one.original else one for one in before]
        if helps := sum(one.chars for one in cut) < 0.8 * sum(one.chars for one in before):
            self._kept = cut
        return helps

    def drop_older_half(self) -> bool:
        """Leave out the older half of the history; or the summary, if nothing else can go."""
        before = self._fitted()
        self._kept = newer_half(before)
        if len(self._kept) < len(before):
            return True
        had_summary, self._summary_text = bool(self._summary_text), ()
        return had_summary

    def cut_results(self) -> bool:
        """Cut the results in the tail to half the length of the longest, unless all are short."""
        self._fitted()
        uses = [one.entry for one in self._tail if isinstance(one.entry, ToolUse)]
        most = max((len(use.result.text) for use in uses), default=0) // 2
        if most >= _SHORTEST_RESULT:
            self._tail = [self.text_of(_with_result_cut(one.entry, most)) for one in self._tail]
        return most >= _SHORTEST_RESULT

    def new_attachments(self, media_types: Collection[str]) -> tuple[int, int]:
        """Count the files of those types in the newest user message, and in results since."""
        later = 0
        for entry in self.log.visible(self.tracks):
            count = sum(file.media_type in media_types for file in entry.attachments)
            if isinstance(entry, UserMessage):
                return count, later
            later += count * isinstance(entry, ToolUse)
        return 0, later


@dataclass(slots=True)
class _Past:
    """The first `length` entries of a log, rendered for a scope that sees `tracks`."""

    tracks: tuple[int, ...]
    length: int
    renderer: Renderer


def _last_turns(newest_first: Iterator[Entry], count: int) -> Iterator[Entry]:
    """Yield the last `count` bot messages, all that led to them, and all that came after."""
    for entry in newest_first:
        if isinstance(entry, BotMessage) and (count := count - 1) < 0:
            return
        yield entry


def _since_question(newest_first: Iterator[Entry]) -> Iterator[Entry]:
    """Yield the entries back to the program's last message before the newest user message."""
    answered = False
    for entry in newest_first:
        yield entry
        if answered and is_question(entry):
            return
        answered = answered or isinstance(entry, UserMessage)


def _with_result_cut(entry: Entry, most: int) -> Entry:
    if not isinstance(entry, ToolUse):
        return entry
    return replace(entry, result=replace(entry.result, text=cut_result(entry.result.text, most)))
