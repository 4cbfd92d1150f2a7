"""Reads a chat completion, whole or streamed, in the forms that compatible servers give it."""

import json
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any

from .._llm import ToolSpec, Usage
from ._chat_calls import Calls
from ._endings import Answer
from ._failures import NoAnswerError

_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]")
_ERROR = re.compile(rb"[\r\n](error:|event: ?error\s+data:)")


def read_completion(completion: Any) -> Answer:
    if (said := getattr(completion, "error", None)) or not completion.choices:
        raise NoAnswerError(said or completion.model_extra)
    choice = _checked(completion.choices[0])
    text, refusal = _text(choice.message), getattr(choice.message, "refusal", None) or ""
    calls = Calls()
    calls.add(choice.message, whole=True)
    return calls.give_to(_answer(text, refusal, choice.finish_reason, completion.usage))


async def read_stream(
    stream: Any, on_text: Callable[[str], None], tools: Sequence[ToolSpec]
) -> Answer | None:
    """None if the stream did not come to its end."""
    pieces, refusal, reason, usage = list[str](), "", None, None
    wire, calls = Wire(getattr(stream, "response", None)), Calls(tools)
    async with stream:
        async for chunk in stream:
            usage = chunk.usage or usage
            for choice in map(_checked, chunk.choices or ()):
                reason = choice.finish_reason or reason
                refusal += getattr(choice.delta, "refusal", None) or ""
                calls.add(choice.delta)
                if piece := _text(choice.delta):
                    pieces.append(piece)
                    on_text(piece)
    wire.check()
    if wire.document and not pieces:  # An error, or a server that cannot stream.
        from openai.types.chat import ChatCompletion

        return read_completion(ChatCompletion.construct(**json.loads(wire.document)))
    answer = calls.give_to(_answer("".join(pieces), refusal, reason, usage))
    return answer if reason or wire.done else None


def _checked(choice: Any) -> Any:
    if said := getattr(choice, "error", None):  # A gateway's provider failed while it answered.
        raise NoAnswerError(said)
    return choice


def _text(message: Any) -> str:
    content = getattr(message, "content", None) or ""
    if isinstance(content, str):
        return content
    parts = [{"text": part} if isinstance(part, str) else part for part in content]
    return "".join(part["text"] for part in parts if part.get("type", "text") == "text")


def _answer(text: str, refusal: str, reason: str | None, usage: Any) -> Answer:
    def count(name: str, source: Any = usage) -> int:
        return int(getattr(source, name, None) or 0)

    details = getattr(usage, "prompt_tokens_details", None)
    cached = count("cached_tokens", details) or count("num_cached_tokens") or count("cached_tokens")
    read = count("prompt_tokens")
    written = max(count("completion_tokens"), count("total_tokens") - read)  # With all reasoning.
    used = Usage(read, written, cached_tokens=cached)
    return Answer(text=text, usage=used, reason=reason, refusal=refusal)


class Wire:
    """Watches a stream for what the SDK passes over: `[DONE]`, errors, and JSON for events."""

    def __init__(self, response: Any) -> None:
        self.done, self.document, self._error = False, bytearray(), b""
        if response is not None:
            self._read, response.aiter_bytes = response.aiter_bytes, self._watch

    def check(self) -> None:
        """Raise the error that the stream has reported, if any."""
        if self._error:
            line = _ERROR.sub(b"", self._error, count=1).strip().partition(b"\n")[0]
            said: object = line.decode(errors="replace")
            with suppress(ValueError):
                said = json.loads(line)
            raise NoAnswerError(said)

    async def _watch(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        recent, blank = b"\n", True
        async with aclosing(self._read(*args, **kwargs)) as chunks:
            async for chunk in chunks:
                if self.document or (blank and chunk.lstrip().startswith(b"{")):
                    self.document += chunk
                recent, blank = recent[-32:] + chunk, blank and not chunk.strip()
                self.done = self.done or bool(_DONE.search(recent))
                if self._error:
                    self._error += chunk[: 10_000 - len(self._error)]
                elif found := _ERROR.search(recent):
                    self._error = recent[found.start() :][:10_000]
                yield chunk
