"""Where a program can pause, and which of those pauses would be refused, read from its source.

Calls are followed by name, through globals, closures, tables, methods and `tools=`. A call that
only the running program could resolve is not followed, so this can miss a refusal; `simulate` finds
more.
"""

import ast
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from .._program import (
    checkpoint,
    reply,
    reply_instruction,
    say_instruction,
    thought,
    wait_for_event,
    wait_until,
)
from .._resume import (
    GENERATOR,
    OTHER_TASK,
    UNDECORATED,
    Refusal,
    Resumable,
    children,
    locals_of,
    own_nodes,
)
from .._runner import Root
from .._tools import Tool
from .functions import Place, ProgramFunction, functions_and_tools
from .tools import function_in, has_any, run_by

_QUESTIONS = (reply, reply_instruction)
_TAKE_TOOLS = (say_instruction, reply_instruction, thought)
_STARTS_A_TASK = {"gather", "create_task", "ensure_future", "wait_for", "shield", "start_soon"}
_UNSTORABLE = (ast.ClassDef, ast.GeneratorExp)
_NESTED = Refusal(
    "it is in a function that is defined inside a paused one", "Move that function out."
)
_NO_CHECKPOINT = " A tool here is followed by a checkpoint, unless you give it checkpoint=False."


class Outline:
    """The coroutine functions that a root can reach, and which of them lead to a pause."""

    def __init__(self, root_function: Callable[[], Any]) -> None:
        self._root = root = Root(root_function)
        found = list(functions_and_tools(root))
        self.functions = [ProgramFunction(x) for x in found if not isinstance(x, Tool)]
        self._tools = [x for x in found if isinstance(x, Tool)]
        self._run_by_tools = functools.cache(self._find_run_by_tools)
        self._asking = self._leading_to({*_QUESTIONS})
        self._pausing = self._leading_to({*_QUESTIONS, wait_for_event, wait_until, checkpoint})

    def _leading_to(self, targets: set[Any]) -> set[Any]:
        size = 0
        while size < (size := len(targets)):
            for function in self.functions:
                named = [] if function.node else list(function.names.values())
                callees = [x for call in function.calls() for x in self._run_by(function, call)]
                if has_any(named + callees, targets):
                    targets.add(function.outer)
        return targets

    def callees(self, function: ProgramFunction, node: ast.expr) -> list[Any]:
        """What a call of `node` may run, as far as the source of `function` says."""
        return list(map(function_in, self.values(function, node)))

    def values(self, function: ProgramFunction, node: ast.expr) -> list[Any]:
        """What `node` may be."""
        match node:
            case ast.Name(name) if name in function.names:
                return [function.names[name]]
            case ast.Subscript(table, _):
                return [v for found in self.values(function, table) for _, v in children(found)]
            case ast.Attribute(owner, name):
                for found in self.values(function, owner):
                    return [inspect.getattr_static(found, name, None)]
                if isinstance(owner, ast.Name) and owner.id in function.strangers:
                    return []
                methods = [
                    f.outer for f in self.functions if f.inner.__qualname__.endswith("." + name)
                ]
                tools = [
                    x for x in self._tools if getattr(x, "__qualname__", "").endswith("." + name)
                ]
                return methods + [x for x in tools if not inspect.ismethod(x.function)]
        return []

    def own_attribute(self, function: ProgramFunction, name: str) -> list[Any]:
        """`self.name`, where `self` is the object that the root is a method of."""
        if not self.is_on_the_root(function):
            return []
        found = inspect.getattr_static(self._root.anchors.get("@self"), name, None)
        return [] if found is None else [found]

    def _find_run_by_tools(self, function: ProgramFunction, call: ast.Call) -> list[Any]:
        given = [keyword.value for keyword in call.keywords if keyword.arg == "tools"]
        if not given or not has_any(self.callees(function, call.func), _TAKE_TOOLS):
            return []
        return list(run_by(_Names(self, function), given[0]))

    def _run_by(self, function: ProgramFunction, call: ast.Call) -> list[Any]:
        return self.callees(function, call.func) + self._run_by_tools(function, call)

    def _leads(self, function: ProgramFunction, node: ast.AST, targets: set[Any]) -> bool:
        """Whether `node` is, or calls, one of `targets`."""
        if isinstance(node, ast.Call):
            return has_any(self._run_by(function, node), targets)
        return isinstance(node, ast.expr) and has_any(self.callees(function, node), targets)

    def is_on_the_root(self, function: ProgramFunction) -> bool:
        """Whether it is a method of the object that the root is a method of."""
        method = inspect.getattr_static(
            self._root.anchors.get("@self"), function.inner.__name__, None
        )
        return function_in(method) is function.outer

    def questions(self) -> dict[Place, str]:
        """Each await that leads to a question, with its text."""
        return {
            function.place(node.lineno): ast.unparse(node.value)
            for function in self.functions
            for node in own_nodes(function.node.body if function.node else [])
            if isinstance(node, ast.Await) and self._leads(function, node.value, self._asking)
        }

    def refusals(self) -> list[tuple[Place, Refusal]]:
        found: set[tuple[Place, Refusal]] = set()
        for function in self.functions:
            if function.outer in self._pausing:
                found.update(self._advised(function, *x) for x in self._refusals(function))
            for node in own_nodes(function.node.body if function.node else []):
                inside = ast.walk(node) if isinstance(node, ast.AsyncFunctionDef) else ()
                for wait in inside:
                    if isinstance(wait, ast.Await) and self._leads(
                        function, wait.value, self._pausing
                    ):
                        found.add((function.place(wait.lineno), _NESTED))
        return sorted(found)

    def _advised(
        self, function: ProgramFunction, place: Place, refusal: Refusal
    ) -> tuple[Place, Refusal]:
        """The line does not show a checkpoint that a tool implies, so say that it is there."""
        for call in function.calls():
            is_here = place in (function.place(), function.place(call.lineno))
            if is_here and has_any(self._run_by_tools(function, call), [checkpoint]):
                return place, Refusal(refusal.cause, refusal.remedy + _NO_CHECKPOINT)
        return place, refusal

    def _refusals(self, function: ProgramFunction) -> Iterator[tuple[Place, Refusal]]:
        resumable, node = function.resumable, function.node
        if inspect.isasyncgenfunction(function.inner):
            yield function.place(), GENERATOR
        elif (
            not resumable
            or resumable.function is not function.inner
            or _has_async_wrapper(function)
        ):
            yield function.place(), UNDECORATED
        elif isinstance(whole := function.refusal or resumable.rewritten.sites, Refusal):
            yield function.place(), whole
        elif node:
            for waiting, refusal in whole.refused.items():
                if isinstance(waiting, ast.Await) and self._leads(
                    function, waiting.value, self._pausing
                ):
                    yield function.place(waiting.lineno), refusal
            for call in function.calls():
                if ast.unparse(call.func).rpartition(".")[2] in _STARTS_A_TASK:
                    parts = (part for argument in call.args for part in _unawaited(argument))
                    if any(self._leads(function, part, self._pausing) for part in parts):
                        yield function.place(call.lineno), OTHER_TASK
            yield from self._unstorable_locals(function, node, resumable)

    def _unstorable_locals(
        self, function: ProgramFunction, node: ast.AsyncFunctionDef, resumable: Resumable
    ) -> Iterator[tuple[Place, Refusal]]:
        """Locals needed after a pause that are only ever nested classes or generators."""
        nodes = list(own_nodes(node.body))
        pauses = {
            n.lineno
            for n in nodes
            if isinstance(n, ast.Await) and self._leads(function, n.value, self._pausing)
        }
        made = [getattr(n, "name", "") for n in nodes if isinstance(n, _UNSTORABLE)]
        stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        for assignment in nodes:
            match assignment:
                case ast.Assign([ast.Name(name)], value) if isinstance(value, _UNSTORABLE):
                    made.append(name)
                    stored.remove(name)
        doomed = set(made).difference(stored) & locals_of(node)
        for stop in resumable.rewritten.stops:
            for local in stop.locals:
                if stop.line in pauses and local.required and local.name in doomed:
                    cause = (
                        f"{local.name} is needed afterwards, and is a nested class or a generator"
                    )
                    yield function.place(stop.line), Refusal(cause, "Make it after the pause.")


class _Names:
    """One function of an outline, as `tools` needs it."""

    def __init__(self, outline: Outline, function: ProgramFunction) -> None:
        self._outline, self._function, self.node = outline, function, function.node

    def values(self, node: ast.expr) -> list[Any]:
        match node:
            case ast.Attribute(ast.Name("self"), name):
                if found := self._outline.own_attribute(self._function, name):
                    return found
        return self._outline.values(self._function, node)

    def of_method(self, method: object) -> "_Names | None":
        found = (function for function in self._outline.functions if function.outer is method)
        return next((_Names(self._outline, function) for function in found), None)


def _unawaited(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, ast.Await):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _unawaited(child)


def _has_async_wrapper(function: ProgramFunction) -> bool:
    outer = function.outer
    while function.resumable and outer is not function.resumable.wrapper:
        if inspect.iscoroutinefunction(outer):
            return True
        outer = outer.__wrapped__
    return False
