"""Other libraries' forms of a message, as role/content dicts.

They are LangChain's, ShareGPT's, Gemini's and Pydantic AI's.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .foreign_parts import cannot_hold, fields_of

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "model": "assistant",
    "observation": "tool",
    "function": "tool",
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function", "chat")
_PYDANTIC_AI_ROLES = {"system-prompt": "system", "user-prompt": "user", "text": "assistant"}
_PYDANTIC_AI_FILES = ("binary", "image-url", "document-url", "audio-url", "video-url")


def each_message(messages: Iterable[Any]) -> Iterator[tuple[Mapping[str, Any], str]]:
    """Each as a role/content dict or an item of the Responses API, with its place."""
    for place, message in enumerate(messages):
        where = f"messages[{place}]"
        if type(message).__module__.startswith("pydantic_ai."):
            raise TypeError(
                f"{where} is an object of Pydantic AI's. Pass the history as that library saves "
                "it: json.loads(result.all_messages_json())."
            )
        fields = fields_of(message, where)
        if fields.get("kind") in ("request", "response") and isinstance(fields.get("parts"), list):
            for number, part in enumerate(fields["parts"]):  # Its parts have different roles.
                at = f"{where}['parts'][{number}]"
                yield _from_pydantic_ai(fields_of(part, at), at), at
        else:
            yield _as_role_content(fields), where


def _as_role_content(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """A message in no form that is known here comes back as it is."""
    if "from" in fields and "value" in fields and "role" not in fields:  # ShareGPT
        fields = {**fields, "role": fields["from"], "content": fields["value"]}
        if fields["from"] == "function_call":
            return {"role": "assistant", "function_call": fields["value"]}
    elif "parts" in fields and "content" not in fields:  # Gemini
        fields = {**fields, "content": fields["parts"]}
    elif "role" not in fields:
        fields = _from_langchain(fields)
    role = fields.get("role")
    return {**fields, "role": _ROLES.get(str(role).strip().lower(), role)}


def _from_langchain(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """What `model_dump()`, `messages_to_dict()` or `dumpd()` made."""
    kind, inner = fields.get("type"), fields.get("data", fields)
    if "lc" in fields and isinstance(path := fields.get("id"), list) and path:
        kind, inner = path[-1], fields.get("kwargs")
    kind = str(kind).removesuffix("Chunk").removesuffix("Message").lower()
    if kind not in _LANGCHAIN_TYPES or not isinstance(inner, Mapping):
        return fields
    extra = inner.get("additional_kwargs")  # Older versions keep tool calls there.
    filled = {name: value for name, value in inner.items() if value or name == "content"}
    return {**(extra if isinstance(extra, Mapping) else {}), "role": kind, **filled}


def _from_pydantic_ai(part: Mapping[str, Any], where: str) -> Mapping[str, Any]:
    kind, content, id = str(part.get("part_kind")), part.get("content"), part.get("tool_call_id")
    items = content if isinstance(content, list) else [content]
    if kind == "user-prompt" or any(_kind(item) in _PYDANTIC_AI_FILES for item in items):
        content = [_typed(item) for item in items if _kind(item) != "cache-point"]
    if kind in _PYDANTIC_AI_ROLES:
        return {"role": _PYDANTIC_AI_ROLES[kind], "content": content}
    if kind == "tool-call":
        return {**part, "type": "function_call", "name": part.get("tool_name"), "call_id": id}
    if kind in ("tool-return", "retry-prompt") and part.get("tool_name"):
        has_failed = kind == "retry-prompt" or part.get("outcome", "success") != "success"
        return {**part, "type": "tool_result", "content": content, "is_error": has_failed}
    if kind in ("thinking", "retry-prompt", "retry-feedback"):  # No user saw or wrote these.
        return {"type": "reasoning"}
    raise cannot_hold(where, f"a part of kind {kind!r}")


def _kind(item: object) -> object:
    return item.get("kind") if isinstance(item, Mapping) else None


def _typed(item: Any) -> Any:
    if _kind(item) in _PYDANTIC_AI_FILES:
        return {**item, "type": "file"}
    return item.get("content") if _kind(item) == "text-content" else item
