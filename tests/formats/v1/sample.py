"""How a sample is described: its program, the talk so far, and the right way for it to end."""

from collections.abc import Callable
from dataclasses import dataclass

from autograms_ctx import Autogram, Usage, get_turn
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import FunctionModel

SAMPLES = {}
KEYS = []


def seen(value=None):
    """Note the turn's key. Every program calls this in the turn after each stored pause."""
    KEYS.append(get_turn().key)
    return value


def answer(request):
    text = request.choices[0] if request.choices else f"<{request.instruction}>"
    return ModelResponse(text, Usage(10, 2))


@dataclass
class Sample:
    """`before` and `after` are the turns on each side of the storing: (message, bot's text)."""

    name: str
    root: Callable
    before: list
    after: list  # Empty if the sample must not resume.
    returns: object = None
    logs: str = ""  # What the last turn adds to the history without saying it.
    deps: Callable = lambda: None  # Makes each turn's deps.
    old_root: Callable | None = None  # What it was stored under, if the program is edited since.
    make: Callable | None = None  # Run on a `Chat`, if `before` cannot describe the making.

    def bot(self, store=None, old=False):
        root = self.old_root if old and self.old_root else self.root
        return Autogram(root, model=FunctionModel(answer), store=store)


def add(sample):
    assert SAMPLES.setdefault(sample.name, sample) is sample, sample.name


def story(*questions, returns, name=None, at=None, says=None, **options):
    """Add a sample for each pause of the decorated root, or for those numbered in `at`.

    The user begins with "hi". Each of `questions` is the bot's text and the user's answer. The root
    then `returns` a value, in a turn whose text is `says`, or else that value if it is a string.
    """
    if says is None:
        says = returns if isinstance(returns, str) else ""
    messages = ["hi", *(message for _, message in questions)]
    turns = list(zip(messages, [*(text for text, _ in questions), says], strict=True))

    def register(root):
        stem = name or f"{root.__module__.rpartition('.')[2]}-{root.__name__}"
        for n in at or range(1, len(turns)):
            add(Sample(f"{stem}-{n}", root, turns[:n], turns[n:], returns, **options))
        return root

    return register
