"""Pins the public names and signatures. To accept an addition, run this module."""

import dataclasses
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import autograms_ctx
from tests.project.test_docs import PAGES

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [f"autograms_ctx{end}" for end in ("", ".functional", ".models", ".stores", ".testing")]
PUBLIC = {
    f"{name}.{export}": getattr(module, export)
    for name, module in zip(MODULES, map(importlib.import_module, MODULES), strict=True)
    for export in module.__all__
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    assert not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def describe(name, value):
    if inspect.isfunction(value):
        yield f"{'async ' * inspect.iscoroutinefunction(value)}{name}{signature(value)}"
    elif inspect.isclass(value):
        fields = (
            [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        fields = fields or getattr(value, "_fields", ())
        errors = [base.__name__ for base in value.__bases__ if issubclass(base, Exception)]
        yield f"class {name}({', '.join(errors or fields)})"
        ours = [base for base in value.__mro__ if base.__module__.startswith("autograms_ctx")]
        for member in sorted({member for base in ours for member in vars(base)}.difference(fields)):
            item = getattr(value, member)
            constructor = member == "__init__" and getattr(item, "__module__", "") != "typing"
            if not member.startswith("_") or (constructor and not fields):
                yield from describe(f"{name}.{member}", getattr(item, "__func__", item))
    else:
        yield name


def listing():
    return "".join(f"{line}\n" for name, value in PUBLIC.items() for line in describe(name, value))


def test_names_and_signatures_are_pinned():
    assert listing() == PINNED.read_text()


def test_every_name_has_a_docstring_and_a_place_in_the_docs():
    words = set(re.findall(r"\w+", "".join(page.read_text("utf-8") for page in PAGES)))
    assert [name for name, value in PUBLIC.items() if not value.__doc__] == []
    assert [name for name in PUBLIC if name.rpartition(".")[2] not in words] == []


def test_the_top_level_has_all_of_functional_and_one_base_error():
    assert set(autograms_ctx.functional.__all__) <= set(autograms_ctx.__all__)
    errors = [value for name, value in PUBLIC.items() if name.endswith("Error")]
    assert all(issubclass(error, autograms_ctx.AutogramsError) for error in errors)


def test_the_six_functions_import_nothing_heavy():
    code = """if True:
        import sys
        from autograms_ctx import autograms_function, get_turn_history, use_memory
        with use_memory():
            autograms_function(lambda: get_turn_history())()
        heavy = "openai anthropic pydantic torch psycopg redis trio sqlite3 decimal zoneinfo uuid"
        print(sys.modules.keys() & heavy.split())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


if __name__ == "__main__":
    PINNED.write_text(listing())
