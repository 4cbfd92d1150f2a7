"""How a sample is described: its program, the steps so far, and the right way for it to end."""

from collections.abc import Callable
from dataclasses import dataclass, field

from autograms_ctx import Autogram, Usage, get_deps
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import FunctionModel
from tests.support.clock import Clock

SAMPLES = {}
EFFECTS = []
CARD = "4111-1111"
OPENING = f"Hello, my card is {CARD}."  # So that every sample has something to redact.

# A sample is made from the first time on, and goes on from the second. Deadlines that are still
# open then are at 1100.
MADE, RESUMED = 1000.0, 1020.0


def did(effect):
    EFFECTS.append(effect)
    return effect


class Outage(Exception):
    pass


def call_the_bank():
    if get_deps(Services).is_down:
        raise Outage


class Services:
    """Each turn's deps."""

    def __init__(self, is_down=False, hours="9 to 5"):
        self.is_down, self.hours = is_down, hours
        self.client, self.rows = object(), ["row"]

    def opening_hours(self):
        return f"Open {self.hours}."


@dataclass
class Sample:
    """`before` and `after` are the steps on each side of the storing.

    A program calls `seen` only where release 0.2 could have had an effect and then lost its commit.
    So the keys of the first turn that runs are those that a retry must have again.
    """

    name: str
    root: Callable
    before: list
    after: list
    returns: object = None
    effects: list = field(default_factory=list)  # All those of `after`, in order.
    calls: dict = field(default_factory=dict)  # By instruction, the calls that the model asks for.
    options: dict = field(default_factory=dict)  # For `Autogram`.
    deps: Callable = Services
    alone: bool = False  # It has a database to itself, as `run_due` takes all that are due in one.
    needs_store: bool = False  # Its JSON is exported from a store, and is saved to one to go on.

    @property
    def database(self):
        return self.name if self.alone else "shared"

    def bot(self, store=None, now=RESUMED):
        model = FunctionModel(self._answer)
        return Autogram(self.root, model=model, store=store, clock=Clock(now), **self.options)

    def _answer(self, request):
        """Asks for the calls, and then answers with their results."""
        usage = Usage(10, 2, cached_tokens=4)
        results = [one.text for item in request.items or () for one in getattr(item, "results", ())]
        if request.tools and not results:
            calls = self.calls[request.instruction]
            return ModelResponse("", usage, tool_calls=calls, opaque={"signature": "s"})
        return ModelResponse(f"<{' | '.join(results) or request.instruction}>", usage)


def sample(name, before, after, returns=None, **options):
    """Add a sample of the decorated root."""

    def register(root):
        assert name not in SAMPLES, name
        SAMPLES[name] = Sample(name, root, before, after, returns, **options)
        return root

    return register
