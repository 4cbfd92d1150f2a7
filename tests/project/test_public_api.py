"""Pins the public names and signatures. To accept an addition, run this module."""

import dataclasses
import inspect
import re
import subprocess
import sys
from pathlib import Path

import autograms_ctx
from autograms_ctx.stores import DueIndex, MessageStore, Store
from tests.support.public_names import PUBLIC
from tests.support.services import ROOT

PINNED = Path(__file__).with_name("public_api.txt")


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


def test_every_name_is_on_the_api_pages_once():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/api/*.md"))
    shown = [id(PUBLIC[name]) for name in re.findall(r"^::: (\S+)", pages, re.M)]
    assert [name for name, value in PUBLIC.items() if shown.count(id(value)) != 1] == []


def test_every_name_has_a_docstring():
    made_up = re.compile(r"\w+\(.*\)")  # What a dataclass or a named tuple has by default.
    docs = {name: value.__doc__ for name, value in PUBLIC.items()}
    assert [name for name, doc in docs.items() if not doc or made_up.fullmatch(doc)] == []


def is_described(cls, member):
    """By a docstring, its own or its protocol's, or under "Attributes:" in that of a class."""
    if member == "__init__" or member.startswith("test_"):
        return True
    owners = (
        *cls.__mro__,
        *((Store, DueIndex, MessageStore) if cls.__name__.endswith("Store") else ()),
    )
    for owner in owners:
        attributes = (owner.__doc__ or "").partition("Attributes:")[2]
        item = vars(owner).get(member)
        is_code = hasattr(item, "__get__") and member not in getattr(cls, "_fields", ())
        if re.search(rf"^ +{member}( \(.*\))?: ", attributes, re.M) or (is_code and item.__doc__):
            return True
    return False


def test_every_member_is_described():
    members = []
    for line in PINNED.read_text().splitlines():
        name, _, fields = line.removeprefix("async ").removeprefix("class ").partition("(")
        if name not in PUBLIC:
            members.append(name.rsplit(".", 1))
        elif inspect.isclass(PUBLIC[name]) and not issubclass(PUBLIC[name], Exception):
            members += [(name, field) for field in re.findall(r"\w+", fields)]
    assert len(members) > len(PUBLIC)
    assert [(cls, name) for cls, name in members if not is_described(PUBLIC[cls], name)] == []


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
        print(sys.modules.keys() & {*heavy.split(), "anyio", "asyncio"})"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


if __name__ == "__main__":
    PINNED.write_text(listing())
