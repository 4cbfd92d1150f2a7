"""What a model is told of a function, and what cannot be a tool."""

import dataclasses
import functools
import gc
import math
import sys
import weakref
from collections.abc import Callable
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from autograms_ctx import MissingExtraError, autograms_function, tool
from tests.support.programs import module

INT, TEXT = {"type": "integer"}, {"type": "string"}


class Database:
    pass


def properties(function, **options):
    return tool(function, **options).spec.parameters["properties"]


def google(order_id: str, count: int = 1):
    """Find an order.

    It may be old.

    Args:
        order_id: The number
            on the receipt.
        count (int): How many.

    Returns:
        The order.
    """


def numpy(order_id: str, count: int = 1):
    """Find an order.

    It may be old.

    Parameters
    ----------
    order_id : str
        The number
        on the receipt.
    count : int
        How many.

    Returns
    -------
    str
        The order.
    """


def sphinx(order_id: str, count: int = 1):
    """Find an order.

    It may be old.

    :param order_id: The number
        on the receipt.
    :param int count: How many.
    :returns: The order.
    """


@pytest.mark.parametrize("function", [google, numpy, sphinx])
def test_a_docstring_describes_the_tool_and_its_parameters(function):
    spec = tool(function).spec
    assert (spec.name, spec.description) == (function.__name__, "Find an order.\n\nIt may be old.")
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "order_id": TEXT | {"description": "The number on the receipt."},
            "count": INT | {"description": "How many.", "default": 1},
        },
        "required": ["order_id"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "text",
    [
        "Find it.\n\nWarning:\n    It is slow.",
        "Find it.\n\nStates are:\n    - open\n    - paid",
        "Find it.\n\nRules\n-----\nNever twice.",
        "order: the thing to find",
        "Find it.\n\nWith no blank line:\nArgs:\n    order: Which.",
    ],
)
def test_prose_is_kept(text):
    def find():
        pass

    find.__doc__ = text
    assert tool(find).spec.description.split() == text.replace("\n-----", ":").split()


def test_a_name_and_a_description_can_be_given():
    spec = tool(lambda: 1, name="one", description="Gives one.").spec
    assert (spec.name, spec.description, spec.parameters["properties"]) == ("one", "Gives one.", {})


def test_fields_in_annotations_and_in_defaults():
    def book(seats: Annotated[int, Field(gt=0)], row: str = Field("A", description="Its letter.")):
        """Book.

        Args:
            row: This gives way to the field's own.
        """

    assert properties(book) == {
        "seats": INT | {"exclusiveMinimum": 0},
        "row": TEXT | {"default": "A", "description": "Its letter."},
    }


@pytest.mark.parametrize("default", [object(), math.inf])
def test_a_default_that_is_not_json_is_not_shown(default):
    def cap(most: float = default):
        pass

    assert properties(cap) == {"most": {"type": "number"}}


def test_models_and_dataclasses_are_described():
    class Address(BaseModel):
        city: str

    @dataclasses.dataclass
    class Line:
        size: Literal["S", "L"]

    def ship(to: Address, lines: list[Line]):
        pass

    definitions = tool(ship).spec.parameters["$defs"]
    assert definitions["Address"]["properties"] == {"city": TEXT}
    assert definitions["Line"]["properties"]["size"]["enum"] == ["S", "L"]


def test_what_a_partial_has_set_is_hidden():
    def orders(db: Database, state: str, user: "NotImported", most: int):  # noqa: F821
        """List orders."""

    spec = tool(functools.partial(orders, Database(), user=7)).spec
    assert (spec.name, spec.description) == ("orders", "List orders.")
    assert spec.parameters["properties"] == {"state": TEXT, "most": INT}


def test_postponed_annotations(tmp_path):
    (path := tmp_path / "bot.py").write_text("""from __future__ import annotations
import dataclasses, enum
from autograms_ctx import autograms_function, tool

@tool
@autograms_function()
async def ship(line: Line | None) -> OnlyForTypeCheckers: ...

class Shop:
    class Size(enum.Enum):
        SMALL = "S"

    @tool
    def stock(self: Shop, size: Size): ...

class Line(enum.Enum):
    FIRST = 1
""")
    exec(compile(path.read_text(), path, "exec"), scope := {"__name__": "bot"})
    assert scope["ship"].spec.parameters["$defs"]["Line"]["enum"] == [1]
    assert scope["Shop"]().stock.spec.parameters["$defs"]["Size"]["enum"] == ["S"]


def test_an_explicit_schema_replaces_the_signatures():
    schema = {"type": "object", "properties": {"a-b": INT}, "required": ["a-b"]}
    assert tool(lambda **given: given, name="raw", parameters=schema).spec.parameters == schema


def starred(*items: int): ...
def double_starred(**options: int): ...
def with_database(name: str, db: Database): ...
def with_callback(then: Callable[[], None]): ...
def undefined(order: "Nowhere"): ...  # noqa: F821
def größe(): ...


def generator():
    yield 1


@autograms_function()
async def async_generator():
    yield 1


class Shop:
    def find(self, order_id: str): ...
    def __call__(self, text: str): ...


@pytest.mark.parametrize(
    ("function", "options", "error", "words"),
    [
        (lambda: 1, {}, TypeError, "name="),
        (Shop(), {}, TypeError, "name="),
        (starred, {}, TypeError, r"\*args"),
        (double_starred, {}, TypeError, r"\*\*kwargs"),
        (generator, {}, TypeError, "generator"),
        (async_generator, {}, TypeError, "generator"),
        (with_database, {}, TypeError, "describe the parameter 'db' of"),
        (with_callback, {}, TypeError, "describe the parameter 'then' of"),
        (undefined, {}, TypeError, "'order'.*Nowhere"),
        (Shop.find, {}, TypeError, "is a method"),
        (Shop, {}, TypeError, "function or a method"),
        ("find", {}, TypeError, "function or a method"),
        (autograms_function(tool(google)), {}, TypeError, "top decorator"),
        (größe, {}, ValueError, "Providers refuse"),
        (google, {"name": "orders.find"}, ValueError, "Providers refuse"),
        (google, {"name": "x" * 65}, ValueError, "Providers refuse"),
        (google, {"name": "find\n"}, ValueError, "Providers refuse"),
        (google, {"description": 1}, TypeError, "description must be"),
        (google, {"approve": True}, TypeError, "approve must be"),
        (google, {"approve": Shop.find}, TypeError, "one argument"),
        (google, {"checkpoint": "yes"}, TypeError, "checkpoint must be"),
        (google, {"parameters": {"type": "array"}}, ValueError, "schema of an object"),
        (google, {"parameters": {"default": {1}}}, TypeError, "must be JSON"),
    ],
)
def test_what_cannot_be_a_tool(function, options, error, words):
    with pytest.raises(error, match=words):
        tool(function, **options).spec  # noqa: B018


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "griffe", None)

    def find():
        """Find it."""

    with pytest.raises(MissingExtraError, match=r"autograms-ctx\[tools\]"):
        tool(find)


def test_a_schema_is_made_once_for_all_objects_and_settings():
    first = tool(Shop().find).spec.parameters
    assert tool(Shop().find, approve=lambda call: True).spec.parameters is first


def test_the_cache_keeps_nothing_alive():
    def find(user: Database, order_id: str): ...

    shop, user = Shop(), Database()
    assert properties(shop.find) == properties(functools.partial(find, user)) == {"order_id": TEXT}
    references = [weakref.ref(item) for item in (find, shop, user)]
    del find, shop, user
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_redefined_function_gets_its_new_schema(tmp_path):
    assert properties(module(tmp_path, "def find(key: int): ...")["find"]) == {"key": INT}
    assert properties(module(tmp_path, "def find(key: str): ...")["find"]) == {"key": TEXT}


def test_a_function_that_autoreload_has_patched_gets_its_new_schema():
    def old(key: int): ...
    def new(word: str): ...

    assert properties(old) == {"key": INT}
    old.__code__, old.__annotations__ = new.__code__, new.__annotations__
    assert properties(old) == {"word": TEXT}
