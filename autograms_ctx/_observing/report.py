"""One step's way through the observers.

A step may end in another task, thread or context than it began in: a generator is passed on, the
turn ends before a task that it started, or the collector closes what an ended loop has left. An
observer that set a context variable could not reset it there. So the observers of a step run in a
context of their own, and what they set in it is copied to wherever the step's code runs.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, Token, copy_context
from typing import Any, Generic, TypeVar

from .._logging import logger
from .._resume import Dropped, Unwind
from .steps import Observer, Step

S = TypeVar("S", bound=Step, covariant=True)

_current_step: ContextVar[Step | None] = ContextVar("autograms_ctx.step", default=None)
_UNSET = object()


class _Thread(threading.local):
    """What an observer's own code does is not reported, or it could be told of that for ever."""

    in_observer = False


_thread = _Thread()


class Report(Generic[S]):
    """Tells `observers` that `step` begins, and once that it ends. Till then it is in `unfinished`.

    `with` it, the step runs from its beginning to its end. `failure()` is what has doomed the turn.
    """

    def __init__(
        self,
        step: S,
        observers: Sequence[Observer],
        unfinished: "dict[Report[Step], bool]",
        failure: Callable[[], BaseException | None],
    ) -> None:
        self.step, self._observers = step, observers
        self._unfinished, self._failure = unfinished, failure
        self._managers: list[tuple[Observer, AbstractContextManager[object]]] = []
        self._values: dict[ContextVar[Any], Any] = {}
        self._tokens: list[Token[Any]] = []
        self._has_begun = False

    def enter(self) -> None:
        """The step's code is about to run here, for the first time or again."""
        if not self._has_begun:
            self._has_begun = True
            if self._observers and not _thread.in_observer:
                self._begin()
        self._tokens = [variable.set(value) for variable, value in self._values.items()]

    def leave(self) -> None:
        """The step's code no longer runs here."""
        tokens, self._tokens = self._tokens, []
        for token in tokens:
            if token.var in self._values:  # A generator goes on with what it has set.
                self._values[token.var] = token.var.get(self._values[token.var])
            with suppress(ValueError):  # This is another context, where it was never set.
                token.var.reset(token)

    def end(self, raised: BaseException | None = None) -> None:
        """It may be called from anywhere. Only the first call counts."""
        if not self._unfinished.pop(self, False):
            return
        step = self.step
        step.seconds = time.perf_counter() - self._started
        if isinstance(raised, Dropped):
            step.paused = True
        elif isinstance(raised, Unwind):
            step.error = self._failure()
        elif raised is not None:
            step.error = raised
        self._context.run(self._tell_end)

    def __enter__(self) -> S:
        self.enter()
        return self.step

    def __exit__(self, cls: object, raised: BaseException | None, traceback: object) -> None:
        self.leave()
        self.end(raised)

    def _begin(self) -> None:
        before, self._context = copy_context(), copy_context()
        self.step.parent = _current_step.get()
        self._context.run(self._tell_beginning)
        after = self._context.items()
        self._values = {var: value for var, value in after if before.get(var, _UNSET) is not value}
        self._started = time.perf_counter()
        self._unfinished[self] = True

    def _tell_beginning(self) -> None:
        _current_step.set(self.step)
        for observer in self._observers:
            with self._guarding(observer):
                if (manager := observer.observe(self.step)) is not None:
                    manager.__enter__()
                    self._managers.append((observer, manager))

    def _tell_end(self) -> None:
        while self._managers:
            observer, manager = self._managers.pop()
            with self._guarding(observer):
                manager.__exit__(None, None, None)

    @contextmanager
    def _guarding(self, observer: Observer) -> Iterator[None]:
        was, _thread.in_observer = _thread.in_observer, True
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # Nothing was awaited, so not even a cancellation is this task's.
            names = type(observer).__name__, type(self.step).__name__
            logger.exception("The observer %s failed on a %s. The turn goes on.", *names)
        finally:
            _thread.in_observer = was
