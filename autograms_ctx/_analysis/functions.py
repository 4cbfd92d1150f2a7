"""The functions and tools that a program's root can reach."""

import ast
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._public import PACKAGE, is_ours
from .._resume import (
    FunctionSyntax,
    Refusal,
    Refused,
    Resumable,
    Source,
    StoredByName,
    children,
    own_nodes,
    read_lines,
    unwrapped,
)
from .._runner import Root
from .._tools import Tool
from .._user_code import is_library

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


def functions_and_tools(root: Root) -> Iterator[Any]:
    """Every `async def` of the user's that the root can reach, and every `Tool`."""
    todo: list[Any] = [root.function, *root.anchors.values()]
    seen: dict[int, object] = {}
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
                if resumable := Resumable.inside(value):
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
            if is_the_programs(value.__name__, getattr(value, "__file__", None)):
                todo += vars(value).values()
        elif not is_ours(type(value).__module__):
            todo += [child for _, child in children(value)]
