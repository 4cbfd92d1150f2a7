import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    ModelError,
    ToolCall,
    Usage,
    say_instruction,
)
from autograms_ctx.models import FallbackModel, ModelResponse, UserItem
from tests.support.providers.strict import Strict, refusal

pytestmark = pytest.mark.anyio

PHOTO = Attachment("image/png", b"\x89PNG\r\n\x1a\n", name="a.png")
CLOCK = ToolCall("clock")


class Fake:
    """Gives each outcome in turn, and then the last again."""

    def __init__(self, name, *outcomes, pieces=(), **attributes):
        self.name, self.outcomes, self.pieces, self.requests = name, list(outcomes), pieces, []
        vars(self).update(attributes)

    async def generate(self, request, on_text=None):
        self.requests.append(request)
        for piece in self.pieces if on_text else ():
            on_text(piece)
        outcome = self.outcomes.pop(0) if len(self.outcomes) > 1 else self.outcomes[0]
        if isinstance(outcome, Exception):
            raise outcome
        return ModelResponse(outcome, Usage(10, 1)) if isinstance(outcome, str) else outcome


def outage(usage=None):
    error = ModelError("It is down.", transient=True)
    error.usage = usage
    return error


def clock() -> str:
    """Tell the time."""
    return "noon"


def bot_of(*models, tools=(), **options):
    model = FallbackModel(*models)
    return Autogram(lambda: say_instruction("Help.", tools=tools), model=model, **options)


async def streamed(bot):
    async with bot.stream("Hi") as stream:
        return "".join([piece async for piece in stream])


@pytest.mark.parametrize(
    "error", [outage(), ModelError("x", "timeout"), ModelError("x", "connection")]
)
async def test_the_next_model_answers_after_a_transient_error(error):
    assert (await bot_of(Fake("a", error), Fake("b", "From b.")).reply("Hi"))[0] == "From b."


@pytest.mark.parametrize("kind", ["auth", "refusal", "provider"])
async def test_any_other_error_is_raised_at_once(kind):
    second = Fake("b", "From b.")
    with pytest.raises(ModelError) as caught:
        await bot_of(Fake("a", ModelError("No.", kind)), second).reply("Hi")
    assert (caught.value.kind, second.requests) == (kind, [])


async def test_each_call_starts_with_the_first():
    bot = bot_of(Fake("a", outage(), "From a."), Fake("b", "From b."))
    assert [(await bot.reply("Hi"))[0] for _ in range(2)] == ["From b.", "From a."]


async def test_a_stream_moves_on_before_any_text():
    bot = bot_of(Fake("a", outage(), pieces=[""]), Fake("b", "From b.", pieces=["From ", "b."]))
    assert await streamed(bot) == "From b."


async def test_a_stream_that_has_begun_fails():
    second = Fake("b", "From b.")
    with pytest.raises(ModelError, match="It is down"):
        await streamed(bot_of(Fake("a", outage(), pieces=["Fro"]), second))
    assert second.requests == []


async def test_the_last_error_is_raised_with_the_others_as_notes():
    bot = bot_of(Fake("a", outage(Usage(3, 1))), Fake("b", ModelError("Wrong key.", "auth")))
    with pytest.raises(ModelError, match="Wrong key") as caught:
        await bot.reply("Hi")
    assert (caught.value.kind, caught.value.usage) == ("auth", Usage(3, 1))
    assert caught.value.__notes__[0] == "a was unavailable: It is down."


async def test_usage_includes_the_failed_attempt():
    _, memory = await bot_of(Fake("a", outage(Usage(3, 1))), Fake("b", "Yes.")).reply("Hi")
    assert memory.usage == Usage(13, 2)


async def test_history_fits_the_smallest_context():
    small = Fake("b", "Yes.", context_tokens=40, count_tokens=lambda text: len(text.split()))
    bot = bot_of(Fake("a", outage(), context_tokens=100_000), small)
    _, memory = await bot.reply("old " * 20)
    await bot.reply("new", memory)
    assert "old" not in str(small.requests[1].messages)


async def test_a_later_model_gets_a_note_for_an_image_that_it_does_not_take():
    first = Fake("a", outage(), supports={"image/png"})
    second = Fake("b", "Yes.", supports={"tools"})
    await bot_of(first, second).reply("Look", attachments=[PHOTO])
    assert first.requests[0].items[0].attachments == (PHOTO,)
    (item,) = second.requests[0].items
    assert (item.attachments, "not shown: image/png, a.png" in item.text) == ((), True)


async def test_a_later_model_that_takes_only_text_gets_a_note():
    first, second = Fake("a", outage(), supports={"image/png"}), Fake("b", "Yes.")
    await bot_of(first, second).reply("", attachments=[PHOTO])
    (item,) = second.requests[0].items
    assert item == UserItem(text=first.requests[0].messages[0]["content"])
    assert item.text.startswith("[Attachment, not shown: image/png, a.png]")


async def test_a_tool_loop_goes_on_with_the_next_model_that_takes_tools():
    call = ModelResponse("", tool_calls=[ToolCall("clock")])
    first, plain = Fake("a", call, outage(), supports={"tools"}), Fake("b", "No idea.")
    third = Fake("c", "It is noon.", supports={"tools"})
    assert (await bot_of(first, plain, third, tools=[clock]).reply("Time?"))[0] == "It is noon."
    assert (plain.requests, third.requests[0].tool_results[0].text) == ([], "noon")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("routes", [("anthropic", "gemini"), ("responses", "anthropic")])
async def test_no_provider_is_sent_the_reasoning_of_another(routes):
    first = Strict(routes[0], lambda seen: refusal("Wait.", 429) if seen.results else CLOCK)
    second = Strict(routes[1], lambda seen: "It is noon.")
    bot = bot_of(first.model, second.model, tools=[clock])
    assert (await bot.reply("Time?"))[0] == "It is noon."
    assert (first.refused, second.refused) == ([], [])
    assert (first.seen[-1].reasoning, second.seen[-1].reasoning) == (1, 0)


async def test_observers_see_one_call_with_every_name():
    steps = []

    class Names:
        def observe(self, step):
            steps.append(step)

    await bot_of(Fake("a", outage()), Fake("b", "Yes."), observers=[Names()]).reply("Hi")
    assert [step.name for step in steps if hasattr(step, "request")] == ["a or b"]


async def test_all_are_closed_even_if_one_fails_to():
    closed = []

    async def close():
        closed.append(True)
        raise OSError("stuck")

    with pytest.raises(OSError, match="stuck"):
        async with FallbackModel(Fake("a", aclose=close), Fake("b"), Fake("c", aclose=close)):
            pass
    assert closed == [True, True]


@pytest.mark.parametrize("models", [[Fake("a")], [Fake("a"), None], [Fake("a"), "gpt"]])
def test_what_is_not_two_models_is_refused(models):
    with pytest.raises(TypeError, match=r"two or more models|must be a Model"):
        FallbackModel(*models)


async def test_a_small_second_model_does_not_shorten_the_firsts_later_history():
    first = Fake("first", *["Fine."] * 10, outage(), outage(), "Fine.")
    bot = bot_of(first, Fake("second", ModelError("Too long.", "context_length"), "Fine."))
    for number in range(12):
        await bot.reply(f"Message {number}", conversation_id="a")
    assert "Message 0" not in str(first.requests[-2].messages)
    assert "Message 0" in str(first.requests[-1].messages)
