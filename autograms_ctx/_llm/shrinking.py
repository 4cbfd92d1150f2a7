"""Whether a request that failed is made again, and what is then left out of it.

History goes only if the error says that it is too long, and old attachments only if it names an
image or a file, or refuses the content: one old photo must not fail every later turn. The newest
user message, with its attachments, is never left out.
"""

import math
import re
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace

from .._errors import ModelError, logger
from .model import BadCallError, ModelRequest, UserItem
from .window import Budget, Window, counter_of, describe_tools, too_long

# MERGED _prompting/overflow: Remembers how long a request a model has refused, so that later turns do not send it again.
#
# That is kept for each conversation apart. Tokens are only estimated, and one user's dense text must
# not shorten the history of another.

_MOST_REMEMBERED = 10_000
_MARGIN = 0.8  # Of the refused size. It leaves room for an answer.


class Refusals:
    """The room found for each model, conversation and `max_tokens`. The oldest go first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A model need not be hashable. The reference tells it from a later one with the same id.
        self.rooms: dict[tuple[int, str, int | None], tuple[Callable[[], object], int]] = {}

    def note(self, model: object, conversation: str, refused: ModelRequest) -> None:
        """`refused` was too long, so later requests of this conversation are to be shorter."""
        measure = Budget(context=0, room=0, count=counter_of(model)).cost
        size = sum(measure(message["content"]) for message in refused.messages)
        size += measure(*describe_tools(refused.tools))
        key = id(model), conversation, refused.max_tokens
        with self._lock:
            self.rooms.pop(key, None)
            self.rooms[key] = _reference(model), int(size * _MARGIN)
            if len(self.rooms) > _MOST_REMEMBERED:
                del self.rooms[next(iter(self.rooms))]

    def budget(self, model: object, conversation: str, max_tokens: int | None) -> Budget | None:
        """The model's own budget, or a smaller one that it is known to need."""
        declared = Budget.of(model, max_tokens)
        found = self.rooms.get((id(model), conversation, max_tokens))
        if found is None or found[0]() is not model:
            return declared
        if declared is None:
            return Budget(context=sys.maxsize, room=found[1], count=counter_of(model))
        return replace(declared, room=min(declared.room, found[1]))


def _reference(model: object) -> Callable[[], object]:
    try:
        return weakref.ref(model)
    except TypeError:
        return lambda: model


refusals = Refusals()


# MERGED _prompting/retreat: Whether a request that failed is made again, and what is then left out of it.
#
# History goes only if the error says that it is too long, and old attachments only if it names an
# image or a file, or refuses the content: one old photo must not fail every later turn. The newest
# user message, with its attachments, is never left out.

_MOST_BAD_CALLS = 3
_NAME_OR_URL = re.compile(r"^\w+\(.*?\)|https?://\S+")  # A model's name or a URL has any words.
_ATTACHMENT = re.compile(
    r"(?<![a-z-])(image|file|pdf|document|attachment|media|mime|vision|multi-?modal)s?(?![a-z-])"
    r"|while downloading|fetch content",
    re.IGNORECASE,
)


def names_attachment(error: str) -> bool:
    return bool(_ATTACHMENT.search(_NAME_OR_URL.sub("", error)))


class Retreat:
    """The requests of one model call."""

    def __init__(self, window: Window) -> None:
        self._window, self._bad_calls = window, 0
        self.most_shown = math.inf  # Of the attachments.
        self.too_long: ModelRequest | None = None  # The last whose text alone was too much.

    def after(self, error: ModelError, request: ModelRequest, shown: int) -> bool:
        """Whether to ask again after `request`, which had `shown` attachments."""
        if isinstance(error, BadCallError):
            self._bad_calls += 1
            return self._bad_calls < _MOST_BAD_CALLS
        if error.kind == "context_length":
            # With `raw`, it may be the answer that was too long.
            if not (shown or error.raw or error.transient):
                self.too_long = request
            if self._window.cut_files() or self._window.shrink() or self._window.cut_results():
                return True
            # Only the newest message is left. A model must not take some of its photos for all.
            if not shown or any(type(x) is UserItem and x.attachments for x in request.items or ()):
                raise too_long(str(error), error.raw) from None
            return self._show(shown // 2, error)
        is_named = error.kind in ("provider", "refusal", "unsupported") and names_attachment(
            str(error)
        )
        is_named &= not (error.transient or error.raw)
        if not (shown and (is_named or error.kind == "refusal")):
            return False
        users, tools = self._window.new_attachments(_media_types(request))
        if shown > users + tools:
            return self._show(users + tools, error)
        return is_named and not users and self._show(0, error)

    def _show(self, most: int, error: ModelError) -> bool:
        logger.warning("Trying again with notes in place of attachments. %s", error)
        self.most_shown = most
        return True


def _media_types(request: ModelRequest) -> set[str]:
    return {
        file.media_type
        for item in request.items or ()
        for part in ([item] if isinstance(item, UserItem) else item.results)
        for file in part.attachments
    }
