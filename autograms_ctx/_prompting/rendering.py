"""From units to the messages that a model is sent.

An *exchange* is one output with the inputs that led to it, joined into one text.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from .units import INSTRUCTION, NO_INPUT, Unit

_Message = dict[str, str]
_CHUNK = 32  # Messages.


class TurnHistory(NamedTuple):
    """The turns that a scope can see, formatted for a model.

    Attributes:
        input_turns: What led to each output, and last the input that is still to be answered.
        output_turns: The bot's messages and thoughts. There is one fewer than of the inputs.
        system_prompt: The scope's prompt.
    """

    input_turns: list[str]
    output_turns: list[str]
    system_prompt: str

    def messages(self) -> list[Any]:
        """Fresh role/content dicts, which the OpenAI SDK and its type checks take as they are.

        An empty prompt and blank turns are left out, and neighbours of one role are merged.
        """
        messages: list[_Message] = []
        _add(messages, "system", self.system_prompt)
        _add_exchanges(messages, zip(self.input_turns, [*self.output_turns, ""], strict=False))
        return messages


def as_turn_history(oldest_first: Iterable[Unit], prompt: str, instruction: str) -> TurnHistory:
    exchanges, waiting = _exchanges(oldest_first, ())
    inputs = [*(asked for asked, _ in exchanges), _input_for_now(waiting, instruction)]
    return TurnHistory(inputs, [answered for _, answered in exchanges], prompt)


@dataclass
class _Packed:
    """Its `vars` is a message. Such dicts share their keys, so each copy is half the size."""

    role: str
    content: str


@dataclass(slots=True)
class Rendered:
    """Units as messages. It is never changed, so it can be kept and built on as history grows.

    Older messages are in chunks, which later versions share. One list would be copied at each turn,
    and the garbage collector would then walk all of it again, as it does whatever is new.
    """

    chunks: tuple[Sequence[_Message], ...] = ()
    messages: Sequence[_Message] = ()  # The rest of the finished exchanges.
    waiting: Sequence[str] = ()  # The inputs since.

    def plus(self, oldest_first: Iterable[Unit]) -> "Rendered":
        chunks, messages = self.chunks, list(self.messages)
        if len(messages) > _CHUNK:  # The last stays, as the next may have to be merged with it.
            chunks += ([vars(_Packed(**message)) for message in messages[:-1]],)
            del messages[:-1]
        exchanges, waiting = _exchanges(oldest_first, self.waiting)
        _add_exchanges(messages, exchanges)
        return Rendered(chunks, messages, waiting)

    def for_request(self, prompt: str, instruction: str) -> list[Any]:
        """Fresh messages: a model that keeps or changes them cannot alter another request."""
        messages = list(map(dict.copy, chain(*self.chunks, self.messages)))
        _add(messages, "user", _input_for_now(self.waiting, instruction))
        # Some providers want a user message first, and take a last bot message as one to continue.
        if not messages or messages[0]["role"] != "user":
            messages.insert(0, {"role": "user", "content": NO_INPUT})
        if messages[-1]["role"] != "user":
            messages.append({"role": "user", "content": NO_INPUT})
        if prompt.strip():
            messages.insert(0, {"role": "system", "content": prompt})
        return messages


def _exchanges(
    oldest_first: Iterable[Unit], inputs: Iterable[str]
) -> tuple[list[tuple[str, str]], list[str]]:
    """The exchanges that the units finish, and the inputs that still wait for an output."""
    exchanges, waiting = [], list(inputs)
    for unit in oldest_first:
        if unit.input:
            waiting.append(unit.input)
        if unit.output is not None:
            exchanges.append(("\n\n".join(waiting) or NO_INPUT, unit.output))
            waiting.clear()
    return exchanges, waiting


def _input_for_now(waiting: Sequence[str], instruction: str) -> str:
    return "\n\n".join([*waiting, INSTRUCTION + instruction] if instruction else waiting)


def _add_exchanges(messages: list[_Message], exchanges: Iterable[tuple[str, str]]) -> None:
    for asked, answered in exchanges:
        _add(messages, "user", asked)
        _add(messages, "assistant", answered)


def _add(messages: list[_Message], role: str, text: str) -> None:
    """No dict that is already in `messages` is changed: other lists may share it."""
    if text and not text.isspace():
        if messages and messages[-1]["role"] == role:
            text = messages.pop()["content"] + "\n\n" + text
        messages.append({"role": role, "content": text})
