"""The hold is a task. The tool runs again at each resume, and then gets the task's saved result."""

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import task
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from tests.benchmarks.comparison import shop


def refund(order: str) -> str:
    """Refund an order."""
    hold = task(shop.place_hold)(order).result()
    photo = interrupt(shop.ASK_FOR_PHOTO)
    approved = interrupt(shop.PLEASE_WAIT)
    return shop.pay(hold, photo) if approved else "Declined."


def turn(model, message, tools=(refund,)):
    builder = StateGraph(MessagesState).add_node(ToolNode(tools)).add_edge("tools", "model")
    builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.set_entry_point("model").add_conditional_edges("model", tools_condition)
    with SqliteSaver.from_conn_string("chats.db") as saver:
        graph, config = builder.compile(saver), {"configurable": {"thread_id": "customer"}}
        waits = [wait.value for wait in graph.get_state(config).interrupts]
        if shop.PLEASE_WAIT in waits and isinstance(message, str):
            return shop.PLEASE_WAIT  # Or the customer's text would be taken for the verdict.
        state = graph.invoke(Command(resume=message) if waits else {"messages": message}, config)
    if "__interrupt__" in state:
        return state["__interrupt__"][0].value
    return state["messages"][-1].text
