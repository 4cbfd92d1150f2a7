"""The optional parts of the protocol that a server takes.

A request is sent again only if the error names an option, and then with that option changed.
Nothing is remembered until a request succeeds, so an error with another cause changes nothing.
"""

import re
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._errors import ModelError, logger

T = TypeVar("T")
Options = frozenset[str]

NEW_LIMIT = "max_completion_tokens"  # Without it, the limit goes by its old name, `max_tokens`.
STREAM_USAGE = "stream_options"
SCHEMA = "a schema"
ENCRYPTED = "encrypted reasoning"  # Older servers give it only if asked, and for some models.
OLD_CALLS = "old calls without tools"  # Without it, they are described in words.
SKIP_SIGNATURE = "a stand-in for thought signatures"  # Gemini wants one on calls not its own.
BLANK_REASONING = "blank reasoning_content"  # DeepSeek wants the field on every answer.
SHORT_IDS = "call ids of nine characters"  # Mistral takes no others.
CACHE_KEY = "prompt_cache_key"
CACHE_MARKS = "cache marks"

_EITHER_WAY = {NEW_LIMIT, SKIP_SIGNATURE, BLANK_REASONING, SHORT_IDS}  # An error may turn these on.

# The words that name each option. If an error names several, the first of them is changed.
_NAMES = {
    NEW_LIMIT: r"max_?completion_?tokens",
    STREAM_USAGE: r"stream_?options|include_usage",
    CACHE_KEY: r"prompt_?cache_?key",
    CACHE_MARKS: r"cache_?(control|breakpoint)",
    ENCRYPTED: r"encrypted.content",
    SKIP_SIGNATURE: r"thought.?signature|extra_content",
    BLANK_REASONING: r"reasoning_content",
    SHORT_IDS: r"tool.call.id.*length (of )?9",
    SCHEMA: r"schema|grammar|response.?format|text\.format|output_config|structured.output",
    OLD_CALLS: r"tool_?config|\btools\b|\btool_use\b|\brole\W+tool\b",
}
_THIS_SCHEMA = re.compile(
    r"invalid (json )?schema|grammar|conversion|recursi|too (many|complex|large|deep)|\$ref", re.I
)


def names(error: ModelError, pattern: str) -> bool:
    """Whether the server turned the request down, before any answer, in words that match."""
    is_plain = type(error) is ModelError and error.kind in ("provider", "unsupported")
    said = str(error).partition("): ")[2]  # The model's name comes first, and may have any words.
    return is_plain and not error.raw and bool(re.search(pattern, said, re.IGNORECASE))


class Dialect:
    """What is known of one server. Calls may overlap: each records only what worked for it."""

    def __init__(self, model: str) -> None:
        self._model = model
        self.takes = {SHORT_IDS: False}  # An option that is missing here is sent.
        self._bad_schemas = deque[str](maxlen=256)

    async def send(
        self, wanted: Options, schema: str, attempt: Callable[[Options], Awaitable[T]]
    ) -> T:
        """Call `attempt` with as many of the `wanted` options as the server takes."""
        wanted -= {SCHEMA} if schema in self._bad_schemas else set()
        usual = frozenset(option for option in wanted if self.takes.get(option, True))
        changed: dict[str, str] = {}  # Each with the error that named it.
        while True:
            try:
                result = await attempt(usual.symmetric_difference(changed))
                break
            except ModelError as error:
                left = (usual | (wanted & _EITHER_WAY)).difference(changed)
                named = [one for one in _NAMES if one in left and names(error, _NAMES[one])]
                if not named:
                    for earlier in changed.values():
                        error.add_note(f"Before that: {earlier}")
                    raise
                changed[named[0]] = str(error)
        for option, why in changed.items():
            logger.info("%s changes its use of %s, after: %s", self._model, option, why)
            if option == SCHEMA and (self.takes.get(SCHEMA) or _THIS_SCHEMA.search(why)):
                self._bad_schemas.append(schema)
            else:
                self.takes[option] = option not in usual
        if SCHEMA in usual and SCHEMA not in changed:
            self.takes[SCHEMA] = True
        return result
