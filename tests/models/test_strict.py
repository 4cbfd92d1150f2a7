"""The strict checkers do refuse: each case spoils one thing in a request that they took."""

import json

import pytest

from tests.models.typed_requests import PARIS, QUESTION, TOKYO, generate, item_for, request
from tests.support.providers.hosted import on_asyncio
from tests.support.providers.strict import InvalidRequestError, check

pytestmark = on_asyncio


@pytest.fixture
async def body(provider):
    provider.answer = lambda seen: [PARIS, TOKYO]
    first = await generate(provider.model, request())
    await generate(provider.model, request(QUESTION, item_for(first)))
    return provider.seen[-1].body


def history(body):
    return body.get("messages") or body["input"]


async def test_a_call_without_its_result(provider, body):
    last = history(body)[-1]["content"] if provider.route == "anthropic" else history(body)
    last.pop()
    with pytest.raises(InvalidRequestError, match=r"results|No tool output"):
        check(provider.route, body)


async def test_a_message_between_a_call_and_its_result(provider, body):
    if provider.route == "anthropic":
        history(body)[-1]["content"].insert(0, {"type": "text", "text": "Hello"})
    else:
        history(body).insert(-1, {"role": "user", "content": "Hello"})
    with pytest.raises(InvalidRequestError, match=r"results|No tool output"):
        check(provider.route, body)


@pytest.mark.parametrize(
    ("old", "new", "rule"), [("get_weather", "get.weather", "bad name"), ('"18"', '" "', "blank")]
)
async def test_a_bad_name_or_blank_text(provider, body, old, new, rule):
    with pytest.raises(InvalidRequestError, match=rule):
        check(provider.route, json.loads(json.dumps(body).replace(old, new)))


@pytest.mark.parametrize(
    ("provider", "spoil", "rule"),
    [
        ("anthropic", lambda body: body.update(system="New."), "signature"),
        ("anthropic", lambda body: body["messages"][0].update(content="New."), "signature"),
        ("gemini", lambda body: body.update(model="other"), "signature"),
        ("gemini", lambda body: body["messages"][1]["tool_calls"].reverse(), "signature"),
        ("deepseek", lambda body: body["messages"][1].pop("reasoning_content"), "passed back"),
        ("responses", lambda body: body["input"].pop(1), "without its reasoning"),
        ("responses", lambda body: body["input"][2].pop("id"), "following item"),
        ("chat", lambda body: body["messages"][1]["tool_calls"][0].update(id="x" * 41), "call id"),
    ],
    indirect=["provider"],
)
async def test_a_providers_own_rule(provider, body, spoil, rule):
    spoil(body)
    with pytest.raises(InvalidRequestError, match=rule):
        check(provider.route, body)
