"""Where a program can pause, and which of those pauses would be refused, read from its source.

Calls are followed by name, through globals, closures, tables and methods. A call that only the
running program could resolve is not followed, so this can miss a refusal; `simulate` finds more.
"""

import ast
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._program import checkpoint, reply, reply_instruction
from .._public import PACKAGE
from .._resume import (
    GENERATOR,
    OTHER_TASK,
    UNDECORATED,
    FunctionSyntax,
    Refusal,
    Refused,
    Resumable,
    Source,
    Stop,
    children,
    locals_of,
    own_nodes,
    read_lines,
    unwrapped,
)
from .._runner import Root
from .._user_code import is_library

_QUESTIONS = (reply, reply_instruction)
_STARTS_A_TASK = {"gather", "create_task", "ensure_future", "wait_for", "shield", "start_soon"}
_UNSTORABLE = (ast.ClassDef, ast.GeneratorExp)
_NESTED = Refusal(
    "it is in a function that is defined inside a paused one", "Move that function out."
)
_MOST_OBJECTS = 50_000


class Place(NamedTuple):
    """A line of the program."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class ProgramFunction:
    """A function of the program, under the outermost name that it is called by."""

    def __init__(self, outer: Any) -> None:
        self.outer, self.inner = outer, inspect.unwrap(outer)
        self.resumable = Resumable.inside(outer)
        self.node: ast.AsyncFunctionDef | None = None
        self.refusal: Refusal | None = None
        try:
            self.node = Source(self.inner.__code__, "".join(read_lines(self.inner))).node
        except Refused as error:
            self.refusal = error.refusal
        self.names = {step[1:]: value for step, value in children(self.inner) if step[0] != "="}
        code = self.inner.__code__  # Nothing says what class an argument has, but for `self`.
        self.strangers = set(code.co_varnames[: code.co_argcount]) - {"self", "cls"}

    @property
    def syntax(self) -> FunctionSyntax | None:
        """Its syntax, if it can pause."""
        return self.resumable.rewritten.syntax if self.resumable else None

    def place(self, line: int | None = None) -> Place:
        code = self.inner.__code__
        line = line or (self.node.lineno if self.node else code.co_firstlineno)
        return Place(code.co_filename, line, code.co_qualname)

    def calls(self) -> Iterator[ast.Call]:
        return (
            n for n in own_nodes(self.node.body if self.node else []) if isinstance(n, ast.Call)
        )


class Outline:
    """The coroutine functions that a root can reach, and which of them lead to a pause."""

    def __init__(self, root_function: Callable[[], Any]) -> None:
        self._root = root = Root(root_function)
        self.functions = [ProgramFunction(function) for function in _coroutine_functions(root)]
        self._asking = self._leading_to({*_QUESTIONS})
        self._pausing = self._leading_to({*_QUESTIONS, checkpoint})

    def _leading_to(self, targets: set[Any]) -> set[Any]:
        size = 0
        while size < (size := len(targets)):
            for function in self.functions:
                named = [] if function.node else list(function.names.values())
                callees = [
                    x for call in function.calls() for x in self.callees(function, call.func)
                ]
                if any(callee is target for callee in named + callees for target in targets):
                    targets.add(function.outer)
        return targets

    def callees(self, function: ProgramFunction, node: ast.expr) -> list[Any]:
        """What `node` may be, as far as the source of `function` says."""
        match node:
            case ast.Name(name) if name in function.names:
                return [getattr(function.names[name], "__func__", function.names[name])]
            case ast.Subscript(table, _):
                return [v for found in self.callees(function, table) for _, v in children(found)]
            case ast.Attribute(owner, name):
                for found in self.callees(function, owner):
                    member = inspect.getattr_static(found, name, None)
                    return [getattr(member, "__func__", member)]
                if isinstance(owner, ast.Name) and owner.id in function.strangers:
                    return []
                return [
                    f.outer for f in self.functions if f.inner.__qualname__.endswith("." + name)
                ]
        return []

    def _leads(self, function: ProgramFunction, node: ast.AST, targets: set[Any]) -> bool:
        """Whether `node` is, or calls, one of `targets`."""
        callee = node.func if isinstance(node, ast.Call) else node
        found = self.callees(function, callee) if isinstance(callee, ast.expr) else []
        return any(item is target for item in found for target in targets)

    def pauses_in(self, function: ProgramFunction) -> list[Stop]:
        """The awaits of `function` that lead to a pause, or call what the source does not name."""
        return [
            stop
            for stop in (function.resumable.rewritten.stops if function.resumable else ())
            if self._leads(function, stop.node.value, self._pausing)
            or (
                isinstance(call := stop.node.value, ast.Call)
                and isinstance(call.func, ast.Name)
                and not self.callees(function, call.func)
            )
        ]

    def calls_of(self, callee: ProgramFunction) -> Iterator[tuple[ProgramFunction, ast.Call]]:
        for function in self.functions:
            for call in function.calls():
                if self._leads(function, call, {callee.outer}):
                    yield function, call

    def is_on_the_root(self, function: ProgramFunction) -> bool:
        """Whether it is a method of the object that the root is a method of."""
        method = inspect.getattr_static(
            self._root.anchors.get("@self"), function.inner.__name__, None
        )
        return method is function.outer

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
                found.update(self._refusals(function))
            for node in own_nodes(function.node.body if function.node else []):
                inside = ast.walk(node) if isinstance(node, ast.AsyncFunctionDef) else ()
                for wait in inside:
                    if isinstance(wait, ast.Await) and self._leads(
                        function, wait.value, self._pausing
                    ):
                        found.add((function.place(wait.lineno), _NESTED))
        return sorted(found)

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


def _coroutine_functions(root: Root) -> Iterator[Any]:
    """Every `async def` of the user's that the root can reach."""
    todo, seen = [root.function, *root.anchors.values()], dict[int, object]()
    package = root.module[0].partition(".")[0]

    def is_the_programs(module: str | None, file: str | None) -> bool:
        """The program may be installed among the libraries."""
        return not is_library(file) or (module or "").partition(".")[0] == package != PACKAGE

    for value in todo:
        if id(value) in seen or len(seen) > _MOST_OBJECTS:
            continue
        seen[id(value)] = value
        if type(value) is types.FunctionType and type(inspect.unwrap(value)) is types.FunctionType:
            inner = inspect.unwrap(value)
            if id(inner) in seen and inner is not value:
                continue
            seen[id(inner)] = inner
            if Resumable.inside(value) or is_the_programs(
                inner.__module__, inner.__code__.co_filename
            ):
                if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
                    yield value
                todo += [child for _, child in children(unwrapped(inner))]
        elif isinstance(value, types.ModuleType):
            if is_the_programs(value.__name__, getattr(value, "__file__", None)):
                todo += vars(value).values()
        elif not type(value).__module__.startswith("autograms_ctx"):
            todo += [child for _, child in children(value)]
