"""A request is made again only for a cause that its error names."""

import json

import httpx2
import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    Limits,
    MemoryObject,
    ModelError,
    ToolCall,
    say,
    say_instruction,
    use_memory,
    yes_or_no,
)
from tests.models.typed_requests import PARIS, QUESTION, generate, png, ran, request
from tests.support.providers.hosted import answer, either_way, long_memory, on_asyncio
from tests.support.providers.strict import Say, Strict, event_stream, refusal

pytestmark = on_asyncio
each_api = pytest.mark.parametrize("route", ["chat", "responses", "anthropic"])
WHOLE = 41  # The messages of `long_memory`, and the new one.
BAD_CALL = {
    "message": "Failed to call a function. Please adjust your prompt.",
    "code": "tool_use_failed",
    "status_code": 400,
}


async def look_up() -> str:
    return "Found."


async def camera() -> Attachment:
    return png(name="camera")


def sizes(provider):
    return [len(seen.history) for seen in provider.seen]


def in_turn(*answers):
    left = list(answers)
    return lambda seen: left.pop(0)


@each_api
@pytest.mark.parametrize(
    "words",
    [
        "Bad request.",
        "Invalid 'tools': array too long. Expected an array with maximum length 128.",
        "Invalid 'tools[1].function.description': string too long. (string_above_max_length)",
        "Invalid 'messages[2].name': string too long. Expected a string with maximum length 64.",
        "max_tokens is too large: 9000. This model supports at most 4096 completion tokens.",
    ],
)
async def test_an_error_that_is_not_about_the_history_is_raised_after_one_request(route, words):
    provider = Strict(route, lambda seen: refusal(words), cache=True)
    with pytest.raises(ModelError) as caught:
        await answer(provider.model, True, long_memory(), tools=[look_up], max_tokens=9000)
    assert (caught.value.kind, sizes(provider)) == ("provider", [WHOLE])
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.",
        "Your input exceeds the context window of this model.",
        "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000",
        "the request exceeds the available context size, try increasing it",
        "Input is too long for requested model.",
        "Input length 131393 exceeds the maximum allowed input length of 131040 tokens.",
        "Range of input length should be [1, 30720]",
        "prompt token count of 9000 exceeds the limit of 8192",
        "Invalid 'messages': array too long. Expected an array with maximum length 2048.",
        "Invalid 'messages[3].content': string too long.",
    ],
)
async def test_history_is_cut_when_the_provider_says_that_it_is_too_long(words):
    provider = Strict("chat", in_turn(refusal(words), "Fine."))
    assert await answer(provider.model, memory=long_memory()) == "Fine."
    assert sizes(provider) == [WHOLE, 19]


@pytest.mark.parametrize(
    ("streamed", "rejected"),
    [
        (False, lambda: httpx2.Response(400, json={"error": BAD_CALL})),
        (True, lambda: event_stream([{"error": BAD_CALL}])),
        (True, lambda: event_stream([{"choices": [{"finish_reason": "MALFORMED_FUNCTION_CALL"}]}])),
    ],
    ids=["status", "in a stream", "finish reason"],
)
async def test_a_malformed_call_is_asked_for_again_with_the_same_history(streamed, rejected):
    provider = Strict("chat", in_turn(rejected(), "Fine."))
    assert await answer(provider.model, streamed, long_memory(), tools=[look_up]) == "Fine."
    first, second = provider.seen
    assert first.body == second.body


async def test_three_malformed_calls_are_an_error():
    provider = Strict("chat", lambda seen: httpx2.Response(400, json={"error": BAD_CALL}))
    with pytest.raises(ModelError, match="tool_use_failed"):
        await answer(provider.model, memory=long_memory(), tools=[look_up])
    assert sizes(provider) == [WHOLE] * 3


async def test_json_that_the_provider_rejects_is_asked_for_again_with_its_schema():
    error = {"message": "JSON does not match the expected schema.", "code": "json_validate_failed"}
    provider = Strict("chat", in_turn(httpx2.Response(400, json={"error": error}), "yes"))
    with use_memory(model=provider.model):
        assert await yes_or_no("?") is True
    assert [bool(seen.schema) for seen in provider.seen] == [True, True]


async def test_call_ids_are_substituted_for_a_server_that_takes_nine_characters():
    def mistral(seen):
        ids = [m["tool_call_id"] for m in seen.body["messages"] if m["role"] == "tool"]
        if bad := [one for one in ids if not (len(one) == 9 and one.isalnum())]:
            return refusal(f"Tool call id was {bad[0]} but must be a-z, 0-9, with a length of 9.")
        return " ".join(ids)

    provider, own = Strict("chat", mistral), ToolCall("get_weather", {}, "aB3dE6gH9")
    asked = request(QUESTION, ran(PARIS, own))
    first, second = [(await generate(provider.model, asked)).text for _ in range(2)]
    assert (first, first.split()[1]) == (second, own.id)
    assert (sizes(provider), provider.refused) == ([5] * 3, [])


def ending(reason, read, written):
    choice = {"delta": {"content": "Well,"}, "finish_reason": reason}
    usage = {"prompt_tokens": read, "completion_tokens": written}
    return event_stream([{"choices": [choice], "usage": usage}])


async def test_an_answer_that_ends_with_length_costs_no_history():
    provider = Strict("chat", in_turn(ending("length", 900, 77), "Fine.", "Fine."))
    memory = long_memory()
    assert await answer(provider.model, True, memory) == "Well,"
    await answer(provider.model, True, long_memory())
    await answer(provider.model, True, memory)
    assert sizes(provider) == [WHOLE, WHOLE, WHOLE + 2]


async def test_a_full_context_in_one_conversation_costs_another_no_history():
    provider = Strict("chat", in_turn(ending("model_length", 900, 77), "Fine."))
    with pytest.raises(ModelError, match="context filled up"):
        await answer(provider.model, True, long_memory(2))
    await answer(provider.model, True, long_memory())
    assert sizes(provider) == [5, WHOLE]


async def with_an_old_photo():
    return (await Autogram(lambda: "Thanks.").reply("", attachments=[png(name="old")]))[1]


@each_api
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "Could not process image"),
        (400, "Error while downloading https://example.com/rate-limit"),
        (400, "unknown variant `image_url`, expected `text`"),
        (400, "The PDF specified was not valid."),
        (400, "image_content_policy_violation"),
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported"),
    ],
)
async def test_an_old_attachment_that_the_error_names_becomes_a_note(route, status, words):
    provider = Strict(route, lambda seen: refusal(words, status) if seen.files else "Fine.")
    assert await answer(provider.model, memory=await with_an_old_photo()) == "Fine."
    assert "not shown: image/png, old" in provider.seen[-1].history[0][1]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "Bad request. See https://example.com/images"),
        (404, "There is no model qwen-image."),
        (429, "Too many images a minute."),
        (500, "Internal error."),
    ],
)
async def test_another_error_leaves_old_attachments_alone(status, words):
    provider = Strict("chat", lambda seen: refusal(words, status), name="vision")
    with pytest.raises(ModelError):
        await answer(provider.model, memory=await with_an_old_photo())
    assert [seen.files for seen in provider.seen] == [["image/png"]]


@pytest.mark.parametrize("speaks_first", [False, True])
async def test_the_newest_messages_attachment_is_never_dropped(speaks_first):
    async def root():
        if speaks_first:
            await say("One moment.")
        await say_instruction("")

    provider = Strict("chat", lambda seen: refusal("Invalid image.") if seen.files else "Fine.")
    bot = Autogram(root, model=provider.model)
    with pytest.raises(ModelError, match="Invalid image"):
        await bot.reply("", await with_an_old_photo(), attachments=[png()])
    assert [len(seen.files) for seen in provider.seen] == [2, 1]


async def test_an_old_photo_gives_way_beside_a_new_file_that_is_not_sent():
    provider = Strict("chat", lambda seen: refusal("Invalid image.") if seen.files else "Fine.")
    bot = Autogram(lambda: say_instruction(""), model=provider.model)
    sound = Attachment("audio/ogg", b"x")
    assert (await bot.reply("", await with_an_old_photo(), attachments=[sound]))[0] == "Fine."


async def test_a_tools_image_that_is_refused_becomes_a_note():
    provider = Strict("anthropic", in_turn(ToolCall("camera"), refusal("Invalid image."), "Fine."))
    assert await answer(provider.model, tools=[camera]) == "Fine."
    assert provider.seen[-1].results == ["[Attachment, not shown: image/png, camera]"]


@each_api
@pytest.mark.parametrize(
    ("status", "words", "transient"),
    [
        (408, "Too slow.", True),
        (429, "Too many tokens, please wait.", True),
        (500, "Oops.", True),
        (529, "Overloaded", True),
        (400, "Your credit balance is too low.", False),
        (404, "This model is unavailable.", False),
    ],
)
async def test_which_statuses_are_transient(route, status, words, transient):
    with pytest.raises(ModelError) as caught:
        await answer(Strict(route, lambda seen: refusal(words, status)).model)
    assert (caught.value.kind, caught.value.transient) == ("provider", transient)


HALF = {"choices": [{"delta": {"content": "Half"}}]}


@pytest.mark.parametrize(
    ("route", "events"),
    [
        ("chat", [HALF, {"error": {"message": "Oops.", "code": 502}}]),
        ("chat", [HALF, {"choices": [{"error": {"message": "Oops.", "code": 429}}]}]),
        ("responses", [{"type": "error", "code": "server_error", "message": "Oops."}]),
        ("anthropic", [{"type": "error", "error": {"type": "api_error", "message": "Oops."}}]),
        (
            "anthropic",
            [{"type": "error", "error": {"type": "overloaded_error", "message": "Oops"}}],
        ),
    ],
)
async def test_an_outage_inside_a_stream_is_transient(route, events):
    with pytest.raises(ModelError, match="Oops") as caught:
        await answer(Strict(route, lambda seen: event_stream(events)).model, streamed=True)
    assert (caught.value.kind, caught.value.transient) == ("provider", True)


async def test_an_outage_with_status_200_is_transient():
    body = {"error": {"message": "Oops.", "code": 503}}
    with pytest.raises(ModelError) as caught:
        await answer(Strict("chat", lambda seen: httpx2.Response(200, json=body)).model)
    assert caught.value.transient


@pytest.mark.parametrize("size", [3, 1000])
@pytest.mark.parametrize("start", ["error: ", "event: error\ndata: "])
async def test_an_error_line_before_done_is_an_error(start, size):
    error = json.dumps({"code": 500, "message": "The slot was lost."})
    text = f"data: {json.dumps(HALF)}\n\n{start}{error}\n\ndata: [DONE]\n\n".encode()

    async def chunks():
        for at in range(0, len(text), size):
            yield text[at : at + size]

    provider = Strict("chat", lambda seen: httpx2.Response(200, content=chunks()))
    with pytest.raises(ModelError, match="The slot was lost") as caught:
        await answer(provider.model, True, memory := MemoryObject())
    assert (caught.value.raw, caught.value.transient, memory.to_messages()) == ("Half", True, [])


@each_api
@either_way
async def test_an_empty_answer_is_returned_with_its_usage(route, streamed):
    provider = Strict(route, lambda seen: Say())
    response = await generate(provider.model, request(QUESTION, ran(PARIS)), streamed)
    assert (response.text, response.usage.total_tokens, response.cut_off) == ("", 9, False)


async def at_the_step_limit(provider, tool):
    limits = Limits(tool_steps=2)
    bot = Autogram(lambda: say_instruction("", tools=[tool]), model=provider.model, limits=limits)
    return (await bot.reply("hi"))[0]


@pytest.mark.parametrize("route", ["chat", "gemini", "deepseek", "responses", "anthropic"])
async def test_the_request_at_the_step_limit_is_valid(route):
    provider = Strict(route, lambda seen: ToolCall("look_up") if seen.tools else "Done.")
    assert await at_the_step_limit(provider, look_up) == "Done."
    assert (provider.refused, provider.seen[-1].history.count(("result", "Found."))) == ([], 2)


@each_api
@pytest.mark.parametrize(
    "words",
    [
        "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
        "Requests which include tool_use or tool_result blocks must define tools.",
    ],
)
async def test_a_server_that_wants_tools_with_calls_gets_words_and_files(route, words):
    def server(seen):
        if seen.tools:
            return ToolCall("camera")
        return refusal(words) if any(event[0] == "call" for event in seen.history) else "Done."

    provider = Strict(route, server)
    assert await at_the_step_limit(provider, camera) == "Done."
    assert (provider.refused, provider.seen[-1].files) == ([], ["image/png"] * 2)
