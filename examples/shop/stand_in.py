"""A few rules in place of a model, so that the shop runs with no key."""

import json
import re
from collections.abc import Callable

from autograms_ctx import ModelError, ToolCall, ToolResult, extract_last_user_reply
from autograms_ctx.models import ModelRequest, ModelResponse
from examples.shop.bot import HOURS

HELP = 'Try "Where is order 1044?", "Refund order 1042", "When are you open?" or "A person".'


class StandIn:
    """A `Model` is any object with this `generate`."""

    supports = frozenset({"tools"})

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        answer = by_the_rules(request, extract_last_user_reply().lower())
        if isinstance(answer, ToolCall):
            return ModelResponse("", tool_calls=[answer])
        return ModelResponse(answer)


def by_the_rules(request: ModelRequest, text: str) -> str | ToolCall:
    if request.choices:  # The bot's one decision: which of `side_question`'s topics is this?
        if re.search(r"cancel|withdraw|never ?mind|forget it|no longer|any ?more|keep it", text):
            return request.choices[0]
        about_it = r"refund|news|how long|decided|person|human|photo|moment|thank|^ok"
        return request.choices[1 if re.search(about_it, text) else 2]
    if request.schema:
        raise ModelError("The stand-in cannot read for a form, which then goes by the words.")
    if not request.tools:  # A summary.
        numbers = re.findall(r"\b\d{4}\b", request.messages[-1]["content"])
        return f"The orders that came up: {', '.join(sorted(set(numbers))) or 'none'}."
    if request.tool_results:
        return about(request.tool_results[-1])
    tools, number = {tool.name for tool in request.tools}, re.search(r"\b\d{3,}\b", text)
    if "hand_over" in tools and re.search(r"person|human|colleague", text):
        return ToolCall("hand_over", {})
    if "refund" in tools and re.search(r"refund|broke|damage|crack", text):
        return ToolCall("refund", {"order_id": number[0]} if number else {})
    if number:
        return ToolCall("find_order", {"order_id": number[0]})
    return HOURS if re.search(r"open|hours|close", text) else HELP


def about(result: ToolResult) -> str:
    if result.is_error:
        return result.text
    if result.name == "find_order":
        return "Order {id} ({item}, ${price}) is {status}.".format_map(json.loads(result.text))
    return "Can I help with anything else?"
