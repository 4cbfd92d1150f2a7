"""Questions that are asked until they have a valid answer, and forms that take corrections."""

from ._errors import Cancelled, Invalid
from ._forms import Phrases, ask, choose, confirm, fill
from ._public import publish

__all__ = ["Cancelled", "Invalid", "Phrases", "ask", "choose", "confirm", "fill"]
publish(__name__, map(globals().get, __all__))
