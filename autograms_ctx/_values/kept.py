"""Prepares the values that a pause keeps for storing, and refuses those that would go wrong.

This runs `tracing`, `sharing` and `guards` in order, for one pause.
"""

from collections.abc import Mapping, Sequence
from types import CellType
from typing import Any, Protocol

from .._compiler import Local, Rewritten, Stop
from .._errors import CannotEncode, PauseError
from .codec import ContextValue, Encoder
from .guards import bind_by_name, context_values, escaped_variable, others_variables
from .references import Names
from .sharing import Kept, LostWrite, give_paths, may_be_shared
from .tracing import Tracer, TurnNotes


class Call(Protocol):
    """One function that stands at an await. `_pausing.runtime.Activation` describes the members."""

    function: Any
    stop: Stop
    values: dict[str, Any]
    variables: Mapping[str, Any]
    rebound_cells: dict[str, CellType]

    def keeps(self, local: Local) -> bool: ...

    def refuse(self, cause: str, remedy: str) -> PauseError: ...


class KeptValues:
    """The values of one pause. Making it gives `names` the program's path to each shared object."""

    def __init__(self, stack: Sequence[Call], tools: list[Any], names: Names) -> None:
        """`tools` has the values of the library's own frames on the stack."""
        self._stack = stack
        self._context: list[tuple[ContextValue, bool]] = []  # Each with whether it is needed.
        self._lost_writes: list[LostWrite] = []
        try:
            if stack:
                self._trace(tools, names)
        except RecursionError:
            cause = "its variables are set from each other too many times to be followed"
            raise stack[-1].refuse(cause, "Split it into smaller functions.") from None

    def _trace(self, tools: list[Any], names: Names) -> None:
        stack = self._stack
        notes: TurnNotes = Rewritten.notes_in(stack[0].variables).turn()
        values = [*tools, *(value for call in stack for value in call.values.values())]
        is_plain = not any(map(may_be_shared, values))
        if is_plain and not (others_variables(notes) or any(call.stop.rebound for call in stack)):
            return
        tracer, kept = Tracer(names, notes.functions), list[Kept]()
        for call in stack:
            reader = tracer.readers[call.function]
            reader.add_variables(call.variables)
            kept += [
                Kept(call.values[x.name], reader, x) for x in call.stop.locals if call.keeps(x)
            ]
        for call in stack:
            reader = tracer.readers[call.function]
            if call.stop.rebound and (name := escaped_variable(reader, call.rebound_cells)):
                raise call.refuse(
                    f"a nested function that is kept elsewhere shares the variable {name!r}",
                    "Pass it the value as an argument, or keep the value in user_globals.",
                )
        codes = [call.function.function.__code__ for call in stack]
        bind_by_name(tools, {id(x.value) for x in kept}, names, codes)
        self._context = list(context_values(notes, tracer))
        kept += map(Kept, [*tools, *(variable.value for variable, _ in self._context)])
        self._lost_writes = give_paths(tracer, kept)
        tracer.close()

    def add_context_variables(self, encoder: Encoder) -> None:
        """Store the ContextVars that the program has set. One that it does not name may be lost."""
        for variable, is_needed in self._context:
            try:
                encoder.add(variable)
            except CannotEncode as error:
                if is_needed:
                    cause = f"the ContextVar {variable.variable.name!r} is set to {error}"
                    remedy = "Reset it before the pause, and set it again afterwards."
                    raise self._stack[-1].refuse(
                        f"{cause}, which cannot be stored", remedy
                    ) from None

    def refuse_lost_writes(self, encoder: Encoder) -> None:
        """Refuse a half-done statement that would change a copy which nothing else holds.

        Call this once `encoder` has everything.
        """
        stack = self._stack
        for kept, value, refusal in self._lost_writes:
            in_locals = sum(item is value for each in stack for item in each.values.values())
            if encoder.uses(value) + in_locals < 2:
                call = next(x for x in stack if any(kept.local is y for y in x.stop.locals))
                raise call.refuse(*refusal)
