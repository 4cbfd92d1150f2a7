"""The history that one scope is shown: selected, grouped, fitted and rendered."""

from dataclasses import dataclass
from typing import Any

from .._conversation import Log, Thought, log_lock
from .fitting import Budget, fit, halve
from .rendering import Rendered, TurnHistory, as_turn_history
from .selection import MaxTurns, select
from .units import Unit, group


@dataclass(slots=True)
class _Past:
    """The first `length` entries of a log, as they are rendered for those who see `tracks`."""

    tracks: tuple[int, ...]
    length: int
    rendered: Rendered


@dataclass(slots=True, kw_only=True)
class Window:
    """What the scope that sees `tracks` is shown of `log`. It can be made smaller, never larger."""

    log: Log
    tracks: tuple[int, ...]
    max_turns: MaxTurns
    prompt: str
    instruction: str
    budget: Budget | None = None
    _kept: list[Unit] | None = None  # Newest first, once they are chosen.

    def turn_history(self, *, thoughts: bool) -> TurnHistory:
        units = [u for u in self._fitted() if thoughts or not isinstance(u.entry, Thought)]
        return as_turn_history(reversed(units), self.prompt, self.instruction)

    def messages(self) -> list[Any]:
        """Fresh messages for a request."""
        is_whole = self.max_turns is None and self.budget is None and self._kept is None
        rendered = self._whole() if is_whole else Rendered().plus(reversed(self._fitted()))
        return rendered.for_request(self.prompt, self.instruction)

    def shrink(self, halvings: int = 1) -> bool:
        """Leave out the older half, that many times. False if nothing more can go."""
        before = self._fitted()
        for _ in range(halvings):
            self._kept = halve(self._fitted())
        return len(self._fitted()) < len(before)

    def _fitted(self) -> list[Unit]:
        if self._kept is None:
            units = group(select(self.log, self.tracks, self.max_turns))
            budget, prompt = self.budget, self.prompt
            self._kept = fit(units, budget, prompt, self.instruction) if budget else list(units)
        return self._kept

    def _whole(self) -> Rendered:
        """All the history, of which only what is new since the last request is rendered now."""
        past = self.log.rendered
        if not (isinstance(past, _Past) and past.tracks == self.tracks):
            past = _Past(self.tracks, 0, Rendered())
        with log_lock:
            length, new = len(self.log), list(self.log.visible(self.tracks, since=past.length))
        rendered = past.rendered.plus(group(reversed(new)))
        self.log.rendered = _Past(self.tracks, length, rendered)
        return rendered
