"""A model that asks others in turn, for as long as they are unavailable."""

import math
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self

from .._errors import ModelError, logger
from .._llm import (
    NO_USAGE,
    Budget,
    Model,
    ModelRequest,
    ModelResponse,
    check_model,
    limit_attachments,
    name_of,
    supported_by,
)
from ._preparing import TOOLS, check_not_edited, has_calls


class FallbackModel:
    """Asks `first`, and after an outage, a time-out or a rate limit each of `others` in turn.

    Any other error is raised at once, and so is one that comes after text has been streamed.
    Each call starts with `first`.

    Attributes:
        models (tuple): All of them, in order.
        name (str): Their names, joined by " or ". Traces show it.
        supports (Collection[str]): That of `first`. Another model gets a note for each attachment
            that it does not take. One that takes no tools is passed over if there are any.
        context_tokens (int | None): That of the model that can be sent the least, so that a request
            fits them all. `count_tokens` and `max_tokens` are that model's too.
    """

    def __init__(self, first: Model, *others: Model) -> None:
        self.models = (first, *others)
        if not others or any(model is None for model in self.models):
            raise TypeError("FallbackModel takes two or more models, each as an argument.")
        for model in self.models:
            check_model(model)
        self.name, self.supports = " or ".join(map(name_of, self.models)), supported_by(first)
        smallest = min(self.models, key=_input_tokens)
        self.context_tokens = getattr(smallest, "context_tokens", None)
        self.count_tokens = getattr(smallest, "count_tokens", None)
        self.max_tokens = getattr(smallest, "max_tokens", None)

    def __repr__(self) -> str:
        return f"FallbackModel({self.name!r})"

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        """Return the first answer. With none, raise the last error, with the others as notes.

        The usage of the answer or the error includes what the failed attempts reported.
        """
        check_not_edited(request)
        first, *others = self.models
        waiting = [model for model in others if not request.tools or TOOLS in supported_by(model)]
        model, spent, failures, has_streamed = first, NO_USAGE, list[str](), False

        def hear(piece: str) -> None:
            nonlocal has_streamed
            if piece and on_text:
                has_streamed = True
                on_text(piece)

        while True:
            try:
                response = await model.generate(_fitted_to(model, request), on_text and hear)
            except ModelError as error:
                spent += error.usage or NO_USAGE
                if has_streamed or not (error.transient and waiting):
                    error.usage = spent if spent != NO_USAGE else None
                    if failures and error.kind == "context_length":
                        error.transient = True  # So that this model's limit is not remembered.
                    for failure in failures:
                        error.add_note(failure)
                    raise
                failures.append(f"{name_of(model)} was unavailable: {error}")
                model = waiting.pop(0)
                logger.warning("Asking %s, as %s", name_of(model), failures[-1])
            else:
                if spent != NO_USAGE:
                    return replace(response, usage=spent + response.usage)
                return response

    async def aclose(self) -> None:
        """Close each model that has an `aclose`, even if another's fails."""
        async with AsyncExitStack() as stack:
            for model in self.models:
                if close := getattr(model, "aclose", None):
                    stack.push_async_callback(close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def _input_tokens(model: Model) -> float:
    return budget.input_tokens if (budget := Budget.of(model, None)) else math.inf


def _fitted_to(model: Model, request: ModelRequest) -> ModelRequest:
    """Return a copy in which the calls and attachments that `model` does not take are in words."""
    takes, items = supported_by(model), list(request.items)
    if not takes or (has_calls(request) and TOOLS not in takes):
        items = ModelRequest(request.messages).items
    limit_attachments(items, takes)
    return replace(request, items=items)
