"""Other libraries' forms of a message, as role/content dicts: LangChain, ShareGPT and Gemini."""

from collections.abc import Mapping
from typing import Any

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


def as_role_content(fields: Mapping[str, Any]) -> Mapping[str, Any]:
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
