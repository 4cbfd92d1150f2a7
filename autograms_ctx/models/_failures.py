"""What a server's error says, and what kind of failure it is.

Wording is only a short cut. A request that is turned down in words that are not known here is a
`RejectedError`, and its cause is found by trial: `Dialect` leaves options out, and then the caller
leaves history out.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping

from .._errors import ModelError
from .._prompting import RejectedError
from ._dialect import named_options

# Where servers put their words. Other fields may echo the request, and with it a user's text.
_FIELDS = ("error", "errors", "detail", "loc", "message", "msg", "metadata", "raw", "innererror")
_CODES = ("param", "code", "type", "status")

_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|prompt is too long|maximum (model |prompt )?length"
    r"|too many (input )?tokens|input (is )?too long|request_too_large|string_above_max_length",
    re.IGNORECASE,
)
# All three together also mean that the request is too long.
_WHAT = re.compile(r"\b(inputs?|prompt|context|messages|conversation|token limit)\b", re.IGNORECASE)
_SIZE = re.compile(r"token|length|\blong|characters", re.IGNORECASE)
_EXCESS = re.compile(r"exceed|too (long|large)|(longer|greater) than|reduce|must be <", re.I)

_RATIONED = re.compile(r"rate.?limit|quota|credit|billing|balance", re.IGNORECASE)
_FILTERED = re.compile(
    r"content.?(filter|policy|management)|ResponsibleAI|moderation|data.?inspection|invalid_prompt"
    r"|bio_policy|policy_violation",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(invalid|incorrect).api.?key|api.?key.(is )?(not valid|invalid)", re.I)
_URL = re.compile(r"https?://\S+")

_TOOLS = r"\b(tools|tool[ _](use|choice|call(ing|s))|function[ _]call(ing|s))\b"
_NO_TOOLS = re.compile(
    rf"(not support|n't support|that support|no support for|unsupported|unrecognized|unknown)"
    rf"[\w\s:'\"`]{{0,40}}{_TOOLS}(?![.\[]\w)"
    rf"|{_TOOLS}[\w\s:'\"`]{{0,30}}"
    r"(not (\w+ )?(supported|enabled|permitted)|unsupported|requires --)",
    re.IGNORECASE,
)
_A_PART = re.compile(r"image|file|pdf|document|schema|parallel|format|result", re.IGNORECASE)
_USE_RESPONSES = re.compile(r"tools.*reasoning.*/responses", re.IGNORECASE | re.DOTALL)

BAD_REASONING = re.compile(r"signature|encrypted|thinking|reasoning", re.IGNORECASE)


class BusyError(ModelError):
    """The server has no room for this caller now, whatever the request holds."""


class NoAnswerError(Exception):
    """A response of status 200 holds an error, as some gateways send it, or just no answer."""

    message = "the response holds no answer."

    def __init__(self, body: object) -> None:
        self.body = body


def servers_words(body: object) -> str:
    """The message in an error's body, be that an object, a list or a string."""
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


def status_in(body: object) -> int | None:
    """The status that an error gives itself, when it comes in a response of status 200."""
    if not isinstance(body, Mapping):
        return None
    code = str(body.get("code"))
    return int(code) if re.fullmatch(r"[45]\d\d", code) else status_in(body.get("error"))


def tools_refused(model: str, status: int | None, said: str) -> ModelError | None:
    """For a request with tools: the error, if the server says that it takes none."""
    words = said[:1000]
    if status in (401, 429):
        return None
    if _USE_RESPONSES.search(words):
        advice = 'this model takes tools only on the Responses API. Pass api="responses".'
    elif _NO_TOOLS.search(words) and not _A_PART.search(words):
        advice = "this server or model takes no tools. Turn them on there, or use another model."
    else:
        return None
    return ModelError(f"{model}: {advice} The server said: {words}", "unsupported")


def failure(model: str, status: int | None, said: str, settings: Iterable[str]) -> ModelError:
    """`settings` are the fields that the program chose. No trial can mend one of those."""
    shown = said[:1000]
    if _FILTERED.search(said) and status in (None, 400, 403, 422, 451):
        return ModelError(f"{model}: the server's content filter refused: {shown}", "refusal")
    if status in (401, 403) or _BAD_KEY.search(said):
        message = f"{model}: the server did not accept the API key ({status}): {shown}"
        return ModelError(message, "auth")
    if status == 413 or (status != 429 and _TOO_LONG.search(said)):
        return ModelError(f"{model}: {shown}", "context_length")
    message = f"{model}: the server answered with an error: {shown}"
    if status == 429 or _RATIONED.search(_URL.sub("", said)):  # A file's URL may have any words.
        return BusyError(message)
    if named_options(said):
        return RejectedError(message)
    if all(sign.search(said) for sign in (_WHAT, _SIZE, _EXCESS)):
        return ModelError(f"{model}: {shown}", "context_length")
    if status in (402, 503, 529) or "overloaded" in said.lower():
        return BusyError(message)
    explained = set(settings) & set(re.findall(r"\w+", said))
    return RejectedError(message) if status in (400, 422) and not explained else ModelError(message)
