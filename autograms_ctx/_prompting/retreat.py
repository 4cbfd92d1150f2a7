"""Whether a request that failed is made again, and what is then left out of it.

History goes only if the error says that it is too long, and old attachments only if it names an
image or a file, or refuses the content: one old photo must not fail every later turn. The newest
user message, with its attachments, is never left out.
"""

import math
import re

from .._errors import ModelError
from .._logging import logger
from .fitting import too_long
from .items import UserItem
from .model import BadCallError, ModelRequest
from .window import Window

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
