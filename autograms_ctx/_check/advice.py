"""Writes the error for a conversation that no longer fits the code, with a migration to mend it.

The migration is source text for a person to check and paste in. It is a guess, and so is never run.
For a call of `refund` whose question was reworded and whose local was renamed, it looks like this:

    # Check that the await at line 21 of the new code waits for the same thing as the paused one.
    def mend_refund(call):
        if call.line == 20 and call.question == 'Reason?':
            call.resume_at('What went wrong?')
            if 'amount' in call.locals:
                call.locals['total'] = call.locals.pop('amount')
    # On refund: @autograms_function(migrate=mend_refund)

Each statement is under a test, as the migration will also be given calls that are paused elsewhere.
"""

import ast
import dataclasses
import difflib
import enum
import textwrap
from collections.abc import Collection, Iterator
from typing import Any

from .._code import callee_of
from .._compiler import (
    PAUSING_FUNCTIONS,
    Local,
    PausePoint,
    Refusal,
    functions_waiting_for,
    loop_key,
)
from .._errors import AutogramsError, CannotResolve, FailedMigration, FormatError, ResumeError
from .._pausing import CallRestorer, Mismatch, OutdatedInstance
from .._values import References

# Stands where the user must decide. No such name exists, so a migration that still has it raises.
_FILL_IN = "FILL_IN"
_RESTART = 'restart the program with bot.restart(id) or Autogram(on_code_change="restart")'


def with_advice(error: ResumeError, conversation_id: str | None, *, restarts: bool) -> ResumeError:
    """Return the error to give the user in place of `error`, which restoring has raised.

    It names the conversation and says what to do. `restarts` says that the bot will deal with the
    error itself, by restarting the program.
    """
    if mismatch := Mismatch.take_from(error):
        error.migration = _migration(mismatch)
    if restarts:
        advice = "When a message arrives, its program restarts."
        lead_in = "To keep its place instead, make this change:"
    elif isinstance(error, FailedMigration):
        advice = "Nothing was lost: correct the migration."
        lead_in = "This change may be what it lacks:"
    elif error.function:
        advice = f"Nothing was lost: you can put the old code back, or {_RESTART}."
        lead_in = "To go on in the new code instead, make this change:"
    else:
        advice = (
            "Put back what is gone, if only as an alias such as `OldName = NewName`; "
            "or delete the conversation."
        )
        lead_in = "Or make this change:"
    if error.migration:
        advice += f" {lead_in}\n\n{textwrap.indent(error.migration, '    ')}"
    which = f"Conversation {conversation_id!r}" if conversation_id else "This conversation"
    new = ResumeError(f"{which} no longer fits the code. {error} {advice}")
    vars(new).update(vars(error), conversation_id=conversation_id)
    return new


def _migration(mismatch: Mismatch) -> str:
    if mismatch.lost_function:
        return _for_lost_function(mismatch)
    try:
        return "\n\n".join(dict.fromkeys(map(_for_call, mismatch.calls))).strip()
    except AutogramsError:
        raise
    except Exception as error:
        # The advice decodes locals that restoring had not come to yet.
        what = f"Cannot restore the paused program: the data is damaged ({error!r})."
        raise FormatError(what) from error


def _for_lost_function(mismatch: Mismatch) -> str:
    """Return the `was=` to write for a paused function that is gone."""
    name = mismatch.lost_function
    bare = name.rpartition(".")[2]
    if len(mismatch.successors) == 1:
        now = mismatch.successors[0].wrapper.__qualname__
        has_same_class = now.rpartition(".")[0] == name.rpartition(".")[0]
        advice = _decorator_line(now, f"was={bare if has_same_class else name!r}")
        return f"# Check that {now} is the function that used to be called {name}.\n{advice}"
    advice = _decorator_line(f"the function that has replaced {name}", f"was={bare!r}")
    return (
        f"{advice}\n# If none has, keep {name}, with its decorator, while any call is paused in it."
    )


def _decorator_line(function: str, arguments: str) -> str:
    return f"# On {function}: @autograms_function({arguments})"


def _for_call(call: CallRestorer) -> str:
    """Return the migration, or the `was=`, for a call that does not fit its function."""
    function, point = call.function, call.point
    if isinstance(function.rewritten.awaits, Refusal):
        return ""  # No migration helps a function that cannot be rewritten.
    comments, body, arguments = list[str](), list[str](), list[str]()
    if point is None and (point := _point_under_old_name(call)):
        arguments.append(f"was={_old_name(call)!r}")
    elif point is None or call.unsafe_edit(point):
        point, comments, target = _suggest_await(call)
        body = [f"if {_guard(call, point)}:", f"    call.resume_at({target})"]
    if point:
        conversions, settings = _lines_for_locals(call, point)
        settings += _lines_for_outdated_locals(call, point)
        body = [*conversions, *body, *(f"    {line}" if body else line for line in settings)]
    lines = [*comments, *_comments_on(body, call)]
    if body:
        name = function.wrapper.__name__
        lines += [f"def mend_{name}(call):", *(f"    {line}" for line in body)]
        if function.migrate:
            lines.append(f"# {name} already has a migration, so add these lines to that one.")
        else:
            arguments.append(f"migrate=mend_{name}")
    if arguments:
        lines.append(_decorator_line(function.wrapper.__qualname__, ", ".join(arguments)))
    return "\n".join(lines)


def _comments_on(body: list[str], call: CallRestorer) -> Iterator[str]:
    """Yield what the user should check in the migration's `body`."""
    old_line = call.wait.line
    if any("call.locals.pop(" in line or "call.convert(" in line for line in body):
        yield "# Check that each new name means what the old one did."
    if any("call.event ==" in line for line in body):
        yield "# If the event's name differs by conversation, test only its fixed part."
    elif any(f"call.line == {old_line}:" in line for line in body):
        yield "# call.line counts in the old code. If any conversation was paused in still older"
        yield f"# code, check that line {old_line} had the same await there."
    if any(_FILL_IN in line and "resume_at" not in line for line in body):
        yield f"# Replace {_FILL_IN} with the value that paused conversations should have."


# The await to resume at.


def _old_name(call: CallRestorer) -> str:
    return call.wait.function.rpartition(".")[2]


def _point_under_old_name(call: CallRestorer) -> PausePoint | None:
    """Return the await that a `was=` would find.

    This is for a root that was renamed. Such a function is found whatever it is called, but the
    stored position of its await depends on its name.
    """
    function, old_name = call.function, _old_name(call)
    if call.rejected_point or old_name in (function.wrapper.__name__, *function.was):
        return None
    return call.point_if_renamed(old_name)


def _suggest_await(call: CallRestorer) -> tuple[PausePoint | None, list[str], str]:
    """Return the await to resume at, comments on that choice, and the arguments of `resume_at`."""
    match _likeliest_points(call):
        case []:
            label = f"retired-{call.wait.line}"
            return None, list(_how_to_keep_old_await(call, label)), repr(label)
        case [point]:
            return point, list(_what_to_check(call, point)), _resume_arguments(call, point)
        case points:
            comments = [
                f"# Several awaits could be the paused one. Replace {_FILL_IN} with the right one:",
                *(f"#     at line {x.line}: {_resume_arguments(call, x)}" for x in points),
            ]
            return points[0], comments, _FILL_IN


def _what_to_check(call: CallRestorer, point: PausePoint) -> Iterator[str]:
    yield (
        f"# Check that the await at line {point.line} of the new code waits for the same thing as "
        "the paused one."
    )
    yield "# If it does not, keep the old await under `if False:`, and resume there."
    if moved := call.moved_statement(point):
        yield f"# {moved}."
        yield f"# If that does no harm, replace {_FILL_IN} with True. Otherwise keep the old"
        yield f"# function for paused conversations, renamed and with was={_old_name(call)!r}."
    elif call.saved.position.rules == 2:
        yield "# Check too that no statement has moved from one side of the await to the other."


def _how_to_keep_old_await(call: CallRestorer, label: str) -> Iterator[str]:
    name = call.function.wrapper.__qualname__
    callee = (*call.wait.callees, call.inner.wrapper.__name__ if call.inner else "")[0]
    yield f"# {name} seems to have no await in place of the paused one. Put the old statement back"
    yield "# where paused conversations should go on, in a branch that new ones never enter:"
    yield "#     if False:"
    yield f"#         await {callee}(..., label={label!r})"
    if call.wait.waits_for in functions_waiting_for("form"):
        yield "# Keep its arguments as they were, since a paused form takes them from the source."


def _likeliest_points(call: CallRestorer) -> list[PausePoint]:
    """Return the await that the stored one has most likely become; or all that are as likely."""
    if call.point:
        return [call.point]
    if call.rejected_point:
        return [] if call.wait_mismatch(call.rejected_point) else [call.rejected_point]
    rewritten, old, wait = call.function.rewritten, call.saved.position, call.wait
    points = [point for point in rewritten.pause_points if not call.wait_mismatch(point)]
    suspects = {x.number for x in getattr(call.point_error, "likely", ())} if old.call else set()
    nearby = old.numbers_nearby(rewritten.positions)
    inner = call.inner.wrapper.__name__ if call.inner else None

    def has_fitting_callee(point: PausePoint) -> bool:
        has_name = callee_of(point.node.value) in (*wait.callees, inner)
        is_known = call.callee_at(point) is not None  # Then `wait_mismatch` has vouched for it.
        return has_name or is_known or old.has_same_callee(point.position)

    def evidence(point: PausePoint) -> tuple[bool, bool, float]:
        text = (point.literal_text or ast.unparse(point.node.value)).lower()
        asked = (wait.event or wait.question or "")[:200].lower()
        likeness = difflib.SequenceMatcher(None, asked, text[:200]).ratio()
        has_label = bool(old.label) and point.position.label == old.label
        return has_label, point.position.number in nearby, likeness if likeness > 0.5 else 0

    found = [x for x in points if x.position.number in suspects]
    found = found or [x for x in points if x.position.number in nearby and has_fitting_callee(x)]
    if not found:
        return []
    best = max(found, key=lambda x: (evidence(x), -abs(x.position.number - old.number)))
    # Being closest to the old place only decides between awaits that have the same words.
    rivals = [x for x in found if evidence(x) == evidence(best) and _text_of(x) != _text_of(best)]
    return [best, *rivals]


def _text_of(point: PausePoint) -> str:
    return point.position.label or point.literal_text or ast.unparse(point.node.value)


def _resume_arguments(call: CallRestorer, point: PausePoint) -> str:
    """Return the arguments with which `resume_at` finds and accepts `point`."""
    text = _text_of(point)
    matches = call.points_for(text)
    if point not in matches:  # The text is another await's label.
        text = ast.unparse(point.node.value)
        matches = call.points_for(text)
    arguments = [repr(text)]
    if len(matches) > 1:
        arguments.append(f"occurrence={matches.index(point) + 1}")
    if call.event_mismatch(point):
        arguments.append("event_renamed=True")
    if call.moved_statement(point):
        arguments.append(f"statements_moved={_FILL_IN}")
    return ", ".join(arguments)


def _guard(call: CallRestorer, point: PausePoint | None) -> str:
    """Return a condition that holds for calls that are paused where this one is, and no others."""
    wait, label = call.wait, call.saved.position.label
    if label:
        return f"call.label == {label!r}"
    guard = f"call.line == {wait.line}"
    if wait.event is not None:
        return f"{guard} and call.event == {wait.event!r}"
    if point and wait.question is not None:
        callee = call.callee_at(point)
        row = PAUSING_FUNCTIONS.get(callee) if isinstance(callee, str) else None
        is_fixed_question = row and row.shows_text and point.literal_text
        shares_line = sum(x.line == point.line for x in call.function.rewritten.pause_points) > 1
        if is_fixed_question or shares_line:
            return f"{guard} and call.question == {wait.question!r}"
    return guard


# The locals.


def _lines_for_locals(call: CallRestorer, point: PausePoint) -> tuple[list[str], list[str]]:
    """Return the lines that convert classes, and those that set missing or unloadable locals."""
    instances, lines, missing = list[OutdatedInstance](), [], call.missing_locals(point)
    for local in point.locals:
        if local.key in call.stored_locals and not _loads(call, local.key):
            instances += (outdated := _outdated_in(call, local.key))
            if not outdated:
                lines.append(f"call.locals[{local.key!r}] = {_likely_value(call, point, local)}")
    unused = call.unused_keys(point)
    old_keys = _likely_renames(call, [local.key for local in missing], unused)
    unpaired = [key for key in unused if key not in old_keys.values()]
    may_be_renamed = any(not key.startswith(".") for key in unpaired)
    for local in sorted(missing, key=lambda local: local.key not in old_keys):
        new = local.key
        note = f"  # {_meaning(local)}" if new.startswith(".") else ""
        if old := old_keys.get(new):
            instances += _outdated_in(call, old)
            lines.append(f"if {old!r} in call.locals:{note}")
            lines.append(f"    call.locals[{new!r}] = call.locals.pop({old!r})")
            continue
        lines.append(f"if {new!r} not in call.locals:{note}")
        value = _blank(local) if may_be_renamed else _likely_value(call, point, local)
        lines.append(f"    call.locals[{new!r}] = {value}")
        # A loop was added to one with the same key. The stored value may belong to either.
        if new.endswith("'") and (outer := new[:-1]) in call.stored_locals:
            lines.append(
                f"    call.locals[{outer!r}] = {_blank(local)}  # For the outer statement."
            )
    for local in call.ambiguous_locals(point):
        innermost = max(key for key in unused if key.rstrip("'") == local.key.rstrip("'"))
        note = f"{_meaning(local)}; each ' in a key is one level of nesting"
        lines.append(f"if {innermost!r} in call.locals:  # {note}")
        lines.append(f"    call.locals[{local.key!r}] = {_blank(local)}")
    if unpaired and any(_FILL_IN in line for line in lines):
        lines.append(f"# In call.locals, and no longer used: {', '.join(map(repr, unpaired))}")
    by_class: dict[str, list[OutdatedInstance]] = {}
    for instance in instances:
        by_class.setdefault(instance.label, []).append(instance)
    return [_conversion(group, call.decoder.references) for group in by_class.values()], lines


def _lines_for_outdated_locals(call: CallRestorer, point: PausePoint) -> Iterator[str]:
    """Yield the lines that replace an old list of tools, or an iterator over an edited list."""
    for key in call.outdated_locals(point):
        if key.startswith(".") or key in call.saved.loops:
            yield f"if {_guard(call, point)}:"
            yield f"    call.locals[{key!r}] = iter({_FILL_IN})  # The items still to come."
        else:
            yield f"if {key!r} in call.locals:"
            yield f"    call.locals[{key!r}] = {_todays_tools(call, key)}"


def _todays_tools(call: CallRestorer, name: str) -> str:
    """Return the source of the list of tools in the variable `name`, if it is safe to copy.

    It is safe if the variable is set once and only passed on, and the list uses no other local.
    """
    syntax = call.syntax
    uses = [node for node in syntax.nodes if getattr(node, "id", None) == name]
    is_set_once = sum(type(syntax.parents[node]) is not ast.keyword for node in uses) == 1
    match syntax.values.get(name):
        case [ast.List() as tools] if is_set_once and not syntax.locals_read_by(tools):
            callees = {callee_of(x) for x in ast.walk(tools) if isinstance(x, ast.Call)}
            if callees <= {"tool", "partial"}:
                return ast.unparse(tools)
    return _FILL_IN


def _loads(call: CallRestorer, key: str) -> bool:
    try:
        call.local(key)
    except CannotResolve:
        return False
    return True


def _outdated_in(call: CallRestorer, key: str) -> list[OutdatedInstance]:
    return call.decoder.outdated_under(call.stored_locals[key])


def _meaning(local: Local) -> str:
    """Return what a hidden local stands for, as its key means nothing to a reader."""
    return ast.unparse(local.origin) if isinstance(local.origin, ast.expr) else local.description


def _sole_pair(new: Collection[str], old: Collection[str]) -> dict[str, str]:
    """Return `{new name: old name}` if there is exactly one of each, or else an empty dict."""
    return dict(zip(new, old, strict=True)) if len(new) == len(old) == 1 else {}


def _likely_renames(call: CallRestorer, new: list[str], old: list[str]) -> dict[str, str]:
    """Map new keys to the stored keys that they were likely renamed from.

    Only keys of one role are paired: a variable with a variable, and ".for:..." with ".for:...".
    """

    def role(key: str) -> str:
        return key.partition(":")[0] if key.startswith(".") else ""

    pairs: dict[str, str] = {}
    for each in set(map(role, new)):
        pairs |= _sole_pair(
            [key for key in new if role(key) == each], [key for key in old if role(key) == each]
        )
    return {a: b for a, b in pairs.items() if role(a) != ".for" or _are_range_loops(call, a, b)}


def _are_range_loops(call: CallRestorer, new: str, old: str) -> bool:
    """Return whether both loops are over a `range`. Other loops may expect other kinds of item."""
    loops = [node for node in call.syntax.nodes if isinstance(node, ast.For)]
    callees = {callee_of(loop.iter) for loop in loops if loop_key(loop) in new}
    was_range = _loads(call, old) and type(call.local(old)) is type(iter(range(0)))
    return was_range and callees == {"range"}


def _likely_value(call: CallRestorer, point: PausePoint, local: Local) -> str:
    """Return the source of the local's value, or a blank to fill in.

    The value is copied only if it is a literal, a global constant or a lambda, and the function
    assigns nothing else to the local. A call is never copied, as it could have effects.
    """
    syntax, name = call.syntax, local.name
    assignments = [
        node
        for node in ast.walk(syntax.node)
        if isinstance(node, ast.Name) and node.id == name and not isinstance(node.ctx, ast.Load)
    ]
    if len(assignments) == 1 and assignments[0].lineno <= point.line:
        match syntax.values.get(name) if name not in syntax.parameters else None:
            case [ast.Constant() as literal]:
                return ast.unparse(literal)
            case [ast.Name(constant)] if constant.isupper() and constant not in syntax.locals:
                return constant
            case [ast.Lambda(args) as code] if not (args.defaults or syntax.locals_read_by(code)):
                return ast.unparse(code)
    return _blank(local)


def _blank(local: Local) -> str:
    return f"iter({_FILL_IN})" if local.key.startswith(".for") else _FILL_IN


# Classes that have changed.


def _conversion(instances: list[OutdatedInstance], references: References) -> str:
    """Return the `call.convert(...)` for `instances`, which are all of one class."""
    instance = instances[-1]
    cls, replacement = instance.cls or _likely_new_class(instance, references), _FILL_IN
    if instance.kind == "enum" and cls and not instance.cls:  # The enum was renamed.
        replacement = f"{cls.__qualname__}[old]"
    elif instance.kind == "enum":
        remaining = getattr(instance.cls, "__members__", ())
        lost = dict.fromkeys(
            name for x in instances for name in x.members() if name not in remaining
        )
        replacement = f"{{{', '.join(f'{name!r}: {_FILL_IN}' for name in lost)}}}[old]"
    elif instance.kind != "custom" and instance.is_whole and cls and (fields := _fields(cls)):
        added = [name for name in fields if name not in instance.old]
        dropped = [name for name in instance.old if name not in fields]
        sources = _sole_pair(added, dropped) | {x: x for x in fields if x in instance.old}
        arguments = [
            f"{name}=old[{sources[name]!r}]" if name in sources else f"{name}={_FILL_IN}"
            for name, is_required in fields.items()
            if name in sources or is_required or dropped
        ]
        replacement = f"{cls.__qualname__}({', '.join(arguments)})"
    return f"call.convert({instance.label.partition(':')[2]!r}, lambda old: {replacement})"


def _likely_new_class(instance: OutdatedInstance, references: References) -> type | None:
    """Return the class that a lost one was renamed to, if just one has its members or fields."""
    classes: list[Any] = [
        x for x in references.program.code_beside(instance.label) if isinstance(x, type)
    ]
    if instance.kind == "enum":
        enums = [x for x in classes if issubclass(x, enum.Enum)]
        found = [x for x in enums if x.__members__.keys() >= set(instance.members())]
    elif instance.kind == "custom":
        found = []
    else:
        found = [x for x in classes if instance.old and _fields(x).keys() == instance.old.keys()]
        found = found or [x for x in classes if _fields(x).keys() & instance.old.keys()]
    return found[0] if len(found) == 1 else None


def _fields(cls: Any) -> dict[str, bool]:
    """Return each field that the class's constructor takes, and whether it is required."""
    if dataclasses.is_dataclass(cls):
        fields = [field for field in dataclasses.fields(cls) if field.init]
        return {x.name: x.default is x.default_factory is dataclasses.MISSING for x in fields}
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return {name: name not in cls._field_defaults for name in cls._fields}
    return {name: x.is_required() for name, x in vars(cls).get("__pydantic_fields__", {}).items()}
