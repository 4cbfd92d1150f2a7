"""What to leave out of a request that a model has refused, before it is asked again.

Whatever is in the history already must not fail every later turn. So old attachments go first, and
then old messages.
"""

import math

from .._errors import ModelError
from .._logging import logger
from .fitting import too_long
from .items import UserItem
from .model import ModelRequest, RejectedError
from .window import Window

_MAYBE_AN_ATTACHMENT = ("provider", "refusal", "unsupported")


class Retreat:
    """The smaller and smaller requests of one model call."""

    def __init__(self, window: Window) -> None:
        self._window, self._halvings = window, 1
        self.most_shown = math.inf  # Of the attachments.
        self.too_long: ModelRequest | None = None  # The last whose text alone was too much.

    def after(self, error: ModelError, request: ModelRequest, shown: int) -> bool:
        """Make the next smaller than `request`, with `shown` attachments, if that may help."""
        window, is_rejected = self._window, isinstance(error, RejectedError)
        if error.kind == "context_length" and (shown or not is_rejected):
            if not (shown or error.raw):  # With `raw`, it may be the answer that was too long.
                self.too_long = request
            if window.shrink() or window.cut_results():
                return True
            # Only the newest message is left. A model must not take some of its photos for all.
            if not shown or any(type(x) is UserItem and x.attachments for x in request.items or ()):
                raise too_long(str(error), error.raw) from None
            return self._show(shown // 2, error)
        if shown and error.kind in _MAYBE_AN_ATTACHMENT:
            if shown > (new := window.new_attachments()):
                return self._show(new, error)
            if is_rejected:
                return self._show(0, error)
        if is_rejected and (window.shrink(self._halvings) or window.cut_results()):
            # Only a shorter request shows whether length is the cause. It may well not be, so the
            # steps grow, and few requests are spent on finding out.
            self._halvings *= 2
            logger.warning("Trying less history, in case there was too much. %s", error)
            return True
        return False

    def _show(self, most: int, error: ModelError) -> bool:
        logger.warning("Trying again with notes in place of attachments. %s", error)
        self.most_shown = most
        return True
