"""A history as role/content dicts, which providers' SDKs and other libraries read and write."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._arguments import check_text, describe
from .entries import BotMessage, UserMessage
from .log import Log
from .state import Conversation

_KINDS: dict[str, type[UserMessage | BotMessage] | None] = {
    "user": UserMessage,
    "assistant": BotMessage,
    "system": None,
    "developer": None,
}
_TEXT_FIELD = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_CANNOT_HOLD = ("tool_calls", "function_call", "audio", "images")


def write_messages(log: Log) -> list[dict[str, str]]:
    """What the user and the bot said, on every track."""
    return [
        {"role": "user" if isinstance(entry, UserMessage) else "assistant", "content": entry.text}
        for entry in log.since(0)
        if isinstance(entry, UserMessage | BotMessage)
    ]


def read_messages(messages: Iterable[Any]) -> Conversation:
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise TypeError(
            f"from_messages() takes a list of role/content dicts, not {describe(messages)}."
        )
    conversation, prompts = Conversation(), []
    for place, message in enumerate(messages):
        where = f"messages[{place}]"
        fields = _fields(message, where)
        role = fields.get("role")
        role = role.strip().lower() if isinstance(role, str) else None
        held = next((name for name in _CANNOT_HOLD if fields.get(name)), None)
        if held or role in ("tool", "function"):
            raise _cannot_hold(where, held or f"a {role} result")
        if role not in _KINDS:
            raise ValueError(
                f"{where} has the role {fields.get('role')!r}. Use one of: {', '.join(_KINDS)}."
            )
        if not fields.keys() & {"content", "refusal"}:
            raise ValueError(f"{where} has no 'content', only: {', '.join(map(str, fields))}.")
        text = _text(fields.get("content") or fields.get("refusal") or fields.get("content"), where)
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


def _text(content: object, where: str) -> str:
    if content is None:
        return ""
    if not isinstance(content, list | tuple):
        return check_text(content, f"The content of {where}, unless it is a list of parts or None,")
    texts = []
    for place, part in enumerate(content):
        at = f"{where}['content'][{place}]"
        fields = {"text": part} if isinstance(part, str) else _fields(part, at)
        kind = fields.get("type", "text" if "text" in fields else "/".join(map(str, fields)))
        if not isinstance(kind, str) or kind not in _TEXT_FIELD:
            raise _cannot_hold(at, f"a part of type {kind!r}")
        texts.append(check_text(fields.get(_TEXT_FIELD[kind]), f"The text of {at}"))
    return "\n".join(filter(None, texts))


def _cannot_hold(where: str, what: str) -> ValueError:
    return ValueError(
        f"{where} has {what}, and a memory holds only text. Leave it out, or describe it in words."
    )
