"""The steps of one turn."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from .._conversation import ToolCall, Usage, counted
from .._errors import ModelError
from .._prompting import Model, ModelRequest, ModelResponse, name_of
from .report import Report
from .steps import CommitStep, ModelStep, Observer, ScopeStep, Step, ToolStep

S = TypeVar("S", bound=Step)


class Watch:
    """Makes the reports of one turn, and sees to it that none outlasts the turn."""

    def __init__(
        self,
        observers: Sequence[Observer],
        conversation_id: str | None,
        failure: Callable[[], BaseException | None],
    ) -> None:
        self._observers = list(observers)
        self._conversation_id = conversation_id
        self._failure = failure
        self._unfinished: dict[Report[Step], bool] = {}  # The oldest first.

    def report(self, step: S) -> Report[S]:
        step.conversation_id = self._conversation_id
        return Report(step, self._observers, self._unfinished, self._failure)

    def close(self, turn: Report[Step]) -> None:
        """End what tasks, threads and generators have left open in `turn`, and begin no more."""
        self._observers.clear()
        for report in reversed(list(self._unfinished)):
            if report is not turn:
                report.end()

    def scope(self, function: Any, conv_scope: str, *, resumed: bool) -> Report[ScopeStep]:
        name = self.name_of(function)
        return self.report(ScopeStep(name=name, conv_scope=conv_scope, resumed=resumed))

    def tool(self, call: ToolCall, *, known: bool, resumed: bool) -> Report[ToolStep]:
        return self.report(ToolStep(name=call.name, call=call, known=known, resumed=resumed))

    def commit(self, *, checkpoint: bool) -> Report[CommitStep]:
        return self.report(CommitStep(name="commit", checkpoint=checkpoint))

    async def generate(
        self, model: Model, request: ModelRequest, on_text: Callable[[str], None] | None
    ) -> ModelResponse:
        """`model.generate`, reported."""
        name = name_of(model)
        step = ModelStep(name=name, model=model, request=request, streamed=on_text is not None)
        with self.report(step):
            try:
                response = await model.generate(request, on_text)
            except ModelError as error:
                _note(step, error.usage)
                raise
            if isinstance(response, ModelResponse):  # The caller refuses anything else.
                step.response = response
                _note(step, response.usage)
        return response

    @staticmethod
    def name_of(function: Any) -> str:
        """Never its `repr`, which for a partial shows the arguments."""
        function = getattr(function, "func", function)
        name = getattr(function, "__qualname__", None)
        name = name if isinstance(name, str) else type(function).__name__
        return name.rpartition("<locals>.")[2]


def _note(step: ModelStep, usage: Usage) -> None:
    with suppress(TypeError, ValueError):  # The caller raises this, as it does with no observer.
        step.usage = counted(usage)
