"""Runs the programs in kept_values.txt, and checks what happens to such values after an edit."""

import asyncio
import builtins
import fractions
import json
import re
import sys
from pathlib import Path

import pytest

from autograms_ctx import AutogramsError, MemoryObject, ResumeError, storable
from tests.pausing import differential
from tests.support.programs import converse, module, root
from tests.support.saved_json import resealed
from tests.support.services import sized

IMPORTS = (
    "import dataclasses, enum, functools, ipaddress, operator, re, threading, typing; "
    "from collections import Counter, OrderedDict; from dataclasses import dataclass, field; "
    "from fractions import Fraction; from types import MappingProxyType, SimpleNamespace\n"
)


def programs(*verdicts):
    text = Path(__file__).with_name("kept_values.txt").read_text("utf-8")
    for block in text.split("\n=== ")[1:]:
        header, _, source = block.partition("\n")
        title, _, verdict = header.partition(" | ")
        imports = "import pydantic, pydantic_core; " * verdict.endswith("need pydantic") + IMPORTS
        if verdict.startswith("before 3.15") and sys.version_info >= (3, 15):
            verdict = "refused: whose place cannot be read"
        if verdict.startswith(verdicts):
            source = re.sub(r"(?m)^main:", "@A\nasync def main():", source)
            source = re.sub(r"\bR\b", "(await reply('q'))", source)
            source = source.replace("@A\n", "@autograms_function()\n")
            yield pytest.param(f"{imports}{source}\n", verdict, id=title)


def written(source, path):
    path.write_text(source, "utf-8")
    return str(path)


@pytest.mark.parametrize(("source", "verdict"), list(programs("works", "need", "before")))
def test_as_plain_python(source, verdict, tmp_path):
    if verdict == "need frozendict" and not hasattr(builtins, "frozendict"):
        pytest.skip("frozendict is new in Python 3.15")
    path = written(source, tmp_path / "program.py")
    effects = asyncio.run(differential.run_with_pauses(path))
    assert effects == differential.run_plainly(path)
    assert "asked q" in effects
    assert not effects[-1].startswith("raised")


def test_in_fresh_processes(tmp_path, pythons):
    cases = enumerate(programs("works"))
    paths = [written(case.values[0], tmp_path / f"program_{n}.py") for n, case in cases]
    effects = differential.run_across_processes(paths, pythons, tmp_path, rounds=sized(3, 6))
    assert effects == {path: differential.run_plainly(path) for path in paths}


@pytest.mark.parametrize(("source", "verdict"), list(programs("refused")))
def test_refused(source, verdict, tmp_path):
    (effect,) = asyncio.run(differential.run_with_pauses(written(source, tmp_path / "program.py")))
    assert effect.startswith("failed: PauseError(")
    assert re.search(verdict.removeprefix("refused: "), effect.replace("\\'", "'"))


@pytest.mark.asyncio
async def test_a_dict_that_has_another_size_at_a_pause_ends_its_loop(tmp_path):
    body = "d = {1: 1, 2: 2}\nfor key in d:\n d[0] = 0\n await reply('?')\n del d[0]"
    with pytest.raises(RuntimeError, match="changed size"):
        await converse(module(tmp_path, root(body))["main"], "", "x")


@pytest.mark.parametrize(
    ("head", "default"),
    [
        ("@dataclasses.dataclass\nclass Order:", "dataclasses.field(default_factory=list)"),
        ("@pydantic.dataclasses.dataclass\nclass Order:", "pydantic.Field(default_factory=list)"),
        ("class Order(pydantic.BaseModel):", "[]"),
    ],
)
@pytest.mark.asyncio
async def test_a_new_field_gets_its_default_and_an_unset_one_does_not(tmp_path, head, default):
    body = root(
        "order = Order()\ndel order.old\nawait reply('?')\n"
        "return str([hasattr(order, 'old') and 'old' in vars(order), order.new])"
    )
    order = f"import pydantic\n{head}\n old: list = {default}\n"
    _, memory = await converse(module(tmp_path, order + body)["main"], "")
    gained = module(tmp_path, f"{order} new: list = {default}\n{body}")["main"]
    assert (await converse(gained, "x", memory=memory))[0] == ["[False, []]"]


@pytest.mark.asyncio
async def test_a_field_that_is_gone_from_a_loop(tmp_path):
    body = root("for field in dataclasses.fields(Form):\n await reply(field.name)")
    form = "@dataclasses.dataclass\nclass Form:\n name: str\n"
    _, memory = await converse(module(tmp_path, f"{form} age: int\n{body}")["main"], "")
    with pytest.raises(ResumeError, match="no longer has the field 'age'"):
        await converse(module(tmp_path, form + body)["main"], "x", memory=memory)


@pytest.mark.asyncio
async def test_an_objects_dict_stays_its_own_when_user_globals_are_edited(tmp_path):
    body = """\
        import types
        user_globals["form"] = types.SimpleNamespace()
        vars(user_globals["form"]).update(name=await reply("?"))
        return str(vars(user_globals["form"]))
    """
    main = module(tmp_path, root(body))["main"]
    _, memory = await converse(main, "")
    memory.user_globals["form"].age = 1
    assert (await converse(main, "x", memory=memory))[0] == ["{'age': 1, 'name': 'x'}"]


def test_a_registration_comes_before_the_librarys_own_way(monkeypatch):
    monkeypatch.setitem(storable.__globals__, "_registered", {})
    storable(fractions.Fraction, dump=float, load=lambda number: f"loaded {number}")
    memory = MemoryObject()
    memory.user_globals["part"] = fractions.Fraction(1, 2)
    assert MemoryObject.from_json(memory.to_json()).user_globals["part"] == "loaded 0.5"


@pytest.mark.parametrize("inside", [None, "List", "Union", "alias"])
@pytest.mark.asyncio
async def test_text_in_a_stored_hint_is_never_evaluated(tmp_path, inside):
    page = """
import pydantic, typing
T, CALLS = typing.TypeVar("T"), []
class Page(pydantic.BaseModel, typing.Generic[T]):
    item: T
"""
    scope = module(tmp_path, page + root("cls = Page[list[int]]\nreturn await reply('?'), cls"))
    document = json.loads((await converse(scope["main"], ""))[1].to_json())
    nodes, text = document["values"]["nodes"], "CALLS.append(1) or int"
    first = {node[0]: node for node in reversed(nodes)}
    if inside == "alias":
        first["tuple"][1] = text
    elif inside:
        first["alias"][:] = "hint", inside, text
    else:
        first["pydantic-generic"][2] = text
    with pytest.raises(AutogramsError, match=r"no longer"):
        await converse(scope["main"], "x", memory=MemoryObject.from_json(resealed(document)))
    assert scope["CALLS"] == []
