"""The user's own code: tells it from that of libraries, reads it, and looks up its names.

Nothing here runs any of that code.
"""

import ast
import builtins
import functools
import inspect
import os
import sysconfig
import traceback
import warnings
from collections.abc import Collection, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_OUR_PACKAGE = __name__.partition(".")[0]
_OUR_FOLDER = os.path.join(os.path.dirname(__file__), "")
_LIBRARIES = (_OUR_FOLDER, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<frozen")


def is_library(file: str | None) -> bool:
    """Whether `file` is Python's, an installed package's or ours. With no file it is built in."""
    return not file or file.startswith(_LIBRARIES)


def is_program_code(module: object, file: str | None, root_module: str) -> bool:
    """Whether the module of that name and file is part of the program.

    A program may be installed among the libraries, so the whole package of its root counts too.
    """
    package = str(module).partition(".")[0]
    return package == root_module.partition(".")[0] != _OUR_PACKAGE or not is_library(file)


def own_line(error: BaseException) -> str:
    """The innermost line of the user's own code that an error came through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_library(frame.filename)]
    return f"{own[-1].filename}:{own[-1].lineno} in {own[-1].name}" if own else ""


@functools.lru_cache(maxsize=16)
def parse_module(text: str) -> ast.Module:
    """For reading only. It is empty if the file has been broken since it was imported."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has shown them already.
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of each function or class in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def first_line(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> int:
    """Return the line that a function's code gives as `co_firstlineno`: its top decorator's."""
    decorators = [] if isinstance(node, ast.Lambda) else node.decorator_list
    return (decorators[0] if decorators else node).lineno


def lacks_words(code: CodeType, words: Collection[str | None], module: ast.Module) -> bool:
    """Whether `code` lacks a name or a text in `words` that its source in `module` would give it.

    If so, the file has been edited since the import. Unlike the compiler's `Source`, this proves
    nothing about the rest of the function, and so it tolerates import hooks.
    """
    if not (missing := set(words).difference(_words_in(code))):
        return False
    try:  # Python drops code that cannot be reached, so see what it keeps.
        with warnings.catch_warnings(action="ignore"):
            unit = compile(module, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        return True
    place = code.co_name, code.co_firstlineno
    same = (x for x in nested_code(unit) if (x.co_name, x.co_firstlineno) == place)
    return any(word in missing for x in same for word in _words_in(x))


def _words_in(code: CodeType) -> Iterator[str]:
    for part in nested_code(code):
        yield from (x for x in (*part.co_names, *part.co_consts) if isinstance(x, str))


def value_of_name(function: FunctionType, name: str, default: object = None) -> Any:
    """Return the closure variable, global or built-in that `name` means in `function` now.

    A local, whose value only a running call has, gives `default`, as does a name with no value.
    """
    code = function.__code__
    if name in code.co_freevars:
        try:
            return (function.__closure__ or ())[code.co_freevars.index(name)].cell_contents
        except ValueError:  # The cell is empty.
            return default
    if name in code.co_varnames or name in code.co_cellvars:
        return default
    return function.__globals__.get(name, vars(builtins).get(name, default))


def value_of(function: FunctionType, node: ast.expr) -> object:
    """Return what a name or a dotted name in the source of `function` means now, or None.

    Attributes are followed only through modules and classes, as in `events.Names.PAID`.
    """
    match node:
        case ast.Name(name):
            return value_of_name(function, name)
        case ast.Attribute(inner, name):
            if issubclass(type(owner := value_of(function, inner)), type | ModuleType):
                return inspect.getattr_static(owner, name, None)
    return None
