"""A request has one form, its items. Its messages are derived from them."""

import gc
import weakref
from dataclasses import replace

import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ModelError,
    ToolCall,
    say_instruction,
    use_memory,
    user_globals,
)
from autograms_ctx.models import (
    AssistantItem,
    FallbackModel,
    ModelRequest,
    ModelResponse,
    UserItem,
)
from autograms_ctx.testing import ScriptedModel
from tests.models.typed_requests import PARIS, QUESTION, png, ran
from tests.support.providers.hosted import answer, on_asyncio, rejection

pytestmark = on_asyncio

SYSTEM = {"role": "system", "content": "Be brief."}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


class TextOnly:
    """Records each request. It has no `supports`."""

    def __init__(self):
        self.requests = []

    async def generate(self, request, on_text=None):
        self.requests.append(request)
        return ModelResponse("Plain.")


class Changing:
    """Passes on `change(request)` to another model."""

    def __init__(self, model, change):
        self.model, self.change = model, change

    async def generate(self, request, on_text=None):
        return await self.model.generate(self.change(request), on_text)


def clock():
    """Tell the time."""
    return "noon"


async def test_a_model_that_takes_only_text_gets_items_too():
    bot = Autogram(lambda: say_instruction("Go."), model=TextOnly(), system_prompt="Be brief.")
    await bot.reply("Look", attachments=[png()])
    (request,) = bot.model.requests
    text = "Look\n[Attachment, not shown: image/png]\n\nINSTRUCTION: Go."
    assert (request.system_prompt, request.items) == ("Be brief.", [UserItem(text=text)])
    assert request.messages == [SYSTEM, user(text)]


async def test_messages_read_alike_whether_or_not_the_model_takes_calls_and_files():
    model = ScriptedModel(
        [ModelResponse("Wait.", tool_calls=[ToolCall("clock")] * 2), "Noon.", "x"]
    )
    _, memory = await Autogram(lambda: say_instruction("", tools=[clock]), model=model).reply("Hi")
    memory.add_user_reply("And this?", attachments=[png()])
    for reader in (model, text_only := TextOnly()):
        with use_memory(memory.fork(), model=reader):
            await say_instruction("Go.")
    assert model.requests[-1].items != text_only.requests[-1].items
    assert model.requests[-1].messages == text_only.requests[-1].messages


async def test_messages_that_would_end_with_results_repeat_the_instruction():
    request = ModelRequest(items=[QUESTION, ran(PARIS, text="Wait.")], instruction="Go.")
    assert request.messages == [
        user(QUESTION.text),
        assistant("Wait."),
        user("INSTRUCTION: Note what the tool has returned."),
        assistant('get_weather({"city": "Paris"}) returned:\n18'),
        user("INSTRUCTION: Go."),
    ]


def long_history():
    turn = (UserItem(text="Weather?"), ran(PARIS), AssistantItem(text="Warm."))
    return [*(replace(item) for _ in range(100) for item in turn), QUESTION]


async def test_a_long_history_reads_like_its_parts_however_it_is_changed():
    items = long_history()
    turn = ModelRequest(items=items[:3]).messages
    for message in ModelRequest(items=items).messages:
        message["content"] = "changed by a model"
    assert ModelRequest(items=items).messages == [*turn * 100, user(QUESTION.text)]
    items[5] = AssistantItem(text="Cold.")
    assert ModelRequest(items=items).messages[7] == assistant("Cold.")


async def test_deriving_messages_keeps_no_history_alive():
    items = long_history()
    assert ModelRequest(items=items).messages
    references = [weakref.ref(item) for item in items[:-1]]
    del items
    gc.collect()
    assert not any(reference() for reference in references)


async def test_a_request_can_be_made_from_messages():
    messages = [SYSTEM, user("a"), assistant("b"), user("c")]
    items = [UserItem(text="a"), AssistantItem(text="b"), UserItem(text="c")]
    request = ModelRequest(messages=messages)
    assert request == ModelRequest(system_prompt="Be brief.", items=items)
    assert request.messages == messages


@pytest.mark.parametrize(
    "message", [SYSTEM, user([{"type": "text"}]), {"role": "tool", "content": "18"}, "Hi"]
)
async def test_a_message_that_no_item_can_hold_is_refused(message):
    with pytest.raises(TypeError, match="Pass calls and files in items="):
        ModelRequest([user("Hi"), message])


async def test_a_request_needs_a_history():
    with pytest.raises(TypeError, match="items= or messages="):
        replace(ModelRequest([user("Hi")]), items=None)


async def test_messages_do_not_replace_items_that_have_calls():
    request = ModelRequest(items=[QUESTION, ran(PARIS)])
    changed = replace(request, messages=[SYSTEM, *request.messages])
    assert (changed.system_prompt, changed.items) == ("Be brief.", request.items)


async def test_a_change_to_messages_that_would_be_lost_is_refused():
    request = ModelRequest(items=[QUESTION, ran(PARIS)])
    with pytest.raises(ValueError, match="pass items= alone"):
        replace(request, messages=[user("masked"), *request.messages[1:]])


async def test_messages_follow_items_that_are_assigned():
    request = ModelRequest([user("old")])
    assert request.messages == [user("old")]
    request.items = [UserItem(text="new")]
    assert request.messages == [user("new")]


@pytest.mark.parametrize(
    "fields", [{"messages": [user("masked")]}, {"items": [UserItem(text="masked")]}]
)
async def test_a_wrapper_can_replace_the_history(hosted, server, fields):
    await answer(Changing(hosted, lambda request: replace(request, **fields)))
    assert server.bodies[0]["messages"] == [user("masked")]


@pytest.mark.parametrize("with_fallback", [False, True])
async def test_messages_that_were_changed_in_place_are_refused(hosted, server, with_fallback):
    def mask(request):
        request.messages[-1]["content"] = "masked"
        return request

    model = FallbackModel(hosted, TextOnly()) if with_fallback else hosted
    with pytest.raises(ValueError, match=r"dataclasses\.replace"):
        await answer(Changing(model, mask))
    assert server.bodies == []


@pytest.mark.parametrize("was_read", [False, True])
async def test_a_request_can_be_stored(was_read):
    request = ModelRequest(system_prompt="Be brief.", items=[QUESTION, ran(PARIS)])
    expected = (request if was_read else replace(request)).messages
    with use_memory(memory := MemoryObject()):
        user_globals["kept"] = request
    loaded = MemoryObject.from_json(memory.to_json()).user_globals["kept"]
    assert (loaded, loaded.messages) == (request, expected)


async def test_a_url_in_an_error_names_no_option(gpt, server):
    server.rule = lambda _: rejection("No credit. See https://example.com/stream_options")
    with pytest.raises(ModelError, match="No credit"):
        await answer(gpt, streamed=True)
    assert len(server.bodies) == 1


async def test_an_empty_answer_among_given_messages_is_sent_as_text(gpt, server):
    messages = [user("Hi."), assistant(""), user("Hello?")]
    await gpt.generate(ModelRequest(messages))
    assert server.bodies[0]["messages"] == messages
