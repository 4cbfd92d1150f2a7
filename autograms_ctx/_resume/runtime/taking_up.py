"""The last step before a decoded program runs."""

from collections.abc import Sequence

from ..._errors import TurnError
from ..sharing import watch_copies
from ..values import CONTEXT, Decoder
from .function import Reentry
from .reading import read_shared
from .saved import Saved


def take_up(saved: Saved, decoder: Decoder, stack: Sequence[Reentry]) -> None:
    """Call this once the stack and the held values are read, and before the shared values are."""
    names, variables = decoder.names, []
    for number in range(saved.kept) if stack else ():
        if saved.nodes[number][0] == CONTEXT.tag:
            alone = Saved(root_module=saved.root_module, nodes=saved.nodes, shared=(number,))
            variables.append(read_shared(alone, decoder))
    if names.other_deps:
        raise TurnError(
            f"The paused program holds {names.other_deps}, and this turn's deps have another value "
            "there. Send the turn with the conversation's own deps, as Autogram(deps=fn) does. If "
            "they differ from turn to turn, call get_deps() after the pause, or inside the tool."
        )
    if stack:
        stack[0].context = variables
        names.context_variables = {variable for variable, _ in variables}
        names.own = decoder.objects.values()
        watch_copies(saved.nodes, decoder)
