"""Forms with a real, small model. This shows the protocol, and not the quality."""

import pytest

from autograms_ctx import Autogram, autograms_function
from autograms_ctx.forms import confirm
from autograms_ctx.models import AnthropicModel, OpenAIModel
from tests.forms.talking import FILLED, Talk, booking
from tests.support.providers.hosted import on_asyncio

pytestmark = on_asyncio


@autograms_function()
async def deleting():
    return str(await confirm("Delete the file?"))


class Recorded:
    def __init__(self, model):
        self.model, self.answers = model, []

    async def generate(self, request, on_text=None):
        response = await self.model.generate(request)
        self.answers.append(response.text)
        return response


@pytest.mark.parametrize("api", ["chat", "anthropic"])
@pytest.mark.parametrize(
    ("root", "before"), [(booking, FILLED), (deleting, ["hi"])], ids=["fill", "confirm"]
)
async def test_one_call_reads_a_message_that_is_no_yes(tool_model_url, api, root, before):
    if api == "anthropic":
        model = AnthropicModel("granite", base_url=tool_model_url, max_tokens=120)
    else:
        model = OpenAIModel("granite", base_url=f"{tool_model_url}/v1", max_tokens=120)
    talk, recorded = Talk(root), Recorded(model)
    await talk.say(*before)
    talk.bot = Autogram(root, model=recorded)
    async with model:
        text = await talk.say("Yes, but only after lunch")
    [answer] = recorded.answers
    assert not text.startswith(("Booked", "True"))
    if api == "chat":  # There the server holds the answer to the schema.
        assert answer.lstrip("{ \n").startswith('"intent"')
