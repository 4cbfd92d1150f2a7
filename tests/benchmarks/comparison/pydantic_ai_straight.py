"""One tool, from top to bottom. Each wait is an exception, after which the tool starts again."""

from functools import partial

from pydantic_ai import ApprovalRequired, RunContext

from tests.benchmarks.comparison import pydantic_ai_recommended, shop


def refund(ctx: RunContext, order: str) -> str:
    """Refund an order."""
    hold = shop.place_hold(order)
    known = ctx.tool_call_metadata or {}
    if "photo" not in known:
        raise ApprovalRequired({"say": shop.ASK_FOR_PHOTO})
    if "verdict" not in known:
        raise ApprovalRequired(known | {"say": shop.PLEASE_WAIT})
    return shop.pay(hold, known["photo"])


turn = partial(pydantic_ai_recommended.turn, tools=[refund])
