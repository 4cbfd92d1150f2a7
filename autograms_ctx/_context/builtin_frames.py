"""The protocol of the library's own loops that a program can pause in: its *built-in frames*.

The tool loop, a form and the loop over message handlers are such frames.
Each is two classes:

- its state, a `PausedBuiltin` dataclass in `_state`, which is all that is stored;
- the running loop, a `BuiltinFrame`, which calls the user's code inside `Frame.inside(self, ...)`.

At a pause, the driver asks each loop for `paused()` and `values()`. In a later turn it makes a new
loop with `restore()`, and awaits `run(resumed)`. That method must find its place from the state,
and `await resumed()` where the old loop was awaiting the user's code.

So no local variable of the library survives a pause. A pause is refused unless each of the
library's coroutines on the stack is written with that in mind: it is a method of a `BuiltinFrame`,
or has `@may_pause`.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from .._pausing import RestoredCall
from .._state import PausedBuiltin, Wait

F = TypeVar("F", bound=Callable[..., Any])

# Stands in for an await that was paused: the await returns or raises what this does.
Outcome = Callable[[], Coroutine[Any, Any, Any]]

# The ids of the code of the library's coroutines that may be on a paused stack.
pausable_code: set[int] = set()


def may_pause(function: F) -> F:
    """Allow a pause inside this coroutine of the library's. It will not be entered again.

    Its result must be that of the await that pauses, with nothing left to do afterwards.
    """
    pausable_code.add(id(function.__code__))
    return function


class Restoring(NamedTuple):
    """What a built-in frame is given to go on with, besides its state."""

    values: Sequence[Any]  # Those of `values()`, as its state has `revised` them.
    caller: RestoredCall  # The user's function that awaits the frame, as today's code has it.
    # If this turn is not for the innermost wait but for the one that this frame has interrupted,
    # what is to happen at that wait.
    outer_outcome: Outcome | None = None


class BuiltinFrame(ABC):
    """A running loop. Declare one as `class ToolLoop(BuiltinFrame, state=PausedLoop)`."""

    by_state: ClassVar[dict[type[PausedBuiltin], type["BuiltinFrame"]]] = {}

    def __init_subclass__(cls, state: type[PausedBuiltin]) -> None:
        BuiltinFrame.by_state[state] = cls
        for method in filter(inspect.iscoroutinefunction, vars(cls).values()):
            may_pause(method)

    @classmethod
    @abstractmethod
    def restore(cls, state: Any, given: Restoring) -> Self:
        """A loop that will go on from `state`, which it must not change."""

    @abstractmethod
    async def run(self, resumed: Outcome | None = None) -> Any:
        """Run from the start; or with `resumed`, from where the state says that it was."""

    @abstractmethod
    def paused(self) -> PausedBuiltin:
        """The state to store. The loop may run on after a checkpoint, but must not change it."""

    def values(self) -> Sequence[tuple[str, Any]]:
        """If its state `has_values`: the objects to keep, each with what an error calls it."""
        return ()

    @property
    def is_abandoned(self) -> bool | None:
        """Whether another message has put an end to the user's code that runs inside it.

        With None, the frames further out decide.
        """
        return None

    @property
    def is_approving(self) -> bool:
        """Whether the code inside it decides if a tool may run."""
        return False

    @property
    def takes_messages(self) -> bool:
        """Whether the wait just inside it is its own, and gives it a `Heard` for each message."""
        return False

    @property
    def interrupted(self) -> Wait | None:
        """The wait that stays open while the code inside it runs."""
        return None
