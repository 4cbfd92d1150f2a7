"""Runs the steps of the rewrite on one function, and describes the result to the runtime."""

import ast
import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from types import CellType, CodeType, FunctionType
from typing import Any

from .._code import first_argument, mangle, own_nodes
from .._errors import CannotResolve
from .definitions import Module, module_of
from .function_syntax import FunctionSyntax
from .hashing import AstHasher, Renames
from .jumps import add_jumps
from .liveness import Needs, needs_after_awaits
from .lowering import Lowering
from .nodes import (
    AWAIT_NUMBER,
    AWAITED,
    CELLS,
    FUNCTION,
    NOTES,
    RUNTIME,
    SAVED,
    SuppressBlock,
    load,
    with_notes,
)
from .numbering import CURRENT_VERSION, RULES_BY_VERSION
from .positions import Position, find_position, positions_in
from .refusals import PausableAwaits, Refusal, Refused, suppress_blocks
from .source import Source
from .surroundings import Surroundings, surroundings_of
from .variables import locals_of, parameters

# What error messages call a hidden local, by the role in its key.
_DESCRIPTIONS = {
    ".for": "the loop's iterable",
    ".except": "the exception being handled",
    ".suppress": "the list of exceptions to suppress",
    ".subject": "the subject of the match",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Local:
    """A local that a pause keeps. It has three names: in the source, in the frame, and stored."""

    name: str  # In the source, such as "__total". A hidden local's is like ".2".
    variable: str  # In the frame, where a private name is mangled: "_Cart__total".
    key: str  # In stored data. For a hidden local it says what is held, as in ".for:3f2a...".
    required: bool  # If False, only an unlikely path reads it, so it is stored only if it can be.
    repeatable: bool  # It is never stored, because the resumed function computes it again.
    receives: bool  # It is a method's `self` or `cls`.
    origin: ast.AST | None  # An expression in the source that has its value, if there is one.
    callee: str  # "f", if it is a hidden local that holds the global `f` of `f(await x())`.

    @property
    def is_intermediate(self) -> bool:
        """Whether it holds part of an unfinished expression, as `f(x)` in `f(x) + await g()`."""
        return self.key.startswith(".") and self.key.partition(":")[0] not in _DESCRIPTIONS

    @property
    def description(self) -> str:
        """What an error message calls it."""
        if self.is_intermediate:
            return "a value computed earlier in the statement"
        return _DESCRIPTIONS.get(self.key.partition(":")[0], self.key)


@dataclass(frozen=True, slots=True, kw_only=True)
class PausePoint:
    """An await at which the function can pause."""

    number: int  # What the rewritten function jumps by. It is not `position.number`, nor stored.
    position: Position
    node: ast.Await
    line: int
    locals: tuple[Local, ...]  # What a pause here keeps.
    rebound: frozenset[str]  # The variables that closures share, and that may be assigned later.
    nonlocals: frozenset[str]  # Those of `rebound` that a closure itself assigns.

    def rebound_cells(self, variables: Mapping[str, Any]) -> dict[str, CellType]:
        """Return the cell of each `rebound` variable, given the locals of a frame paused here."""
        if not self.rebound:
            return {}
        holder = variables[CELLS]
        shared = zip(holder.__code__.co_freevars, holder.__closure__, strict=True)
        return {name: cell for name, cell in shared if name in self.rebound}

    @property
    def literal_text(self) -> str:
        """The first argument of the awaited call if that is a literal text, or else ""."""
        call = self.node.value
        match first_argument(call) if isinstance(call, ast.Call) else None:
            case ast.Constant(str(text)):
                return text
        return ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Rewritten:
    """One function's new code, and its awaits as one format version describes them."""

    awaits: PausableAwaits | Refusal  # A refusal if the whole function could not be rewritten.
    code: CodeType | None = None  # None if it cannot pause anywhere, and so runs as it was written.
    positions: tuple[Position, ...] = ()  # Of all awaits that the rules count, even refused ones.
    pause_points: tuple[PausePoint, ...] = ()  # The awaits that can pause.
    syntax: FunctionSyntax | None = None
    # One for each await that can pause. Empty under an older version's rules, or with renames.
    surroundings: tuple[Surroundings, ...] = ()

    def pause_point_for(self, old: Position) -> PausePoint:
        """Return today's await for a stored position, or raise `CannotResolve`."""
        if isinstance(self.awaits, Refusal):
            raise CannotResolve(f"the function can no longer pause: {self.awaits.cause}")
        position = find_position(old, self.positions)
        for point in self.pause_points:
            if point.position is position:
                return point
        raise CannotResolve(
            "the await that was paused is gone: in the new code it stands where a pause is "
            "refused, such as in a `with` block"
        )

    def refusal_at(self, line: int) -> Refusal:
        """Return why the function cannot pause at the await on `line`."""
        return self.awaits if isinstance(self.awaits, Refusal) else self.awaits.refusal_at(line)

    def from_the_top(self, old: FunctionType, helpers: object, owner: object) -> FunctionType:
        """Return the new code as a function with the globals, closure and defaults of `old`.

        `helpers` and `owner` become the hidden parameters `RUNTIME` and `FUNCTION` of `nodes`.
        """
        assert self.code is not None
        cells = dict(zip(old.__code__.co_freevars, old.__closure__ or (), strict=True))
        closure = tuple(cells[name] for name in self.code.co_freevars)
        new = FunctionType(self.code, old.__globals__, old.__name__, old.__defaults__, closure)
        hidden = {RUNTIME: helpers, FUNCTION: owner, SAVED: None}
        new.__kwdefaults__ = (old.__kwdefaults__ or {}) | hidden
        new.__qualname__ = old.__qualname__
        return new

    def from_an_await(
        self, old: FunctionType, helpers: object, owner: object
    ) -> Callable[[Any], Any]:
        """Like `from_the_top`, but the function's one argument says where and how to resume."""
        new, code = self.from_the_top(old, helpers, owner), old.__code__
        keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        # The parameters only need placeholders: the resumed function restores its own locals.
        new.__defaults__ = (None,) * code.co_argcount
        new.__kwdefaults__ = (new.__kwdefaults__ or {}) | dict.fromkeys(keywords)
        return lambda reentry: new(**{SAVED: reentry})

    def pause_point_in(self, variables: Mapping[str, Any], awaited: object) -> PausePoint | None:
        """Return the await that a suspended frame is at, or None if that await cannot pause.

        `variables` are the frame's locals, and `awaited` is what its coroutine is waiting for.
        """
        can_pause = variables.get(AWAITED) is awaited
        return self.pause_points[int(variables[AWAIT_NUMBER]) - 1] if can_pause else None

    @staticmethod
    def notes_in(variables: Mapping[str, Any]) -> Any:
        """Return the values that a frame with these locals has noted: see `nodes.with_notes`."""
        return variables[NOTES]


# Rewriting a function

_warnings_lock = threading.RLock()


def rewrite_function(
    function: FunctionType, text: str, version: int, renames: Renames = ()
) -> Rewritten:
    """Rewrite `function`, whose file has `text`. If that fails, the result has the refusal.

    `version` and `renames` affect only what is stored: positions, and the keys of hidden locals.
    They serve to read a call that an older release stored, or that was stored before a rename.
    """
    code = function.__code__
    source = _source(code, code.co_filename, code.co_qualname, text)
    if isinstance(source, Refusal):
        return Rewritten(awaits=source)
    # These two depend on more than the text, so they are looked up each time, and key the cache.
    suppress = suppress_blocks(function, source.node)
    needs_surroundings = version == CURRENT_VERSION and not renames
    try:
        module = module_of(text, function.__globals__) if needs_surroundings else None
    except RecursionError as error:
        return Rewritten(awaits=_unprepared(error))
    return _rewrite(source, version, renames, suppress, module)


@functools.lru_cache(maxsize=1024)
def _source(code: CodeType, file: str, qualified_name: str, text: str) -> Source | Refusal:
    """The two names are only for the cache: code objects in two files or classes can be equal."""
    try:
        with _without_warnings():
            return Source(code, text)
    except Refused as error:
        return error.refusal
    except Exception as error:
        return _unprepared(error)


@functools.lru_cache(maxsize=1024)
def _rewrite(
    source: Source,
    version: int,
    renames: Renames,
    suppress: frozenset[ast.With],
    module: Module | None,
) -> Rewritten:
    """This is cached because a factory may make the same nested function on every turn."""
    try:
        with _without_warnings():
            return _run_steps(source, version, renames, suppress, module)
    except Exception as error:
        return Rewritten(awaits=_unprepared(error))


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Hide Python's warnings about the source, which the import has already shown.

    The filter belongs to the whole process, so only one thread at a time may change it.
    """
    with _warnings_lock, warnings.catch_warnings(action="ignore"):
        yield


def _unprepared(error: Exception) -> Refusal:
    """The function is too deeply nested to compile, or has syntax newer than this library."""
    cause = f"the function could not be prepared for pausing ({error!r})"
    return Refusal(cause, "Split it into smaller functions.")


def _run_steps(
    source: Source,
    version: int,
    renames: Renames,
    suppress: frozenset[ast.With],
    module: Module | None,
) -> Rewritten:
    """Do the rewrite. Surroundings are described only if `module` is given."""
    node, rules = source.node, RULES_BY_VERSION[version]
    awaits = PausableAwaits(node, suppress)
    # Even a function that cannot pause must be rewritten if it has `except*`: see `jumps`.
    if not (awaits.allowed or any(isinstance(part, ast.TryStar) for part in ast.walk(node))):
        refused = positions_in(node, rules, renames) if awaits.refused else {}
        return Rewritten(awaits=awaits, positions=tuple(refused.values()))

    hasher = AstHasher(renames)
    lowered = Lowering(awaits, hasher)
    needs = needs_after_awaits(lowered.body, parameters(node.args))

    positions = positions_in(node, rules, renames)
    version_1 = None
    if not awaits.allowed <= positions.keys():  # Only version 1 leaves awaits uncounted.
        version_1 = _Version1(node, positions, hasher)
        positions |= version_1.labelled_elsewhere()
    counted = [statement for statement in lowered.awaits if statement.original in positions]
    surroundings = {}
    if module and counted:
        pausable = {statement.original: positions[statement.original] for statement in counted}
        surroundings = surroundings_of(module, node, pausable)
        positions |= {original: found.position for original, found in surroundings.items()}

    variables = _Variables(source, lowered)
    points = []
    for statement in counted:
        original, needed = statement.original, needs[statement.number]
        kept = variables.to_keep(needed)
        points.append(
            PausePoint(
                number=statement.number,
                position=positions[original],
                node=original,
                line=original.lineno,
                locals=version_1.as_stored(original, kept, needed) if version_1 else kept,
                rebound=variables.rebound(needed),
                nonlocals=variables.nonlocals,
            )
        )

    syntax = FunctionSyntax(node)
    rewritten = add_jumps(
        node,
        with_notes(lowered.body, syntax.noted),
        restored=sorted({local.name for point in points for local in point.locals}),
        parameters=parameters(node.args),
        cells=sorted({name for point in points for name in point.rebound}),
        every_local=sorted(syntax.locals),
    )
    return Rewritten(
        awaits=awaits,
        code=source.compile(rewritten),
        positions=tuple(positions.values()),
        pause_points=tuple(points),
        syntax=syntax,
        surroundings=tuple(surroundings.values()),
    )


class _Variables:
    """The variables of one lowered function: the user's locals, and the hidden ones."""

    def __init__(self, source: Source, lowered: Lowering) -> None:
        node, code = source.node, source.code
        own = locals_of(node)
        self._lowered = lowered
        self._in_frame = {name: mangle(name, source.class_name) for name in (*own, *lowered.keys)}
        self._not_global = own.union(code.co_freevars)
        self._receiver = parameters(node.args)[:1] if source.is_method else []
        blocks = (n for n in own_nodes(lowered.body) if isinstance(n, SuppressBlock))
        self._recomputed = {block.classes for block in blocks if block.recompute}
        self._shared = {name for name in own if self._in_frame[name] in code.co_cellvars}
        declared = (name for n in ast.walk(node) if isinstance(n, ast.Nonlocal) for name in n.names)
        self.nonlocals = frozenset(self._in_frame[x] for x in self._shared.intersection(declared))

    def to_keep(self, needs: Needs) -> tuple[Local, ...]:
        """Return the locals that a pause keeps at an await with these needs."""
        wanted = needs.required.union(needs.optional, needs.exceptions)
        names = sorted(self._in_frame.keys() & wanted)
        return tuple(self._describe(name, required=name in needs.required) for name in names)

    def rebound(self, needs: Needs) -> frozenset[str]:
        """Return the variables that closures share, and that may be assigned after the await."""
        return self.nonlocals.union(self._in_frame[name] for name in self._shared & needs.assigned)

    def _describe(self, name: str, *, required: bool) -> Local:
        callee = self._lowered.callees.get(name, "")
        return Local(
            name=name,
            variable=self._in_frame[name],
            key=self._lowered.keys.get(name, name),
            required=required,
            repeatable=name in self._recomputed,
            receives=name in self._receiver,
            origin=self._lowered.expressions.get(name) if name.startswith(".") else load(name),
            callee="" if callee in self._not_global else callee,
        )


class _Version1:
    """What release 0.1 stored for a function that has awaits at which it could not pause.

    That release left the statements around those awaits as they were written. Lowering them can
    make another local seem needed, and can give the exception of an `except` clause another key.
    So the function is lowered a second time here, just as it was then.
    """

    def __init__(
        self, function: ast.AsyncFunctionDef, counted: Collection[ast.Await], hasher: AstHasher
    ) -> None:
        self._function = function
        lowered = Lowering(PausableAwaits(function, only=counted), hasher)
        needs = needs_after_awaits(lowered.body, parameters(function.args))
        self._needs = {statement.original: needs[statement.number] for statement in lowered.awaits}
        self._keys = lowered.keys

    def labelled_elsewhere(self) -> dict[ast.Await, Position]:
        """Return positions that can be found only by label, for the awaits that it did not count.

        A deploy may have wrapped a paused await in `try`/`finally`, where version 1 counts none.
        """
        return {
            node: position._replace(source="", outline="", text="")
            for node, position in positions_in(self._function, RULES_BY_VERSION[3]).items()
            if position.label and node not in self._needs
        }

    def as_stored(
        self, node: ast.Await, kept: tuple[Local, ...], today: Needs
    ) -> tuple[Local, ...]:
        """Return `kept` with the keys that release 0.1 used, and requiring only what it stored."""
        if (then := self._needs.get(node)) is None:
            return kept
        keys = {local.name: local.key for local in kept}
        old_keys = [self._keys[name] for name in then.exceptions]
        keys.update(zip(today.exceptions, old_keys, strict=True))
        stored = {self._keys.get(name, name) for name in then.required}
        return tuple(
            replace(x, key=keys[x.name], required=x.required and keys[x.name] in stored)
            for x in kept
        )
