"""Words the error for a conversation that no longer fits the code, with a migration to mend it.

The migration is a guess for a person to check. It is never run.
"""

import ast
import dataclasses
import difflib
import enum
import textwrap
from collections.abc import Collection, Iterator
from typing import Any

from .._compiler import (
    PAUSING_FUNCTIONS,
    FunctionSyntax,
    Local,
    Refusal,
    Stop,
    callee_of,
    loop_key,
)
from .._errors import AutogramsError, CannotResolve, FailedMigration, FormatError, ResumeError
from .._pausing import Fitting, Mismatch, Unfit
from .._values import Names

FILL_IN = "FILL_IN"  # No such name exists, so a migration that still has it raises.


def explained(error: ResumeError, conversation_id: str | None, *, restarts: bool) -> ResumeError:
    """Return the error that the caller gets for `error`, which restoring a conversation raised."""
    if mismatch := Mismatch.take_from(error):
        error.migration = _migration(mismatch)
    if restarts:
        advice = "At a message, its program restarts."
    elif isinstance(error, FailedMigration):
        advice = "Nothing was lost: correct the migration."
    elif error.function:
        advice = "Put the old code back, or start the program afresh with "
        advice += 'bot.restart(id) or on_code_change="restart".'
    else:
        advice = "Put back what is gone, if only as an alias such as `OldName = NewName`; "
        advice += "or delete the conversation."
    if error.migration:
        advice += f" To keep its place:\n\n{textwrap.indent(error.migration, '    ')}"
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
        has_same_owner = now.rpartition(".")[0] == name.rpartition(".")[0]
        return _on(now, f"was={bare if has_same_owner else name!r}")
    advice = _on("the function that has taken its place", f"was={bare!r}")
    return f"{advice}\n# If none has, keep {name} until its conversations have moved on."


def _on(function: str, arguments: str) -> str:
    return f"# On {function}: @autograms_function({arguments})"


def _for_call(fitting: Fitting) -> str:
    """What to write for a call that does not fit its function."""
    function, stop = fitting.function, fitting.stop
    if isinstance(function.rewritten.sites, Refusal):
        return ""  # No migration helps a function that cannot be rewritten.
    name, lines, body, arguments = function.wrapper.__name__, list[str](), list[str](), []
    if stop and fitting.doubt(stop):
        stop = None
    if fitting.stop is None and (stop := _under_its_stored_name(fitting)):
        arguments.append(f"was={_stored_name(fitting)!r}")
    elif stop is None and len(likeliest := _likeliest(fitting)) > 1:
        stop = likeliest[0]
        lines.append(f"# In place of {FILL_IN}, name the await that waits for the same thing:")
        lines += [f"#     at line {x.line}: {_arguments_for(fitting, x)}" for x in likeliest]
        body += [f"if {_guard(fitting, stop)}:", f"    call.resume_at({FILL_IN})"]
    elif stop is None and likeliest:
        (stop,) = likeliest
        lines += _to_check(fitting, stop)
        body += [
            f"if {_guard(fitting, stop)}:",
            f"    call.resume_at({_arguments_for(fitting, stop)})",
        ]
    elif stop is None:
        label = f"retired-{fitting.standing.line}"
        lines += _keep_the_await(fitting, label)
        body += [f"if {_guard(fitting, None)}:", f"    call.resume_at({label!r})"]
    if stop:
        conversions, settings = _lines_for_locals(fitting, stop)
        settings += _renewals(fitting, stop)
        body = [*conversions, *body, *(f"    {line}" if body else line for line in settings)]
    if any("call.locals.pop(" in line or "call.convert(" in line for line in body):
        lines.append("# Check that each new name means what the old one did.")
    if any("call.event ==" in line for line in body):
        lines.append("# If the event's name differs by conversation, test its fixed part instead.")
    elif any(f"call.line == {fitting.standing.line}:" in line for line in body):
        lines.append(
            "# A call that still older code has stored may have another await on that line."
        )
    if any(FILL_IN in line and "resume_at" not in line for line in body):
        lines.append(f"# Put the value that paused calls should have in place of {FILL_IN}.")
    if body:
        lines += [f"def mend_{name}(call):", *(f"    {line}" for line in body)]
        if function.migrate:
            lines.append(f"# Add those lines to the migration that {name} has.")
        else:
            arguments.append(f"migrate=mend_{name}")
    if arguments:
        lines.append(_on(function.wrapper.__qualname__, ", ".join(arguments)))
    return "\n".join(lines)


def _to_check(fitting: Fitting, stop: Stop) -> Iterator[str]:
    yield f"# Check that line {stop.line} waits for the same thing as before."
    yield "# If no await does, keep the old one under `if False:` and resume there."
    if moved := fitting.moved(stop):
        yield f"# {moved}."
        yield f"# If that does no harm, put True in place of {FILL_IN}. Otherwise keep the old"
        yield f"# function for paused calls, under a new name with was={_stored_name(fitting)!r}."
    elif fitting.call.position.rules == 2:
        yield "# Check too that no statement has moved from one side of it to the other."


def _renewals(fitting: Fitting, stop: Stop) -> Iterator[str]:
    """The lines that replace outdated locals."""
    syntax = fitting.function.rewritten.syntax
    assert syntax is not None
    for key in fitting.outdated(stop):
        value, uses = FILL_IN, [x for x in syntax.nodes if getattr(x, "id", None) == key]
        parents = [syntax.parents[x] for x in uses]
        is_set_once = sum(type(x) is not ast.keyword for x in parents) == 1
        match syntax.values.get(key):
            case [ast.List() as tools] if is_set_once and not syntax.locals_read_by(tools):
                calls = {callee_of(x) for x in ast.walk(tools) if isinstance(x, ast.Call)}
                value = ast.unparse(tools) if calls <= {"tool", "partial"} else value
        test = f"{key!r} in call.locals"
        if key.startswith(".") or key in fitting.call.loops:
            test, value = _guard(fitting, stop), f"iter({FILL_IN})  # The items still to come."
        yield f"if {test}:"
        yield f"    call.locals[{key!r}] = {value}"


def _stored_name(fitting: Fitting) -> str:
    return fitting.standing.function.rpartition(".")[2]


def _under_its_stored_name(fitting: Fitting) -> Stop | None:
    """The await, if all that hides it is a new name. A root is found whatever it is called."""
    function, old_name = fitting.function, _stored_name(fitting)
    name = function.wrapper.__name__
    if not fitting.refused and old_name not in (name, *function.was):
        return fitting.stop_if_renamed(old_name)
    return None


def _likeliest(fitting: Fitting) -> list[Stop]:
    """The await that the stored one has most likely become; or all that are equally likely."""
    if fitting.stop:
        return [fitting.stop]
    if fitting.refused:
        return [] if fitting.objection(fitting.refused) else [fitting.refused]
    function, old, standing = fitting.function, fitting.call.position, fitting.standing
    stops = [stop for stop in function.rewritten.stops if not fitting.objection(stop)]
    likely = {new.number for new in getattr(fitting.lost, "likely", ())} if old.call else set()
    near = old.numbers_nearby(function.rewritten.positions)
    inner = fitting.inner.wrapper.__name__ if fitting.inner else None

    def may_be_it(stop: Stop) -> bool:
        is_named = callee_of(stop.node.value) in (*standing.waits_in, inner)
        is_known = fitting.callee_at(stop) is not None
        return is_named or is_known or old.has_same_callee(stop.position)

    def rank(stop: Stop) -> tuple[bool, bool, float, int]:
        text = (stop.literal_text or ast.unparse(stop.node.value)).lower()
        asked = (standing.event or standing.question or "")[:200].lower()
        likeness = difflib.SequenceMatcher(None, asked, text[:200]).ratio()
        is_labelled = bool(old.label) and stop.position.label == old.label
        distance = abs(stop.position.number - old.number)
        return is_labelled, stop.position.number in near, likeness * (likeness > 0.5), -distance

    found = [stop for stop in stops if stop.position.number in likely]
    found = found or [x for x in stops if x.position.number in near and may_be_it(x)]
    if (best := max(found, key=rank, default=None)) is None:
        return []
    # Nearness alone is no reason to give an answer to a question with other words.
    rivals = [x for x in found if rank(x)[:-1] == rank(best)[:-1] and _text_of(x) != _text_of(best)]
    return [best, *rivals]


def _text_of(stop: Stop) -> str:
    return stop.position.label or stop.literal_text or ast.unparse(stop.node.value)


def _arguments_for(fitting: Fitting, stop: Stop) -> str:
    """What to give `resume_at`, so that it finds this await."""
    text = _text_of(stop)
    alike = fitting.stops_matching(text)
    if stop not in alike:  # The text is another await's label.
        text = ast.unparse(stop.node.value)
        alike = fitting.stops_matching(text)
    arguments = [repr(text)]
    if len(alike) > 1:
        arguments.append(f"occurrence={alike.index(stop) + 1}")
    if fitting.names_other_event(stop):
        arguments.append("event_renamed=True")
    if fitting.moved(stop):
        arguments.append(f"statements_moved={FILL_IN}")
    return ", ".join(arguments)


def _guard(fitting: Fitting, stop: Stop | None) -> str:
    """A test that holds for the calls that are paused at this await, and for no others."""
    standing, label = fitting.standing, fitting.call.position.label
    if label:
        return f"call.label == {label!r}"
    guard = f"call.line == {standing.line}"
    if standing.event is not None:
        return f"{guard} and call.event == {standing.event!r}"
    if stop and standing.question is not None:
        callee = fitting.callee_at(stop)
        row = PAUSING_FUNCTIONS.get(callee) if isinstance(callee, str) else None
        is_fixed = row and row.shows_text and stop.literal_text
        if is_fixed or sum(x.line == stop.line for x in fitting.function.rewritten.stops) > 1:
            return f"{guard} and call.question == {standing.question!r}"
    return guard


def _keep_the_await(fitting: Fitting, label: str) -> Iterator[str]:
    standing, name = fitting.standing, fitting.function.wrapper.__qualname__
    yield f"# No await of {name} seems to take this one's outcome. Keep the old statement where"
    yield "# paused calls should go on, in a branch that no other call enters:"
    yield "#     if False:"
    inner = fitting.inner.wrapper.__name__ if fitting.inner else ""
    yield f"#         await {(*standing.waits_in, inner)[0]}(..., label={label!r})"


def _lines_for_locals(fitting: Fitting, stop: Stop) -> tuple[list[str], list[str]]:
    """The conversions of classes, and the lines that set locals."""
    all_unfit, lines, missing = list[Unfit](), [], fitting.missing(stop)
    for local in stop.locals:
        if local.key in fitting.stored and not _loads(fitting, local.key):
            unfit = _unfit_in(fitting, local.key)
            all_unfit += unfit
            if not unfit:
                lines.append(f"call.locals[{local.key!r}] = {_value(fitting, stop, local)}")
    orphans = fitting.orphans(stop)
    old_keys = _old_keys(fitting, [local.key for local in missing], orphans)
    unused = [key for key in orphans if key not in old_keys.values()]
    may_be_renamed = any(not key.startswith(".") for key in unused)
    for local in sorted(missing, key=lambda local: local.key not in old_keys):
        new, note = local.key, f"  # {_meaning(local)}" if local.key.startswith(".") else ""
        if old := old_keys.get(new):
            all_unfit += _unfit_in(fitting, old)
            lines.append(f"if {old!r} in call.locals:{note}")
            lines.append(f"    call.locals[{new!r}] = call.locals.pop({old!r})")
            continue
        lines.append(f"if {new!r} not in call.locals:{note}")
        value = _blank(local) if may_be_renamed else _value(fitting, stop, local)
        lines.append(f"    call.locals[{new!r}] = {value}")
        if new.endswith("'") and new[:-1] in fitting.stored:  # That may be this one's value.
            lines.append(f"    call.locals[{new[:-1]!r}] = {_blank(local)}  # The one around it.")
    for local in fitting.unsure(stop):
        twin = max(key for key in orphans if key.rstrip("'") == local.key.rstrip("'"))
        lines.append(f"if {twin!r} in call.locals:  # {_meaning(local)}; each ' is one further in")
        lines.append(f"    call.locals[{local.key!r}] = {_blank(local)}")
    if unused and any(FILL_IN in line for line in lines):
        lines.append(f"# In call.locals, and no longer used: {', '.join(map(repr, unused))}")
    by_class: dict[str, list[Unfit]] = {}
    for instance in all_unfit:
        by_class.setdefault(instance.label, []).append(instance)
    names = fitting.values.names
    return [_conversion(instances, names) for instances in by_class.values()], lines


def _loads(fitting: Fitting, key: str) -> bool:
    try:
        fitting.local(key)
    except CannotResolve:
        return False
    return True


def _unfit_in(fitting: Fitting, key: str) -> list[Unfit]:
    return fitting.values.unfit_under(fitting.stored[key])


def _meaning(local: Local) -> str:
    return ast.unparse(local.origin) if isinstance(local.origin, ast.expr) else local.description


def _pair(new: Collection[str], old: Collection[str]) -> dict[str, str]:
    """The old name for the new one, if there is just one of each."""
    return dict(zip(new, old, strict=True)) if len(new) == len(old) == 1 else {}


def _old_keys(fitting: Fitting, new: list[str], old: list[str]) -> dict[str, str]:
    """For new keys, the stored ones that they may replace. Hidden locals keep their role."""

    def role(key: str) -> str:
        return key.partition(":")[0] if key.startswith(".") else ""

    pairs: dict[str, str] = {}
    for each in set(map(role, new)):
        pairs |= _pair([x for x in new if role(x) == each], [x for x in old if role(x) == each])
    return {a: b for a, b in pairs.items() if role(a) != ".for" or _both_count(fitting, a, b)}


def _both_count(fitting: Fitting, new: str, old: str) -> bool:
    """Whether both loops are over a `range`. Any other may now want items of another kind."""
    loops = [node for node in _syntax(fitting).nodes if isinstance(node, ast.For)]
    kinds = {callee_of(x.iter) for x in loops if loop_key(x) in new}
    was_range = _loads(fitting, old) and type(fitting.local(old)) is type(iter(range(0)))
    return was_range and kinds == {"range"}


def _syntax(fitting: Fitting) -> FunctionSyntax:
    assert fitting.function.rewritten.syntax is not None
    return fitting.function.rewritten.syntax


def _value(fitting: Fitting, stop: Stop, local: Local) -> str:
    """A literal, a global constant or a lambda, if the function sets it to nothing else."""
    syntax, name = _syntax(fitting), local.name
    settings = [
        node
        for node in ast.walk(syntax.node)
        if isinstance(node, ast.Name) and node.id == name and not isinstance(node.ctx, ast.Load)
    ]
    if len(settings) == 1 and settings[0].lineno <= stop.line:
        match syntax.values.get(name) if name not in syntax.parameters else None:
            case [ast.Constant() as literal]:
                return ast.unparse(literal)
            case [ast.Name(constant)] if constant.isupper() and constant not in syntax.locals:
                return constant
            case [ast.Lambda(args) as code] if not (args.defaults or syntax.locals_read_by(code)):
                return ast.unparse(code)
    return _blank(local)


def _blank(local: Local) -> str:
    return f"iter({FILL_IN})" if local.key.startswith(".for") else FILL_IN


def _fields(cls: Any) -> dict[str, bool]:
    """Each field that the constructor takes, and whether it must be given."""
    if dataclasses.is_dataclass(cls):
        fields = [field for field in dataclasses.fields(cls) if field.init]
        return {x.name: x.default is x.default_factory is dataclasses.MISSING for x in fields}
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return {name: name not in cls._field_defaults for name in cls._fields}
    return {name: x.is_required() for name, x in vars(cls).get("__pydantic_fields__", {}).items()}


def _successor(unfit: Unfit, names: Names) -> type | None:
    """The one class that could take all that the stored instance has."""
    classes: list[Any] = [x for x in names.code_beside(unfit.label) if isinstance(x, type)]
    if unfit.kind == "enum":
        enums = [x for x in classes if issubclass(x, enum.Enum)]
        found = [x for x in enums if x.__members__.keys() >= set(unfit.members())]
    elif unfit.kind == "custom":
        found = []
    else:
        found = [x for x in classes if unfit.old and _fields(x).keys() == unfit.old.keys()]
        found = found or [x for x in classes if _fields(x).keys() & unfit.old.keys()]
    return found[0] if len(found) == 1 else None


def _conversion(instances: list[Unfit], names: Names) -> str:
    """The line for all those of one class."""
    unfit = instances[-1]
    cls, made = unfit.cls or _successor(unfit, names), FILL_IN
    if unfit.kind == "enum":
        kept = getattr(unfit.cls, "__members__", ())
        lost = dict.fromkeys(name for x in instances for name in x.members() if name not in kept)
        made = f"{{{', '.join(f'{name!r}: {FILL_IN}' for name in lost)}}}[old]"
        if cls and not unfit.cls:
            made = f"{cls.__qualname__}[old]"
    elif unfit.kind != "custom" and unfit.is_whole and cls and (fields := _fields(cls)):
        added = [name for name in fields if name not in unfit.old]
        dropped = [name for name in unfit.old if name not in fields]
        sources = _pair(added, dropped) | {name: name for name in fields if name in unfit.old}
        arguments = [
            f"{name}=old[{sources[name]!r}]" if name in sources else f"{name}={FILL_IN}"
            for name, is_required in fields.items()
            if name in sources or is_required or dropped
        ]
        made = f"{cls.__qualname__}({', '.join(arguments)})"
    return f"call.convert({unfit.label.partition(':')[2]!r}, lambda old: {made})"
