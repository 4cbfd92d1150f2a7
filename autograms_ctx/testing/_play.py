"""Plays scripted conversations at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import anyio

from .._arguments import check_text
from .._context import MemoryObject
from .._program import intercept_models
from .._prompting import Model, ModelRequest, ModelResponse
from .._runner import Autogram, check_bot
from ..stores import InMemoryStore


@dataclass
class Transcript:
    """One played conversation: the bot's text for each message, and each request to a model."""

    conversation_id: str
    replies: list[str] = field(default_factory=list)
    requests: list[ModelRequest] = field(default_factory=list)
    memory: MemoryObject = field(default_factory=MemoryObject)

    @property
    def messages(self) -> list[dict[str, str]]:
        """Both sides, as role/content dicts."""
        return self.memory.to_messages()


class _Recording:
    """`model`, with each request to it noted in `requests`."""

    def __init__(self, model: Model, requests: list[ModelRequest]) -> None:
        self._model, self._requests = model, requests

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        self._requests.append(request)
        return await self._model.generate(request, on_text)


async def play(
    bot: Autogram, scripts: Iterable[Iterable[str]], *, deps: object = None
) -> list[Transcript]:
    """Run each script, a list of user messages, as a conversation of its own, all at once.

    A script that starts with "" lets the bot speak first. The ids are "0", "1" and so on, in a
    store of their own: the bot's is not touched. The first error is raised, with a note of where.
    """
    check_bot(bot)
    bot = bot.replace(store=InMemoryStore())
    lines = [_script(script) for script in scripts]
    transcripts = [Transcript(str(number)) for number in range(len(lines))]
    errors: list[Exception] = []

    async def converse(transcript: Transcript, script: list[str]) -> None:
        id = transcript.conversation_id
        for place, message in enumerate(script):
            try:
                with intercept_models(
                    lambda model: model and _Recording(model, transcript.requests)
                ):
                    text, memory = await bot.reply(message, conversation_id=id, deps=deps)
            except Exception as error:
                error.add_note(f"In script {id}, after the messages {script[: place + 1]!r}")
                errors.append(error)
                return tasks.cancel_scope.cancel()
            transcript.replies.append(text)
            transcript.memory = memory

    async with anyio.create_task_group() as tasks:
        for transcript, script in zip(transcripts, lines, strict=True):
            tasks.start_soon(converse, transcript, script)
    if errors:
        raise errors[0]
    return transcripts


def _script(script: Iterable[str]) -> list[str]:
    if isinstance(script, str):
        raise TypeError(f"Each script is a list of messages: write [[{script!r}, ...], ...].")
    return [check_text(message, "Each message of a script") for message in script]
