"""Brings the prompts of a stored conversation up to today's code.

`_prompts.py` describes the parts of a prompt. When the program gives the prompt a literal or a
module constant, `source_of` notes the statement that did so. At the start of each later turn,
`follow_deploy` finds that statement in today's code, and takes today's text from it.

Invariants

1. Only `BotText`, `BASE_PROMPT` and `SourceText` are ever replaced. A plain `str` is data.
2. A part that cannot be matched with today's code keeps its text, and never fails a turn.
3. Formats 1 and 2 stored all text as data. It is given a source once, where that is certain.
4. None of the program is evaluated. A literal is read from the syntax tree, and a constant from its
   module.

A statement is stored by its *key*, "place:argument", which is two digests. The *place* is all that
decides which conversations run the statement: whether it sets or appends, the branches around it,
and how many awaits come before it. One deploy may change the place or the argument. If it changes
both, the statement is not found again.
"""

import ast
import functools
import linecache
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .._code import first_line, lacks_words, parse_module
from .._context import GivesPrompt
from .._errors import CannotResolve
from .._prompts import (
    BASE_PROMPT,
    BotText,
    Prompt,
    PromptPart,
    SourceText,
    appended,
    lines_of,
    parts_of,
)
from .._public import is_ours
from .._state import Conversation
from .._values import References
from .._wrappers import without_decorators
from .current_turn import digest

_NO_BASE = (
    "they got their prompt from an earlier Autogram(system_prompt=...), and this bot has none. To "
    'remove that prompt from them, give system_prompt=lambda: "".'
)


def follow_deploy(
    conversation: Conversation, base: str | GivesPrompt, references: References
) -> list[str]:
    """Replace each part of the conversation's prompts with what today's code gives for it.

    `base` is the bot's `system_prompt`. Return a reason for each old text that stays although the
    code may have changed it. `check_stored` logs those.
    """
    conversation.saved.alias_root_module(references)
    stale = find_old_sources(conversation, base, references)
    if not (conversation.own_moves or conversation.start_prompt):  # New: it takes the bot's prompt.
        conversation.set_prompt((BotText(""),), is_own=False)
    today: dict[PromptPart, PromptPart] = {}
    in_use = {part for prompt in _prompts_in_use(conversation) for part in parts_of(prompt)}
    for part in dict.fromkeys(x for prompt in conversation.prompts for x in parts_of(prompt)):
        if isinstance(part, SourceText):
            new = _todays_text(part, references)
            if new is None and part in in_use:
                stale.append(_unmatched(part))
            today[part] = new or part
        elif isinstance(part, BotText) or part == BASE_PROMPT:
            last = conversation.last_text((part,))
            if not isinstance(base, str):  # The old text stands until the function is first called.
                conversation.prompt_texts = {**conversation.prompt_texts, BASE_PROMPT: last}
            elif last and not base:
                stale.append(_NO_BASE)
                continue
            today[part] = BotText(base) if isinstance(base, str) else BASE_PROMPT
    if any(old != new for old, new in today.items()):
        prompts: list[Prompt] = [
            prompt if isinstance(prompt, str) else tuple(today.get(part, part) for part in prompt)
            for prompt in conversation.prompts
        ]
        _set_prompts(conversation, prompts)
    return stale


def _prompts_in_use(conversation: Conversation) -> list[Prompt]:
    """Return the prompts that a later turn may use. The last prompt of an ended run is not one."""
    scopes = conversation.pause.scopes if conversation.pause else ()
    return [conversation.start_prompt, *(scope.prompt for scope in scopes)]


def _set_prompts(conversation: Conversation, prompts: list[Prompt]) -> None:
    """Replace all of `conversation.prompts`, which `prompts` must match in order."""
    conversation.start_prompt, conversation.prompt, *others = prompts
    if pause := conversation.pause:
        scopes = (replace(x, prompt=new) for x, new in zip(pause.scopes, others, strict=True))
        conversation.pause = replace(pause, scopes=tuple(scopes))


def _todays_text(old: SourceText, references: References) -> SourceText | None:
    """Return what the statement that gave `old` gives now; None if it is gone, or is ambiguous."""
    today = {x.part.outline[x.part.number]: x.part for x in _sources_in(old.function, references)}
    if (key := old.outline[old.number]) in today:
        return today[key]
    place, _, argument = key.partition(":")
    new = [x for x in today if x not in old.outline]
    moved = [x for x in new if x.endswith(argument)]
    reworded = [x for x in new if x.startswith(place)]
    gone = [x for x in old.outline if x.startswith(place) and x not in today]
    if len(moved) == 1 and not reworded:
        return today[moved[0]]
    if len(gone) == len(reworded) and not moved:  # Each was reworded in place: pair them in order.
        return today[reworded[gone.index(key)]]
    return None


def _unmatched(part: SourceText) -> str:
    function = "the root function" if len(part.function) == 1 else "".join(part.function)
    return (
        f"{function} put {part.text[:40]!r} in their prompt, and that statement cannot be found in "
        "today's code. To change the text for them, put the statement back in its old place with "
        'the new text, or with "" to remove it. If you renamed the function, give it was=. Or '
        "restart those conversations."
    )


# The statements that give the prompt a literal or a constant.

_SETTERS = ("set_system_prompt", "append_system_prompt")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_HEADERS = ("test", "iter", "subject", "pattern", "guard", "type")
_ROOT = ("@root",)


class _Statement(NamedTuple):
    """A call that gives the prompt a literal or a module constant, as the source has it."""

    key: str
    replaces: bool  # It calls `set_system_prompt`, and not `append_system_prompt`.
    lines: range
    literal: str | None
    constant: tuple[str, ...]  # Such as ("prompts", "POLICY"), if there is no literal.


_statements_by_code: dict[tuple[CodeType, str], list[_Statement]] = {}  # The str is its file.


class _Source(NamedTuple):
    """A `_Statement` with the part that it would give the prompt now."""

    part: SourceText
    replaces: bool
    lines: range


def source_of(text: str, caller: FrameType, references: References) -> SourceText | None:
    """Return `text` with its source, if `caller` is giving it as a literal or a constant."""
    name, root = caller.f_code.co_qualname, _function_at(_ROOT, references)
    if root and root.__globals__ is caller.f_globals and root.__code__.co_qualname == name:
        path: tuple[str, ...] = _ROOT
    else:
        path = _path(caller.f_globals, name)
    for source in _sources_in(path, references):
        if caller.f_lineno in source.lines and source.part.text == text:
            return source.part
    return None


def _sources_in(path: tuple[str, ...], references: References) -> list[_Source]:
    """Return the statements of the function at `path`, and of functions defined inside it."""
    if (function := _function_at(path, references)) is None:
        return []
    code, namespace = function.__code__, function.__globals__
    if path != _ROOT:  # It may have been found under an earlier name.
        path = _path(namespace, code.co_qualname)
    found = [
        (statement, text)
        for statement in _statements(function)
        if (text := _text_of(statement, namespace)) is not None
    ]
    outline = tuple(statement.key for statement, _ in found)
    return [
        _Source(SourceText(text, path, outline, number), statement.replaces, statement.lines)
        for number, (statement, text) in enumerate(found)
    ]


def _path(namespace: dict[str, Any], qualname: str) -> tuple[str, ...]:
    """Return the path to the function `qualname`; if that is nested, to the outermost around it."""
    steps = qualname.partition(".<locals>")[0].split(".")
    return namespace.get("__name__", ""), *("." + step for step in steps)


def _function_at(path: tuple[str, ...], references: References) -> FunctionType | None:
    try:
        found = without_decorators(references.resolve("", path))
    except CannotResolve:
        return None
    return found if type(found) is FunctionType else None


def _text_of(statement: _Statement, namespace: dict[str, Any]) -> str | None:
    """Return the statement's literal, or the value of its constant if that is a text.

    This is narrower than `value_of` on purpose: an attribute of a class may be set while the
    program runs, and so is data.
    """
    if statement.literal is not None:
        return statement.literal
    *modules, name = statement.constant
    for step in modules:
        if not isinstance(module := namespace.get(step), ModuleType):
            return None
        namespace = vars(module)
    if modules and name in _reassigned_in(namespace.get("__file__") or ""):
        return None
    return value if type(value := namespace.get(name)) is str else None


def _statements(function: FunctionType) -> list[_Statement]:
    """Return the function's statements, or none if its source is not available."""
    key = function.__code__, function.__code__.co_filename
    if key not in _statements_by_code:
        # Try the cached lines first: a deploy may have replaced the file since it was imported.
        if (found := _from_source(function)) is None:
            linecache.checkcache(key[1])
            found = _from_source(function)
        _statements_by_code[key] = found or []
    return _statements_by_code[key]


def _from_source(function: FunctionType) -> list[_Statement] | None:
    """Read the function's statements. Return None if the source is not that of the running code."""
    code, namespace = function.__code__, function.__globals__
    tree = parse_module("".join(linecache.getlines(code.co_filename, namespace)))
    for node in (x for x in ast.walk(tree) if isinstance(x, _FUNCTIONS)):
        if (node.name, first_line(node)) == (code.co_name, code.co_firstlineno):
            variables = {*_bound_in(node), *code.co_freevars, *_reassigned(tree)}
            found = list(_read_statements(node, namespace, variables))
            words = {word for x in found for word in x.constant or [x.literal]}
            return None if lacks_words(code, words, tree) else found
    return None


def _read_statements(
    function: ast.AST, namespace: dict[str, Any], variables: set[str]
) -> Iterator[_Statement]:
    """Yield the statements in `function`. No name among `variables` counts as a constant."""
    seen: Counter[object] = Counter()  # So that a statement that is repeated has another key.
    for call, place in _calls_in(function, (), [0]):
        setter = _setter_of(call, namespace)
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if not setter or len(given) != 1:
            continue
        lines = range(call.lineno, (call.end_lineno or call.lineno) + 1)
        for node, branches in _alternatives(given[0], place):
            literal, name = None, _dotted(node)
            if isinstance(node, ast.Constant) and type(node.value) is str:
                literal = node.value
            elif not name or not variables.isdisjoint([name[0], ".".join(name)]):
                continue
            seen[same := (setter, branches, literal, name)] += 1
            argument = digest(repr(literal), *name, str(seen[same]))
            key = f"{digest(setter, *branches)[:6]}:{argument[:6]}"
            yield _Statement(key, setter == _SETTERS[0], lines, literal, name)


def _alternatives(
    node: ast.expr, place: tuple[str, ...]
) -> Iterator[tuple[ast.expr, tuple[str, ...]]]:
    """Yield `node` with its place; or for `a if test else b`, each side in a branch of its own."""
    if isinstance(node, ast.IfExp):
        yield from _alternatives(node.body, (*place, _header(node), "body"))
        yield from _alternatives(node.orelse, (*place, _header(node), "orelse"))
    else:
        yield node, place


def _calls_in(
    node: ast.AST, branches: tuple[str, ...], awaits: list[int]
) -> Iterator[tuple[ast.Call, tuple[str, ...]]]:
    """Yield each call in `node` with its place. `awaits[0]` counts its function's awaits so far."""
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, _FUNCTIONS):
                yield from _calls_in(child, (*branches, child.name), [0])
            elif isinstance(child, ast.AST):
                is_branch = isinstance(child, ast.stmt) and not isinstance(node, _FUNCTIONS)
                inner = (*branches, _header(node), field) if is_branch else branches
                yield from _calls_in(child, inner, awaits)
    awaits[0] += isinstance(node, ast.Await)
    if isinstance(node, ast.Call):
        yield node, (*branches, str(awaits[0]))


def _header(block: ast.AST) -> str:
    """Return the source of what a compound statement tests or loops over."""
    parts = (getattr(block, name, None) for name in _HEADERS)
    return " ".join(ast.unparse(part) for part in parts if isinstance(part, ast.AST))


def _setter_of(call: ast.Call, namespace: dict[str, Any]) -> str:
    """Return which of `_SETTERS` the call is a call of, or ""."""
    *_, name = _dotted(call.func) or [""]
    if type(function := namespace.get(name)) is FunctionType:  # It may be imported under an alias.
        name = function.__name__ if is_ours(function.__module__) else ""
    return name if name in _SETTERS else ""


def _dotted(node: ast.AST) -> tuple[str, ...]:
    """Return ("a", "b") for the expression `a.b`, and () for anything but names and dots."""
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return *owner, node.attr
    return (node.id,) if isinstance(node, ast.Name) else ()


def _bound_in(function: ast.AST) -> Iterator[str]:
    """Yield each name that is a variable of the function, or of one inside it."""
    for node in ast.walk(function):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.MatchAs(name=str(name)):
                yield name
            case ast.alias(name, other):
                yield other or name.partition(".")[0]


@functools.lru_cache(maxsize=8)
def _reassigned(module: ast.Module) -> frozenset[str]:
    """Return the names that are no constants, as the module has `global x` or `a.x = ...`."""
    names: set[str] = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(".".join(_dotted(node)))
    return frozenset(names)


@functools.lru_cache(maxsize=1024)
def _reassigned_in(file: str) -> frozenset[str]:
    return _reassigned(parse_module("".join(linecache.getlines(file))))


# Prompts that formats 1 and 2 stored without their sources.

_UNKNOWN_BASE = (
    "release 0.1 stored their prompt, and did not record whether it came from "
    "Autogram(system_prompt=...). To replace it all the same, make system_prompt a function that "
    "returns the new text."
)
_UNKNOWN_SOURCE = (
    "release 0.2 or earlier stored the prompt of {} as plain text, and that text is not in today's "
    "code. If the program computes it, all is well. If you have edited it, set the prompt again "
    "after the await at which those conversations are paused."
)


def find_old_sources(
    conversation: Conversation, base: str | GivesPrompt, references: References
) -> list[str]:
    """Give sources to the prompts of a conversation in format 1 or 2, where they are certain.

    Return reasons as `follow_deploy` does. If a paused function is not found under its old name,
    the conversation is not marked as done, and a later turn tries again.
    """
    if conversation.prompt_format > 2:
        return []
    stale: list[str] = []
    old = new = conversation.start_prompt
    if isinstance(old, str) and not conversation.has_own_prompt:
        # Format 1 does not say whether the bot gave the prompt, or `MemoryObject(...)` did.
        if conversation.prompt_format == 2 or not isinstance(base, str) or base == old:
            new = (BotText(old),)
        elif base:
            stale.append(_UNKNOWN_BASE)
    scopes = conversation.pause.scopes if conversation.pause else ()
    paths = [call.function[1:] for call in conversation.saved.stack]
    prompts = [new]
    # From here on, `old` and `new` are the caller's prompt, without its sources and with them.
    for scope, path in zip(scopes, paths, strict=True):
        statements, inherited = _sources_in(path, references), parts_of(new)
        new, old = _with_sources(scope.prompt, old, new, statements), scope.prompt
        prompts.append(new)
        has_data = any(isinstance(x, str) and x not in inherited for x in parts_of(new))
        has_unmatched_statement = any(x.part not in parts_of(new) for x in statements)
        has_new_base = base and inherited == (BotText(""),) and inherited[0] not in parts_of(new)
        if has_data and (has_unmatched_statement or has_new_base):
            stale.append(_UNKNOWN_SOURCE.format(scope.function))
    last = prompts[1] if scopes else _with_sources(conversation.prompt, old, new, [])
    _set_prompts(conversation, [prompts[0], last, *prompts[1:]])
    found = [getattr(_function_at(path, references), "__qualname__", None) for path in paths]
    if found == [scope.function for scope in scopes]:
        conversation.prompt_format = 3
    return stale


def _with_sources(prompt: Prompt, old: Prompt, new: Prompt, statements: list[_Source]) -> Prompt:
    """Return one scope's prompt, with a source for the lines that just one of `statements` gives.

    `old` and `new` are the prompt of the scope's caller, without sources and with them.
    """
    texts = [x.part.text for x in statements]
    known = [x for x in statements if x.part.text and texts.count(x.part.text) == 1]
    known.sort(key=lambda x: -len(x.part.text))

    def first_of(lines: list[PromptPart]) -> _Source | None:
        return next((x for x in known if _starts_with(lines, x.part.text)), None)

    lines = lines_of(prompt)
    first, start = first_of(lines), len(lines_of(old))
    # Has the scope appended to its caller's prompt, or replaced it? If the caller's is empty, the
    # text looks the same either way, and only the statement shows which.
    inherits = _starts_with(lines, old) and (not first.replaces if first else start or not lines)
    lines, parts = lines[start:] if inherits else lines, []
    while lines:
        found = first_of(lines)
        parts.append(found.part if found else lines[0])
        lines = lines[len(lines_of(found.part.text)) if found else 1 :]
    return appended(new if inherits else "", *parts)


def _starts_with(lines: list[PromptPart], prompt: Prompt) -> bool:
    return lines[: len(start := lines_of(prompt))] == start
