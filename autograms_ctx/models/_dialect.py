"""Finds out which optional parts of the protocol a server takes, and remembers.

A rejected request is sent again with other options, starting with those that the error names.
Nothing is learnt until a request succeeds, so an error with another cause changes nothing.
"""

import re
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import combinations
from typing import TypeVar

from .._errors import ModelError
from .._logging import logger
from .._prompting import RejectedError

T = TypeVar("T")
Options = frozenset[str]

NEW_LIMIT = "max_completion_tokens"  # Without it, the limit goes by its old name, `max_tokens`.
STREAM_USAGE = "stream_options"
SCHEMA = "a schema"
ENCRYPTED = "encrypted reasoning"  # Older servers give it only if asked, and for some models.
OLD_CALLS = "old calls without tools"  # Without it, they are described in words.
SKIP_SIGNATURE = "a stand-in for thought signatures"  # Gemini wants one on calls not its own.
BLANK_REASONING = "blank reasoning_content"  # DeepSeek wants the field on every answer.
CACHE_KEY = "prompt_cache_key"
CACHE_MARKS = "cache marks"

_EITHER_WAY = {NEW_LIMIT, SKIP_SIGNATURE, BLANK_REASONING}  # An error may also turn these on.

_NAMES = {
    NEW_LIMIT: re.compile(r"max_?(completion_?)?tokens", re.IGNORECASE),
    STREAM_USAGE: re.compile(r"stream_?options|include_usage", re.IGNORECASE),
    SCHEMA: re.compile(
        r"schema|grammar|response.?format|text\.format|output_config|structured.output", re.I
    ),
    ENCRYPTED: re.compile(r"encrypted.content", re.IGNORECASE),
    SKIP_SIGNATURE: re.compile(r"thought.?signature|extra_content", re.IGNORECASE),
    BLANK_REASONING: re.compile(r"reasoning_content"),
    CACHE_KEY: re.compile(r"prompt_?cache_?key", re.IGNORECASE),
    CACHE_MARKS: re.compile(r"cache_?(control|breakpoint)", re.IGNORECASE),
}
_THIS_SCHEMA = re.compile(
    r"invalid (json )?schema|grammar|conversion|recursi|too (many|complex|large|deep)|\$ref", re.I
)


def named_options(error: str) -> Options:
    return frozenset(option for option, name in _NAMES.items() if name.search(error))


class Dialect:
    """What is known of one server. Calls may overlap: each records only what worked for it."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._takes: dict[str, bool] = {}  # An option is missing until a request has shown which.
        self._bad_schemas = deque[str](maxlen=256)
        self.ignores_new_limit = False

    def assume(self, option: str, taken: bool) -> None:
        """Go by this until an error names the option."""
        self._takes[option] = taken

    def note_ignored_limit(self) -> None:
        """The server took `max_completion_tokens`, and then wrote more than that."""
        self.ignores_new_limit, self._takes[NEW_LIMIT] = True, False

    async def send(
        self, wanted: Options, schema: str, attempt: Callable[[Options], Awaitable[T]]
    ) -> T:
        """Call `attempt` with as many of the `wanted` options as the server takes."""
        wanted -= {SCHEMA} if schema in self._bad_schemas else set()
        usual = frozenset(option for option in wanted if self._takes.get(option, True))
        variable = usual | (wanted & _EITHER_WAY)
        suspects = {option for option in variable if option == SCHEMA or option not in self._takes}
        changes: Options = frozenset()
        tried, errors = set[Options](), list[str]()
        while True:
            try:
                result = await attempt(usual ^ changes)
                break
            except RejectedError as error:
                tried.add(changes)
                errors.append(str(error).removeprefix(f"{self._model}: "))
                named = named_options(" ".join(errors)) & variable
                if not (untried := [c for c in _subsets(suspects | named) if c not in tried]):
                    _mention_first(error, errors)
                    raise
                changes = min(untried, key=lambda change: len(named - change))
        for option in variable - changes:
            self._takes.setdefault(option, option in usual)
        for option in changes:
            logger.info("%s adapts its use of %s, since %s", self._model, option, errors[0])
            if option == SCHEMA and (self._takes.get(SCHEMA) or _THIS_SCHEMA.search(str(errors))):
                self._bad_schemas.append(schema)
            else:
                self._takes[option] = option not in usual
        return result


def _subsets(options: set[str]) -> list[Options]:
    """Smallest first."""
    sizes = range(1, len(options) + 1)
    return [frozenset(some) for size in sizes for some in combinations(sorted(options), size)]


def _mention_first(last: ModelError, errors: list[str]) -> None:
    if errors[0] != errors[-1]:
        last.args = (f"{last}\nWith its usual options, {errors[0]}",)
