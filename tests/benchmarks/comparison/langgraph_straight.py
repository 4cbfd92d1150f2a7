"""One tool, from top to bottom. LangGraph's docs warn against an effect before `interrupt`."""

from functools import partial

from langgraph.types import interrupt

from tests.benchmarks.comparison import langgraph_recommended, shop


def refund(order: str) -> str:
    """Refund an order."""
    hold = shop.place_hold(order)
    photo = interrupt(shop.ASK_FOR_PHOTO)
    approved = interrupt(shop.PLEASE_WAIT)
    return shop.pay(hold, photo) if approved else "Declined."


turn = partial(langgraph_recommended.turn, tools=[refund])
