"""The tool is called again after each wait, so what it knows travels in the call's metadata."""

from pathlib import Path

from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, RunContext, ToolDenied
from pydantic_ai.conversation import ConversationTypeAdapter

from tests.benchmarks.comparison import shop

SAVED = Path("conversation.json")


def refund(ctx: RunContext, order: str) -> str:
    """Refund an order."""
    if not ctx.tool_call_approved:
        raise ApprovalRequired({"say": shop.ASK_FOR_PHOTO, "hold": shop.place_hold(order)})
    known = ctx.tool_call_metadata
    if "verdict" not in known:
        raise ApprovalRequired(known | {"say": shop.PLEASE_WAIT})
    return shop.pay(known["hold"], known["photo"])


def turn(model, message, tools=(refund,)):
    agent = Agent(model, tools=tools, output_type=[str, DeferredToolRequests])
    saved = ConversationTypeAdapter.validate_json(SAVED.read_bytes()) if SAVED.exists() else None
    if saved and (waits := saved.deferred_tool_requests):
        [(call, known)] = waits.metadata.items()
        if known["say"] == shop.PLEASE_WAIT and isinstance(message, str):
            return shop.PLEASE_WAIT  # Or the customer's text would be taken for the verdict.
        known["photo" if isinstance(message, str) else "verdict"] = message
        approval = ToolDenied("Declined.") if message is False else True
        answers = waits.build_results(approvals={call: approval}, metadata={call: known})
        result = agent.run_sync(conversation=saved, deferred_tool_results=answers)
    else:
        result = agent.run_sync(message, conversation=saved)
    SAVED.write_bytes(ConversationTypeAdapter.dump_json(result.conversation))
    if isinstance(result.output, str):
        return result.output
    return next(iter(result.output.metadata.values()))["say"]
