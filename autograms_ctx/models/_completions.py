"""Reads a chat completion, whole or streamed, in the forms that compatible servers give it.

`limit` is one that the server may have ignored, or else None.
"""

import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from .._conversation import Usage
from ._chat_calls import Calls
from ._endings import Answer
from ._failures import NoAnswerError

_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]")


def read_completion(completion: Any, limit: int | None) -> Answer:
    if (said := getattr(completion, "error", None)) or not completion.choices:
        raise NoAnswerError(said or completion.model_extra)
    choice = completion.choices[0]
    text, refusal = _text(choice.message), getattr(choice.message, "refusal", None) or ""
    calls = Calls()
    calls.add(choice.message, whole=True)
    return calls.give_to(_answer(text, refusal, choice.finish_reason, completion.usage, limit))


async def read_stream(
    stream: Any, limit: int | None, on_text: Callable[[str], None]
) -> tuple[Answer, bool]:
    """The answer, and whether the stream came to its end."""
    pieces, refusal, reason, usage = list[str](), "", None, None
    wire, calls = Wire(getattr(stream, "response", None)), Calls()
    async with stream:
        async for chunk in stream:
            usage = chunk.usage or usage
            for choice in chunk.choices or ():
                reason = choice.finish_reason or reason
                refusal += getattr(choice.delta, "refusal", None) or ""
                calls.add(choice.delta)
                if piece := _text(choice.delta):
                    pieces.append(piece)
                    if limit is None or len(pieces) <= limit:
                        on_text(piece)
    if wire.document and not pieces:  # An error, or a server that cannot stream.
        from openai.types.chat import ChatCompletion

        return read_completion(ChatCompletion.construct(**json.loads(wire.document)), limit), True
    answer = calls.give_to(_answer("".join(pieces), refusal, reason, usage, limit))
    # Pieces past the limit were held back. Only the usage tells whether they were whole tokens.
    if limit is not None and len(pieces) > limit:
        if answer.overran:
            answer.text, answer.reason = "".join(pieces[:limit]), "length"
        else:
            on_text("".join(pieces[limit:]))
    return answer, bool(reason) or wire.done


def _text(message: Any) -> str:
    content = getattr(message, "content", None) or ""
    if isinstance(content, str):
        return content
    parts = [{"text": part} if isinstance(part, str) else part for part in content]
    return "".join(part["text"] for part in parts if part.get("type", "text") == "text")


def _answer(text: str, refusal: str, reason: str | None, usage: Any, limit: int | None) -> Answer:
    def count(name: str, source: Any = usage) -> int:
        return int(getattr(source, name, None) or 0)

    cached = count("cached_tokens", getattr(usage, "prompt_tokens_details", None))
    used = Usage(count("prompt_tokens"), count("completion_tokens"), cached_tokens=cached)
    reasoning = count("reasoning_tokens", getattr(usage, "completion_tokens_details", None))
    return Answer(
        text=text,
        usage=used,
        reason=reason,
        refusal=refusal,
        uncounted=max(count("total_tokens") - used.total_tokens, 0),
        # Some servers count the token that ends the answer, on top of the limit.
        overran=limit is not None and used.output_tokens - reasoning > limit + 1,
    )


class Wire:
    """Watches a response for what the SDK passes over: `[DONE]`, and JSON in place of events."""

    def __init__(self, response: Any) -> None:
        self.done, self.document = False, bytearray()
        if response is not None:
            self._read, response.aiter_bytes = response.aiter_bytes, self._watch

    async def _watch(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        recent, blank = b"\n", True
        async with aclosing(self._read(*args, **kwargs)) as chunks:
            async for chunk in chunks:
                if self.document or (blank and chunk.lstrip().startswith(b"{")):
                    self.document += chunk
                recent, blank = recent[-16:] + chunk, blank and not chunk.strip()
                self.done = self.done or bool(_DONE.search(recent))
                yield chunk
