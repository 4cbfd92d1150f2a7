"""Forms: questions that are asked until they have a valid answer, which the user may correct.

functions      `confirm`, `choose`, `ask` and `fill`
loop           the running form, which pauses at each question
listening      what a message changes
questions      what to ask next
reading        what a message means, by its words
scanning       the options, numbers and fixed phrases in a text
model_prompt   what a model is asked about a message
model_reading  how much of its answer is believed
sheet          the values so far, and which of them fit
fields         the fields of a class or a type
schemas        the fields of a JSON Schema
words          the words, numbers, dates and times in a text
phrases        the fixed words
watching       what the test harness can learn of a running form
"""

from .functions import ask, choose, confirm, fill
from .loop import FormLoop
from .phrases import ENGLISH, Phrases
from .schemas import check_size, form_of_schema, is_asking
from .watching import Question, is_reading, watcher

__all__ = [
    "ENGLISH",
    "FormLoop",
    "Phrases",
    "Question",
    "ask",
    "check_size",
    "choose",
    "confirm",
    "fill",
    "form_of_schema",
    "is_asking",
    "is_reading",
    "watcher",
]
