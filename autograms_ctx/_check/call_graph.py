"""Which of a program's functions each call may run, as far as source and live objects show.

None of the program is run. Calls are followed by name, through globals, closures, tables, methods
and `tools=`. A call that only the running program could resolve is not followed.
"""

import ast
import functools
import inspect
import types
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from .. import _forms, _program
from .._code import is_program_code, own_nodes, value_of_name
from .._compiler import PAUSING_FUNCTIONS, Refusal, verified_syntax
from .._pausing import Resumable
from .._program import Root, checkpoint
from .._public import is_ours
from .._tools import Tool, tool
from .._values import StoredByName, children
from .._wrappers import (
    resumable_inside,
    resumables_inside,
    without_bindings,
    without_decorators,
    without_our_decorator,
    without_tools_and_bindings,
)

# Each of the library's functions that can pause, such as `reply`, with its row of that table.
LIBRARY_FUNCTIONS = {
    getattr(_forms if row.wait == "form" else _program, name): row
    for name, row in PAUSING_FUNCTIONS.items()
}

_TAKE_TOOLS = [function for function, row in LIBRARY_FUNCTIONS.items() if row.takes_tools]
_MOST_OBJECTS = 50_000  # That are searched for functions.
_MOST_STEPS = 12  # From a `tools=` through variables, lists and wrappers to a tool.
_UNKNOWN = object()


class Place(NamedTuple):
    """A line of the program."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class ProgramFunction:
    """One `async def` of the program."""

    def __init__(self, outer: Any) -> None:
        self.outer = outer  # What callers call: the function with all its decorators.
        # The function whose source then runs. If that is a decorator's wrapper that can itself
        # pause, `wrapped` is the function that it is around.
        self.inner, self.wrapped = _body_of(outer)
        self.resumable: Resumable | None = resumable_inside(outer)
        source = verified_syntax(self.inner)
        self.node = None if isinstance(source, Refusal) else source
        self.refusal = source if isinstance(source, Refusal) else None  # Why there is no `node`.

    def nodes(self) -> Iterator[ast.AST]:
        """Return the nodes of its body, without the bodies of nested functions."""
        return iter(own_nodes(self.node.body if self.node else []))

    def calls(self) -> Iterator[ast.Call]:
        return (node for node in self.nodes() if isinstance(node, ast.Call))

    def mentioned(self) -> list[Any]:
        """Return the globals and closure variables that its code names. This needs no source."""
        return [value for step, value in children(self.inner) if step[0] != "="]  # Not defaults.

    def has_parameter(self, name: str) -> bool:
        code = self.inner.__code__
        return name in code.co_varnames[: code.co_argcount]

    def place(self, line: int | None = None) -> Place:
        """Return that line of the function; by default, that of its `def`."""
        code = self.inner.__code__
        line = line or (self.node.lineno if self.node else code.co_firstlineno)
        return Place(code.co_filename, line, code.co_qualname)

    def place_on_stack(self, line: int) -> Place:
        """Return the line as `memory.stack` shows it, where a wrapper has its function's name."""
        place = self.place(line)
        return place._replace(function=self.outer.__qualname__) if self.wrapped else place


class CallGraph:
    """The functions that a root can reach, and what each of their calls may run."""

    def __init__(self, root: Root) -> None:
        found = list(_functions_and_tools(root))
        self.functions = [ProgramFunction(x) for x in found if not isinstance(x, Tool)]
        self._tools = [x for x in found if isinstance(x, Tool)]
        self._root_self = root.anchors.get("@self")  # The object that the root is a method of.
        self._run_by_tools: dict[tuple[ProgramFunction, ast.Call], list[Any]] = {}

    def leading_to(self, targets: Iterable[Any]) -> set[Any]:
        """Return `targets`, and each function that may call one of them, however indirectly."""
        found, size = set(targets), 0
        while size < (size := len(found)):
            for function in self.functions:
                # Without its source, assume that a function calls all that it names.
                named = [] if function.node else function.mentioned()
                run = [x for call in function.calls() for x in self._run_by(function, call)]
                if has_any([*named, *run, function.wrapped], found):
                    found.add(function.outer)
        return found

    def may_run(self, function: ProgramFunction, node: ast.AST, targets: Collection[Any]) -> bool:
        """Return whether `node` names one of `targets`, or is a call that may run one."""
        if isinstance(node, ast.Call):
            return has_any(self._run_by(function, node), targets)
        return isinstance(node, ast.expr) and has_any(self.callees(function, node), targets)

    def callees(self, function: ProgramFunction, node: ast.expr) -> list[Any]:
        """Return the functions that a call of the expression `node`, in `function`, may call."""
        return list(map(without_tools_and_bindings, self._values(function, node)))

    def run_by_tools(self, function: ProgramFunction, call: ast.Call) -> list[Any]:
        """Return what the `tools=` of `call` may run, if it calls a library function that has one.

        That is each tool's function and `approve`, and `checkpoint` if a tool demands one.
        """
        given = [keyword.value for keyword in call.keywords if keyword.arg == "tools"]
        if not given or not has_any(self.callees(function, call.func), _TAKE_TOOLS):
            return []
        if (key := (function, call)) not in self._run_by_tools:
            self._run_by_tools[key] = list(self._tools_in(function, given[0], _MOST_STEPS))
        return self._run_by_tools[key]

    def run_for_each_message(self, function: ProgramFunction, call: ast.Call) -> list[Any]:
        """Return what the `options`, `check` and `confirm` of `call` may run, if it is a `fill`."""
        if not has_any(self.callees(function, call.func), [_forms.fill]):
            return []
        given = [x.value for x in call.keywords if x.arg in ("options", "check", "confirm")]
        return [x for node in given for x in self._run_through(function, node)]

    def _run_through(self, function: ProgramFunction, node: ast.expr) -> Iterator[Any]:
        """Follow a function, or a dict of them. The options themselves are never called."""
        parts: list[ast.expr] = []
        match node:
            case ast.Dict(_, items):
                parts = [item for item in items if not isinstance(item, ast.Dict)]
            case ast.IfExp(_, one, other):
                parts = [one, other]
            case ast.Lambda(_, body):
                parts = [x.func for x in own_nodes([body]) if isinstance(x, ast.Call)]
            case ast.Call(callee, [first, *_]) if self._is(function, callee, functools.partial):
                parts = [first]
            case _:
                yield from self.callees(function, node)
        for part in parts:
            yield from self._run_through(function, part)

    def _run_by(self, function: ProgramFunction, call: ast.Call) -> list[Any]:
        return self.callees(function, call.func) + self.run_by_tools(function, call)

    def _values(self, function: ProgramFunction, node: ast.expr) -> list[Any]:
        """Return the objects that a name, an attribute or an item of a table may be."""
        match node:
            case ast.Name(name):
                value = value_of_name(function.inner, name, _UNKNOWN)
                return [] if value is _UNKNOWN else [value]
            case ast.Subscript(table, _):
                return [v for found in self._values(function, table) for _, v in children(found)]
            case ast.Attribute(owner, name):
                if owners := self._values(function, owner):
                    return [inspect.getattr_static(owners[0], name, None)]
                # Nothing says what class an argument has, except for `self` and `cls`.
                variable = owner.id if isinstance(owner, ast.Name) else ""
                if variable not in ("self", "cls") and function.has_parameter(variable):
                    return []
                return self._methods_called(name)
        return []

    def _methods_called(self, name: str) -> list[Any]:
        """Return each method of that name in any class of the program, including `@tool` ones."""
        suffix = "." + name
        methods = [x.outer for x in self.functions if x.outer.__qualname__.endswith(suffix)]
        tools = [x for x in self._tools if getattr(x, "__qualname__", "").endswith(suffix)]
        return methods + [x for x in tools if not inspect.ismethod(x.function)]

    # Following `tools=`. Each method gives what `run_by_tools` returns, for up to `steps` steps.

    def _tools_in(self, function: ProgramFunction, node: ast.expr, steps: int) -> Iterator[Any]:
        """Follow an expression that gives a tool, or a list of them."""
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
            case ast.Call(callee, [first, *_]) if self._is(function, callee, functools.partial):
                parts = [first]
            case ast.Call(callee, [first, *_], keywords) if self._is(function, callee, tool, Tool):
                yield from self._tool_call(function, first, keywords, steps - 1)
            case ast.Name(name) if assigned := list(_added_to(name, function)):
                # Halve the steps, or many lines like `tools = tools + [x]` would take very long.
                parts, steps = assigned, steps // 2 + 1
            case _:
                for value in self._tool_values(function, node):
                    yield from self._tools_in_object(value, steps - 1)
        for part in parts:
            yield from self._tools_in(function, part, steps - 1)

    def _tool_call(
        self, function: ProgramFunction, first: ast.expr, keywords: list[ast.keyword], steps: int
    ) -> list[Any]:
        """Follow `tool(first, **keywords)`. A `checkpoint=` that is no literal counts as false."""
        given = {keyword.arg: keyword.value for keyword in keywords if not _is_none(keyword.value)}
        found = list(self._tools_in(function, first, steps))
        if "approve" in given:
            found += [checkpoint, *self._tools_in(function, given["approve"], steps)]
        if "checkpoint" in given:
            found = [item for item in found if item is not checkpoint]
            found += [checkpoint] if getattr(given["checkpoint"], "value", None) is True else []
        return found

    def _tools_in_object(self, value: Any, steps: int) -> Iterator[Any]:
        """Follow a live object: a function, a tool, a toolset, or a list of those."""
        if not steps:
            return
        parts: list[Any] = []
        if isinstance(value, list | tuple):
            parts = list(value)
        elif isinstance(value, StoredByName):  # A tool; or a toolset, with its tools' `approve`.
            if getattr(value, "checkpoint", value.approve is not None):
                yield checkpoint
            body = without_tools_and_bindings(value) if isinstance(value, Tool) else None
            parts = [body, value.approve]
        elif (inner := without_bindings(value)) is not value:
            parts = [inner]
        elif inspect.isfunction(value) and value.__name__ == "<lambda>":  # Assume `lambda: f(x)`.
            parts = [child for _, child in children(value) if inspect.iscoroutinefunction(child)]
        elif method := self._function_for(inspect.getattr_static(value, "tools", None)):
            for node in method.nodes():  # A user's toolset: follow what its `tools()` returns.
                if isinstance(node, ast.Return) and node.value:
                    yield from self._tools_in(method, node.value, steps - 1)
        elif value is not None:
            yield value
        for part in parts:
            yield from self._tools_in_object(part, steps - 1)

    def _tool_values(self, function: ProgramFunction, node: ast.expr) -> list[Any]:
        """Like `_values`, but also read `self.name` in a method of the root's own object."""
        match node:
            case ast.Attribute(ast.Name("self"), name):
                method = inspect.getattr_static(self._root_self, function.inner.__name__, None)
                value = inspect.getattr_static(self._root_self, name, None)
                if without_tools_and_bindings(method) is function.outer and value is not None:
                    return [value]
        return self._values(function, node)

    def _is(self, function: ProgramFunction, node: ast.expr, *wanted: object) -> bool:
        return has_any(self._tool_values(function, node), wanted)

    def _function_for(self, outer: object) -> ProgramFunction | None:
        return next((function for function in self.functions if function.outer is outer), None)


def has_any(found: Iterable[Any], wanted: Collection[Any]) -> bool:
    """Return whether the two have an item in common. A user's `__eq__` is never called."""
    return any(item is one for item in found for one in wanted)


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _added_to(name: str, function: ProgramFunction) -> Iterator[ast.expr]:
    """Yield each expression that `function` assigns, adds or appends to its variable `name`."""
    for node in function.nodes():
        match node:
            case (
                ast.Assign([ast.Name(target)], value)
                | ast.AnnAssign(ast.Name(target), _, ast.expr() as value)
                | ast.AugAssign(ast.Name(target), _, value)
                | ast.Call(ast.Attribute(ast.Name(target), "append" | "extend"), [value])
            ) if target == name:
                yield value


# Finding the program's functions.


def _functions_and_tools(root: Root) -> Iterator[Any]:
    """Yield each `async def` of the user's that the root can reach, and each `Tool`."""
    todo: list[Any] = [root.function, *root.anchors.values()]
    seen: dict[int, object] = {}  # It keeps the objects alive, so that no id is used again.
    root_module = root.module[0]
    for value in todo:
        if id(value) in seen or len(seen) > _MOST_OBJECTS:
            continue
        seen[id(value)] = value
        is_function = type(value) is types.FunctionType
        if is_function and type(without_decorators(value)) is types.FunctionType:
            inner, wrapped = _body_of(value)
            if id(inner) in seen and inner is not value:
                continue
            seen[id(inner)] = inner
            resumable, file = resumable_inside(value), inner.__code__.co_filename
            if resumable or is_program_code(inner.__module__, file, root_module):
                if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
                    yield value
                todo += [wrapped] if wrapped else []
                todo += [child for _, child in children(without_our_decorator(inner))]
                todo += resumable.options.values() if resumable else []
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


def _body_of(outer: Any) -> tuple[Any, Any]:
    """Return the function whose source a call of `outer` runs, and any that it is a wrapper of.

    Decorators are looked through, except for a wrapper that has `@autograms_function` and is around
    another such function. Both can pause, so each is a function of the program.
    """
    match resumables_inside(outer):
        case [wrapper, inner, *_] if wrapper.function is not inner.wrapper:
            if inspect.iscoroutinefunction(wrapper.function):
                closure = [value for step, value in children(wrapper.function) if step[0] == "^"]
                wrapped = (x for x in closure if resumable_inside(x) is inner)
                return wrapper.function, next(wrapped, inner.wrapper)
    return without_decorators(outer), None
