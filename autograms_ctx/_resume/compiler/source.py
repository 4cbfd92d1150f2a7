"""A function's syntax tree, with proof that it is the code that was imported.

The file may have changed since the import, so its text is compiled again and compared. Nothing is
ever executed: the function is compiled inside empty shells of the classes and functions that
enclosed it, which gives it the same qualified name, name mangling and closure variables.
"""

import __future__

import ast
import functools
import linecache
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from ..._user_code import nested_code
from .bytecode import instructions, is_cached_from, operands, positions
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
_PATCH_CLASS = "__autoreload_class__"  # IPython compiles an edited method in a class of this name.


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
        except (SyntaxError, ValueError):
            raise Refused(_CHANGED) from None
        self._code = code
        *self._outer, _ = code.co_qualname.split(".")
        in_place = definitions.get((code.co_name, code.co_firstlineno))
        namesakes = [node for (name, _), node in definitions.items() if name == code.co_name]
        # `module.f()` compiles differently if `module` is imported in the same unit of source. In a
        # file it is; a notebook compiles each statement alone.
        for self._imports in (imports, []):
            if in_place and self._matches(in_place, text):
                self.node = in_place
                return
        for self.node in namesakes:
            if self._matches_patch(self.node):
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
        wanted = code.co_name, _first_line(node)
        return next(c for c in nested_code(unit) if (c.co_name, c.co_firstlineno) == wanted)

    def _matches(self, node: ast.AsyncFunctionDef, text: str) -> bool:
        code, compiled = self._code, self.compile(node)
        if any("@pytest_ar" in part.co_names for part in nested_code(code)):
            # pytest has rewritten the asserts, which also moves every jump. Compare the rest.
            asserts = [part for part in ast.walk(node) if isinstance(part, ast.Assert)]
            lines = {n for a in asserts for n in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
            return operands(compiled, lines) == operands(code, lines)
        if instructions(compiled) == instructions(code) and positions(compiled) == positions(code):
            return True
        # Patch versions of Python share their .pyc files, but do not compile quite alike.
        return operands(compiled, set()) == operands(code, set()) and is_cached_from(code, text)

    def _matches_patch(self, node: ast.AsyncFunctionDef) -> bool:
        """IPython's autoreload compiles an edited function alone, from its unparsed syntax."""
        text = ast.unparse(node)
        if self._outer[:1] == [_PATCH_CLASS]:  # Indented, and so is its docstring.
            alone: Any = ast.parse("if 1:\n" + textwrap.indent(text, "    ")).body[0]
        else:
            alone = ast.parse(text)
        try:
            return instructions(self.compile(alone.body[0])) == instructions(self._code)
        except SyntaxError:  # It belongs in another scope.
            return False


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> tuple[dict[tuple[str, int], ast.AsyncFunctionDef], list[ast.stmt]]:
    """A file's coroutine functions by name and first line, and its module-level imports."""
    tree = ast.parse(text)
    definitions = {
        (node.name, _first_line(node)): node
        for node in ast.walk(tree)
        if isinstance(node, ast.AsyncFunctionDef)
    }
    return definitions, list(_imports(tree))


def _first_line(node: ast.AsyncFunctionDef) -> int:
    return (node.decorator_list[0] if node.decorator_list else node).lineno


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
