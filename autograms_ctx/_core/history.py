"""From log entries to the history that a model is shown."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .._base.arguments import describe
from .log import ASIDE, BOT, THOUGHT, USER, Entry, Log

INSTRUCTION = "INSTRUCTION: "
NO_INPUT = INSTRUCTION + "Reply to the user."
_ROLES = {USER: "user", BOT: "assistant", ASIDE: "assistant"}
Messages = list[dict[str, str]]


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


def check_max_turns(max_turns: object) -> int | None:
    """The number of turns, or None for all."""
    if max_turns is None:
        return None
    if isinstance(max_turns, bool) or not isinstance(max_turns, int):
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


def _turns(oldest_first: Iterable[Entry], instruction: str) -> Iterator[tuple[str, Entry | None]]:
    """Each input with the output that answered it, and last the input for now."""
    waiting = []
    for entry in oldest_first:
        if entry.kind == USER:
            waiting.append(entry.shown)
            continue
        if entry.kind == THOUGHT and entry.note:
            waiting.append(INSTRUCTION + entry.note)
        yield "\n\n".join(waiting) or NO_INPUT, entry
        waiting = []
    if instruction:
        waiting.append(INSTRUCTION + instruction)
    yield "\n\n".join(waiting), None


def format_history(oldest_first: Iterable[Entry], instruction: str, prompt: str) -> TurnHistory:
    turns = list(_turns(oldest_first, instruction))
    return TurnHistory([text for text, _ in turns], [out.text for _, out in turns if out], prompt)


def whole_history(log: Log, scopes: tuple[int, ...], instruction: str, prompt: str) -> list[Any]:
    """`format_history(...).messages()` of all visible entries, formatting each turn only once."""
    formatted = log.formatted
    _, last, past = formatted if formatted and formatted[0] == scopes else (scopes, None, [])
    new = []
    for entry in log.visible(scopes):
        if entry is last:
            break
        new.append(entry)
    past = past.copy()  # Other copies of the log hold the old list.
    for asked, output in _turns(reversed(new), instruction):
        if output:
            _add(past, "user", asked)
            _add(past, "assistant", output.text)
            last = output
    log.formatted = scopes, last, past
    messages: Messages = []
    _add(messages, "system", prompt)
    messages += map(dict.copy, past)
    _add(messages, "user", asked)
    return messages


def transcript(log: Log) -> list[dict[str, str]]:
    return [{"role": _ROLES[e.kind], "content": e.text} for e in log.since(0) if e.kind in _ROLES]
