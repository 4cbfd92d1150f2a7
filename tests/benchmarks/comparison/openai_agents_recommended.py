"""Two tools, of which the second needs approval. Between them, the model asks for the photo."""

from pathlib import Path

from agents import Agent, Runner, RunState, SQLiteSession, function_tool

from tests.benchmarks.comparison import shop

PAUSED = Path("run_state.json")


@function_tool
def place_hold(order: str) -> str:
    """Begin a refund. Then ask the customer for a photo."""
    return shop.place_hold(order)


@function_tool(needs_approval=True)
def pay(hold: str, photo: str) -> str:
    """Pay a refund, once the customer has sent a photo."""
    return shop.pay(hold, photo)


async def turn(model, message, tools=(place_hold, pay)):
    agent, start = Agent("support", model=model, tools=list(tools)), message
    if PAUSED.exists():
        if isinstance(message, str):
            return shop.PLEASE_WAIT
        start = await RunState.from_string(agent, PAUSED.read_text())
        [call] = start.get_interruptions()
        if message:
            start.approve(call)
        else:
            start.reject(call, rejection_message="Declined.")
    result = await Runner.run(agent, start, session=SQLiteSession("customer", "chats.db"))
    if result.interruptions:
        PAUSED.write_text(result.to_state().to_string())
        return shop.PLEASE_WAIT
    PAUSED.unlink(missing_ok=True)
    return result.final_output
