"""The same chatbot in each library, at the fastest settings that were found for it.

Each is an async generator that yields `turn(id, text)`. It sends the prompt and the whole history
to `model`, and keeps the answer: in the SQLite file `path`, or with None in memory.
"""

import asyncio
import functools
import json
import operator
import sqlite3
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, TypedDict

PROMPT = "You are a helpful assistant."
SYSTEM = {"role": "system", "content": PROMPT}


class Model:
    """Answers 200 characters after `delay`, and notes how many messages it was sent."""

    delay = sent = calls = 0

    def answer(self, count):
        self.sent, self.calls = count, self.calls + 1
        return f"{self.calls:a<200}"

    async def __call__(self, count):
        if self.delay:
            await asyncio.sleep(self.delay)
        return self.answer(count)


def said(role, text):
    return {"role": role, "content": text}


def writer(path, key=""):
    """For those that leave storage to the caller: one durable row for each turn."""
    if path is None:
        return None
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript(f"PRAGMA journal_mode = WAL; CREATE TABLE turns (id TEXT {key}, data)")
    return lambda id, data: db.execute("REPLACE INTO turns VALUES (?, ?)", (id, data))


async def floor(model, path):
    histories, write = defaultdict(list), writer(path)

    async def turn(id, text):
        history = histories[id]
        history.append(said("user", text))
        history.append(said("assistant", await model(len([SYSTEM, *history]))))
        if write:
            write(id, json.dumps(history[-2:]))

    yield turn


def our_bot(model, store, max_turns=-1):
    from autograms_ctx import Autogram, autograms_function, reply_instruction, set_system_prompt
    from autograms_ctx.testing import FunctionModel

    @autograms_function()
    async def chatbot():
        set_system_prompt(PROMPT)
        while True:
            await reply_instruction("Reply to the user.", max_turns=max_turns)

    def answer(request):
        stand_in.requests.clear()
        return model(len(request.messages))

    stand_in = FunctionModel(answer)
    return Autogram(chatbot, model=stand_in, store=store)


@dataclass
class Order:
    items: list
    total: float


def waiter(model):
    """Nearer to a real bot: a nested function, a loop, a dataclass, user_globals and a decision."""
    import autograms_ctx as ctx
    from autograms_ctx.testing import FunctionModel

    @ctx.autograms_function()
    async def take(order):
        ctx.append_system_prompt("Take the order.")
        for _ in range(3):
            await ctx.reply_instruction("Ask what they would like.", max_turns=10)
            if await ctx.yes_or_no("Is it tea?"):
                order.items.append("tea")
                order.total += 2.5
        return order

    @ctx.autograms_function()
    async def chatbot():
        while True:
            ctx.user_globals["last"] = await take(Order([], 0.0))

    def answer(request):
        stand_in.requests.clear()
        return '{"answer": "yes"}' if request.choices else model(len(request.messages))

    stand_in = FunctionModel(answer)
    return ctx.Autogram(chatbot, model=stand_in, system_prompt=PROMPT)


def shop(items):
    """A bot that reads a catalogue of that many items, and writes each answer into a table."""
    import autograms_ctx as ctx

    catalogue = {f"sku{n}": {"price": n, "notes": []} for n in range(items)}

    @ctx.autograms_function()
    async def chatbot():
        while True:
            sku = f"sku{len(catalogue) - 1}"
            catalogue[sku]["notes"].append(await ctx.reply(f"{catalogue[sku]['price']}?"))
            catalogue.get(await ctx.reply("Which next?"))

    return ctx.Autogram(chatbot)


def our_turn(bot, id, text):
    return bot.reply(text, conversation_id=id)


async def autograms_ctx(model, path, max_turns=-1):
    from autograms_ctx.stores import InMemoryStore, SQLiteStore

    async with SQLiteStore(path) if path else InMemoryStore() as store:
        yield functools.partial(our_turn, our_bot(model, store, max_turns))


async def burr(model, path):
    from burr.core import ApplicationBuilder, action
    from burr.core.persistence import SQLitePersister

    @action(reads=["history"], writes=["history"])
    async def respond(state, text):
        history = [*state["history"], said("user", text)]
        history.append(said("assistant", await model(len([SYSTEM, *history]))))
        return state.update(history=history)  # `state.append` would copy it deeply.

    if path:
        persister = SQLitePersister(path)
        persister.connection.execute("PRAGMA journal_mode = WAL")
        persister.initialize()
    applications = {}

    def turn(id, text):
        if id not in applications:
            builder = ApplicationBuilder().with_actions(respond).with_entrypoint("respond")
            builder = builder.with_transitions(("respond", "respond")).with_state(history=[])
            builder = builder.with_identifiers(app_id=id)
            applications[id] = (
                builder.with_state_persister(persister) if path else builder
            ).build()
        return applications[id].astep(inputs={"text": text})

    yield turn


async def langgraph(model, path):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import StateGraph

    class State(TypedDict):  # Plain dicts are much faster than its message classes.
        history: Annotated[list, operator.add]

    async def respond(state):
        return {"history": [said("assistant", await model(len([SYSTEM, *state["history"]])))]}

    async with AsyncExitStack() as stack:
        saver = InMemorySaver()
        if path:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(path))
        graph = StateGraph(State).add_node(respond).set_entry_point("respond").compile(saver)
        yield lambda id, text: graph.ainvoke(
            {"history": [said("user", text)]},
            {"configurable": {"thread_id": id}},
            durability="exit",
        )


async def openai_agents(model, path):
    import agents
    from openai.types import responses

    class StandIn(agents.Model):
        stream_response = None

        async def get_response(self, system_instructions, input, *_, **__):
            text = await model(1 + len(input))
            content = [responses.ResponseOutputText(text=text, annotations=[], type="output_text")]
            fixed = {"role": "assistant", "status": "completed", "type": "message"}
            message = responses.ResponseOutputMessage(id=str(model.calls), content=content, **fixed)
            return agents.ModelResponse([message], agents.Usage(), None)

    agent, kept = agents.Agent("bot", instructions=PROMPT, model=StandIn()), {}

    async def turn(id, text):
        if path:
            kept[id] = kept.get(id) or agents.SQLiteSession(id, path)
            await agents.Runner.run(agent, text, session=kept[id])
        else:
            result = await agents.Runner.run(agent, [*kept.get(id, ()), said("user", text)])
            kept[id] = result.to_input_list()

    yield turn


async def pydantic_ai(model, path):
    import pydantic_ai as ai
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, info):
        usage = ai.RequestUsage(input_tokens=1, output_tokens=1)  # Or it estimates them, slowly.
        return ai.ModelResponse([ai.TextPart(await model(1 + len(messages)))], usage=usage)

    agent, histories, write = (
        ai.Agent(FunctionModel(respond), instructions=PROMPT),
        {},
        writer(path),
    )

    async def turn(id, text):
        result = await agent.run(text, message_history=histories.get(id))
        histories[id] = result.all_messages()
        if write:
            write(id, result.new_messages_json())

    yield turn


def original_program():  # AutoGRAMS compiles this again from its source, with the module's globals.
    set_system_prompt(PROMPT)  # noqa: F821
    while True:
        reply_instruction("Reply to the user.")  # noqa: F821


async def autograms(model, path):
    import autograms as original
    from autograms import functional, nodes
    from autograms.apis import openai_models as provider

    def complete(messages, **_):
        time.sleep(model.delay)
        choice = SimpleNamespace(message=SimpleNamespace(content=model.answer(len(messages))))
        return SimpleNamespace(choices=[choice], usage=SimpleNamespace(to_dict=dict))

    globals()["set_system_prompt"] = functional.set_system_prompt
    globals()["reply_instruction"] = nodes.reply_instruction
    config = original.AutogramConfig(chatbot_max_input_len=10**9)
    bot = original.Autogram(original.autograms_function()(original_program), config)
    completions = SimpleNamespace(create=complete)
    provider.client = SimpleNamespace(chat=SimpleNamespace(completions=completions))
    # With no tokenizer in its table, it would download one. This one costs it nothing.
    provider.stored_tokenizers[config.chatbot_path] = SimpleNamespace(encode=lambda _: "")
    memories, write = {}, writer(path, "PRIMARY KEY")

    async def turn(id, text):
        job = threads.submit(bot.reply, text, memories.get(id))  # It has no async interface.
        memories[id] = (await asyncio.wrap_future(job))[1]
        if write:
            write(id, bot.serialize(memories[id]))

    with ThreadPoolExecutor(32) as threads:
        yield turn
