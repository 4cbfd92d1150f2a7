"""An await that is edited never gets the outcome of another wait."""

import functools
import re

import pytest

from tests.deploys.deploying import function, migrated, pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio

WAITS = {
    "reply": "reply('Well?', label='w')",
    "wait_for_event": "wait_for_event('paid', label='w')",
    "wait_until": "wait_until(1e6, label='w')",
}
HELPER = function("helper(label)", "return await reply('?')")


def send(site, name):
    return functools.partial(site.bot.send_event, "a", name, "X")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("reply('paid', timeout=1e6)", "reply('paid', timeout=2e6)"),
        ("reply('paid')", "reply(text='paid', timeout=2e6)"),
        ("wait_for_event('paid', meanwhile='Wait.')", "wait_for_event('paid', meanwhile='Soon.')"),
        ("wait_for_event('paid')", "wait_for_event('paid', timeout=5, data=[1])"),
        ("wait_for_event('paid', label='w')", "wait_for_event(f'p{\"aid\"}', label='w')"),
    ],
)
async def test_other_arguments_may_change(site, before, after):
    await site.deploy(root(f"return await {before}")).say("hi")
    site.deploy(root(f"return await {after}"))
    said = await site.say("X") if "reply" in before else (await send(site, "paid")()).reply
    assert said == "X"


@pytest.mark.parametrize(
    ("old", "new"),
    [(old, new) for old in WAITS for new in [*WAITS, "checkpoint"] if old != new]
    + [("wait_for_event", "helper"), ("helper", "wait_for_event")],
)
@pytest.mark.parametrize("migration", ["pass", "call.resume_at('w', event_renamed=True)"])
async def test_another_kind_of_wait_is_refused(site, old, new, migration):
    before, after = (WAITS.get(name, f"{name}(label='w')") for name in (old, new))
    await site.deploy(HELPER + root(f"return await {before}")).say("hi")
    error = await site.deploy(HELPER + migrated(f"return await {after}", migration)).refusal()
    cause = rf"waits in {old}\(\), but the await at line \d+ of the new code now calls {new}\(\)"
    assert re.search(cause, error.cause)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("'paid:7'", "'sent:7'"),
        ("'paid:7', label='w'", "'sent:7', label='w'"),
        ("f'paid:{7}', label='w'", "f'sent:{7}', label='w'"),
        ("'paid:' + str(7), label='w'", "name='sent:' + str(7), label='w'"),
        ("f'{NAME}:7'", "f'{NAME}:7'"),
    ],
)
async def test_a_renamed_event_needs_saying_so(site, before, after):
    await site.deploy("NAME = 'paid'\n" + root(f"return await wait_for_event({before})")).say("hi")
    body, constant = f"return await wait_for_event({after})", "NAME = 'sent'\n"
    site.deploy(constant + migrated(body, "call.resume_at('wait_for_event')"))
    assert "event of another name" in (await site.refusal(send(site, "paid:7"))).cause
    error = await site.deploy(constant + root(body)).refusal(send(site, "paid:7"))
    assert "event_renamed=True" in error.migration
    site.deploy(pasted(constant + root(body), error.migration))
    assert (await send(site, "paid:7")()).reply == "X"


async def test_a_wait_below_a_paused_handler(site):
    program = function("side(text)", "await reply('Which branch?')\nreturn True") + function(
        "main()", "n = 2\nreturn await reply('Name?', label='w') * n", "on_message=side"
    )
    await site.deploy(program).say("hi", "hours")
    site.deploy(program.replace("reply('Name?'", "wait_for_event('Name?'"))
    assert "now calls wait_for_event" in (await site.refusal()).cause
    edited = program.replace("'Name?', label='w'", "'Your name?'").replace("n = 2", "n = 3")
    mend = "def mend(call):\n assert call.question == 'Name?'\n call.resume_at('name?')\n"
    site.deploy(mend + edited.replace("=side", "=side, migrate=mend"))
    assert await site.say("Bath") == "Name?"
