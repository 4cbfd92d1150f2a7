"""Ways to tell whether two code objects were compiled from the same source."""

import dis
import importlib.util
import marshal
from pathlib import Path
from types import CodeType

from ..._user_code import nested_code

_SAME = ("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable")
_OPERANDS = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OPERATORS = ("BINARY_OP", "IS_OP", "CONTAINS_OP", "LOAD_SMALL_INT")


def _constant(value: object) -> object:
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_constant, value))
    if isinstance(value, CodeType):
        return value.co_name
    return type(value), value if isinstance(value, int | str) else repr(value)


def instructions(code: CodeType) -> list[object]:
    """All that the code does, wherever it stands in its file."""
    return [
        ([getattr(c, name) for name in _SAME], _constant(c.co_consts)) for c in nested_code(code)
    ]


def positions(code: CodeType) -> list[object]:
    return [list(c.co_positions()) for c in nested_code(code)]


def operands(code: CodeType, skipped_lines: set[int]) -> set[object]:
    """Each name, constant and operator that the code uses, by line."""
    found: set[object] = set()
    for instruction in (i for c in nested_code(code) for i in dis.get_instructions(c)):
        line = instruction.positions and instruction.positions.lineno
        value = instruction.argval
        if line is None or line in skipped_lines or value is None:
            continue
        if instruction.opcode in _OPERANDS or instruction.opname in _OPERATORS:
            fused = instruction.opcode in dis.haslocal and isinstance(value, tuple)
            values = value if fused else [value]
            found |= {(line, _constant(v)) for v in values if not str(v).startswith("@py")}
    return found


def is_cached_from(code: CodeType, text: str) -> bool:
    """Whether `code` is in a .pyc file that stands for `text`, by the test that `import` applies.

    That test goes by size and whole seconds, so the source must also be no newer than the .pyc.
    """
    try:
        file = Path(code.co_filename)
        cache = Path(importlib.util.cache_from_source(code.co_filename))
        source, data, status = file.read_bytes(), cache.read_bytes(), file.stat()
        if data[:4] != importlib.util.MAGIC_NUMBER:
            return False
        if data[4] & 1:
            is_fresh = data[8:16] == importlib.util.source_hash(source)
        else:
            numbers = int(status.st_mtime), status.st_size
            stamp = b"".join((n & 0xFFFFFFFF).to_bytes(4, "little") for n in numbers)
            is_fresh = data[8:16] == stamp and status.st_mtime_ns <= cache.stat().st_mtime_ns
        is_text = importlib.util.decode_source(source).rstrip("\n") == text.rstrip("\n")
        return is_fresh and is_text and code in nested_code(marshal.loads(data[16:]))
    except (OSError, EOFError, ValueError, SyntaxError, IndexError, NotImplementedError):
        return False
