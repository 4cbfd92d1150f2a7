"""What a server's error says, and what kind of failure it is.

Only the status and the server's own words decide. An error that is not understood here has the kind
"provider", and is raised as it is.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import ModelError
from .._llm import ABOUT_AN_ATTACHMENT, BadCallError, OffSchemaError, error_mentions

BROKE_OFF = "the connection broke off before the answer was complete."
NO_KEY_NEEDED = "unused"  # The SDKs want a key even for a server that does not.

# Where servers put their words. Other fields may echo the request, and with it a user's text.
_FIELDS = ("error", "errors", "detail", "loc", "message", "msg", "metadata", "raw", "innererror")
_CODES = ("param", "code", "type", "status")

# Each says that the input is too long. "Too long" alone may be said of a name or an id.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit|overflow)|maximum (model|prompt|allowed input) length"
    r"|\b(prompt|input|conversation)( length| tokens?)?( is| was)? (too (long|large)|exceed)"
    r"|(input|prompt) token count|range of input length|`inputs` (tokens|must have less)"
    r"|too many (input tokens|tokens|total text bytes)|reduce the length of the messages"
    r"|request_too_large|request payload size exceeds|model token limit|too long for (this )?model"
    r"|'(messages|input)(\[\d+\]\.(content|output)(\[\d+\]\.text)?)?': (string|array) too long",
    re.IGNORECASE,
)
_BUSY = re.compile(r"rate.?limit|overloaded|throttl|too many requests", re.IGNORECASE)
# How an outage is named inside a stream or a response of status 200, where it has no status.
_OUTAGE = re.compile(
    r"server.?error|internal.?error|\bapi_error|unavailable|resource.exhausted|time(d )?out", re.I
)
_FILTERED = re.compile(
    r"content.?(filter|policy|management)|ResponsibleAI|moderation|data.?inspection|invalid_prompt"
    r"|bio_policy|policy_violation",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(invalid|incorrect).api.?key|api.?key.(is )?(not valid|invalid)", re.I)
_BAD_CALL = re.compile(r"tool_use_failed|output_parse_failed|error parsing tool call", re.I)
_URL = re.compile(r"https?://\S+")

_TOOLS = r"\b(tools|tool[ _](use|choice|call(ing|s))|function[ _]call(ing|s))\b"
_NO_TOOLS = re.compile(
    rf"(not support|n't support|that support|no support for|unsupported|unrecognized|unknown)"
    rf"[\w\s:'\"`]{{0,40}}{_TOOLS}(?![.\[]\w)"
    rf"|{_TOOLS}[\w\s:'\"`]{{0,30}}"
    r"(not (\w+ )?(supported|enabled|permitted)|unsupported|requires --)",
    re.IGNORECASE,
)
# With one of these words, the server refuses only some use of tools, such as an image in a result.
_A_PART = re.compile(r"image|file|pdf|document|schema|parallel|format|result", re.IGNORECASE)
_USE_RESPONSES = re.compile(r"tools.*reasoning.*/responses", re.IGNORECASE | re.DOTALL)


class NoAnswerError(Exception):
    """A response of status 200 holds an error, as some gateways send it, or just no answer."""

    message = "the response holds no answer."

    def __init__(self, body: object) -> None:
        self.body = body


def servers_words(body: object) -> str:
    """Return the message in an error's body, be that an object, a list or a string."""
    if not body:
        return ""
    return " ".join(dict.fromkeys(_words(body))) or json.dumps(body, default=str)


def _words(body: object) -> Iterator[str]:
    if isinstance(body, Mapping):
        found = [words for field in _FIELDS for words in _words(body.get(field))]
        codes = [code for field in _CODES if isinstance(code := body.get(field), str) and code]
        yield from found
        if codes and (found or "code" in body) and codes != ["error"]:
            yield f"({', '.join(codes)})"
    elif isinstance(body, list):
        for item in body:
            yield from _words(item)
    elif isinstance(body, str) and body.strip():
        yield body.strip()


def without_keys(text: str, *holders: Any) -> str:
    """Mask the secrets of `holders`, such as an SDK's client, and any key in OpenAI's form."""
    for holder in holders:
        keys = [getattr(holder, name, None) for name in ("api_key", "_api_key", "auth_token")]
        for key in (*keys, getattr(getattr(holder, "base_url", None), "password", None)):
            if isinstance(key, str) and len(key := key.strip()) > 3 and key != NO_KEY_NEEDED:
                text = text.replace(key, "[key]")
    return re.sub(r"\bsk-[\w*-]{6,}", "[key]", text)


def status_in(body: object) -> int | None:
    """Return the status that an error gives itself, when it comes in a response of status 200."""
    if not isinstance(body, Mapping):
        return None
    code = str(body.get("status_code") or body.get("code"))
    return int(code) if re.fullmatch(r"[45]\d\d", code) else status_in(body.get("error"))


def error_for(model: str, status: int | None, said: str) -> ModelError:
    """Return the error for what a server `said`. `status` is None if it came in a stream."""
    shown, words = said[:1000], _URL.sub("", said)  # A file's URL may have any words.
    message = f"{model}: the server answered with an error: {shown}"
    if _BAD_CALL.search(words):
        return BadCallError(message)
    if "json_validate_failed" in words:
        return OffSchemaError(message, "unparsable")
    if _FILTERED.search(words) and status in (None, 400, 403, 422, 451):
        return ModelError(f"{model}: the server's content filter refused: {shown}", "refusal")
    if status != 401 and (advice := _about_tools(shown)):
        return ModelError(f"{model}: {advice} The server said: {shown}", "unsupported")
    if status in (401, 403) or _BAD_KEY.search(words):
        message = f"{model}: the server did not accept the API key ({status}): {shown}"
        return ModelError(message, "auth")
    is_busy = status in (408, 429) or bool(_BUSY.search(words))
    if status == 413 or (not is_busy and _TOO_LONG.search(words)):
        return ModelError(f"{model}: {shown}", "context_length")
    if status == 500 and error_mentions(refused := ModelError(message), ABOUT_AN_ATTACHMENT):
        return refused  # That is how llama.cpp and Ollama refuse an image. It is no outage.
    is_down = status >= 500 if status else bool(_OUTAGE.search(words))
    return ModelError(message, transient=is_busy or is_down)


def _about_tools(said: str) -> str | None:
    """Return advice if the server says that it takes no tools at all; otherwise None."""
    if _USE_RESPONSES.search(said):
        return 'this model takes tools only on the Responses API: api="responses" in OpenAIModel.'
    if _NO_TOOLS.search(said) and not _A_PART.search(said):
        return "this server or model takes no tools. Turn them on there, or use another model."
    return None
