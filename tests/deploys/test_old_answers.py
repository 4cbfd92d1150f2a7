"""An edit never hands a stored answer or value to something that only looks like its owner."""

import pytest

from tests.deploys.deploying import function, migrated, pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio

CONFIRM = "REFUND, CANCEL, _ = 'Refund?', 'Cancel?', str\n" + function(
    "confirm(order, question='', kind='', label='')", "return await reply('Sure?')"
)


def confirming(arguments, then=""):
    return CONFIRM + root(f"return await confirm(7, {arguments}){then}")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("REFUND", "CANCEL"),
        ("REFUND", ""),
        ("REFUND, CANCEL", "CANCEL, REFUND"),
        ("_('Refund?')", "_('Cancel?')"),
        ("'Refund {}?'.format(7)", "'Cancel {}?'.format(7)"),
        ("question='Refund? (y/n)'", "question='Cancel? (y/n)'"),
        ("kind='quoted'", "kind='paid'"),
        ("kind=REFUND", "question=REFUND"),
        ("label=REFUND", "label=CANCEL"),
    ],
)
async def test_a_helpers_other_arguments_may_not_change(site, before, after):
    await site.deploy(confirming(before)).say("hi")
    assert "is gone" in (await site.deploy(confirming(after, " + '!'")).refusal()).cause


@pytest.mark.parametrize("after", ["REFUND", "REFUND, 2", "REFUND, kind='paid'"])
async def test_a_helper_may_gain_arguments(site, after):
    await site.deploy(confirming("REFUND")).say("hi")
    assert await site.deploy(confirming(after, " + '!'")).say("X") == "X!"


async def test_a_removed_call_is_not_taken_for_one_that_had_more_arguments(site):
    await site.deploy(confirming("REFUND", " + await confirm(7, REFUND, kind=2)")).say("hi")
    assert "is gone" in (await site.deploy(confirming("REFUND, kind=2")).refusal()).cause


async def test_a_question_gains_data_while_a_plain_copy_is_added(site):
    await site.deploy(root("return await reply('Sure?')")).say("hi")
    after = root("await reply('Sure?', data=1)\nawait say('Next.')\nawait reply('Sure?')")
    error = await site.deploy(after).refusal()
    assert "cannot be told" in error.cause
    assert await site.deploy(pasted(after, error.migration)).say("X") == "Next.\n\nSure?"


OLD = "return 'old ' + await reply('Sure?')"


@pytest.mark.parametrize(
    ("new", "asks"),
    [("return 'new ' + await reply('Sure?')", "Sure?"), ("await reply('Name?')", "Name?")],
)
async def test_the_roots_old_body_is_kept_for_paused_calls(site, new, asks):
    old = "await reply('Sure?')\nreturn 'old ' + await reply('Really?')"
    await site.deploy(root(old)).say("hi")
    site.deploy(function("main_v1()", old, "was='main'") + root(new))
    assert [await site.say("X"), await site.say("Y")] == ["Really?", "old Y"]
    assert await site.say("hi") == asks


@pytest.mark.parametrize("name", ["main", "refund"])
@pytest.mark.parametrize(
    ("edited", "cause"),
    [("'newer ' + await reply('Why?')", "is gone"), (OLD[7:] + " * 2", "either")],
)
async def test_an_old_body_does_not_take_a_call_of_the_new_one(site, name, edited, cause):
    def program(result):
        caller = root("return await refund()") if name == "refund" else ""
        kept = function("kept()", OLD, f"was={name!r}")
        return kept + function(f"{name}()", f"return {result}") + caller

    first = "'new ' + await reply('Sure?')"
    await site.deploy(program(first)).say("hi")
    assert cause in (await site.deploy(program(edited)).refusal()).cause
    site.deploy(function("kept_too()", f"return {first}", f"was={name!r}") + program(edited))
    assert await site.say("X") == "new X"


async def test_an_old_body_may_call_a_function_that_was_renamed(site):
    ask, old = function("ask()", "return await reply('?')"), "return 'old ' + await ask()"
    await site.deploy(ask + root(old)).say("hi")
    after = ask + function("main_v1()", old, "was='main'") + root("await reply('Name?')")
    site.deploy(after.replace("ask", "enquire").replace("()", "(was='ask')", 1))
    assert await site.say("X") == "old X"


INNER = "for _ in range(2):\n await reply('PIN?')\nreturn 'locked'"
NESTED = "for _ in range(9):\n for _ in range(2):\n  await reply('PIN?')"


async def test_an_inner_loop_does_not_get_the_outer_loops_items(site):
    await site.deploy(root(NESTED)).say("hi")
    error = await site.deploy(root(INNER)).refusal()
    assert ("cannot be told" in error.cause, "FILL_IN" in error.migration) == (True, True)
    swap = "a, b = sorted(call.locals)\ncall.locals[a] = call.locals[b]\n"
    site.deploy(migrated(INNER, swap + "call.resume_at('PIN?', statements_moved=True)"))
    assert [await site.say("X"), await site.say("X")] == ["PIN?", "locked"]


async def test_a_new_outer_loop_is_not_shown_with_the_inner_loops_items(site):
    await site.deploy(root(NESTED.replace("for _ in range(9)", "if True"))).say("hi")
    error = await site.deploy(root(NESTED)).refusal()
    assert sum("] = " in x and "FILL_IN" in x for x in error.migration.splitlines()) == 2
