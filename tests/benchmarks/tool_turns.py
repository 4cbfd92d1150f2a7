"""The CPU time of a turn with one tool call, here and in three peers, which take turns.

    python -m tests.benchmarks.tool_turns FOLDER

`FOLDER` is as for `run`. The model is instant: it calls the tool, and then repeats the result. Each
contender is a function that returns `turn(id)`, and keeps its conversations in memory.

This library commits twice in such a turn: after the tool, and at the end. No peer keeps anything
before the end.
"""

import asyncio
import itertools
import json
import operator
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, TypedDict

ROUNDS, MARKS = 7, (5, 25)
PEERS = ("langgraph", "openai_agents", "pydantic_ai")
ARGUMENTS = {"order": "1042"}
ids = map("call_{}".format, itertools.count())


async def status(order: str) -> str:
    """Say where an order is."""
    return "shipped"


def tool_bot(**options):
    from autograms_ctx import Autogram, ToolCall, autograms_function, reply_instruction
    from autograms_ctx.testing import FunctionModel

    @autograms_function()
    async def chatbot():
        while True:
            await reply_instruction("Help.", tools=[status])

    def answer(request):
        model.requests.clear()
        results = request.tool_results
        return results[0].text if results else ToolCall("status", ARGUMENTS, next(ids))

    return Autogram(chatbot, model=(model := FunctionModel(answer)), **options)


def autograms_ctx(store=None):
    bot = tool_bot(store=store)

    async def turn(id):
        return (await bot.reply("Where is it?", conversation_id=id))[0]

    return turn


def langgraph(saver=None, durability="exit"):
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    class State(TypedDict):
        messages: Annotated[list, operator.add]

    async def model(state):
        if (last := state["messages"][-1]).type == "tool":
            return {"messages": [AIMessage(last.content)]}
        call = {"name": "status", "args": ARGUMENTS, "id": next(ids)}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    async def route(state):  # A plain function would be run in a thread.
        return tools_condition(state)

    graph = StateGraph(State).add_node(model).add_node(ToolNode([status])).set_entry_point("model")
    graph = graph.add_conditional_edges("model", route).add_edge("tools", "model")
    compiled = graph.compile(saver or InMemorySaver())

    async def turn(id):
        update, config = {"messages": [HumanMessage("Where is it?")]}, {"thread_id": id}
        state = await compiled.ainvoke(update, {"configurable": config}, durability=durability)
        return state["messages"][-1].content

    return turn


def openai_agents():
    import agents
    from openai.types import responses

    class StandIn(agents.Model):
        stream_response = None

        async def get_response(self, system_instructions, input, *_, **__):
            if "output" in input[-1]:
                text = input[-1]["output"]
                part = responses.ResponseOutputText(text=text, annotations=[], type="output_text")
                fixed = {"role": "assistant", "status": "completed", "type": "message"}
                item = responses.ResponseOutputMessage(id=next(ids), content=[part], **fixed)
            else:
                fixed = {"name": "status", "arguments": json.dumps(ARGUMENTS), "call_id": next(ids)}
                item = responses.ResponseFunctionToolCall(type="function_call", **fixed)
            return agents.ModelResponse([item], agents.Usage(), None)

    agent, kept = agents.Agent("bot", model=StandIn(), tools=[agents.function_tool(status)]), {}

    async def turn(id):
        history = [*kept.get(id, ()), {"role": "user", "content": "Where is it?"}]
        result = await agents.Runner.run(agent, history)
        kept[id] = result.to_input_list()
        return result.final_output

    return turn


def pydantic_ai():
    import pydantic_ai as ai
    from pydantic_ai.models.function import FunctionModel

    async def answer(messages, info):
        last, usage = messages[-1].parts[-1], ai.RequestUsage(input_tokens=1, output_tokens=1)
        if last.part_kind == "tool-return":
            return ai.ModelResponse([ai.TextPart(last.content)], usage=usage)
        return ai.ModelResponse([ai.ToolCallPart("status", ARGUMENTS, next(ids))], usage=usage)

    agent, kept = ai.Agent(FunctionModel(answer), tools=[status]), {}

    async def turn(id):
        result = await agent.run("Where is it?", message_history=kept.get(id))
        kept[id] = result.all_messages()
        return result.output

    return turn


async def serve(name):
    """For each line `ID MARK`, give the median of that conversation's five turns around MARK."""
    turn, done = globals()[name](), Counter()
    for id, mark in map(str.split, sys.stdin):
        costs = []
        for _ in range(done[id], int(mark) + 2):
            start = time.process_time()
            assert await turn(id) == "shipped"
            costs.append((time.process_time() - start) * 1e6)
        done[id] += len(costs)
        print(statistics.median(costs[-5:]), flush=True)


async def commits_in_a_turn():
    from autograms_ctx.stores import InMemoryStore

    await autograms_ctx(store := InMemoryStore())("a")
    return len((await store.read("a", None)).turns)


def main(folder):
    from tests.benchmarks import paired, run

    assert asyncio.run(commits_in_a_turn()) == 2, "The commit after the tool is not being measured."
    pythons = {"autograms_ctx": sys.executable}
    pythons |= {name: run.install(Path(folder).resolve(), name) for name in PEERS}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = {
        name: subprocess.Popen(
            [python, "-m", __spec__.name, "serve", name], env=os.environ | run.QUIET, **pipes
        )
        for name, python in pythons.items()
    }
    rows = []
    for mark in MARKS:
        rounds = [[paired.ask(p, id, mark) for p in processes.values()] for id in range(ROUNDS)]
        lead = statistics.median(min(peers) / ours for ours, *peers in rounds)
        medians = [f"{statistics.median(costs):,.0f}" for costs in zip(*rounds, strict=True)]
        rows.append([f"turn {mark}", *medians, f"{lead:.1f}"])
    for process in processes.values():
        process.communicate()
    run.table(["CPU µs a turn", *pythons, "lead over the best peer"], rows)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        asyncio.run(serve(sys.argv[2]))
    else:
        main(*sys.argv[1:])
