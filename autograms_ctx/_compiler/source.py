"""Finds a function's syntax tree, and proves that it is the code that was imported.

The file may have been edited since the import. Rewriting the edited text would silently run code
that the process never loaded. So the text is compiled again, and compared with the function's code.

Nothing is executed for this. The function is compiled inside empty *shells* of the classes and
functions that enclosed it, which gives it the same qualified name, name mangling and closure
variables. The rewritten function is later compiled in the same shells.
"""

import __future__

import ast
import dis
import functools
import importlib.util
import linecache
import marshal
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from .._code import first_line, nested_code
from .refusals import Refusal, Refused

_NO_SOURCE = Refusal(
    "Python has no source code for this function",
    "Put the program in a .py file or a notebook cell.",
)
_CHANGED = Refusal(
    "the source file is not the code that was imported (it was edited, or an import hook "
    "rewrote it)",
    "Restart the process, or exempt this module from the hook.",
)
# IPython's autoreload compiles an edited method inside a class of this name.
_AUTORELOAD_CLASS = "__autoreload_class__"


def read_lines(function: FunctionType) -> list[str]:
    """Return the lines of the function's file as they are now, or [] if it has no file."""
    name = function.__code__.co_filename
    linecache.checkcache(name)
    return linecache.getlines(name, function.__globals__)


def verified_syntax(function: FunctionType) -> ast.AsyncFunctionDef | Refusal:
    """Return the syntax of an `async def`, or why its file cannot be trusted to have it."""
    try:
        return Source(function.__code__, "".join(read_lines(function))).node
    except Refused as error:
        return error.refusal


class Source:
    """The verified syntax of one coroutine function, and a way to compile a variant of it."""

    def __init__(self, code: CodeType, text: str) -> None:
        """Find `code` in `text`, the text of its file. Raise `Refused` if it is not there."""
        if not text:
            raise Refused(_NO_SOURCE)
        try:
            definitions, imports = _parse(text)
        except (SyntaxError, ValueError):
            raise Refused(_CHANGED) from None
        self.code = code
        *self._outer, _ = code.co_qualname.split(".")  # As in ["make", "<locals>", "Shop"].
        in_place = definitions.get((code.co_name, code.co_firstlineno))
        namesakes = [node for (name, _), node in definitions.items() if name == code.co_name]
        # `module.f()` compiles differently if `module` is imported in the same unit of source. In a
        # file it is, but a notebook compiles each statement alone. So try both ways.
        for self._imports in (imports, []):
            if in_place and self._matches(in_place, text):
                self.node = in_place
                return
        for self.node in namesakes:
            if self._matches_autoreloaded(self.node):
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
        """Return the name of each enclosing scope, outermost first, and whether it is a class."""
        followers = [*self._outer[1:], ""]
        pairs = zip(self._outer, followers, strict=False)
        return [(name, after != "<locals>") for name, after in pairs if name != "<locals>"]

    def compile(self, node: ast.AsyncFunctionDef) -> CodeType:
        """Compile `node` as if it stood in the function's place, and return its code object."""
        code, shells = self.code, self._shells()
        free = ", ".join(code.co_freevars)
        tree: Any = node
        for name, is_class in reversed(shells):
            tree = _shell("class _: 0" if is_class else f"async def _({free}): 0", name, [tree])
        if free and all(is_class for _, is_class in shells):
            # With no function around it, its free variables are type parameters or `__class__`.
            # One more shell provides them, and `global` keeps that out of the qualified name.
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
        wanted = code.co_name, first_line(node)
        return next(c for c in nested_code(unit) if (c.co_name, c.co_firstlineno) == wanted)

    def _matches(self, node: ast.AsyncFunctionDef, text: str) -> bool:
        """Return whether `node`, which has the function's name and line, compiles to its code."""
        code, compiled = self.code, self.compile(node)
        if any("@pytest_ar" in part.co_names for part in nested_code(code)):
            # pytest has rewritten the asserts, which also moves every jump. So compare only the
            # operands on the other lines.
            asserts = [part for part in ast.walk(node) if isinstance(part, ast.Assert)]
            lines = {n for a in asserts for n in range(a.lineno, (a.end_lineno or a.lineno) + 1)}
            return _operands(compiled, lines) == _operands(code, lines)
        if _instructions(compiled) == _instructions(code) and _positions(compiled) == _positions(
            code
        ):
            return True
        # The code may come from a .pyc file that another patch version of Python wrote. Those
        # share their .pyc files, but do not compile quite alike.
        return _operands(compiled, set()) == _operands(code, set()) and _is_cached_from(code, text)

    def _matches_autoreloaded(self, node: ast.AsyncFunctionDef) -> bool:
        """Return whether IPython's autoreload could have made the function's code from `node`.

        It compiles an edited function alone, from `ast.unparse`, so the line numbers do not match.
        """
        text = ast.unparse(node)
        if self._outer[:1] == [_AUTORELOAD_CLASS]:  # The indent also changes the docstring.
            alone: Any = ast.parse("if 1:\n" + textwrap.indent(text, "    ")).body[0]
        else:
            alone = ast.parse(text)
        try:
            return _instructions(self.compile(alone.body[0])) == _instructions(self.code)
        except SyntaxError:  # This `def` has the same name, but belongs in another scope.
            return False


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> tuple[dict[tuple[str, int], ast.AsyncFunctionDef], list[ast.stmt]]:
    """Return a file's coroutine functions by name and first line, and its module-level imports."""
    tree = ast.parse(text)
    definitions = {
        (node.name, first_line(node)): node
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


# Comparing code objects

_CODE_FIELDS = (
    "co_code",
    "co_names",
    "co_varnames",
    "co_freevars",
    "co_cellvars",
    "co_exceptiontable",
)
_OPERANDS = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OPERATORS = ("BINARY_OP", "IS_OP", "CONTAINS_OP", "LOAD_SMALL_INT")


def _comparable(value: object) -> object:
    """Return a constant in a form in which 1, 1.0 and True differ, and NaN equals itself."""
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_comparable, value))
    if isinstance(value, CodeType):
        return value.co_name
    return type(value), value if isinstance(value, int | str) else repr(value)


def _instructions(code: CodeType) -> list[object]:
    """Return the bytecode, names and constants of `code`, without line numbers."""
    return [
        ([getattr(c, name) for name in _CODE_FIELDS], _comparable(c.co_consts))
        for c in nested_code(code)
    ]


def _positions(code: CodeType) -> list[object]:
    return [list(c.co_positions()) for c in nested_code(code)]


def _operands(code: CodeType, skipped_lines: set[int]) -> set[object]:
    """Return each name, constant and operator that `code` uses, paired with its line.

    This is a looser comparison than `_instructions`, as it ignores jumps and order.
    """
    found: set[object] = set()
    for instruction in (i for c in nested_code(code) for i in dis.get_instructions(c)):
        line = instruction.positions and instruction.positions.lineno
        value = instruction.argval
        if line is None or line in skipped_lines or value is None:
            continue
        if instruction.opcode in _OPERANDS or instruction.opname in _OPERATORS:
            # From Python 3.13, one instruction may load or store two locals.
            fused = instruction.opcode in dis.haslocal and isinstance(value, tuple)
            values = value if fused else [value]
            found |= {(line, _comparable(v)) for v in values if not str(v).startswith("@py")}
    return found


def _is_cached_from(code: CodeType, text: str) -> bool:
    """Return whether `code` is in a .pyc file that `import` would accept for the source `text`.

    `import` compares only the size and the time in whole seconds, and so can miss a quick edit.
    Here the source must also be no newer than the .pyc file.
    """
    try:
        file = Path(code.co_filename)
        cache = Path(importlib.util.cache_from_source(code.co_filename))
        source, data, status = file.read_bytes(), cache.read_bytes(), file.stat()
        if data[:4] != importlib.util.MAGIC_NUMBER:
            return False
        if data[4] & 1:  # The header has a hash of the source, in place of its time and size.
            is_fresh = data[8:16] == importlib.util.source_hash(source)
        else:
            numbers = int(status.st_mtime), status.st_size
            stamp = b"".join((n & 0xFFFFFFFF).to_bytes(4, "little") for n in numbers)
            is_fresh = data[8:16] == stamp and status.st_mtime_ns <= cache.stat().st_mtime_ns
        is_text = importlib.util.decode_source(source).rstrip("\n") == text.rstrip("\n")
        return is_fresh and is_text and code in nested_code(marshal.loads(data[16:]))
    except (OSError, EOFError, ValueError, SyntaxError, IndexError, NotImplementedError):
        return False
