"""Goes far past one of the default limits, with caps on this process's memory and processor time.

python -m tests.limits.past_limits CASE

It prints the limit that has stopped it, and then the answer to an ordinary message.
"""

import asyncio
import itertools
import logging
import resource
import sys
from dataclasses import dataclass, make_dataclass

from autograms_ctx import (
    Attachment,
    Autogram,
    LimitError,
    Limits,
    ToolCall,
    autograms_function,
    get_memory,
    reply,
    say,
    say_instruction,
    thought,
    tool,
    wait_until,
)
from autograms_ctx.forms import fill
from autograms_ctx.mcp import MCPToolset
from autograms_ctx.testing import FunctionModel

MEMORY_BYTES, CPU_SECONDS = 1_500_000_000, 30
HUGE = 50_000_000


async def note(text: str = "") -> str:
    return "x" * HUGE if text == "long" else "Noted."


@autograms_function(conv_scope="local")
async def agent() -> str:
    return await thought("Delegate.", tools=[agent])


@tool(read_only=True)
async def team() -> str:
    return await thought("Delegate.", tools=[team])


async def plain_agent() -> str:
    return await thought("Delegate.", tools=[plain_agent])


@autograms_function()
async def descend():
    await descend()


@autograms_function()
async def hoard():
    get_memory().user_globals["all"] = ["x" * 1_000_000] * 10_000


@autograms_function()
async def spin():
    for _ in range(10**9):
        await say("")


@autograms_function()
async def use_tools():
    await say_instruction("Help.", tools=[note, agent, team, plain_agent])


@autograms_function()
async def think():
    await thought("Think.")


@autograms_function()
async def remind():
    await wait_until(1)
    await say_instruction("Remind them.")


@autograms_function()
async def nag():
    for _ in range(100):
        await wait_until(1)
        await say("Well?")


@autograms_function()
async def offer():
    await reply("Which?", choices=[str(n) for n in range(1_000_000)])


@autograms_function()
async def pick():
    await fill(Pick, options={"number": lambda values: itertools.count()})


@autograms_function()
async def survey():
    await fill(make_dataclass("Survey", [(f"field{n}", int) for n in range(1000)]))


@dataclass
class Pick:
    number: int


def doubting_server():
    from tests.mcp.askers import Asker, asks, question  # Only now, as the SDK is slow to import.

    return Asker(*[asks(q=question("Are you sure?"))] * 10_000).server


@autograms_function()
async def use_server():
    await say_instruction("Help.", tools=[TOOLSETS["doubter"]])


TOOLSETS = {}
PROGRAMS = {
    f.__name__: f
    for f in (descend, hoard, spin, use_tools, think, remind, nag, offer, pick, survey, use_server)
}


@autograms_function()
async def desk():
    while True:
        wish = await reply("Yes?")
        if wish in PROGRAMS:
            await PROGRAMS[wish]()


def endless(first, piece):
    async def answer(request):
        yield first
        for _ in range(10**9):
            yield piece

    return answer


class Trial:
    """One conversation, whose model misbehaves until `calm` is set."""

    def __init__(self, answer=None, **limits):
        self.calm, self.now = False, 0
        self.model = FunctionModel(lambda request: "Fine." if self.calm else answer(request))
        self.bot = Autogram(desk, model=self.model, limits=Limits(**limits), clock=lambda: self.now)

    async def send(self, text, **options):
        async with self.bot.stream(text, conversation_id="a", **options) as stream:
            async for _ in stream:
                pass
        return stream.result.reply

    async def flood(self):
        sends = [self.bot.reply(str(n), conversation_id="a") for n in range(5000)]
        results = await asyncio.gather(*sends, return_exceptions=True)
        raise next(result for result in results if isinstance(result, Exception))

    async def keep(self, count, data):
        for _ in range(count):
            await self.bot.send_event("a", "news", data, keep=True)

    async def attach(self, count, size, times=1):
        for _ in range(times):
            files = [Attachment("image/png", b"\x89PNG\r\n\x1a\n" + bytes(size))] * count
            await self.send("Look.", attachments=files)

    async def attach_text(self):
        for _ in range(100):
            await self.send("Read.", attachments=[Attachment("text/plain", b"x" * 9_000_000)] * 4)

    async def submit_flood(self):
        try:
            for number in range(100_000):
                await self.bot.submit("a", "x" * 100_000, message_id=str(number))
        finally:
            await self.bot.serve_pending()

    async def outrun_send(self):
        bot = self.bot.replace(send=lambda id, message: None)
        try:
            for _ in range(100_000):
                await bot.apply(func=lambda: say("Well?"), conversation_id="a")
        finally:
            await bot.serve_pending()


async def long_result(trial):
    await trial.send("use_tools")
    [result] = trial.model.requests[-1].tool_results
    print("tool_result_chars" if len(result.text) < 101_000 else len(result.text))


async def endless_request(trial):
    from autograms_ctx.web import chat_app  # Only now, as it is slow to import.

    sent, pieces = [], iter(range(10_000))

    async def receive():
        await asyncio.sleep(10**6 if sent else 0)
        return {"type": "http.request", "body": b" " * 1_000_000, "more_body": next(pieces) >= 0}

    async def send(message):
        sent.append(message.get("body", b""))

    scope = {"type": "http", "method": "POST", "path": "/ag-ui"}
    scope["headers"] = [(b"content-type", b"application/json")]
    await chat_app(trial.bot, conversation=lambda request, thread: "a")(scope, receive, send)
    print("request_bytes" if b"too_large" in b"".join(sent) and next(pieces) < 40 else sent)


async def many_photos(trial):
    trial.calm = True
    await trial.attach(1, 100_000, times=200)
    await trial.send("use_tools")
    shown = sum(len(getattr(item, "attachments", ())) for item in trial.model.requests[-1].items)
    print("attachments_shown" if shown == 8 else shown)


async def fail_for_weeks(trial, program):
    """Run timers every eight hours. Returns the model's calls, and the next message's answer."""

    def deliver(id, result):
        raise ConnectionError

    logging.disable()
    await trial.send(program)
    for _ in range(200):
        trial.now += 8 * 3600
        await trial.bot.run_due(deliver)
    calls, trial.calm = len(trial.model.requests), True
    return calls, await trial.send("Hello?")


async def failing_timer(trial):
    calls, _ = await fail_for_weeks(trial, "remind")
    print("retry_seconds" if calls == 4 else calls)


async def failing_deliveries(trial):
    _, answer = await fail_for_weeks(trial, "nag")
    print("outbox" if answer.count("Well?") == 20 else answer)


async def failing_message(trial):
    logging.disable()
    await trial.bot.submit("a", "use_tools", message_id="m")
    for _ in range(200):
        trial.now += 3600
        await trial.bot.serve_pending()
    calls = len(trial.model.requests)
    print("attempts" if calls == 4 else calls)


async def endless_questions(trial):
    logging.disable()
    async with MCPToolset(doubting_server, name="doubter") as TOOLSETS["doubter"]:
        said = [await trial.send("use_server")]
        while said[-1].endswith("sure?") and len(said) < 100:
            said.append(await trial.send("yes"))
    print("tool_rounds" if len(said) == 20 and "tool_rounds" in said[-1] else said)


def call_server(request):
    return request.tool_results[0].text if request.tool_results else ToolCall("pay")


def fetch_long(request):
    return "Fine." if request.tool_results else ToolCall("note", {"text": "long"})


def asked(wish, answer=None, **limits):
    return Trial(answer, **limits), lambda trial: trial.send(wish)


def calling(*calls):
    return asked("use_tools", lambda request: list(calls))


# By the limit, and then by what tells its cases apart: a conversation, and what is done to it.
CASES = {
    "message_chars user": (Trial(), lambda trial: trial.send("x" * HUGE)),
    "message_chars answer": asked("use_tools", lambda request: "x" * 1_500_000),
    "message_chars stream": asked("use_tools", endless("So", " on")),
    "response_chars thinking": asked("use_tools", endless("<think>", "a > b")),
    "response_chars blanks": asked("use_tools", endless("", "\n\n")),
    "response_chars thought": asked("think", lambda request: "x" * HUGE),
    "response_chars arguments": calling(ToolCall("note", {"text": "x" * HUGE})),
    "state_bytes": asked("hoard"),
    "depth": asked("descend"),
    "waiting": (Trial(), Trial.flood),
    "turn_seconds": asked("spin", turn_seconds=2),
    "kept_events": (Trial(), lambda trial: trial.keep(10_000, 1)),
    "event_bytes one": (Trial(), lambda trial: trial.keep(1, ["x" * 1_000_000] * 10_000)),
    "event_bytes together": (Trial(), lambda trial: trial.keep(100, "x" * 900_000)),
    "tool_steps": calling(ToolCall("note")),
    "tool_calls identical": calling(*[ToolCall("note")] * 4000),
    "tool_calls multiplying": calling(*[ToolCall("team")] * 3),
    "tool_depth decorated": calling(ToolCall("agent")),
    "tool_depth plain": calling(ToolCall("plain_agent")),
    "attachments": (Trial(), lambda trial: trial.attach(100_000, 1_000_000)),
    "attachment_bytes": (Trial(), lambda trial: trial.attach(1, HUGE)),
    "conversation_bytes": (Trial(), Trial.attach_text),
    "stored_attachment_bytes": (Trial(), lambda trial: trial.attach(4, 9_000_000, times=1000)),
    "inbox": (Trial(), Trial.submit_flood),
    "outbox send": (Trial(), Trial.outrun_send),
    "choices": asked("offer"),
    "form_options": asked("pick"),
    "form_fields": asked("survey"),
    # These hold with no error.
    "retry_seconds": (Trial(lambda request: 1 / 0), failing_timer),
    "outbox timers": (Trial(), failing_deliveries),
    "attempts": (Trial(lambda request: 1 / 0), failing_message),
    "tool_result_chars": (Trial(fetch_long), long_result),
    "tool_rounds": (Trial(call_server), endless_questions),
    "request_bytes": (Trial(), endless_request),
    "attachments_shown": (Trial(), many_photos),
}


async def main(case):
    trial, overdo = CASES[case]
    await trial.send("hi")
    try:
        await overdo(trial)
    except LimitError as error:
        print(error.limit)
    trial.calm = True
    await trial.send("Never mind.")
    print(repr(await trial.send("use_tools")))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    asyncio.run(main(sys.argv[1]))
