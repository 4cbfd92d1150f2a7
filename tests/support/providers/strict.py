"""Providers that refuse what the real ones are documented to refuse, for the real adapters.

    provider = Strict("anthropic", lambda seen: "Done." if seen.results else ToolCall("f", {}))
    bot = Autogram(program, model=provider.model)
    ...
    assert provider.refused == []

Always check `refused`: the library asks again after a refusal that names an option. No socket is
opened, and nothing needs closing. Signatures come from the request, so they hold in any process.
"""

import json
from dataclasses import dataclass, replace
from functools import partial

import anthropic
import httpx2
import openai

from autograms_ctx import ToolCall
from autograms_ctx.models import AnthropicModel, OpenAIModel
from tests.support.providers import strict_answers as answers
from tests.support.providers import strict_rules as rules
from tests.support.providers.strict_rules import InvalidRequestError, Seen

__all__ = ["ROUTES", "InvalidRequestError", "Say", "Seen", "Strict", "check", "refusal"]

_ROUTES = {
    "chat": (rules.check_chat, answers.chat),
    **{
        name: (partial(rules.check_chat, provider=name), partial(answers.chat, provider=name))
        for name in ("gemini", "deepseek")
    },
    "responses": (rules.check_responses, answers.responses),
    "anthropic": (rules.check_anthropic, answers.anthropic),
}
ROUTES = list(_ROUTES)


@dataclass(frozen=True)
class Say:
    """An answer. With `interleaved`, the model also reasons between its text and its calls."""

    text: str = ""
    calls: tuple | list = ()
    cut_off: bool = False
    interleaved: bool = False


def check(route, body):
    """The `Seen` of a request's body, or an `InvalidRequestError`."""
    try:
        return _ROUTES[route][0](body)
    except (LookupError, TypeError, ValueError) as error:
        raise InvalidRequestError(f"malformed: {error!r}") from error


def refusal(message, status=400):
    return httpx2.Response(status, json={"error": {"message": message}})


class Strict:
    """One provider, and in `model` an adapter that talks to it. `options` are the adapter's.

    `answer(seen)` returns text, a `ToolCall`, a list of those, a `Say`, or an `httpx2.Response`
    such as a `refusal`. It may be replaced at any time. `seen` has each valid request, and
    `refused` the rule that each other one broke. What `answer` raises is kept in `refused` too.
    """

    def __init__(self, route, answer=lambda seen: "Fine.", *, name=None, **options):
        self.route, self.answer, self.seen, self.refused = route, answer, [], []
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(self._handle), trust_env=False)
        settings = {"base_url": "http://127.0.0.1:9", "api_key": "unused", "max_retries": 0}
        if route == "anthropic":
            client = anthropic.AsyncAnthropic(http_client=http, timeout=600, **settings)
            self.model = AnthropicModel(name or "claude", client=client, **options)
        else:
            client = openai.AsyncOpenAI(http_client=http, **settings)
            api = "responses" if route == "responses" else "chat"
            self.model = OpenAIModel(name or route, api=api, client=client, **options)

    def _handle(self, request):
        body = json.loads(request.content)
        try:
            self.seen.append(seen := check(self.route, body))
            say = self.answer(seen)
        except Exception as error:
            self.refused.append(error)
            return refusal(str(error))
        if isinstance(say, httpx2.Response):
            return say
        whole, events = _ROUTES[self.route][1](body, self._spelled_out(say, body))
        return event_stream(events) if body.get("stream") else httpx2.Response(200, json=whole)

    def _spelled_out(self, say, body):
        if not isinstance(say, Say):
            parts = say if isinstance(say, list) else [say]
            text = "".join(part for part in parts if isinstance(part, str))
            say = Say(text, [part for part in parts if isinstance(part, ToolCall)])
        # Gemini's ids are too long for OpenAI, and have a character that Anthropic refuses.
        style = "function-call.{}.{:03}" if self.route == "gemini" else "call_{}_{}"
        stem, calls = rules.sign(body, len(self.seen))[: 32 if self.route == "gemini" else 16], []
        for number, call in enumerate(say.calls):
            text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            call_id = style.format(stem, number) if call.id is None else call.id
            calls.append(ToolCall(call.name, text, call_id))
        return replace(say, calls=calls)


def event_stream(events):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    lines = [f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(named, events, strict=True)]
    return httpx2.Response(200, text="".join(lines), headers={"content-type": "text/event-stream"})
