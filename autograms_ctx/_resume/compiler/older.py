"""What a release that could stop at fewer awaits has stored at each of its own.

That release left the statements around the other awaits as they were written. To reduce them can
make a local seem needed, and can give the exception of an `except` clause another key. So the
function is also reduced as it was then.
"""

import ast
from collections.abc import Collection

from ..positions import CURRENT_RULES, Position, Speller, positions_in
from .liveness import Liveness
from .sites import Sites
from .statements import Statements
from .variables import FIRST_ARGUMENT, parameters


class OlderRelease:
    """One function as a release saw it that stopped only at the awaits in `counted`."""

    def __init__(
        self, function: ast.AsyncFunctionDef, counted: Collection[ast.Await], speller: Speller
    ) -> None:
        self._function = function
        statements = Statements(Sites(function, only=counted), speller)
        self._liveness = Liveness(statements.body(function.body))
        self._numbers = {wait.origin: wait.number for wait in statements.waits}
        self._keys = statements.keys

    def stops_at(self, node: ast.Await) -> bool:
        return node in self._numbers

    def required(self, node: ast.Await) -> set[str]:
        """The keys of the locals that it was sure to store."""
        needed = set(self._liveness.needed[self._numbers[node]])
        if FIRST_ARGUMENT in needed:
            needed.update(parameters(self._function.args)[:1])
        return {self._keys.get(name, name) for name in needed}

    def exception_keys(self, node: ast.Await) -> list[str]:
        """Those of the `except` clauses around the await, the outermost first."""
        return [self._keys[name] for name in self._liveness.held[self._numbers[node]]]

    def labelled_elsewhere(self) -> dict[ast.Await, Position]:
        """The other awaits, to be found by label alone: an edit may have moved one of its there."""
        return {
            node: position._replace(source="", outline="", text="")
            for node, position in positions_in(self._function, CURRENT_RULES).items()
            if position.label and not self.stops_at(node)
        }
