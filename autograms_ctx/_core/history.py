"""From log entries to the history that a model is shown."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._base.arguments import describe
from .log import ASIDE, BOT, THOUGHT, USER, Entry, Log

INSTRUCTION = "INSTRUCTION: "
NO_INPUT = INSTRUCTION + "Reply to the user."
_BATCH = 5  # Fewer new turns than this are not worth the memory to keep them formatted.
_ROLES = {USER: "user", BOT: "assistant", ASIDE: "assistant"}
Messages = list[dict[str, str]]
Turns = list[tuple[str, Entry]]  # Each input, with the output that answered it.


class TurnHistory(NamedTuple):
    """The visible turns. `input_turns` has one item more than `output_turns`: the input for now."""

    input_turns: list[str]
    output_turns: list[str]
    system_prompt: str

    def messages(self) -> list[Any]:
        """Fresh role/content dicts, which the OpenAI SDK and its type checks take as they are.

        An empty prompt and blank turns are left out, and neighbours of one role are merged.
        """
        messages: Messages = []
        _add(messages, "system", self.system_prompt)
        for asked, answered in zip(self.input_turns, [*self.output_turns, ""], strict=False):
            _add(messages, "user", asked)
            _add(messages, "assistant", answered)
        return messages


def _add(messages: Messages, role: str, text: str) -> None:
    """No dict that is already in `messages` is changed: other lists may share it."""
    if text and not text.isspace():
        if messages and messages[-1]["role"] == role:
            text = messages.pop()["content"] + "\n\n" + text
        messages.append({"role": role, "content": text})


def _add_turns(messages: Messages, turns: Turns) -> None:
    for asked, output in turns:
        text = output.text
        unanswered = messages and messages[-1]["role"] == "user"
        if unanswered or not text or text.isspace() or asked.isspace():
            _add(messages, "user", asked)
            _add(messages, "assistant", text)
        else:  # The same, faster.
            messages += {"role": "user", "content": asked}, {"role": "assistant", "content": text}


def check_max_turns(max_turns: object) -> int | None:
    """The number of turns, or None for all."""
    if max_turns is None:
        return None
    if not isinstance(max_turns, int) or type(max_turns) is bool:
        raise TypeError(f"max_turns must be an int or None, not {describe(max_turns)}.")
    if max_turns < -1:
        raise ValueError(f"max_turns must be 0 or more, or -1 or None for all; not {max_turns}.")
    return None if max_turns == -1 else max_turns


def last_turns(newest_first: Iterator[Entry], count: int | None) -> Iterator[Entry]:
    """The turn in progress and the `count` turns before it, still newest first."""
    return newest_first if count is None else _last_turns(newest_first, count)


def _last_turns(newest_first: Iterator[Entry], count: int) -> Iterator[Entry]:
    for entry in newest_first:
        if entry.kind in (BOT, ASIDE) and (count := count - 1) < 0:
            return
        yield entry


def since_question(newest_first: Iterator[Entry]) -> Iterator[Entry]:
    """Back to the program's last message before the newest user message, and no further."""
    answered = False
    for entry in newest_first:
        yield entry
        if answered and entry.kind == BOT:
            return
        answered = answered or entry.kind == USER


def split_turns(oldest_first: Iterable[Entry], instruction: str) -> tuple[Turns, str]:
    """The turns that were answered, and the input for now."""
    turns, waiting = [], []
    for entry in oldest_first:
        if entry.kind == USER:
            waiting.append(entry.shown)
            continue
        if entry.kind == THOUGHT and entry.note:
            waiting.append(INSTRUCTION + entry.note)
        turns.append(("\n\n".join(waiting) or NO_INPUT, entry))
        waiting.clear()
    if instruction:
        waiting.append(INSTRUCTION + instruction)
    return turns, "\n\n".join(waiting)


def format_history(oldest_first: Iterable[Entry], instruction: str, prompt: str) -> TurnHistory:
    turns, now = split_turns(oldest_first, instruction)
    return TurnHistory([asked for asked, _ in turns] + [now], [x.text for _, x in turns], prompt)


def for_request(
    prompt: str, turns: Turns, now: str, past: Iterable[dict[str, str]] = ()
) -> Messages:
    """Fresh messages: the prompt, those that were formatted in the `past`, and the rest."""
    messages: Messages = []
    _add(messages, "system", prompt)
    first = len(messages)
    messages += map(dict.copy, past)
    _add_turns(messages, turns)
    _add(messages, "user", now)
    # Some providers want a user message first, and take a last bot message as one to continue.
    if len(messages) == first or messages[first]["role"] != "user":
        messages.insert(first, {"role": "user", "content": NO_INPUT})
    if messages[-1]["role"] != "user":
        messages.append({"role": "user", "content": NO_INPUT})
    return messages


def whole_history(log: Log, scopes: tuple[int, ...], instruction: str, prompt: str) -> Messages:
    """A request with all the entries of `scopes`. Only the last few turns are formatted anew.

    The others are still copied. Were they shared, a model that keeps or changes its messages could
    alter another request, even a fork's.
    """
    formatted = log.formatted
    _, done, past = formatted if formatted and formatted[0] == scopes else (scopes, 0, ())
    turns, now = split_turns(log.visible_since(scopes, done), instruction)
    if len(turns) >= _BATCH:
        past = list(past)  # Other copies of the log hold the old list.
        _add_turns(past, turns)
        log.formatted, turns = (scopes, turns[-1][1].index + 1, past), []
    return for_request(prompt, turns, now, past)


def transcript(log: Log) -> list[dict[str, str]]:
    return [{"role": _ROLES[e.kind], "content": e.text} for e in log.since(0) if e.kind in _ROLES]
