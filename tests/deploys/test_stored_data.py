"""`check_stored` decodes the data that is stored apart from the paused program."""

import sys
import types

import pytest

from autograms_ctx import ToolCall
from autograms_ctx.testing import FunctionModel
from tests.deploys.deploying import function
from tests.support.programs import root

pytestmark = pytest.mark.asyncio

ASK = function("ask()", "return await reply('Why?')")
SIDE = function("side(text)", "await reply('Branch?')\nreturn True")


@pytest.fixture
def forms(monkeypatch):
    module = types.ModuleType("forms")
    monkeypatch.setitem(sys.modules, "forms", module)
    exec("import dataclasses\n@dataclasses.dataclass\nclass Form: ...", vars(module))
    return module


async def assert_reported_without_the_class(site, forms, where):
    assert await site.bot.check_stored() == []
    form = vars(forms).pop("Form")
    (error,) = await site.bot.check_stored()
    cause = f"in {where}, the module forms no longer has 'Form'"
    assert (error.conversation_id, error.cause) == ("a", cause)
    forms.Form = form
    assert await site.bot.check_stored() == []


@pytest.mark.parametrize(
    ("program", "messages", "where"),
    [
        (root("await reply('?', data=forms.Form())"), 1, "a wait"),
        (root("await wait_for_event('paid', data=forms.Form())"), 1, "a wait"),
        (
            SIDE + function("main()", "await reply('?', data=forms.Form())", "on_message=side"),
            2,
            "a wait",
        ),
        (
            ASK + root("await reply_instruction('Help.', tools=[ask], data=forms.Form())"),
            1,
            "a paused tool loop",
        ),
    ],
    ids=["question", "event", "below a handler", "tool loop"],
)
async def test_data_of_a_class_that_is_gone(site, forms, program, messages, where):
    site.deploy("import forms\n" + program, model=FunctionModel(lambda _: ToolCall("ask", {})))
    await site.say(*["hi"] * messages)
    await assert_reported_without_the_class(site, forms, f"the data= of {where}")


async def test_a_kept_event_of_a_class_that_is_gone(site, forms):
    await site.deploy(root("await reply('?')\nawait wait_for_event('paid')")).say("hi")
    await site.bot.send_event("a", "paid", forms.Form(), keep=True)
    await assert_reported_without_the_class(site, forms, "a kept event")


async def test_an_undelivered_result_of_a_class_that_is_gone(site, forms):
    async def fail(id, result):
        raise ConnectionError

    now = [0]
    program = root("await wait_until(60)\nawait reply('?', data=forms.Form())")
    await site.deploy("import forms\n" + program, clock=lambda: now[0]).say("hi")
    now[0] = 61
    await site.bot.run_due(fail)
    await assert_reported_without_the_class(site, forms, "a timer's undelivered result")
