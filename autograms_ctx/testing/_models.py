"""Models that need no server."""

import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any

from .._arguments import check_text, describe
from .._errors import ModelError
from .._history import ToolCall
from .._llm import ModelRequest, ModelResponse


class FunctionModel:
    """A stand-in model that answers with `fn(request)`.

    `fn` returns a `str`, a `ToolCall` or a list of calls; or a `ModelResponse`, to report usage or
    to give both text and calls. It may be async, and to stream it may be an async generator of
    pieces and calls. See `Model` for `context_tokens` and `count_tokens`.

    Attributes:
        requests (list): Each `ModelRequest` that it was sent.
        supports (frozenset): What it takes beyond text; see `Model`.
    """

    supports: Collection[str] = frozenset(
        {"tools", "image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"}
    )

    def __init__(
        self,
        fn: Callable[[ModelRequest], Any],
        *,
        context_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"FunctionModel takes a function of a request, not {describe(fn)}.")
        self._fn, self.context_tokens, self.count_tokens = fn, context_tokens, count_tokens
        self.requests: list[ModelRequest] = []

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        """Answer `request`, as the `Model` protocol says."""
        self.requests.append(request)
        answer = self._fn(request)
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, ModelResponse):
            return answer
        if isinstance(answer, ToolCall | list):
            return ModelResponse("", tool_calls=answer if isinstance(answer, list) else [answer])
        if not hasattr(answer, "__aiter__"):
            return ModelResponse(check_text(answer, "What a FunctionModel's function returns"))
        pieces, calls = [], []
        try:
            async for piece in answer:
                if isinstance(piece, ToolCall):
                    calls.append(piece)
                    continue
                pieces.append(check_text(piece, "Each piece of a FunctionModel's answer"))
                if on_text:
                    on_text(piece)
        finally:
            if close := getattr(answer, "aclose", None):
                await close()
        return ModelResponse("".join(pieces), tool_calls=calls)


class ScriptedModel(FunctionModel):
    """A stand-in model that gives `answers` in order, and raises any that is an exception.

    Attributes:
        requests (list): Each `ModelRequest` that it was sent.
        supports (frozenset): What it takes beyond text; see `Model`.
    """

    def __init__(
        self,
        answers: Iterable[str | ToolCall | list[ToolCall] | ModelResponse | Exception],
        *,
        context_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
    ) -> None:
        if isinstance(answers, str):
            raise TypeError(f"ScriptedModel takes a list: write ScriptedModel([{answers!r}]).")
        self._answers = iter(answers)
        super().__init__(self._next, context_tokens=context_tokens, count_tokens=count_tokens)

    def _next(self, request: ModelRequest) -> object:
        answer = next(self._answers, None)
        if answer is None:
            raise ModelError(
                f"The ScriptedModel has no answer left for {request.instruction!r}. Add one."
            )
        if isinstance(answer, Exception):
            raise answer
        return answer
