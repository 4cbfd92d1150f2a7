"""What a user's type checker must know. CI runs mypy on this file."""

from dataclasses import dataclass
from typing import Protocol, assert_type

from autograms_ctx import (
    Autogram,
    MemoryObject,
    autograms_function,
    generate_object,
    get_deps,
    yes_or_no,
)
from autograms_ctx.forms import ask, choose, confirm, fill
from autograms_ctx.models import AnthropicModel, LocalModel, Model, OpenAIModel
from autograms_ctx.stores import InMemoryStore, PostgresStore, RedisStore, SQLiteStore, Store
from autograms_ctx.testing import ScriptedModel


@dataclass
class Order:
    item: str


class Shop(Protocol):
    def stock(self) -> int: ...


@autograms_function(conv_scope="local")
async def take(instruction: str) -> Order:
    assert_type(get_deps(Order), Order)
    assert_type(get_deps(Shop), Shop)
    assert_type(get_deps(list[Order]), list[Order])
    assert_type(await yes_or_no("Ready?"), bool)
    return assert_type(await generate_object(instruction, Order), Order)


@autograms_function()
async def forms() -> None:
    assert_type(await confirm("Sure?"), bool)
    assert_type(await choose("Which?", ["Tea"]), str)
    assert_type(await choose("Which?", {"Tea": Order("tea")}), Order)
    assert_type(await ask("How many?", int), int)
    assert_type(await ask("Who?"), str)
    assert_type(await fill(Order, options={"item": ["Tea"]}, confirm=lambda x: x.item), Order)


@autograms_function
async def root() -> None:
    assert_type(await take("Which?"), Order)
    await take(1)  # type: ignore[arg-type]


async def use(
    model: OpenAIModel | AnthropicModel | LocalModel | ScriptedModel,
    store: InMemoryStore | SQLiteStore | PostgresStore | RedisStore,
) -> tuple[Model, Store]:
    assert_type(await Autogram(root, model=model, store=store).reply(), tuple[str, MemoryObject])
    return model, store
