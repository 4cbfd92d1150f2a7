"""Where a program can pause, and which of those pauses would be refused, read from its source.

Calls are followed by name, through globals, closures, tables, methods and `tools=`. A call that
only the running program could resolve is not followed, so this can miss a refusal; `simulate` finds
more.
"""

import ast
import functools
import inspect
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from .. import _program
from .._code import is_program_code, value_of_name
from .._compiler import (
    GENERATOR,
    OTHER_TASK,
    PAUSING_FUNCTIONS,
    UNDECORATED,
    FunctionSyntax,
    Refusal,
    own_nodes,
    verified_syntax,
)
from .._pausing import Resumable
from .._program import Root, checkpoint
from .._public import is_ours
from .._tools import Tool, tool
from .._values import StoredByName, children
from .._wrappers import (
    decorator_layers,
    resumable_inside,
    resumables_inside,
    without_bindings,
    without_decorators,
    without_our_decorator,
    without_tools_and_bindings,
)

# MERGED _analysis/functions: The functions and tools that a program's root can reach.

_MOST_OBJECTS = 50_000
_UNKNOWN = object()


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
        self.outer, (self.inner, self.wrapped) = outer, _body_of(outer)
        self.resumable: Resumable | None = resumable_inside(outer)
        source = verified_syntax(self.inner)
        self.node = None if isinstance(source, Refusal) else source
        self.refusal = source if isinstance(source, Refusal) else None
        self.mentioned = [value for step, value in children(self.inner) if step[0] != "="]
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

    def place_on_stack(self, line: int) -> Place:
        """The line under the name that `memory.stack` shows: a wrapper has its function's name."""
        place = self.place(line)
        return place._replace(function=self.outer.__qualname__) if self.wrapped else place

    def calls(self) -> Iterator[ast.Call]:
        return (
            n for n in own_nodes(self.node.body if self.node else []) if isinstance(n, ast.Call)
        )


def _body_of(outer: Any) -> tuple[Any, Any]:
    """Return the function whose source a call of `outer` runs, and any that it is a wrapper of.

    Decorators are looked through, except for a wrapper that has `@autograms_function` and is around
    another such function. Both can pause, so each is a function of the program.
    """
    match resumables_inside(outer):
        case [wrapper, inner, *_] if wrapper.function is not inner.wrapper:
            if inspect.iscoroutinefunction(wrapper.function):
                cells = [value for step, value in children(wrapper.function) if step[0] == "^"]
                wrapped = (x for x in cells if resumable_inside(x) is inner)
                return wrapper.function, next(wrapped, inner.wrapper)
    return without_decorators(outer), None


def functions_and_tools(root: Root) -> Iterator[Any]:
    """Every `async def` of the user's that the root can reach, and every `Tool`."""
    todo: list[Any] = [root.function, *root.anchors.values()]
    seen: dict[int, object] = {}
    root_module = root.module[0]
    for value in todo:
        if id(value) in seen or len(seen) > _MOST_OBJECTS:
            continue
        seen[id(value)] = value
        if (
            type(value) is types.FunctionType
            and type(without_decorators(value)) is types.FunctionType
        ):
            inner, wrapped = _body_of(value)
            if id(inner) in seen and inner is not value:
                continue
            seen[id(inner)] = inner
            if resumable_inside(value) or is_program_code(
                inner.__module__, inner.__code__.co_filename, root_module
            ):
                if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
                    yield value
                todo += [wrapped] if wrapped else []
                todo += [child for _, child in children(without_our_decorator(inner))]
                if resumable := resumable_inside(value):
                    todo += resumable.options.values()
        elif issubclass(type(value), Tool):
            todo += [value.function, value.approve]
            yield value
        elif issubclass(type(value), StoredByName):
            todo.append(value.approve)
        elif type(value) is types.MethodType:
            todo += [value.__func__, value.__self__]
        elif type(value) is functools.partial:
            todo += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, types.ModuleType):
            if is_program_code(value.__name__, getattr(value, "__file__", None), root_module):
                todo += vars(value).values()
        elif not is_ours(type(value).__module__):
            todo += [child for _, child in children(value)]


# MERGED _analysis/tools: What the `tools=` of a call can lead to, as far as the source says.

_MOST_STEPS = 12  # Through variables, lists and wrappers.


class Names(Protocol):
    """The function in which an expression stands."""

    @property
    def node(self) -> ast.AsyncFunctionDef | None: ...

    def values(self, node: ast.expr) -> list[Any]:
        """The objects that a name, an attribute or an item may be."""

    def of_method(self, method: object) -> "Names | None":
        """The same for another function of the program."""


def run_by(names: Names, node: ast.expr, steps: int = _MOST_STEPS) -> Iterator[Any]:
    """Each tool's function and `approve`; and `checkpoint`, for each tool that one follows."""
    if not steps:
        return
    parts: list[ast.expr] = []
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.BoolOp(_, items):
            parts = items
        case ast.BinOp(one, _, other) | ast.IfExp(_, one, other):
            parts = [one, other]
        case ast.Starred(inner) | ast.Subscript(inner, ast.Slice()):
            parts = [inner]
        case ast.Lambda(_, ast.Call(callee)):
            parts = [callee]
        case ast.Call(ast.Name("list" | "tuple"), arguments):
            parts = arguments
        case ast.Call(callee, [first, *_]) if _is(names, callee, functools.partial):
            parts = [first]
        case ast.Call(callee, [first, *_], keywords) if _is(names, callee, tool, Tool):
            yield from _made_here(names, first, keywords, steps - 1)
        case ast.Name(name) if assigned := list(_put_into(name, names.node)):
            parts, steps = assigned, steps // 2 + 1  # It may be set from itself, many times.
        case _:
            for value in names.values(node):
                yield from _run_by_object(names, value, steps - 1)
    for part in parts:
        yield from run_by(names, part, steps - 1)


def has_any(found: Iterable[Any], wanted: Collection[Any]) -> bool:
    """By identity, as a user's value may have any `==`."""
    return any(item is one for item in found for one in wanted)


def _is(names: Names, node: ast.expr, *wanted: object) -> bool:
    return has_any(names.values(node), wanted)


def _made_here(
    names: Names, function: ast.expr, keywords: list[ast.keyword], steps: int
) -> Iterator[Any]:
    """`tool(function, ...)`. A `checkpoint=` that is not a literal counts as false."""
    given = {keyword.arg: keyword.value for keyword in keywords if not _is_none(keyword.value)}
    found = list(run_by(names, function, steps))
    if "approve" in given:
        found += [checkpoint, *run_by(names, given["approve"], steps)]
    if "checkpoint" in given:
        found = [item for item in found if item is not checkpoint]
        found += [checkpoint] if getattr(given["checkpoint"], "value", None) is True else []
    yield from found


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _put_into(name: str, function: ast.AsyncFunctionDef | None) -> Iterator[ast.expr]:
    """All that the function assigns or adds to its variable `name`."""
    for node in own_nodes(function.body if function else []):
        match node:
            case (
                ast.Assign([ast.Name(target)], value)
                | ast.AnnAssign(ast.Name(target), _, ast.expr() as value)
                | ast.AugAssign(ast.Name(target), _, value)
                | ast.Call(ast.Attribute(ast.Name(target), "append" | "extend"), [value])
            ) if target == name:
                yield value


def _run_by_object(names: Names, value: Any, steps: int) -> Iterator[Any]:
    parts: list[Any] = []
    if not steps:
        return
    if isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, StoredByName):  # A tool, or a toolset that gives its own an `approve`.
        if getattr(value, "checkpoint", value.approve is not None):
            yield checkpoint
        parts = [
            without_tools_and_bindings(value) if isinstance(value, Tool) else None,
            value.approve,
        ]
    elif (inner := without_bindings(value)) is not value:
        parts = [inner]
    elif inspect.isfunction(value) and value.__name__ == "<lambda>":  # It returns what it calls.
        parts = [child for _, child in children(value) if inspect.iscoroutinefunction(child)]
    elif listing := names.of_method(inspect.getattr_static(value, "tools", None)):
        for node in own_nodes(listing.node.body if listing.node else []):
            if isinstance(node, ast.Return) and node.value:
                yield from run_by(listing, node.value, steps - 1)
    elif value is not None:
        yield value
    for part in parts:
        yield from _run_by_object(names, part, steps - 1)


# MERGED _analysis/outline: Where a program can pause, and which of those pauses would be refused, read from its source.
#
# Calls are followed by name, through globals, closures, tables, methods and `tools=`. A call that
# only the running program could resolve is not followed, so this can miss a refusal; `simulate` finds
# more.

_ROWS = {getattr(_program, name): row for name, row in PAUSING_FUNCTIONS.items()}
_WAITS = [function for function, row in _ROWS.items() if row.wait]
_QUESTIONS = [function for function, row in _ROWS.items() if row.wait == "reply"]
_TAKE_TOOLS = [function for function, row in _ROWS.items() if row.takes_tools]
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
        self._pausing = self._leading_to({*_WAITS})

    def _leading_to(self, targets: set[Any]) -> set[Any]:
        size = 0
        while size < (size := len(targets)):
            for function in self.functions:
                named = [] if function.node else function.mentioned
                callees = [x for call in function.calls() for x in self._run_by(function, call)]
                if has_any([*named, *callees, function.wrapped], targets):
                    targets.add(function.outer)
        return targets

    def callees(self, function: ProgramFunction, node: ast.expr) -> list[Any]:
        """What a call of `node` may run, as far as the source of `function` says."""
        return list(map(without_tools_and_bindings, self.values(function, node)))

    def values(self, function: ProgramFunction, node: ast.expr) -> list[Any]:
        """What `node` may be."""
        match node:
            case ast.Name(name):
                value = value_of_name(function.inner, name, _UNKNOWN)
                return [] if value is _UNKNOWN else [value]
            case ast.Subscript(table, _):
                return [v for found in self.values(function, table) for _, v in children(found)]
            case ast.Attribute(owner, name):
                for found in self.values(function, owner):
                    return [inspect.getattr_static(found, name, None)]
                if isinstance(owner, ast.Name) and owner.id in function.strangers:
                    return []
                methods = [
                    f.outer for f in self.functions if f.outer.__qualname__.endswith("." + name)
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
        return without_tools_and_bindings(method) is function.outer

    def questions(self) -> dict[Place, str]:
        """Each await that leads to a question, with its text."""
        return {
            function.place_on_stack(node.lineno): ast.unparse(node.value)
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
            or self._hides_its_call(function)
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

    def _hides_its_call(self, function: ProgramFunction) -> bool:
        """Whether it is a wrapper that leaves the call to other code, as a retry library's does."""
        if function.wrapped is None or function.node is None:
            return False
        callees = [x for call in function.calls() for x in self.callees(function, call.func)]
        return function.wrapped in self._pausing and not has_any(callees, [function.wrapped])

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
        doomed = set(made).difference(stored)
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
    for layer in decorator_layers(function.outer):
        if function.resumable is None or layer is function.resumable.wrapper:
            break
        if inspect.iscoroutinefunction(layer):
            return True
    return False
