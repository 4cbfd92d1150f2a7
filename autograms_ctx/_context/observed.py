"""The block of a scope or a tool call, in a turn that has observers."""

from typing import TYPE_CHECKING, Any

from .frames import Frame, InFrame

if TYPE_CHECKING:  # Those who use only the prompt and history functions do not import it.
    from .._observing import Report

_ENDS_OF_GENERATORS = (StopIteration, StopAsyncIteration, GeneratorExit)


class InObservedFrame(InFrame):
    """Also runs the step of `report`. That ends with the block, unless it sets `goes_on`."""

    __slots__ = ("report",)

    def __init__(self, frame: Frame, report: "Report[Any]") -> None:
        self.frame, self.report = frame, report

    def __enter__(self) -> None:
        super().__enter__()
        self.goes_on = False
        self.report.enter()

    def __exit__(self, *exception: Any) -> None:
        self.report.leave()
        if not self.goes_on:
            self.report.end(None if isinstance(exception[1], _ENDS_OF_GENERATORS) else exception[1])
        super().__exit__(*exception)
