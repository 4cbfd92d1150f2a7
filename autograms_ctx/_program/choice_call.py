"""The model call of `multiple_choice`, which is sent the history as a quotation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._conversation import Attachment
from .._prompting import (
    Item,
    ModelRequest,
    Shape,
    UserItem,
    Window,
    as_quoted,
    choice_message,
    one_of,
)
from .model_call import ModelCall


class ChoiceCall(ModelCall):
    """It selects, fits and retries as any call does. Only the form of its request is its own."""

    _choices: Sequence[str] = ()

    async def choose(self, choices: Iterable[str]) -> int:
        shape = one_of(choices)
        self._choices = shape.choices or ()
        return await self.shaped(shape)

    def _window(self, instruction: str) -> Window:
        window = super()._window(choice_message(self.instruction, self._choices))
        if budget := window.budget:
            bare = window.prompt, window.instruction
            window.budget = replace(
                budget, count=lambda text: budget.count(text if text in bare else as_quoted(text))
            )
        return window

    def _request(
        self,
        window: Window,
        shape: Shape | None,
        correction: Sequence[tuple[str, str]],
        most_shown: float,
    ) -> tuple[ModelRequest, int]:
        request, count = super()._request(window, shape, correction, most_shown)
        asked = self.instruction, self._choices, window.oldest_first()
        start = int(request.messages[0]["role"] == "system")
        history = slice(start, -len(correction) or None)
        request.messages[history] = [{"role": "user", "content": choice_message(*asked)}]
        if request.items:
            shown = _attachments(request.items)
            item = UserItem(text=choice_message(*asked, shown), attachments=shown)
            request.items[: history.stop] = [item]
        return request, count


def _attachments(items: Iterable[Item]) -> tuple[Attachment, ...]:
    found: list[Attachment] = []
    for item in items:
        for holder in [item] if isinstance(item, UserItem) else item.results:
            found += holder.attachments
    return tuple(found)
