"""One scripted model, in each library's terms. It knows only what its request holds."""

from tests.benchmarks.comparison import shop


def decide(tools, results, last):
    """Text, or a call's name, arguments and id. `last` is the text of the newest message."""
    shop.record("model call")
    if results and last == results[-1]:
        return shop.ASK_FOR_PHOTO if last.startswith("hold-") else last
    if "refund" in tools:
        return "refund", {"order": last.split()[-1]}, "call-1"
    if not results:
        return "place_hold", {"order": last.split()[-1]}, "call-1"
    return "pay", {"hold": results[0], "photo": last}, "call-2"


def autograms_ctx():
    from autograms_ctx import ToolCall, extract_last_user_reply
    from autograms_ctx.testing import FunctionModel

    def answer(request):
        results = [result.text for result in request.tool_results]
        found = decide(["refund"], results, results[-1] if results else extract_last_user_reply())
        return found if isinstance(found, str) else ToolCall(*found)

    return FunctionModel(answer)


def langgraph():
    from langchain_core.messages import AIMessage
    from langchain_core.runnables import RunnableLambda

    def answer(messages):
        results = [message.text for message in messages if message.type == "tool"]
        found = decide(["refund"], results, messages[-1].text)
        if isinstance(found, str):
            return AIMessage(found)
        return AIMessage("", tool_calls=[dict(zip(("name", "args", "id"), found, strict=True))])

    return RunnableLambda(answer)


def pydantic_ai():
    from pydantic_ai import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def answer(messages, info):
        parts = [part for message in messages for part in message.parts]
        results = [part.content for part in parts if part.part_kind == "tool-return"]
        found = decide([tool.name for tool in info.function_tools], results, parts[-1].content)
        return ModelResponse([TextPart(found) if isinstance(found, str) else ToolCallPart(*found)])

    return FunctionModel(answer)


def openai_agents():
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def answer(call):
        results = [item["output"] for item in call.input if "output" in item]
        last = call.input[-1].get("output") or call.input[-1]["content"]
        found = decide([tool.name for tool in call.tools], results, last)
        if isinstance(found, str):
            return [assistant_message(found)]
        name, arguments, id = found
        return [function_call(name, arguments, call_id=id)]

    return ScriptedModel([ModelStep.respond(answer)] * 2)  # No step asks the model more often.
