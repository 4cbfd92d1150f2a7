"""Looks at the user's code without running any of it.

The functions here tell the user's code from that of libraries, read its syntax trees and code
objects, and look up what a name in a function means at the moment.
"""

import ast
import builtins
import functools
import inspect
import os
import sysconfig
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._public import PACKAGE

_OUR_FOLDER = os.path.join(os.path.dirname(__file__), "")
_LIBRARIES = (_OUR_FOLDER, *(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<frozen")


# Whose code is it?


def is_library(file: str | None) -> bool:
    """Return whether `file` belongs to Python, to an installed package or to this library.

    Code with no file is built in, and counts as a library's.
    """
    return not file or file.startswith(_LIBRARIES)


def is_program_code(module: object, file: str | None, root_module: str) -> bool:
    """Return whether the module with this name and file is part of the user's program.

    A program may itself be installed in site-packages. So the package that has the program's root
    function, which is in `root_module`, counts wherever it is.
    """
    package = str(module).partition(".")[0]
    return package == root_module.partition(".")[0] != PACKAGE or not is_library(file)


def own_line(error: BaseException) -> str:
    """Return the traceback's innermost line of user code, as in "bot.py:12 in refund", or ""."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_library(frame.filename)]
    return f"{own[-1].filename}:{own[-1].lineno} in {own[-1].name}" if own else ""


# Syntax trees


@functools.lru_cache(maxsize=16)
def parse_module(text: str) -> ast.Module:
    """Return the syntax tree of a file's text. The tree is cached, so callers must not change it.

    If the file has been broken since it was imported, the tree is empty.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # The import has shown any warnings.
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def first_line(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> int:
    """Return the line that a function's code gives as `co_firstlineno`: its top decorator's."""
    decorators = [] if isinstance(node, ast.Lambda) else node.decorator_list
    return (decorators[0] if decorators else node).lineno


def body_of(
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef,
) -> list[ast.AST]:
    """Return the statements of a definition. For a lambda, return a list of its one expression."""
    return list(node.body) if isinstance(node.body, list) else [node.body]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield `nodes` and their descendants in source order, leaving out nested scopes.

    So the body of a nested function or class is left out, as is a comprehension's target. The
    decorators and defaults of a nested function are included, since the outer scope runs them.
    """
    todo = list(nodes)[::-1]
    while todo:
        yield (node := todo.pop())
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
            children = [child for child in children if child not in body_of(node)]
        elif isinstance(node, ast.comprehension):
            children.remove(node.target)
        todo += children[::-1]


def callee_of(node: ast.expr) -> str:
    """Return the last name of what is called: "reply" for `ctx.reply(x)`, and "" for no call."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def first_argument(call: ast.Call, parameter: str = "") -> ast.expr | None:
    """Return the first positional argument, or else the one given for `parameter` by keyword.

    With no `parameter`, any keyword but `label` will do.
    """
    keywords = [k for k in call.keywords if (k.arg == parameter if parameter else k.arg != "label")]
    return next(iter([*call.args, *(keyword.value for keyword in keywords)]), None)


def alternatives(node: ast.AST) -> list[ast.expr]:
    """Return the expressions whose values `node` passes on unchanged, as its result or inside it.

    Those are `a` and `b` for `a if x else b`, `a or b`, `[a, b]` and `{1: a, 2: b}`.
    """
    match node:
        case ast.IfExp(_, yes, no):
            return [yes, no]
        case ast.BoolOp(_, parts) | ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
            return parts
        case ast.NamedExpr(_, value) | ast.Starred(value) | ast.keyword(_, value):
            return [value]
    return []


def mangle(name: str, class_name: str) -> str:
    """Return Python's name for `name` inside a class: `__x` in `Shop` is `_Shop__x`."""
    owner = class_name.lstrip("_")
    private = name.startswith("__") and not name.endswith("__")
    return f"_{owner}{name}" if owner and private else name


# Code objects


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code of every function and class that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def lacks_words(code: CodeType, words: Collection[str | None], module: ast.Module) -> bool:
    """Return whether the file that `module` was parsed from has gained one of `words` for `code`.

    `words` are names and string literals in the source of the function. If the running `code`
    lacks one, the file has been edited since the import. Unlike the compiler's `Source`, this
    checks nothing else about the function, so it tolerates import hooks that rewrite code.
    """
    if not (missing := set(words).difference(_words_in(code))):
        return False
    try:  # A word may be missing only because Python drops unreachable code, so compile and see.
        with warnings.catch_warnings(action="ignore"):
            unit = compile(module, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        return True
    place = code.co_name, code.co_firstlineno
    same = (x for x in nested_code(unit) if (x.co_name, x.co_firstlineno) == place)
    return any(word in missing for x in same for word in _words_in(x))


def _words_in(code: CodeType) -> Iterator[str]:
    """Yield the global names, attribute names and string literals that `code` uses."""
    for part in nested_code(code):
        yield from (x for x in (*part.co_names, *part.co_consts) if isinstance(x, str))


# What a name means


def value_of_name(function: FunctionType, name: str, default: object = None) -> Any:
    """Return the closure variable, global or built-in that `name` means in `function` now.

    Return `default` if the name has no value, or if it is a local: only a running call has those.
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
