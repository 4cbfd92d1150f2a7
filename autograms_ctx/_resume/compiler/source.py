"""A function's syntax tree, with proof that it is the code that was imported.

The file may have changed since the import, so its text is compiled again and compared. Nothing is
ever executed: the function is compiled inside empty shells of the classes and functions that
enclosed it, which gives it the same qualified name, name mangling and closure variables.
"""

import __future__

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from .sites import Refusal, Refused

_NO_SOURCE = Refusal(
    "Python has no source code for this function",
    "Put the program in a .py file or a notebook cell.",
)
_CHANGED = Refusal(
    "the source file is not the code that was imported (it was edited, or an import hook "
    "rewrote it)",
    "Restart the process, or exempt this module from the hook.",
)
_SAME = ("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable")
_OPERANDS = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OPERATORS = ("BINARY_OP", "IS_OP", "CONTAINS_OP", "LOAD_SMALL_INT")


def read_lines(function: FunctionType) -> list[str]:
    """The lines of the function's file as they are now, or none."""
    name = function.__code__.co_filename
    linecache.checkcache(name)
    return linecache.getlines(name, function.__globals__)


class Source:
    """The syntax of one coroutine function, and a way to compile another version in its place."""

    def __init__(self, code: CodeType, text: str) -> None:
        if not text:
            raise Refused(_NO_SOURCE)
        try:
            definitions, imports = _parse(text)
            self.node = definitions[code.co_name, code.co_firstlineno]
        except (KeyError, SyntaxError, ValueError):
            raise Refused(_CHANGED) from None
        self._code = code
        *self._outer, _ = code.co_qualname.split(".")
        # `module.f()` compiles differently if `module` is imported in the same unit of source. In a
        # file it is; a notebook compiles each statement alone.
        for self._imports in (imports, []):
            if self._matches(self.compile(self.node)):
                return
        raise Refused(_CHANGED)

    @property
    def class_name(self) -> str:
        """The innermost enclosing class, which mangles private names; "" if there is none."""
        return next((name for name, is_class in reversed(self._shells()) if is_class), "")

    @property
    def is_method(self) -> bool:
        return bool(self._outer) and self._outer[-1] != "<locals>"

    def _shells(self) -> list[tuple[str, bool]]:
        followers = [*self._outer[1:], ""]
        pairs = zip(self._outer, followers, strict=False)
        return [(name, after != "<locals>") for name, after in pairs if name != "<locals>"]

    def compile(self, node: ast.AsyncFunctionDef) -> CodeType:
        code, shells = self._code, self._shells()
        free = ", ".join(code.co_freevars)
        tree: Any = node
        for name, is_class in reversed(shells):
            tree = _shell("class _: 0" if is_class else f"async def _({free}): 0", name, [tree])
        if free and all(is_class for _, is_class in shells):  # Type parameters, or `__class__`.
            hidden = ", ".join(name for name in code.co_freevars if name != tree.name)
            declared = ast.copy_location(ast.Global([tree.name]), node)
            tree = _shell(f"async def _({hidden}): 0", ".shell", [declared, tree])
        unit = compile(
            ast.Module([*self._imports, tree], []),
            code.co_filename,
            "exec",
            flags=code.co_flags & __future__.annotations.compiler_flag,
            dont_inherit=True,
        )
        wanted = code.co_name, code.co_firstlineno
        return next(c for c in _nested(unit) if (c.co_name, c.co_firstlineno) == wanted)

    def _matches(self, compiled: CodeType) -> bool:
        if not any("@pytest_ar" in code.co_names for code in _nested(self._code)):
            return _summary(compiled) == _summary(self._code)
        # pytest has rewritten the asserts, which also moves every jump. Compare the rest.
        asserts = [node for node in ast.walk(self.node) if isinstance(node, ast.Assert)]
        lines = {n for a in asserts for n in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
        return _operands(compiled, lines) == _operands(self._code, lines)


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> tuple[dict[tuple[str, int], ast.AsyncFunctionDef], list[ast.stmt]]:
    """A file's coroutine functions by name and first line, and its module-level imports."""
    tree = ast.parse(text)
    definitions = {
        (node.name, (node.decorator_list[0] if node.decorator_list else node).lineno): node
        for node in ast.walk(tree)
        if isinstance(node, ast.AsyncFunctionDef)
    }
    return definitions, list(_imports(tree))


def _imports(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif not isinstance(
            child, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        ):
            yield from _imports(child)


def _shell(template: str, name: str, body: list[ast.stmt]) -> Any:
    shell: Any = ast.parse(template).body[0]
    shell.name, shell.body = name, body
    return shell


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _constant(value: object) -> object:
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_constant, value))
    if isinstance(value, CodeType):
        return value.co_name
    return type(value), value if isinstance(value, int | str) else repr(value)


def _summary(code: CodeType) -> list[object]:
    return [
        ([getattr(c, name) for name in _SAME], _constant(c.co_consts), list(c.co_positions()))
        for c in _nested(code)
    ]


def _operands(code: CodeType, skipped_lines: set[int]) -> set[object]:
    """Each name, constant and operator that the code uses, by line."""
    found: set[object] = set()
    for instruction in (i for c in _nested(code) for i in dis.get_instructions(c)):
        line = instruction.positions and instruction.positions.lineno
        value = instruction.argval
        if line is None or line in skipped_lines or value is None:
            continue
        if instruction.opcode in _OPERANDS or instruction.opname in _OPERATORS:
            fused = instruction.opcode in dis.haslocal and isinstance(value, tuple)
            values = value if fused else [value]
            found |= {(line, _constant(v)) for v in values if not str(v).startswith("@py")}
    return found
