"""`cache=True`, and the tokens that a provider says it read from its cache."""

import json

import httpx2
import pytest

from autograms_ctx import Autogram, ModelError, ToolCall, Usage, say_instruction, thought
from autograms_ctx.models import AnthropicModel, OpenAIModel
from tests.support.providers.hosted import answer, either_way, long_memory, on_asyncio
from tests.support.providers.strict import Strict, event_stream, refusal

pytestmark = on_asyncio
each_route = pytest.mark.parametrize("route", ["chat", "responses", "anthropic"])
MARKS = ("cache_control", "prompt_cache_breakpoint")


class Caching(Strict):
    """Keeps each request up to each mark, and notes in `hits` how many messages it had kept."""

    def __init__(self, route, answer=lambda seen: "Fine.", refuses=None, **options):
        super().__init__(route, answer, cache=True, **options)
        self.refuses, self.bodies, self.hits, self._kept = refuses, [], [], set()

    def _handle(self, request):
        self.bodies.append(json.loads(request.content))
        if self.refuses and self.refuses in request.content.decode():
            return refusal(f"Unknown parameter: {self.refuses}")
        body = json.loads(request.content)
        system = [{"content": body["system"]}] if "system" in body else []
        messages = system + (body.get("messages") or body["input"])
        ends = [n for n, message in enumerate(messages, 1) if unmark(message)]
        assert len(ends) + (self.route != "anthropic" or "cache_control" in body) <= 4
        back = range(10 if self.route == "anthropic" else 1)  # Claude also looks before a mark.
        found = [n - b for n in ends for b in back[:n] if str(messages[: n - b]) in self._kept]
        self.hits.append(max(found, default=0))
        self._kept.update(str(messages[:n]) for n in ends)
        body |= {"system": system[0]["content"]} if system else {}
        return super()._handle(httpx2.Request("POST", request.url, json=body))


def unmark(message):
    """Whether it had a mark. It is left as it would be sent without."""
    parts = message.get("content")
    if not (isinstance(parts, list) and any(parts[-1].pop(mark, None) for mark in MARKS)):
        return False
    if len(parts) == 1 and "text" in parts[0]:
        message["content"] = parts[0]["text"]
    return True


async def talk(model, turns, id="ann@example.com", program=lambda: say_instruction("Answer.")):
    bot = Autogram(program, model=model, system_prompt="Be brief.")
    for number in range(turns):
        await bot.reply(f"message {number}", conversation_id=id)


@each_route
async def test_no_control_is_sent_by_default(route):
    await talk((provider := Strict(route)).model, 3)
    assert "cache" not in json.dumps([seen.body for seen in provider.seen])


@each_route
async def test_each_turn_finds_the_history_that_the_last_one_sent(route):
    await talk((provider := Caching(route)).model, 5)
    expected = [0, 1, 3, 5, 7] if route == "anthropic" else [0, 1, 2, 4, 6]
    assert (provider.hits, provider.refused) == (expected, [])


@each_route
async def test_the_marks_change_nothing_that_the_model_reads(route):
    plain, marked = Strict(route), Caching(route)
    for provider in (plain, marked):
        await talk(provider.model, 3)
    assert [(s.system, s.history) for s in marked.seen] == [
        (s.system, s.history) for s in plain.seen
    ]


def look() -> str:
    return "Found."


def looks_twice(seen):
    calls = [event for event in seen.history if event[0] == "call"]
    return "Done." if len(calls) % 2 == 0 and seen.results else ToolCall("look", {})


@each_route
async def test_a_tool_loop_stays_valid(route):
    provider = Caching(route, looks_twice)
    await talk(provider.model, 3, program=lambda: say_instruction("Look.", tools=[look]))
    assert (len(provider.seen), provider.refused) == (9, [])


async def test_a_step_of_claudes_loop_finds_all_of_the_last_and_keeps_its_thinking():
    provider = Caching("anthropic", looks_twice)
    await talk(provider.model, 1, program=lambda: thought("Look.", tools=[look]))
    assert provider.hits == [0, 2, 4]
    assert 0 < provider.seen[1].reasoning < provider.seen[2].reasoning


async def test_claudes_marks_take_the_lifetime_in_extra_body():
    provider = Caching(
        "anthropic", extra_body={"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    )
    await talk(provider.model, 3, program=lambda: say_instruction("Look.", tools=[look]))
    assert json.dumps(provider.bodies[-1]).count('{"type": "ephemeral", "ttl": "1h"}') == 4


@pytest.mark.parametrize("route", ["chat", "responses"])
async def test_each_conversation_has_one_key_that_does_not_show_its_id(route):
    provider = Caching(route)
    await talk(provider.model, 2)
    await talk(provider.model, 1, id="b" * 256)
    first, second, other = (body["prompt_cache_key"] for body in provider.bodies)
    assert first == second != other
    assert len(other) <= 64 and "ann@" not in json.dumps(provider.bodies)


@pytest.mark.parametrize(
    ("route", "refused", "kept"),
    [
        ("chat", "prompt_cache_breakpoint", "prompt_cache_key"),
        ("chat", "prompt_cache_key", "prompt_cache_breakpoint"),
        ("responses", "prompt_cache_breakpoint", "prompt_cache_key"),
        ("anthropic", "cache_control", "Be brief."),
    ],
)
async def test_a_control_that_the_server_refuses_is_left_out_from_then_on(route, refused, kept):
    await talk((provider := Caching(route, refuses=refused)).model, 3)
    sent = list(map(json.dumps, provider.bodies))
    assert [refused in body for body in sent] == [True, False, False, False]
    assert kept in sent[-1]


@pytest.mark.parametrize("adapter", [OpenAIModel, AnthropicModel])
async def test_cache_is_a_flag(adapter):
    with pytest.raises(TypeError, match="cache must be True or False"):
        adapter("name", base_url="http://127.0.0.1:9", cache="1h")


def with_usage(route, reason="stop"):
    """100 tokens are read, 60 of them from the cache, and 5 written."""
    if route == "chat":
        usage = {"prompt_tokens": 100, "completion_tokens": 5}
        usage["prompt_tokens_details"] = {"cached_tokens": 60}
        choice = {"message": {"content": "Hi"}, "delta": {"content": "Hi"}, "finish_reason": reason}
        events = [whole := {"choices": [choice], "usage": usage}]
    elif route == "responses":
        usage = {"input_tokens": 100, "output_tokens": 5}
        usage["input_tokens_details"] = {"cached_tokens": 60}
        output = [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}]
        whole = {"status": "completed", "output": output, "usage": usage}
        whole["incomplete_details"] = {"reason": reason}
        events = [{"type": "response.completed", "response": whole}]
    else:
        usage = {"input_tokens": 10, "output_tokens": 5}
        usage |= {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
        whole = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": reason, "usage": usage}
        events = [
            {"type": "message_start", "message": {"usage": usage}},
            {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hi"}},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        ]
    return lambda seen: (
        event_stream(events) if seen.body.get("stream") else httpx2.Response(200, json=whole)
    )


@each_route
@either_way
async def test_cached_tokens_are_a_part_of_the_input(route, streamed):
    memory = long_memory(1)
    await answer(Strict(route, with_usage(route)).model, streamed, memory)
    assert memory.usage == Usage(100, 5, cached_tokens=60)


@each_route
async def test_a_refusal_has_its_usage(route):
    with pytest.raises(ModelError, match="refused") as caught:
        await answer(Strict(route, with_usage(route, "content_filter")).model)
    assert caught.value.usage == Usage(100, 5, cached_tokens=60)


@each_route
async def test_a_real_server_takes_the_controls_and_reports_its_cache(tool_model_url, route):
    settings = {"cache": True, "max_tokens": 16}
    if route == "anthropic":
        model = AnthropicModel("granite", base_url=tool_model_url, **settings)
    else:
        model = OpenAIModel("granite", api=route, base_url=f"{tool_model_url}/v1", **settings)
    async with model:
        bot = Autogram(lambda: say_instruction("Greet."), model=model, system_prompt="Be brief.")
        await bot.apply("Hello.", conversation_id="a")
        usage = (await bot.apply("Hello again.", conversation_id="a")).usage
    assert 0 < usage.cached_tokens < usage.input_tokens
