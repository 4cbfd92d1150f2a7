"""Describes the *surroundings* of an await: its question, its tools, and the code after it.

Finding the paused await in an edited function is not enough to make it safe to resume there. The
user may be answering "Keep the order?" while today's code asks "Cancel the order?". So from format
version 3, a position has digests of what is around the await, which `changes` compares.

Those digests are stored. Nothing may change in how this file, `steps` and `definitions` make them.
"""

import ast
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .._code import callee_of, first_argument
from .definitions import (
    Binding,
    Function,
    Module,
    Scope,
    form_called_by,
    functions_called_by,
    literal_texts,
    possible_values,
)
from .hashing import WORDING_FUNCTIONS, digest, is_sentence
from .pausing_functions import row_in_digests
from .positions import Position, by_first_argument
from .steps import AFTER, Step, Timing, path_to, steps_around, timed_parts, write_steps


@dataclass(frozen=True, slots=True, kw_only=True)
class Surroundings:
    """What today's source shows around one await. Of these fields, only `position` is stored."""

    position: Position  # With the fields of version 3 filled in.
    steps: dict[Timing, list[Step]]
    words: list[str]  # The literal texts that the question may be made of.
    is_reply: bool  # The user is shown those texts as they are. They are not a model's instruction.
    asks_parameter: bool  # Some of the question may come from a parameter, and so from the caller.
    asks_item: bool  # It may come from a loop over a parameter, as in `for q in questions`.
    offers_parameter: bool  # Some of the tools may come from a parameter.
    given_lists: list[str]  # The variables that may hold tools from a parameter.


def surroundings_of(
    module: Module, function: ast.AsyncFunctionDef, positions: dict[ast.Await, Position]
) -> dict[ast.Await, Surroundings]:
    """Return the surroundings of each await in `positions`.

    `function` is from another parse of the file than `module`, so nodes are matched by location.
    """
    scope = next(x for node, x in module.scopes.items() if _place(node) == _place(function))
    own = {_place(node): node for node in ast.walk(scope.node) if isinstance(node, ast.Await)}
    forms = {x: positions[x] for x in positions if form_called_by(own[_place(x)].value, scope)}
    positions = positions | dict(zip(forms, by_first_argument([*forms.values()]), strict=True))
    return {node: _describe(own[_place(node)], scope, x) for node, x in positions.items()}


def _place(node: ast.AST) -> tuple[object, object]:
    return getattr(node, "lineno", None), getattr(node, "col_offset", None)


def _describe(wait: ast.Await, scope: Scope, position: Position) -> Surroundings:
    path = path_to(wait, scope.node)
    steps = steps_around(path, scope)
    asked = [literal_texts(node, scope) for node in _question_arguments(wait.value, scope)]
    said = [literal_texts(node, scope)[0] for node in _said_before(path)]
    offered = _tool_arguments(wait.value, scope)
    tools, offers_parameter = _deep_digest(offered, scope, only_called=True)
    lists = {
        x: _deep_digest([ast.Name(x, ast.Load())], scope, only_called=True)
        for x in _tool_variables(scope)
    }
    return Surroundings(
        position=position._replace(
            steps=write_steps(steps),
            asked=" ".join(digest(ascii(texts)) for texts, _ in asked if texts),
            said=" ".join(digest(ascii(texts)) for texts in said if texts),
            then=_digest_of_what_follows(path, scope),
            tools=tools,
            tool_lists=" ".join(f"{name}:{text}" for name, (text, _) in lists.items()),
        ),
        steps=steps,
        words=[text for texts, _ in asked for text in texts],
        is_reply=bool((row := row_in_digests(wait.value)) and row.shows_text),
        asks_parameter=any(parameters for _, parameters in asked),
        asks_item=any(x.is_item for _, parameters in asked for x in parameters),
        offers_parameter=offers_parameter,
        given_lists=[name for name, (_, has_parameter) in lists.items() if has_parameter],
    )


def _question_arguments(call: ast.expr, scope: Scope) -> list[ast.expr]:
    """Return the arguments of the awaited `call` that may say what is asked."""
    if not isinstance(call, ast.Call):
        return []
    if form := form_called_by(call, scope):  # `fill` knows what each answer is for.
        first = first_argument(call, "question")
        return [first] if first and form != "fill" else []
    if (row := row_in_digests(call)) and row.wait:
        first = first_argument(call, row.first_parameter)
        return [first] if first and row.asks_user else []
    return [*call.args, *(k.value for k in call.keywords if k.arg not in ("label", "tools"))]


def _said_before(path: list[ast.AST]) -> list[ast.expr]:
    """Return the text of each `say` in the await's block, back to the previous other await.

    The user reads those texts together with the question.
    """
    place = max(n for n, node in enumerate(path) if isinstance(node, ast.stmt))
    blocks = [x for _, x in ast.iter_fields(path[place - 1]) if isinstance(x, list)]
    block = next(x for x in blocks if path[place] in x)
    texts: list[ast.expr] = []
    for statement in reversed(block[: block.index(path[place])]):
        match statement:
            case ast.Expr(ast.Await(ast.Call() as call)) if callee_of(call) == "say":
                texts += filter(None, [first_argument(call, "text")])
            case _ if any(isinstance(node, ast.Await) for node in ast.walk(statement)):
                break
    return texts


def _digest_of_what_follows(path: list[ast.AST], scope: Scope) -> str:
    """Return a digest of the code that gets the await's result, without its wording.

    That is the await's statement, the rest of the function, and the loops around the await.
    """
    statement = [node for node in path if isinstance(node, ast.stmt)][-1]
    rest = [part for timing, part in timed_parts(path) if timing.when == AFTER]
    loops = [
        _hash_fragment(_Fragment(x, scope), False)[0]
        for x in path
        if isinstance(x, ast.For | ast.While)
    ]
    return digest(f"{_deep_digest([statement, *rest], scope, only_called=False)[0]}{loops}")


# Which arguments and variables may hold tools

# The keywords of the library's functions that never carry tools.
_OTHER_OPTIONS = {"instruction", "data", "label", "timeout"}
_OTHER_OPTIONS |= {"model", "max_turns", "temperature", "max_tokens"}


def _tool_arguments(call: ast.expr, scope: Scope) -> list[ast.expr]:
    """Return the parts of the awaited `call` that may carry tools.

    Besides a library function with `tools=`, the callee may be an alias of one, or a helper.
    """
    row = row_in_digests(call)
    if not isinstance(call, ast.Call) or (row and not row.takes_tools):
        return []
    keywords = [k.value for k in call.keywords if k.arg not in _OTHER_OPTIONS]
    if functions_called_by(call, scope):
        return [*call.args, *keywords]
    return [call.func, *keywords]  # The callee may be a `partial` that has the tools.


@functools.lru_cache(maxsize=1024)
def _tool_variables(scope: Scope, *, by_helpers: bool = True) -> list[str]:
    """Return the function's variables and parameters that end up in a `tools=`, whole or as items.

    With `by_helpers`, that includes those passed to a helper which uses them so.
    """
    todo = [x for call in _awaited_calls(scope) for x in _given_as_tools(call, scope, by_helpers)]
    names: list[str] = []
    for node in todo:
        if not isinstance(node, ast.Name):
            todo += _tools_in(node)
        elif node.id not in names and (
            own := [x for x in scope.bindings(node) if x.scope is scope]
        ):
            names.append(node.id)
            todo += [binding.value for binding in own if binding.value]
    return sorted(names)


def _awaited_calls(scope: Scope) -> list[ast.Call]:
    awaited = [node.value for node in ast.walk(scope.node) if isinstance(node, ast.Await)]
    return [node for node in awaited if isinstance(node, ast.Call)]


def _given_as_tools(call: ast.Call, scope: Scope, by_helpers: bool) -> list[ast.expr]:
    """Return the arguments of `call` that are its `tools=`, or that its callee uses as such."""
    helpers = functions_called_by(call, scope)
    # `**options` may hold tools too, if the callee is not a function whose source we have.
    given = [k.value for k in call.keywords if k.arg == "tools" or not (k.arg or helpers)]
    for helper in helpers if by_helpers else ():
        assert isinstance(helper.node, Function)
        wanted, declared = _tool_variables(helper, by_helpers=False), helper.node.args
        names = [x.arg for x in (*declared.posonlyargs, *declared.args)]
        names = names[1:] if names[:1] in (["self"], ["cls"]) else names
        pairs = [*zip(names, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
        given += [value for name, value in pairs if name in wanted]
    return given


def _tools_in(node: ast.expr) -> list[ast.expr]:
    """Return the parts of `node` that are tools or lists of tools.

    For `[a, b]` those are both items. For `partial(b, user)` it is only `b`, as `user` is no tool.
    """
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.BoolOp(_, items) | ast.Dict(_, items):
            return items
        case ast.BinOp(first, _, second) | ast.IfExp(_, first, second):
            return [first, second]
        case ast.Starred(value) | ast.Subscript(value):
            return [value]
        case ast.Call(_, arguments) if callee_of(node) in ("tool", "partial", "list", "tuple"):
            return arguments[:1]
        case ast.ListComp(_, loops):
            return [loop.iter for loop in loops]
    return []


# Digests of code together with the definitions that it uses
#
# `AstHasher.outline` sees only one function, and knows wording only where it is written directly in
# a call. Here names are followed, so the text of `GREETING` is wording in `say(GREETING)` too.

_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "simple", "is_lazy", "annotation", "returns"}


class _Fragment(NamedTuple):
    """A piece of code to be hashed."""

    node: ast.AST
    scope: Scope
    is_wording: bool = False  # Its value is only said, so its literal texts are left out.
    # It was reached as the definition of a name. If not, `text = "Hi"` in a function is hashed
    # without its literal: whether that is wording depends on how `text` is used.
    is_definition: bool = False


class _Use(NamedTuple):
    """A name or an attribute that a fragment reads."""

    node: ast.AST
    scope: Scope
    is_wording: bool
    is_called: bool


def _deep_digest(nodes: Iterable[ast.AST], scope: Scope, *, only_called: bool) -> tuple[str, bool]:
    """Return a digest of `nodes` and of every definition that they use, directly or not.

    Also return whether one of those definitions is a parameter of `scope`. With `only_called`, a
    function's body counts only if it is called. So editing a tool does not change `tools=[refund]`.
    """
    todo = [_Fragment(node, scope) for node in nodes]
    seen, has_parameter, digests = set(todo), False, []
    for fragment in todo:
        text, used, parameter_owners = _hash_fragment(fragment, only_called)
        digests.append(text)
        has_parameter |= scope in parameter_owners
        todo += (new := [x for x in used if x not in seen])
        seen.update(new)
    return digest(" ".join(digests)), has_parameter


@functools.lru_cache(maxsize=32768)
def _hash_fragment(
    fragment: _Fragment, only_called: bool
) -> tuple[str, list[_Fragment], set[Scope]]:
    """Return a fragment's digest, the definitions it uses, and whose parameters are among those."""
    hashed = _FragmentHasher(fragment)
    uses = {(_dotted_name(use.node), *use[1:]): use for use in hashed.uses}.values()
    found = [(binding, use) for use in uses for binding in use.scope.bindings(use.node)]
    used = dict.fromkeys(
        x for binding, use in found for x in _fragments_of(binding, use, only_called)
    )
    return hashed.digest, list(used), {x.scope for x, _ in found if isinstance(x.node, ast.arg)}


def _dotted_name(node: ast.AST) -> str:
    """Return "a.b" for `a.b`. In one scope, the same dotted name has the same bindings."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _fragments_of(binding: Binding, use: _Use, only_called: bool) -> list[_Fragment]:
    """Return the code to hash for one binding of a used name, with the tests that guard it."""
    node, scope = binding.node, binding.scope
    if isinstance(node, ast.arg):
        parts: list[ast.AST] = [binding.value] if binding.value else []
    elif only_called and isinstance(node, ast.ClassDef | Function):
        is_nested = isinstance(scope.node, Function)  # Any other function is stored by name.
        parts = [*node.decorator_list] if is_nested else []
        parts += [node] if use.is_called and isinstance(node, Function) else []
    else:
        parts = [] if isinstance(node, ast.Module) else [node]
    guards = [_Fragment(guard, scope) for guard in binding.guards if parts]
    return [_Fragment(part, scope, use.is_wording, is_definition=True) for part in parts] + guards


class _FragmentHasher:
    """Computes the `digest` of one fragment without its wording, and lists the names it `uses`."""

    def __init__(self, fragment: _Fragment) -> None:
        self.uses: list[_Use] = []
        self._is_definition = fragment.is_definition
        try:
            self.digest = digest(self._text(fragment.node, fragment.scope, fragment.is_wording))
        except RecursionError:  # It is too deeply nested to read, so edits to it go unnoticed.
            self.uses, self.digest = [], ""

    def _text(self, node: object, scope: Scope, is_wording: bool, is_called: bool = False) -> str:
        """Return the canonical text of `node`, without its string literals if `is_wording`."""
        if isinstance(node, list):
            return f"[{','.join(filter(None, (self._text(x, scope, is_wording) for x in node)))}]"
        if not isinstance(node, ast.AST):
            return hex(node) if type(node) is int else ascii(node)
        match node:
            case ast.Expr(ast.Constant()):
                return ""  # A docstring.
            case ast.Constant(str()) if is_wording:
                return ""
            case ast.JoinedStr(parts):  # Some versions of Python add empty pieces.
                pieces = [x for x in parts if getattr(x, "value", None) != ""]
                return self._text(pieces, scope, is_wording).removeprefix("[]")
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                self.uses.append(_Use(node, scope, is_wording, is_called))
            case ast.Call():
                return self._call_text(node, scope, is_wording)
            case ast.arguments(defaults=defaults, kw_defaults=more):
                names = [x.arg for x in ast.iter_child_nodes(node) if isinstance(x, ast.arg)]
                values = filter(None, [*defaults, *more])
                return f"{names}{[self._text(x, scope, is_sentence(x)) for x in values]}"
            case ast.Assign([ast.Name(name)], value) if not self._is_definition and scope.outer:
                return f"{name}={self._text(value, scope, is_wording=True)}"
        if isinstance(node, Function | ast.ClassDef):
            # The assignments inside a function define its locals, not the name that we followed.
            self._is_definition = self._is_definition and isinstance(node, ast.ClassDef)
        inner = scope.module.scopes.get(node, scope)
        fields = [
            f"{name}={self._text(value, inner, is_wording and _passes_wording_on(node, name))}"
            for name, value in sorted(ast.iter_fields(node))
            if name not in _IGNORED_FIELDS and value is not None and value != []
        ]
        return f"{type(node).__name__}({','.join(fields)})"

    def _call_text(self, call: ast.Call, scope: Scope, is_wording: bool) -> str:
        """Return the canonical text of a call. A sentence is wording if the callee may ask it."""
        arguments = [("", x) for x in call.args] + [(k.arg, k.value) for k in call.keywords]
        parts = [self._text(call.func, scope, is_wording, is_called=True)]
        if callee_of(call) in WORDING_FUNCTIONS:  # Options such as `tools=` are left out too.
            texts = [x for name, x in arguments if name in ("", "text", "instruction")]
            return f"{parts[0]}{self._text(texts[:1], scope, is_wording=True)}"
        if form := form_called_by(call, scope):
            texts = [x for name, x in arguments if name in ("", "question") and form != "fill"]
            return f"{parts[0]}{self._text(texts[:1], scope, is_wording=True)}"
        may_ask = is_wording or any(map(_may_pause, functions_called_by(call, scope)))
        for name, value in arguments:
            is_question = may_ask and _is_always_a_sentence(value, scope)
            parts.append(f"{name}={self._text(value, scope, is_question)}")
        return f"Call({','.join(parts)})"


def _passes_wording_on(node: ast.AST, field: str) -> bool:
    """Return whether `field` is wording whenever `node` is.

    In `say(A if x == "a" else B)`, `A` and `B` are wording, but the test is not. If a function is
    called for wording, what it returns is wording, but its expression statements are not.
    """
    return not isinstance(node, ast.Expr) and field not in ("test", "slice", "keys", "pattern")


def _may_pause(function: Scope) -> bool:
    """Return whether it is a decorated `async def`. Our decorator may go by any name."""
    return isinstance(node := function.node, ast.AsyncFunctionDef) and bool(node.decorator_list)


def _is_always_a_sentence(node: ast.expr, scope: Scope) -> bool:
    found = [x.node for x in possible_values(node, scope) if not isinstance(x.node, ast.Call)]
    return bool(found) and all(isinstance(x, ast.expr) and is_sentence(x) for x in found)
