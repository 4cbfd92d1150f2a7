"""A migration that an error shows leaves to its reader whatever it cannot know."""

import pytest

from tests.deploys.deploying import pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio


@pytest.mark.parametrize(
    "setting",
    [
        "new = []\nnew.append(n)",
        "new = 0\nnew += n",
        "new = n\nn -= 1",
        "new = lambda: n",
        "new = 0\nfor new in range(3): pass",
        "new = 0\ndef bump():\n nonlocal new\n new = 1\nbump()",
    ],
)
async def test_a_value_that_may_have_changed_is_not_made_up(site, setting):
    before = f"n = 2\n{setting}\nawait reply('?')\nreturn n"
    await site.deploy(root("n = 2\nawait reply('?')\nreturn n")).say("hi")
    error = await site.deploy(root(before + ", new")).refusal()
    assert "call.locals['new'] = FILL_IN" in error.migration


async def test_two_renamed_locals_are_not_paired(site):
    form = "{0} = 120\n{1} = 3\nawait reply('?')\nreturn {0}, {1}"
    await site.deploy(root(form.format("price", "count"))).say("hi")
    error = await site.deploy(root(form.format("cost", "quantity"))).refusal()
    assert error.migration.count("] = FILL_IN") == 2
    assert "no longer used: 'count', 'price'" in error.migration


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ("price: int; shipping: int", "price=old['price'], shipping=old['discount']"),
        ("cost: int; rebate: int = 0", "cost=FILL_IN, rebate=FILL_IN"),
    ],
)
async def test_fields_are_paired_only_one_to_one_and_with_a_warning(site, fields, shown):
    program = "@dataclasses.dataclass\nclass Order: {}\n"
    program += root("order = Order(100, 30)\nawait reply('?')\nreturn order")
    await site.deploy(program.format("price: int; discount: int")).say("hi")
    error = await site.deploy(program.format(fields)).refusal()
    assert f"Order({shown})" in error.migration
    assert "Check that each new name means" in error.migration


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x in 'ab'", "n, x in enumerate('ab')"),
        ("x in range(2)", "y in 'ab'"),
        ("x in 'ab'", "n in range(2)"),
    ],
)
async def test_a_loop_is_not_handed_items_of_another_kind(site, before, after):
    await site.deploy(root(f"for {before}:\n await reply('?')")).say("hi")
    error = await site.deploy(root(f"for {after}:\n await reply('?')")).refusal()
    assert "= iter(FILL_IN)" in error.migration


async def test_a_guard_passes_over_another_event_on_the_same_line(site):
    body = "await wait_for_event('quoted')\nawait wait_for_event('paid')"
    await site.deploy(root("pass\n" + body)).say("hi")
    await site.deploy(root(body)).bot.reply("hi", conversation_id="b")
    await site.bot.send_event("b", "quoted")
    after = root(body.replace("quoted", "offer").replace("paid", "settled"))
    a, b = await site.deploy(after).bot.check_stored()
    assert a.line == b.line
    arguments = "'offer', event_renamed=True"
    assert arguments in a.migration
    chosen = a.migration.replace("FILL_IN", arguments)
    (left,) = await site.deploy(pasted(after, chosen)).bot.check_stored()
    assert left.conversation_id == "b"


async def test_a_reworded_question_beside_a_new_one_is_not_guessed(site):
    await site.deploy(root("why = await reply('Why do you need it?')\nreturn why")).say("hi")
    new = root("id = await reply('Which ticket?')\nwhy = await reply('The reason?')\nreturn why")
    error = await site.deploy(new).refusal()
    assert "'Which ticket?'" in error.migration and "'The reason?'" in error.migration
    await site.deploy(pasted(new, error.migration)).refusal()
    chosen = error.migration.replace("FILL_IN", "'The reason?'")
    assert await site.deploy(pasted(new, chosen)).say("On call.") == "On call."
