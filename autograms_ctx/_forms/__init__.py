"""Forms: questions that are asked until they have a valid answer, which the user may correct.

functions      `confirm`, `choose`, `ask` and `fill`
loop           hears a message, and asks the next question
reading        what a message means, by its words
model_reading  what it means to a model, and how much of that is believed
sheet          the values so far, and which of them fit
fields         the fields of a class or a type
words          the words, numbers, dates and times in a text
phrases        the fixed words
"""

from .functions import ask, choose, confirm, fill
from .phrases import Phrases

__all__ = ["Phrases", "ask", "choose", "confirm", "fill"]
