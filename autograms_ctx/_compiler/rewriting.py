"""Runs the steps of the rewrite on one function's code."""

import ast
import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from types import CellType, CodeType, FunctionType
from typing import Any

from .._errors import CannotResolve
from .chains import FunctionSyntax
from .definitions import Module, module_of
from .lowering import Statements
from .pausing_functions import first_argument
from .positions import (
    Position,
    Renames,
    RenamingSpeller,
    Rules,
    Speller,
    find_position,
    positions_in,
)
from .sites import Blocks, Refusal, Refused, Sites, WithBlocks, suppress_blocks, with_blocks
from .source import Source
from .steering import MAYBE, Liveness, steer
from .surroundings import CURRENT_RULES, RULES_BY_VERSION, Surroundings, surroundings_of
from .syntax import (
    AT,
    CELLS,
    FIRST_ARGUMENT,
    FUNCTION,
    NOTES,
    RUNTIME,
    SAVED,
    SITE,
    Suppress,
    load,
    locals_of,
    mangle,
    noting,
    own_nodes,
    parameters,
)

# MERGED _resume/compiler/older: What a release that could stop at fewer awaits has stored at each of its own.
#
# That release left the statements around the other awaits as they were written. To reduce them can
# make a local seem needed, and can give the exception of an `except` clause another key. So the
# function is also reduced as it was then.


class OlderRelease:
    """One function as a release saw it that stopped only at the awaits in `counted`."""

    def __init__(
        self, function: ast.AsyncFunctionDef, counted: Collection[ast.Await], speller: Speller
    ) -> None:
        self._function = function
        statements = Statements(Sites(function, only=counted), speller)
        self._liveness = Liveness(statements.body(function.body))
        self._numbers = {wait.origin: wait.number for wait in statements.waits}
        self._keys = statements.keys

    def stops_at(self, node: ast.Await) -> bool:
        return node in self._numbers

    def required(self, node: ast.Await) -> set[str]:
        """The keys of the locals that it was sure to store."""
        needed = set(self._liveness.needed[self._numbers[node]])
        if FIRST_ARGUMENT in needed:
            needed.update(parameters(self._function.args)[:1])
        return {self._keys.get(name, name) for name in needed}

    def exception_keys(self, node: ast.Await) -> list[str]:
        """Those of the `except` clauses around the await, the outermost first."""
        return [self._keys[name] for name in self._liveness.held[self._numbers[node]]]

    def labelled_elsewhere(self) -> dict[ast.Await, Position]:
        """The other awaits, to be found by label alone: an edit may have moved one of its there."""
        return {
            node: position._replace(source="", outline="", text="")
            for node, position in positions_in(self._function, CURRENT_RULES).items()
            if position.label and not self.stops_at(node)
        }


# MERGED _resume/compiler/rewriting: Runs the steps of the rewrite on one function's code.

_one_at_a_time = threading.RLock()  # The warnings filter belongs to the whole process.
_HIDDEN = {
    ".for": "the loop's iterable",
    ".except": "the exception being handled",
    ".suppress": "the list of exceptions to suppress",
    ".subject": "the subject of the match",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Local:
    """A local that is needed after an await, under each of its three names."""

    name: str  # In the source; a hidden local's starts with ".".
    variable: str  # In the frame.
    key: str  # In stored data.
    required: bool  # If not, it is kept if it can be: only an unlikely path would notice its loss.
    repeatable: bool  # It is never stored, as the resumed function looks its value up again.
    receives: bool  # It is a method's `self` or `cls`.
    origin: ast.AST | None  # The expression that has its value, if there is one.
    callee: str  # For a hidden local that only holds a global function, that function's name.

    @property
    def is_intermediate(self) -> bool:
        """Whether it holds part of an unfinished expression, as `f(x)` in `f(x) + await g()`."""
        return self.key.startswith(".") and self.key.partition(":")[0] not in _HIDDEN

    @property
    def description(self) -> str:
        """What an error message calls it."""
        if self.is_intermediate:
            return "a value computed earlier in the statement"
        return _HIDDEN.get(self.key.partition(":")[0], self.key)


@dataclass(frozen=True, slots=True, kw_only=True)
class Stop:
    """An await at which the function can stop."""

    number: int  # What the rewritten function is steered by. Only `position` is stored.
    position: Position
    node: ast.Await
    line: int
    locals: tuple[Local, ...]
    rebound: frozenset[str]  # Variables that closures share, and that may yet be set.
    nonlocals: frozenset[str]  # Those of them that a closure itself sets.

    def rebound_cells(self, variables: Mapping[str, Any]) -> dict[str, CellType]:
        """Return the cell of each `rebound` variable, from the locals of a frame that is here."""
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
    """One function's new code, and its awaits as one version's rules describe them."""

    sites: Sites | Refusal
    code: CodeType | None = None  # None if it cannot stop anywhere, and so runs as it was written.
    positions: tuple[Position, ...] = ()
    stops: tuple[Stop, ...] = ()
    syntax: FunctionSyntax | None = None
    surroundings: tuple[Surroundings, ...] = ()  # Of each stop, by today's rules and names alone.

    def stop_at(self, old: Position) -> Stop:
        """The await that a stored position means now."""
        if isinstance(self.sites, Refusal):
            raise CannotResolve(self.sites.cause)
        position = find_position(old, self.positions)
        for stop in self.stops:
            if stop.position is position:
                return stop
        raise CannotResolve("the await that it stands at is gone from the places that can pause")

    def refusal_at(self, line: int) -> Refusal:
        return self.sites if isinstance(self.sites, Refusal) else self.sites.refusal_at(line)

    def from_the_top(self, old: FunctionType, helpers: object, owner: object) -> FunctionType:
        """Return the new code as a function with the globals, closure and defaults of `old`.

        `helpers` has what rewritten code calls, and `owner` is whose notes it takes.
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
        new.__defaults__ = (None,) * code.co_argcount
        new.__kwdefaults__ = (new.__kwdefaults__ or {}) | dict.fromkeys(keywords)
        return lambda reentry: new(**{SAVED: reentry})

    def stop_in(self, variables: Mapping[str, Any], awaited: object) -> Stop | None:
        """Return the await that a frame with these locals stands at; None if it cannot stop."""
        is_at_a_stop = variables.get(AT) is awaited
        return self.stops[int(variables[SITE]) - 1] if is_at_a_stop else None

    @staticmethod
    def notes_in(variables: Mapping[str, Any]) -> Any:
        """Return the notes that a frame with these locals takes of its expressions' values."""
        return variables[NOTES]


def rewrite_function(
    function: FunctionType, text: str, version: int, renames: Renames = ()
) -> Rewritten:
    """`rewrite`, told which `with` statements are `contextlib.suppress`: only the names say so."""
    code, rules = function.__code__, RULES_BY_VERSION[version]
    place = code.co_filename, code.co_qualname
    syntax = _syntax_with_blocks(code, place, text)
    suppress = suppress_blocks(function, syntax) if syntax else frozenset()
    if rules is CURRENT_RULES and not renames:
        try:
            module = module_of(text, function.__globals__)
        except RecursionError as error:
            return _unprepared(error)
        return _with_surroundings(code, place, text, suppress, module)
    return rewrite(code, place, text, rules, renames, suppress)


@functools.lru_cache(maxsize=1024)
def _with_surroundings(
    code: CodeType, place: tuple[str, str], text: str, suppress: Blocks, module: Module
) -> Rewritten:
    """These also depend on the modules that the function's own has imported."""
    plain = rewrite(code, place, text, CURRENT_RULES, (), suppress)
    if not plain.stops:
        return plain
    node = plain.syntax and plain.syntax.node
    assert isinstance(node, ast.AsyncFunctionDef)
    try:
        with _one_at_a_time, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            positions = {stop.node: stop.position for stop in plain.stops}
            found = surroundings_of(module, node, positions)
    except RecursionError as error:
        return _unprepared(error)
    full = {x.position.number: x.position for x in found.values()}
    return replace(
        plain,
        positions=tuple(full.get(x.number, x) for x in plain.positions),
        stops=tuple(replace(stop, position=found[stop.node].position) for stop in plain.stops),
        surroundings=tuple(found.values()),
    )


@functools.lru_cache(maxsize=1024)
def _syntax_with_blocks(code: CodeType, place: tuple[str, str], text: str) -> WithBlocks | None:
    """None also if the source cannot be used, which `rewrite` then reports."""
    with contextlib.suppress(Exception), _one_at_a_time, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return with_blocks(_source(code, place, text).node)
    return None


@functools.lru_cache(maxsize=16)
def _source(code: CodeType, place: tuple[str, str], text: str) -> Source:
    return Source(code, text)


@functools.lru_cache(maxsize=1024)
def rewrite(
    code: CodeType,
    place: tuple[str, str],
    text: str,
    rules: Rules,
    renames: Renames,
    suppress: Blocks,
) -> Rewritten:
    """`rules` and `renames` decide only what is stored: positions, and hidden locals' keys.

    `place` is part of the cache's key only: equal code may stand in two files or classes.
    """
    try:
        with _one_at_a_time, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The import has already shown the compiler's.
            return _rewrite(code, _source(code, place, text), rules, renames, suppress)
    except Refused as error:
        return Rewritten(sites=error.refusal)
    except Exception as error:  # Too deeply nested to compile, or syntax newer than this library.
        return _unprepared(error)


def _unprepared(error: Exception) -> Rewritten:
    cause = f"the function could not be prepared for pausing ({error!r})"
    return Rewritten(sites=Refusal(cause, "Split it into smaller functions."))


def _rewrite(
    code: CodeType, source: Source, rules: Rules, renames: Renames, suppress: Blocks
) -> Rewritten:
    node = source.node
    sites = Sites(node, suppress)
    if not (sites.allowed or any(isinstance(part, ast.TryStar) for part in ast.walk(node))):
        refused = positions_in(node, rules, renames) if sites.refused else {}
        return Rewritten(sites=sites, positions=tuple(refused.values()))
    speller = RenamingSpeller(rules.speakers, renames)
    statements = Statements(sites, speller)
    body = statements.body(node.body)
    liveness = Liveness(body)

    own, arguments = locals_of(node), parameters(node.args)
    variables = {name: mangle(name, source.class_name) for name in (*own, *statements.keys)}
    shared = {name for name in own if variables[name] in code.co_cellvars}
    nonlocals = {name for n in ast.walk(node) if isinstance(n, ast.Nonlocal) for name in n.names}
    positions = positions_in(node, rules, renames)
    older = None if sites.allowed <= positions.keys() else OlderRelease(node, positions, speller)
    if older:
        positions |= older.labelled_elsewhere()
    receiver = arguments[:1] if source.is_method else []
    repeatable = {n.classes for n in own_nodes(body) if isinstance(n, Suppress) and n.afresh}

    def describe(name: str, required: bool) -> Local:
        key, callee = statements.keys.get(name, name), statements.callees.get(name, "")
        origin = statements.origins.get(name) if name.startswith(".") else load(name)
        is_global = callee not in own and callee not in code.co_freevars
        return Local(
            name=name,
            variable=variables[name],
            key=key,
            required=required,
            repeatable=name in repeatable,
            receives=name in receiver,
            origin=origin,
            callee=callee if is_global else "",
        )

    stops = []
    for wait in statements.waits:
        if wait.origin not in positions:  # Older rules do not count it, so nothing is stored there.
            continue
        needed = set(liveness.needed[wait.number])
        if FIRST_ARGUMENT in needed:
            needed.update(arguments[:1])
        wanted = {name.removeprefix(MAYBE) for name in needed} | set(liveness.held[wait.number])
        kept_locals = [describe(name, name in needed) for name in sorted(wanted & variables.keys())]
        if older and older.stops_at(wait.origin):
            kept_locals = _as_stored(kept_locals, liveness.held[wait.number], older, wait.origin)
        rebound = {variables[n] for n in shared if f"={n}" in needed or n in nonlocals}
        stops.append(
            Stop(
                number=wait.number,
                position=positions[wait.origin],
                node=wait.origin,
                line=wait.origin.lineno,
                locals=tuple(kept_locals),
                rebound=frozenset(rebound),
                nonlocals=frozenset(variables[n] for n in shared & nonlocals),
            )
        )

    restored = sorted({local.name for stop in stops for local in stop.locals})
    cells = sorted({name for stop in stops for name in stop.rebound})
    syntax = FunctionSyntax(node)
    body = noting(body, syntax.noted)
    steered = steer(node, body, restored, arguments, cells, sorted(own))
    return Rewritten(
        sites=sites,
        code=source.compile(steered),
        positions=tuple(positions.values()),
        stops=tuple(stops),
        syntax=syntax,
    )


def _as_stored(
    kept: list[Local], held: tuple[str, ...], older: OlderRelease, node: ast.Await
) -> list[Local]:
    """The locals in `kept` as `older` stored them. `held` has those of the `except` clauses."""
    keys = {local.name: local.key for local in kept}
    keys.update(zip(held, older.exception_keys(node), strict=True))
    required = older.required(node)
    return [
        replace(x, key=keys[x.name], required=x.required and keys[x.name] in required) for x in kept
    ]
