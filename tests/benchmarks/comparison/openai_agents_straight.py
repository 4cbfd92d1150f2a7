"""The nearest thing to one tool. A run can pause before a function tool, but not inside it."""

from functools import partial

from agents import function_tool

from tests.benchmarks.comparison import openai_agents_recommended, shop


@function_tool(needs_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    hold = shop.place_hold(order)
    return shop.pay(hold, photo=None)  # There is no way to ask for one here.


turn = partial(openai_agents_recommended.turn, tools=[refund])
