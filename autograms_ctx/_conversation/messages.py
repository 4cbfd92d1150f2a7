"""A history as role/content dicts, which providers' SDKs and other libraries read and write."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from .._arguments import check_text, describe
from .entries import BotMessage, UserMessage
from .foreign_messages import as_role_content
from .log import Log
from .state import Conversation
from .thinking import without_thinking

_KINDS: dict[str, type[UserMessage | BotMessage] | None] = {
    "user": UserMessage,
    "assistant": BotMessage,
    "system": None,
    "developer": None,
}
_TEXT_FIELD = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_CANNOT_HOLD = ("tool_calls", "invalid_tool_calls", "function_call", "audio", "images")
_TOOL_ITEM = re.compile(r"\w+_call(_output)?")  # OpenAI's Responses API has these between messages.
_REASONING = {"thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoningContent"}


def write_messages(log: Log) -> list[dict[str, str]]:
    """What the user and the bot said, on every track."""
    return [
        {"role": "user" if isinstance(entry, UserMessage) else "assistant", "content": entry.text}
        for entry in log.since(0)
        if isinstance(entry, UserMessage | BotMessage)
    ]


def read_messages(messages: Iterable[Any]) -> Conversation:
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        keys = messages if isinstance(messages, Mapping) else ()
        inner = next((key for key in ("messages", "conversations") if key in keys), None)
        raise TypeError(
            f"from_messages() takes a list of role/content dicts, not {describe(messages)}."
            + (f" Pass its [{inner!r}]." if inner else "")
        )
    conversation, prompts = Conversation(), []
    for place, message in enumerate(messages):
        where = f"messages[{place}]"
        fields = as_role_content(_fields(message, where))
        item = str(fields.get("type"))
        if item in _REASONING:
            continue
        if _TOOL_ITEM.fullmatch(item):
            raise _cannot_hold(where, f"an item of type {item!r}")
        role = fields.get("role")
        role = role.strip().lower() if isinstance(role, str) else None
        held = next((name for name in _CANNOT_HOLD if fields.get(name)), None)
        if held or role in ("tool", "function"):
            raise _cannot_hold(where, held or f"a {role} result")
        if role not in _KINDS:
            raise ValueError(
                f"{where} has the role {fields.get('role')!r}. Convert it to "
                f"{{'role': ..., 'content': ...}}, with one of these roles: {', '.join(_KINDS)}."
            )
        if not fields.keys() & {"content", "refusal"}:
            raise ValueError(f"{where} has no 'content', only: {', '.join(map(str, fields))}.")
        content = fields.get("content") or fields.get("refusal") or fields.get("content")
        parts = _parts(content, where)
        text = _answer(parts) if role == "assistant" else "\n".join(text for text, _ in parts)
        if text and (kind := _KINDS[role]):
            conversation.log.add(kind(track=0, text=text))
        elif text:
            prompts.append(text)
    conversation.set_prompt("\n".join(prompts))
    return conversation


def _fields(message: Any, where: str) -> Mapping[str, Any]:
    if hasattr(message, "model_dump"):  # An SDK's own object, appended to the list as it came.
        message = message.model_dump()
    if not isinstance(message, Mapping):
        raise TypeError(f"{where} must be a dict, not {describe(message)}.")
    return message


def _parts(content: object, where: str) -> list[tuple[str, bool]]:
    """Each text that is neither empty nor reasoning, and whether it cites a source."""
    if content is None:
        return []
    if not isinstance(content, list | tuple):
        what = f"The content of {where}, unless it is a list of parts or None,"
        return [(check_text(content, what), False)]
    parts = []
    for place, part in enumerate(content):
        at = f"{where}['content'][{place}]"
        fields = {"text": part} if isinstance(part, str) else _fields(part, at)
        filled = [str(name) for name, value in fields.items() if value is not None]
        kind = fields.get("type", "text" if "text" in filled else "/".join(filled))
        if str(kind) in _REASONING or fields.get("thought") is True:
            continue
        if not isinstance(kind, str) or kind not in _TEXT_FIELD:
            raise _cannot_hold(at, f"a part of type {kind!r}")
        if text := check_text(fields.get(_TEXT_FIELD[kind]), f"The text of {at}"):
            parts.append((text, bool(fields.get("citations"))))
    return parts


def _answer(parts: list[tuple[str, bool]]) -> str:
    """Providers split an answer within its sentences, at each citation. Other parts are lines."""
    answer, cited = "", any(cites for _, cites in parts)
    for text, _ in parts:
        runs_on = cited or not answer[-1:].strip() or text[0] in " \n.,;:!?)"
        answer += text if runs_on else f"\n{text}"
    return without_thinking(answer, cut_off=False)


def _cannot_hold(where: str, what: str) -> ValueError:
    return ValueError(
        f"{where} has {what}, and a memory holds only text. Leave it out, or describe it in words."
    )
