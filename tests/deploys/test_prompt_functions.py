"""A prompt that is given as a function follows the code."""

import functools
import shutil
from pathlib import Path

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    TurnError,
    UnstorableError,
    append_system_prompt,
    autograms_function,
    get_memory,
    get_system_prompt,
    set_system_prompt,
    use_memory,
)
from autograms_ctx.stores import SQLiteStore
from tests.formats.v1 import program
from tests.support.programs import module
from tests.support.talk import contents

pytestmark = pytest.mark.anyio

SHOP = """
CALLS = []
def policy():
    CALLS.append("policy")
    return "30 days"
def tone():
    CALLS.append("tone")
    return "Be kind"
@autograms_function()
async def aside():
    set_system_prompt("Alone")
    append_system_prompt(tone)
    await reply("Aside")
    return get_system_prompt()
@autograms_function()
async def inner():
    append_system_prompt("Refunds")
    append_system_prompt(tone)
    while True:
        text = await reply("?")
        if text == "aside":
            await say(await aside())
        elif text == "read":
            get_system_prompt()
            await say(get_system_prompt())
@autograms_function()
async def main():
    append_system_prompt(policy)
    await inner()
"""
EDITED = SHOP.replace("30 days", "14 days").replace("Be kind", "Be brief")


async def prompts(site):
    memory = MemoryObject.from_json((await site.bot.load("a")).to_json())
    return [memory.system_prompt, *(scope.system_prompt for scope in memory.stack)]


async def test_a_deploy_reaches_the_functions_and_the_text(site):
    await site.deploy(SHOP, system_prompt="Shop").say("hi")
    site.deploy(EDITED.replace("Refunds", "Returns"), system_prompt="Store")
    assert await site.say("read") == "Store\n14 days\nReturns\nBe brief\n\n?"


async def test_each_is_called_whenever_the_prompt_is_read(site):
    await site.deploy(SHOP).say("hi")
    await site.deploy(EDITED).say("nothing")
    assert site.module["CALLS"] == []
    await site.say("read")
    assert site.module["CALLS"] == ["policy", "tone"] * 2


async def test_a_scope_that_stands_alone_calls_only_its_own(site):
    await site.deploy(SHOP).say("hi", "aside")
    assert await site.deploy(EDITED).say("go") == "Alone\nBe brief\n\n?"
    assert site.module["CALLS"] == ["tone"]


async def test_outside_a_turn_the_last_text_stands(site):
    await site.deploy(SHOP).say("hi")
    await site.deploy(EDITED).say("nothing")
    assert await prompts(site) == ["30 days", "30 days", "30 days\nRefunds\nBe kind"]
    await site.say("read")
    assert await prompts(site) == ["14 days", "14 days", "14 days\nRefunds\nBe brief"]
    with use_memory(await site.bot.load("a")):
        append_system_prompt(lambda: "More")
        assert get_system_prompt() == "14 days\nMore"
    assert site.module["CALLS"] == ["policy", "tone"] * 2


@pytest.mark.parametrize(
    ("func", "expected"),
    [
        (get_system_prompt, "14 days\nRefunds\nBe brief"),
        (lambda: get_memory().system_prompt, "14 days"),
    ],
)
async def test_a_side_turn_has_todays_text(site, func, expected):
    await site.deploy(SHOP).say("hi")
    result = await site.deploy(EDITED).bot.apply(conversation_id="a", func=func)
    assert result.func_return == expected


@pytest.mark.parametrize("first", ["Shop", lambda: "Shop"], ids=["text", "function"])
async def test_the_bots_function_is_the_base_of_a_paused_conversation(site, first):
    await site.deploy(SHOP, system_prompt=first).say("hi", "read")
    site.deploy(SHOP, system_prompt=lambda: "Store")
    assert await site.say("read") == "Store\n30 days\nRefunds\nBe kind\n\n?"


async def test_text_replaces_a_base_function(site):
    await site.deploy(SHOP, system_prompt=lambda: "Shop").say("hi", "read")
    assert (await site.deploy(SHOP, system_prompt="Store").say("read")).startswith("Store\n30")


async def test_text_stands_in_for_a_base_function_that_was_never_called(site):
    await site.deploy(SHOP, system_prompt=lambda: "Shop").say("hi")
    assert (await site.deploy(SHOP, system_prompt="Store").say("read")).startswith("Store\n30")


async def test_an_undecorated_root_may_give_a_function():
    def policy():
        return "Policy"

    _, memory = await Autogram(lambda: set_system_prompt(policy)).reply("hi")
    assert memory.system_prompt == "Policy"


async def test_a_prompt_that_only_begins_like_the_base_stays(site):
    source = SHOP.replace("append_system_prompt(policy)", 'set_system_prompt("Shopping")')
    await site.deploy(source, system_prompt="Shop").say("hi")
    site.deploy(source, system_prompt=lambda: "Store")
    assert (await site.say("read")).startswith("Shopping\nRefunds")


async def test_the_base_reaches_nested_scopes_that_the_release_stored(tmp_path):
    sample = Path(program.__file__).with_name("chats.sqlite")
    async with SQLiteStore(shutil.copy(sample, tmp_path)) as store:
        bot = Autogram(program.chatbot, store=store, system_prompt=lambda: "Store.")
        _, memory = await bot.reply("milk", conversation_id="sample")
    seen = [item[2] for item in memory.user_globals["cart"].items]
    assert seen == ["Shop.\nQuestion 0.", "Store.\nQuestion 1."]


def by_setter():
    memory = MemoryObject()
    memory.system_prompt = "Mine"
    return memory


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (MemoryObject, "Base"),
        (lambda: MemoryObject("Mine"), "Mine"),
        (by_setter, "Mine"),
        (lambda: MemoryObject.from_messages([{"role": "system", "content": "Mine"}]), "Mine"),
        (lambda: MemoryObject.from_messages([{"role": "user", "content": "hi"}]), "Base"),
    ],
)
async def test_a_prompt_from_outside_stays(make, expected):
    bot = Autogram(get_system_prompt, system_prompt=lambda: "Base")
    await bot.save("a", make())
    assert [(await bot.reply("hi", conversation_id="a"))[0] for _ in "12"] == [expected] * 2


async def test_a_root_that_runs_again_does_not_pile_up_functions():
    def policy():
        return "Policy"

    @autograms_function()
    async def root():
        append_system_prompt(policy)
        return get_system_prompt()

    bot, memory = Autogram(root, system_prompt=lambda: "Base"), MemoryObject()
    assert [(await bot.reply("hi", memory))[0] for _ in "12"] == ["Base\nPolicy"] * 2
    assert memory.system_prompt == "Base\nPolicy"


FORMS = """
import functools
class Shop:
    def __init__(self, days="WORDS"):
        self.days = days
    def policy(self):
        return self.days
    def __private(self):
        return self.days
    def __call__(self):
        return self.days
    @classmethod
    def general(cls):
        return "WORDS"
    @autograms_function()
    async def main(self):
        set_system_prompt(GIVEN)
        while True:
            await reply(get_system_prompt())
def make(words):
    return lambda: words
def from_deps():
    return get_deps(Shop).days
@functools.cache
def cached():
    return "WORDS"
SHOP, closure, bound = Shop(), make("WORDS"), functools.partial(str, "WORDS")
main = Shop().main
"""


@pytest.mark.parametrize(
    "given",
    [
        *("self.policy", "SHOP.policy", "SHOP", "Shop.general", "get_deps(Shop).policy"),
        *("from_deps", "cached", "closure", "bound", "self.__private"),
    ],
)
async def test_whatever_has_a_name_follows_the_code(site, given):
    for words in ("old", "new"):
        site.deploy(FORMS.replace("GIVEN", given).replace("WORDS", words))
        assert await site.bot.check_stored() == []
        assert await site.say("hi", deps=site.module["Shop"]()) == words


@pytest.mark.parametrize(
    "given", ["lambda: 'x'", "make('x')", "Shop().policy", "functools.partial(str, 'x')"]
)
async def test_what_has_no_name_is_refused(site, given):
    with pytest.raises(UnstorableError, match="no name leads to"):
        await site.deploy(FORMS.replace("GIVEN", given)).say("hi")


async def fetched():
    return "x"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (fetched, "plain `def`"),
        (functools.partial(fetched), "plain `def`"),
        (lambda deps: "x", "no arguments"),
        (3, "must be a str, not int"),
    ],
)
async def test_the_bot_refuses_what_gives_no_prompt(given, words):
    with pytest.raises(TypeError, match=words):
        Autogram(get_system_prompt, system_prompt=given)


@pytest.mark.parametrize(
    ("function", "error"),
    [(lambda: None, TypeError), (lambda: {}["x"], KeyError), (get_system_prompt, TurnError)],
)
async def test_a_function_that_fails_costs_only_the_turn(site, function, error):
    await site.deploy(SHOP, system_prompt="Shop").say("hi")
    with pytest.raises(error):
        await site.deploy(SHOP, system_prompt=function).say("read")
    assert contents(await site.bot.load("a")) == ["hi", "?"]
    assert (await site.deploy(SHOP).say("read")).startswith("Shop\n30 days")


async def test_a_function_that_is_gone_is_found_by_the_check_and_mended_by_an_alias(site):
    await site.deploy(SHOP).say("hi")
    renamed = EDITED.replace("def tone", "def manner").replace("(tone)", "(manner)")
    error = await site.deploy(renamed).refusal()
    assert error.function == "inner"
    assert error.cause.startswith("the prompt function bot.tone is gone")
    assert "Be brief" in await site.deploy(renamed + "tone = manner").say("read")


async def test_a_function_that_is_gone_restarts_a_bot_that_asks_for_that(site):
    await site.deploy(SHOP).say("hi")
    renamed = EDITED.replace("def tone", "def manner").replace("(tone)", "(manner)")
    assert await site.deploy(renamed, on_code_change="restart").say("read") == "?"


async def test_the_roots_module_may_be_called_something_else(site, tmp_path):
    await site.deploy(SHOP).say("hi")
    bot = Autogram(module(tmp_path, EDITED, "other")["main"], store=site.store)
    assert (await bot.reply("read", conversation_id="a"))[0].startswith("14 days")


async def test_a_fork_in_a_turn_has_todays_text():
    def root():
        with use_memory(get_memory().fork()):
            return get_system_prompt()

    memory = MemoryObject()
    for words in ("old", "new"):
        bot = Autogram(root, system_prompt=functools.partial(str, words))
        assert (await bot.reply("hi", memory))[0] == words


FACTORY = """
class Shop:
    def policy(self):
        return "WORDS"
def make():
    shop = Shop()
    @autograms_function()
    async def inner():
        set_system_prompt(shop.policy)
        while True:
            await reply(get_system_prompt())
    @autograms_function()
    async def main():
        await inner()
    return main
main = make()
"""


async def test_a_helper_may_use_an_object_of_its_factory(site):
    for words in ("old", "new"):
        assert await site.deploy(FACTORY.replace("WORDS", words)).say("hi") == words


async def test_a_turn_that_lacks_the_deps_is_told_so(site):
    site.deploy(FORMS.replace("GIVEN", "get_deps(Shop).policy"))
    await site.say("hi", deps=site.module["Shop"]())
    with pytest.raises(TurnError, match="this turn has none"):
        await site.say("hi")


async def test_a_function_that_only_an_ended_run_had_may_go(site):
    source = "def policy():\n    return 'Policy'\n"
    source += "@autograms_function()\nasync def main():\n    set_system_prompt(policy)\n"
    await site.deploy(source).say("hi")
    bot = site.deploy(source.replace("policy", "rules")).bot
    assert await bot.check_stored() == []
    assert (await bot.apply(conversation_id="a", func=get_system_prompt)).func_return == "Policy"


def test_outside_a_turn_a_function_is_called_at_once():
    with use_memory() as memory:
        set_system_prompt(lambda: "Now")
    assert MemoryObject.from_json(memory.to_json()).system_prompt == "Now"


async def test_either_side_of_a_conditional_expression_follows(site):
    source = SHOP.replace("(policy)", "('30 years' if CALLS else '30 days')")
    await site.deploy(source).say("hi")
    assert (await site.deploy(source.replace("30", "14")).say("read")).startswith("14 days\n")
