"""Reasoning and signatures go back to the model that made them, and only while they are valid."""

from dataclasses import replace

import pytest

from autograms_ctx.models import UserItem
from tests.models.typed_requests import (
    PARIS,
    QUESTION,
    TOKYO,
    WEATHER,
    generate,
    item_for,
    ran,
    request,
)
from tests.support.providers.hosted import either_way, on, on_asyncio
from tests.support.providers.strict import ROUTES, Say, Strict, refusal

pytestmark = on_asyncio
those_that_reason = on("gemini", "deepseek", "responses", "anthropic")


async def first_answer(provider, streamed=False, **fields):
    provider.answer = lambda seen: Say("Let me see.", [PARIS, TOKYO], **fields)
    return await generate(provider.model, request(), streamed)


async def returned(provider, *items, **fields):
    """How many signed parts go back with this history."""
    provider.answer = lambda seen: "Fine."
    await generate(provider.model, request(*items, **fields))
    return provider.seen[-1].reasoning


@those_that_reason
@either_way
async def test_reasoning_goes_back_at_every_step(provider, streamed):
    items = [QUESTION, item_for(await first_answer(provider, streamed))]
    items.append(item_for(await generate(provider.model, request(*items), streamed)))
    assert await returned(provider, *items, UserItem(text="And?")) == 2


@on("responses", "anthropic")
@either_way
async def test_reasoning_between_calls_keeps_its_place(provider, streamed):
    response = await first_answer(provider, streamed, interleaved=True)
    assert await returned(provider, QUESTION, item_for(response)) == 3


@those_that_reason
async def test_the_first_part_of_a_split_answer_keeps_its_reasoning(provider):
    response = await first_answer(provider)
    paris, tokyo = response.tool_calls
    first = ran(paris, text=response.text, opaque=response.opaque)
    assert await returned(provider, QUESTION, first, UserItem(text="Yes."), ran(tokyo)) == 1


@pytest.mark.parametrize("text", ["", "Hello. Let me see."])
@pytest.mark.parametrize(
    ("provider", "interleaved", "kept"),
    [
        ("anthropic", False, 1),
        ("anthropic", True, 0),
        ("responses", False, 0),
        ("gemini", False, 1),
    ],
    indirect=["provider"],
)
async def test_an_answer_whose_text_was_dropped_or_merged(provider, interleaved, kept, text):
    response = await first_answer(provider, interleaved=interleaved)
    assert await returned(provider, QUESTION, item_for(response, text=text)) == kept
    said = [event[1] for event in provider.seen[-1].history if event[0] == "assistant"]
    assert "".join(said) == text


@on("anthropic")
@pytest.mark.parametrize(
    ("question", "fields"),
    [
        (UserItem(text="Something else."), {}),
        (QUESTION, {"system": "New."}),
        (QUESTION, {"tools": ()}),
        (QUESTION, {"tools": [replace(WEATHER, description="New.")]}),
    ],
)
async def test_claudes_thinking_stays_away_once_its_prefix_has_changed(provider, question, fields):
    item = item_for(await first_answer(provider))
    assert await returned(provider, question, item, **fields) == 0


@pytest.mark.parametrize("maker", ROUTES[1:])
async def test_another_models_reasoning_stays_away(provider, maker):
    item = item_for(await first_answer(Strict(maker, name=f"{maker}-2")))
    assert await returned(provider, QUESTION, item) == 0


@pytest.mark.parametrize("opaque", ["text", [1], {"provider": "mine"}])
async def test_the_opaque_data_of_a_users_own_model_is_ignored(provider, opaque):
    assert await returned(provider, QUESTION, ran(PARIS, opaque=opaque)) == 0


@on("responses")
async def test_a_messages_phase_goes_back(provider):
    await returned(provider, QUESTION, item_for(await first_answer(provider)))
    assert provider.seen[-1].body["input"][2]["phase"] == "commentary"


@pytest.mark.parametrize("route", ["gemini", "deepseek"])
async def test_a_model_under_another_name_is_known_by_its_first_refusal(route):
    provider = Strict(route, name="alias")
    for _ in range(2):
        assert (await generate(provider.model, request(QUESTION, ran(PARIS)))).text == "Fine."
    assert len(provider.refused) == 1


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        ("anthropic", "Invalid `signature` in `thinking` block"),
        ("responses", "The encrypted content for item rs_1 could not be verified."),
    ],
    indirect=["provider"],
)
async def test_reasoning_that_is_refused_even_so_is_left_out(provider, words):
    item = item_for(await first_answer(provider))
    provider.answer = lambda seen: refusal(words) if seen.reasoning else "Fine."
    assert (await generate(provider.model, request(QUESTION, item))).text == "Fine."
