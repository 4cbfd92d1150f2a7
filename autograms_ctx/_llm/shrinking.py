"""Decides whether a request that failed is made again, and what is then left out of it.

History is left out only if the error says that the request is too long. Old attachments are left
out only if the error mentions an image or a file, or refuses the content: one old photo must not
fail every later turn. The newest user message, with its attachments, is never left out.
"""

import math
from collections.abc import Callable

from .._errors import ModelError, logger
from .fitting import learned_limits, too_long
from .model import ABOUT_AN_ATTACHMENT, BadCallError, Item, ModelRequest, UserItem, error_mentions
from .rendering import attachments_in
from .window import Window

_MOST_BAD_CALLS = 3


class RequestShrinker:
    """Gives the items for each attempt at one answer. `conversation` is as in `Budget.of`."""

    def __init__(self, window: Window, model: object, conversation: Callable[[], str]) -> None:
        self._window, self._model, self._conversation = window, model, conversation
        self._bad_calls, self._max_attachments = 0, math.inf
        self._too_long: ModelRequest | None = None  # The last whose text alone was too much.

    def items(self) -> list[Item]:
        """Return the items for the next attempt."""
        return self._window.items(self._max_attachments)

    def succeeded(self) -> None:
        """Remember any size that was refused on the way, now that less is known to work."""
        if self._too_long:
            learned_limits.learn(self._model, self._conversation(), self._too_long)

    def should_retry(self, request: ModelRequest, error: ModelError, *, has_streamed: bool) -> bool:
        """Return whether to ask again after `error`, and make the next request smaller if needed.

        Raises `ModelError` if the request was too long, and nothing more can be left out.
        """
        if has_streamed:  # That text cannot be taken back. The next turn can send less, though.
            if error.kind == "context_length" and not error.transient:
                learned_limits.learn(self._model, self._conversation(), request)
            return False
        if isinstance(error, BadCallError):
            self._bad_calls += 1
            return self._bad_calls < _MOST_BAD_CALLS
        if error.kind == "context_length":
            self._shorten(request, error)
            return True
        return self._drop_refused_attachments(request, error)

    def _shorten(self, request: ModelRequest, error: ModelError) -> None:
        window, shown = self._window, len(attachments_in(request.items))
        # If the error has some of an answer in `raw`, it may be the answer that was too long.
        if not (shown or error.raw or error.transient):
            self._too_long = request
        if window.cut_files() or window.drop_older_half() or window.cut_results():
            return
        # Only the newest message and the tail are left. Files from tools may still go, but none of
        # the user's: a model would take some of the photos for all of them.
        if not shown or any(isinstance(x, UserItem) and x.attachments for x in request.items):
            raise too_long(str(error), error.raw) from None
        self._show_at_most(shown // 2, error)

    def _drop_refused_attachments(self, request: ModelRequest, error: ModelError) -> bool:
        """Drop the files of earlier turns, or else those that tools have just returned."""
        shown = attachments_in(request.items)
        blames_a_file = (
            error.kind in ("provider", "refusal", "unsupported")
            and not (error.transient or error.raw)
            and error_mentions(error, ABOUT_AN_ATTACHMENT)
        )
        if not (shown and (blames_a_file or error.kind == "refusal")):
            return False
        from_user, from_tools = self._window.new_attachments({file.media_type for file in shown})
        if len(shown) > from_user + from_tools:
            self._show_at_most(from_user + from_tools, error)
        elif blames_a_file and not from_user:
            self._show_at_most(0, error)
        else:
            return False
        return True

    def _show_at_most(self, count: int, error: ModelError) -> None:
        logger.warning("Trying again with notes in place of attachments. %s", error)
        self._max_attachments = count
