"""Chat completions: a history as its messages, and its answers, whole or streamed.

Many servers speak this API, each a little differently. The readers here take all known forms.
"""

import json
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

from .._history import Attachment, url_of
from .._llm import AssistantItem, ModelRequest, ToolSpec, Usage, UserItem, sendable
from ._adapter import RawAnswer, received_call
from ._failures import NoAnswerError
from ._hosted import BLANK_REASONING, SHORT_IDS, SKIP_SIGNATURE, Options
from ._preparing import arguments_text, digest, is_image, pdf_name, result_text, system_messages

_REASONING = ("reasoning_content", "reasoning", "reasoning_details")  # Fields of a message.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_DONE = re.compile(rb"[\r\n]data: ?\[DONE\]")
_ERROR = re.compile(rb"[\r\n](error:|event: ?error\s+data:)")


# The request.


def chat_messages(request: ModelRequest, options: Options) -> list[Any]:
    """Return the `messages` for a prepared request."""
    messages = system_messages(request)
    for item in request.items:
        if isinstance(item, UserItem):
            _add_user(messages, _parts(item.text, item.attachments))
            continue
        messages.append(_assistant(item, options))
        shown = []  # A result holds only text. Its files follow the last result, as the user's.
        for result in item.results:
            text = result_text(result)
            if result.attachments:
                text = f"{text}\n[Its attachments follow.]".lstrip()
                shown += _parts(f"[From the tool {result.name}:]", result.attachments)
            named = {"name": result.name} if SKIP_SIGNATURE in options else {}  # For Gemini.
            call_id = _call_id(result.id, options)
            messages.append({"role": "tool", "tool_call_id": call_id, **named, "content": text})
        _add_user(messages, shown)
    return messages


def _assistant(item: AssistantItem, options: Options) -> dict[str, Any]:
    """Return the message for `item`, with the reasoning and the signatures that it came with."""
    message: dict[str, Any] = {"role": "assistant", "content": item.text}
    if item.calls and not item.text:  # The API takes a null content only beside calls.
        message["content"] = None
    opaque = item.opaque or {}
    if BLANK_REASONING in options:
        message["reasoning_content"] = ""
    message |= {name: sendable(opaque[name]) for name in _REASONING if name in opaque}
    signed = dict(enumerate(opaque.get("calls", ())))
    for number, call in enumerate(item.calls):
        sent: dict[str, Any] = {"id": _call_id(call.id, options), "type": "function"}
        sent["function"] = {"name": call.name, "arguments": arguments_text(call)}
        if (was := signed.get(number)) and was["name"] == call.name and was["extra_content"]:
            sent["extra_content"] = was["extra_content"]
        elif number == 0 and SKIP_SIGNATURE in options:
            sent["extra_content"] = _UNSIGNED
        message.setdefault("tool_calls", []).append(sent)
    return message


def _call_id(given: str | None, options: Options) -> str | None:
    is_refused = SHORT_IDS in options and not re.fullmatch(r"[A-Za-z0-9]{9}", given or "")
    return digest(given)[:9] if is_refused else given


def _add_user(messages: list[Any], parts: list[dict[str, Any]]) -> None:
    """Append a user message, or extend the last one if that is the user's."""
    if not parts:
        return
    if messages and messages[-1]["role"] == "user":
        before = messages.pop()["content"]
        parts = (_parts(before, ()) if isinstance(before, str) else before) + parts
    is_plain = len(parts) == 1 and parts[0]["type"] == "text"
    messages.append({"role": "user", "content": parts[0]["text"] if is_plain else parts})


def _parts(text: str, files: Sequence[Attachment]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    for file in files:
        if is_image(file):
            parts.append({"type": "image_url", "image_url": {"url": url_of(file)}})
        else:
            data = {"filename": pdf_name(file), "file_data": url_of(file)}
            parts.append({"type": "file", "file": data})
    return parts


# The answer.


def read_completion(completion: Any) -> RawAnswer:
    if (said := getattr(completion, "error", None)) or not completion.choices:
        raise NoAnswerError(said or completion.model_extra)
    choice = _checked(completion.choices[0])
    text, refusal = _text(choice.message), getattr(choice.message, "refusal", None) or ""
    calls = _CallCollector()
    calls.add(choice.message, whole=True)
    return calls.give_to(_answer(text, refusal, choice.finish_reason, completion.usage))


async def read_stream(
    stream: Any, on_text: Callable[[str], None], tools: Sequence[ToolSpec]
) -> RawAnswer | None:
    """Pass the text on as it comes. Return the answer, or None if the stream broke off."""
    pieces, refusal, reason, usage = list[str](), "", None, None
    watcher, calls = StreamWatcher(getattr(stream, "response", None)), _CallCollector(tools)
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
    watcher.check()
    if watcher.document and not pieces:  # An error, or a server that cannot stream.
        from openai.types.chat import ChatCompletion

        return read_completion(ChatCompletion.construct(**json.loads(watcher.document)))
    answer = calls.give_to(_answer("".join(pieces), refusal, reason, usage))
    return answer if reason or watcher.done else None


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


def _answer(text: str, refusal: str, reason: str | None, usage: Any) -> RawAnswer:
    def count(name: str, source: Any = usage) -> int:
        return int(getattr(source, name, None) or 0)

    details = getattr(usage, "prompt_tokens_details", None)
    cached = count("cached_tokens", details) or count("num_cached_tokens") or count("cached_tokens")
    read = count("prompt_tokens")
    written = max(count("completion_tokens"), count("total_tokens") - read)  # With all reasoning.
    used = Usage(read, written, cached_tokens=cached)
    return RawAnswer(text=text, usage=used, reason=reason, refusal=refusal)


@dataclass(slots=True)
class _PartialCall:
    """As much of one tool call as has arrived."""

    index: int | None
    id: str | None
    name: str
    extra_content: Any  # Gemini's thought signature.
    pieces: list[str] = field(default_factory=list)  # Of the arguments.

    def arguments(self) -> str:
        """Join the pieces. Some servers send all so far in each piece, or the whole text twice."""
        joined = "".join(self.pieces)
        if not joined or _is_json_object(joined):
            return joined
        if all(self.pieces[-1].startswith(piece) for piece in self.pieces):
            return self.pieces[-1]
        once = joined[: (joined * 2).index(joined, 1)]  # The shortest part that repeats.
        return once if _is_json_object(once) else joined


class _CallCollector:
    """Gathers an answer's tool calls, and the reasoning that the server wants back with them."""

    def __init__(self, tools: Sequence[ToolSpec] = ()) -> None:
        self._names = [tool.name for tool in tools]
        self._calls: list[_PartialCall] = []
        self._reasoning: dict[str, Any] = {}

    def add(self, message: Any, *, whole: bool = False) -> None:
        """Take the next delta of a stream, or a `whole` message."""
        for name in _REASONING:
            if isinstance(more := getattr(message, name, None), str):
                self._reasoning[name] = self._reasoning.get(name, "") + more
            elif more and isinstance(more, list):
                details = self._reasoning.setdefault(name, [])
                for detail in more:
                    if whole or not _join_to_last(details, detail):
                        details.append(detail)
        for part in getattr(message, "tool_calls", None) or ():
            function = getattr(part, "function", None)
            piece = _PartialCall(
                getattr(part, "index", None),
                getattr(part, "id", None),
                getattr(function, "name", None) or "",
                getattr(part, "extra_content", None),
            )
            if given := getattr(function, "arguments", None):
                piece.pieces.append(given if isinstance(given, str) else json.dumps(given))
            if whole or (call := self._continued_by(piece)) is None:
                self._calls.append(piece)
                continue
            if not call.name or self._extends_name(call, piece.name):
                call.name += piece.name
            call.id = call.id or piece.id
            call.extra_content = call.extra_content or piece.extra_content
            call.pieces += piece.pieces

    def _extends_name(self, call: _PartialCall, more: str) -> bool:
        """Return whether `more` is the next piece of the call's name, going by the tools' names."""
        return not call.pieces and any(name.startswith(call.name + more) for name in self._names)

    def _continued_by(self, piece: _PartialCall) -> _PartialCall | None:
        """Return the call that `piece` is part of, or None if it starts a new one.

        Servers omit `index` and `id`, give all calls the same ones, or repeat the name each time.
        """
        calls = [call for call in self._calls if piece.index in (None, call.index)]
        same_id = [call for call in calls if piece.id and call.id == piece.id]
        if not calls:
            return None
        if piece.index is None and not (same_id or piece.name or piece.pieces):
            return calls[0]  # A signature by itself. Of parallel calls, the first has it.
        call = (same_id or calls)[-1]
        if not (piece.name and call.name):
            return call
        if piece.id and call.id and not same_id:
            return None
        if piece.name != call.name:
            return call if self._extends_name(call, piece.name) else None
        if piece.pieces and _is_json_object(so_far := call.arguments()):
            return call if call.id and piece.pieces == [so_far] else None
        return call

    def give_to(self, answer: RawAnswer) -> RawAnswer:
        """Put the calls and the reasoning into `answer`, and return it."""
        calls = [call for call in self._calls if call.name or call.pieces]
        answer.calls = [received_call(call.name, call.arguments(), call.id) for call in calls]
        answer.opaque |= self._reasoning
        if any(call.extra_content for call in calls):
            answer.opaque["calls"] = [
                {"name": call.name, "extra_content": call.extra_content} for call in calls
            ]
        return answer


def _join_to_last(details: list[Any], piece: dict[str, Any]) -> bool:
    """Join `piece` to the last block of reasoning if it is part of that. Return whether it was.

    A signature covers the whole text of a block, so the pieces must go back as one.
    """
    last = details[-1] if details else {}
    text = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not (text and is_same) or last.get("signature"):
        return False
    whole = (last.get(text) or "") + (piece.get(text) or "")
    last |= {key: value for key, value in piece.items() if value} | {text: whole}
    return True


def _is_json_object(arguments: str) -> bool:
    try:
        return arguments.rstrip().endswith("}") and isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


class StreamWatcher:
    """Watches the bytes of a stream for what the SDK passes over. The Responses API uses it too.

    Attributes:
        done: Whether the server has sent `[DONE]`.
        document: The whole body, if the server has sent one JSON object in place of events.
    """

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
