"""The lines of a shown migration that give the locals their values."""

import ast
import dataclasses
import enum
from collections.abc import Collection
from typing import Any

from ..compiler import FunctionSyntax, Local, Stop, parameters, reads
from ..errors import CannotResolve
from ..positions import Speller, callee_of
from ..values import Names
from .conversions import Unfit
from .fitting import Fitting
from .saved import spoken

FILL_IN = "FILL_IN"  # No such name exists, so a migration that still has it raises.


def lines_for_locals(fitting: Fitting, stop: Stop, names: Names) -> tuple[list[str], list[str]]:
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
    return ast.unparse(local.origin) if isinstance(local.origin, ast.expr) else spoken(local.key)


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
    kinds = {callee_of(x.iter) for x in loops if Speller(()).outline([x.target]) in new}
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
        match syntax.values.get(name) if name not in parameters(syntax.node.args) else None:
            case [ast.Constant() as literal]:
                return ast.unparse(literal)
            case [ast.Name(constant)] if constant.isupper() and constant not in syntax.locals:
                return constant
            case [ast.Lambda(args) as code] if not (args.defaults or reads(code) & syntax.locals):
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
