"""Where a program can pause, and which of those pauses would be refused, read from its source.

This follows only the calls that `CallGraph` can resolve, so it can miss a refusal. `simulate` runs
the program, and finds more.
"""

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._compiler import GENERATOR, OTHER_TASK, UNDECORATED, Refusal
from .._pausing import Resumable
from .._program import Root, checkpoint
from .._wrappers import decorator_layers
from .call_graph import LIBRARY_FUNCTIONS, CallGraph, Place, ProgramFunction, has_any

_WAITS = [function for function, row in LIBRARY_FUNCTIONS.items() if row.wait]
_QUESTIONS = [function for function, row in LIBRARY_FUNCTIONS.items() if row.asks_user]
_STARTS_A_TASK = {"gather", "create_task", "ensure_future", "wait_for", "shield", "start_soon"}
_NESTED = Refusal(
    "it is in a function that is defined inside a paused one", "Move that function out."
)
_IN_FORM = Refusal(
    "it is in a form's options, check or confirm, which run again for each message",
    "Ask before or after the form, or in its otherwise=.",
)
_TOOL_CHECKPOINT = " A tool here is followed by a checkpoint, unless you give it checkpoint=False."

_Finding = tuple[Place, Refusal]


class Outline:
    """The pauses of the program that starts at `root_function`."""

    def __init__(self, root_function: Callable[[], Any]) -> None:
        self._graph = CallGraph(Root(root_function))
        self._asking = self._graph.leading_to(_QUESTIONS)
        self._pausing = self._graph.leading_to(_WAITS)

    def questions(self) -> dict[Place, str]:
        """Return each await that may lead to a question, with its source text."""
        return {
            function.place_on_stack(node.lineno): ast.unparse(node.value)
            for function in self._graph.functions
            for node in function.nodes()
            if isinstance(node, ast.Await)
            and self._graph.may_run(function, node.value, self._asking)
        }

    def refusals(self) -> list[_Finding]:
        """Return each place at which a pause would be refused, with the cause and the remedy."""
        found: set[_Finding] = set()
        for function in self._graph.functions:
            if function.outer in self._pausing:
                found.update(self._with_note(function, *x) for x in self._refusals_in(function))
            for call in function.calls():
                if has_any(self._graph.run_for_each_message(function, call), self._pausing):
                    found.add((function.place(call.lineno), _IN_FORM))
            for node in function.nodes():
                if isinstance(node, ast.AsyncFunctionDef):
                    pauses = self._pauses_among(function, ast.walk(node))
                    found.update((function.place(pause.lineno), _NESTED) for pause in pauses)
        return sorted(found)

    def _pauses_among(self, function: ProgramFunction, nodes: Iterable[ast.AST]) -> list[ast.Await]:
        awaits = (node for node in nodes if isinstance(node, ast.Await))
        return [x for x in awaits if self._graph.may_run(function, x.value, self._pausing)]

    def _refusals_in(self, function: ProgramFunction) -> Iterator[_Finding]:
        """Yield one refusal if the function cannot pause at all, or else those of its lines."""
        resumable = function.resumable
        if inspect.isasyncgenfunction(function.inner):
            yield function.place(), GENERATOR
        elif (
            not resumable
            or resumable.function is not function.inner
            or _has_undecorated_wrapper(function)
            or self._hides_its_call(function)
        ):
            yield function.place(), UNDECORATED
        elif isinstance(sites := function.refusal or resumable.rewritten.awaits, Refusal):
            yield function.place(), sites
        else:
            for pause in self._pauses_among(function, sites.refused):
                yield function.place(pause.lineno), sites.refused[pause]
            yield from self._pauses_in_tasks(function)
            yield from self._unstorable_locals(function, resumable)

    def _hides_its_call(self, function: ProgramFunction) -> bool:
        """Return whether it is a wrapper that has other code call its function, as retries do."""
        if function.wrapped is None or function.node is None:
            return False
        callees = [x for call in function.calls() for x in self._graph.callees(function, call.func)]
        return function.wrapped in self._pausing and not has_any(callees, [function.wrapped])

    def _pauses_in_tasks(self, function: ProgramFunction) -> Iterator[_Finding]:
        """Yield a refusal for each call such as `gather(ask_name(), ask_city())`."""
        for call in function.calls():
            if ast.unparse(call.func).rpartition(".")[2] in _STARTS_A_TASK:
                parts = (part for argument in call.args for part in _outside_awaits(argument))
                if any(self._graph.may_run(function, part, self._pausing) for part in parts):
                    yield function.place(call.lineno), OTHER_TASK

    def _unstorable_locals(
        self, function: ProgramFunction, resumable: Resumable
    ) -> Iterator[_Finding]:
        """Yield a refusal for each needed local that is only ever a nested class or a generator."""
        nodes = list(function.nodes())
        lines = {pause.lineno for pause in self._pauses_among(function, nodes)}
        unstorable = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
        others = [x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], ast.GeneratorExp()):
                    unstorable.add(name)
                    others.remove(name)
        unstorable.difference_update(others)  # Another assignment may have replaced it by then.
        for point in resumable.rewritten.pause_points:
            for local in point.locals:
                if point.line in lines and local.required and local.name in unstorable:
                    what = f"{local.name} is needed afterwards"
                    cause = f"{what}, and is a nested class or a generator"
                    yield function.place(point.line), Refusal(cause, "Make it after the pause.")

    def _with_note(self, function: ProgramFunction, place: Place, refusal: Refusal) -> _Finding:
        """Explain a refusal whose pause is a tool's checkpoint, as the source shows no pause."""
        for call in function.calls():
            is_here = place in (function.place(), function.place(call.lineno))
            if is_here and has_any(self._graph.run_by_tools(function, call), [checkpoint]):
                return place, Refusal(refusal.cause, refusal.remedy + _TOOL_CHECKPOINT)
        return place, refusal


def _outside_awaits(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its parts, except awaits: those have run before the task starts."""
    if not isinstance(node, ast.Await):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _outside_awaits(child)


def _has_undecorated_wrapper(function: ProgramFunction) -> bool:
    """Return whether another decorator has put a plain `async def` around our own wrapper."""
    for layer in decorator_layers(function.outer):
        if function.resumable is None or layer is function.resumable.wrapper:
            break
        if inspect.iscoroutinefunction(layer):
            return True
    return False
