"""What the program's globals and anchors held before this turn ran on them.

Data that was there is shared. Data that the turn itself has put there is still the conversation's
own: otherwise `self.last_order = order` would give it the next user's order after the pause.
"""

import types
from collections.abc import Sequence
from typing import Any

from .functions import cell_contents
from .paths import LAZY_IMPORT, members


class Baseline:
    """The objects that each noted holder had, and a copy of the globals of each noted function."""

    def __init__(self) -> None:
        self._held: dict[int, Sequence[object]] = {}
        self._globals: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}

    def note(self, holder: object) -> None:
        """Call this before the program has run on `holder`: a function, or an anchor."""
        if id(holder) in self._held:
            return
        if type(holder) is not types.FunctionType:
            self._held[id(holder)] = [holder, *(value for _, value in members(holder))]
            return
        if id(namespace := holder.__globals__) not in self._globals:
            self._globals[id(namespace)] = namespace, namespace.copy()
        held = [holder, *(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values()]
        for cell in holder.__closure__ or ():
            held += cell_contents(cell)
        self._held[id(holder)] = held

    def watches(self, namespace: object) -> bool:
        return id(namespace) in self._globals

    def had(self, value: object) -> bool:
        return any(item is value for items in self._held.values() for item in items) or any(
            item is value or (isinstance(item, LAZY_IMPORT) and now.get(name) is value)
            for now, before in self._globals.values()
            for name, item in before.items()
        )
