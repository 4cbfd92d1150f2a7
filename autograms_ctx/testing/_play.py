"""`play`, which runs scripted conversations side by side."""

import fnmatch
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio

from .._arguments import Duration, check_duration, check_text, describe
from .._bot import Autogram, check_bot
from .._context import MemoryObject, conversation_of
from .._history import Attachment
from .._llm import Model, ModelRequest, ModelResponse
from .._program import intercept_models
from ..stores import InMemoryStore


@dataclass
class Transcript:
    """One conversation that `play` has run.

    Attributes:
        conversation_id: Its place among the scripts: "0", "1" and so on.
        replies: The bot's text for each item of the script.
        requests: Each request to a model.
        memory: The conversation at its end.
        choices: For each item of the script, the labels that the pending question then offered.
    """

    conversation_id: str
    replies: list[str] = field(default_factory=list)
    requests: list[ModelRequest] = field(default_factory=list)
    memory: MemoryObject = field(default_factory=MemoryObject)
    choices: list[list[str]] = field(default_factory=list)

    @property
    def messages(self) -> list[dict[str, str]]:
        """Both sides, as role/content dicts."""
        return self.memory.to_messages()


@dataclass(frozen=True)
class Event:
    """In a script: send this event, as `bot.send_event` does.

    A `*` in the name stands for any text, so `"verdict:*"` fits a wait whose name has an id in it.

    Attributes:
        name: The name that the program waits for.
        data: What its `wait_for_event` returns.
        keep: Whether to hold the event for a later wait, if nothing waits for it yet.
    """

    name: str
    data: Any = None
    keep: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if "*" in check_text(self.name, "An event's name") and self.keep:
            raise ValueError(
                "An event with keep=True may come before any wait that its * could match. "
                "Give its whole name."
            )


def name_matches(name: str, pattern: str) -> bool:
    """Whether an event's `name` fits `pattern`, in which only `*` is special."""
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


@dataclass(frozen=True)
class Advance:
    """In a script: let time go by. Each deadline on the way fires at its time.

    Attributes:
        seconds: How long, as a number or a timedelta.
    """

    seconds: Duration

    def __post_init__(self) -> None:
        check_duration(self.seconds, "The time to advance")


@dataclass(frozen=True, repr=False)
class _Message:
    """A user's message in a script."""

    text: str
    attachments: tuple[Attachment, ...] = ()

    def __repr__(self) -> str:
        return repr((self.text, *self.attachments) if self.attachments else self.text)


Step = str | Attachment | Sequence[str | Attachment] | Event | Advance
_Step = _Message | Event | Advance

_MAX_DEADLINES = 10_000  # In one `Advance`.


class _RecordingModel:
    """Stands in for `model`, and appends each request to `requests`."""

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
    bot: Autogram, scripts: Iterable[Iterable[Step]], *, deps: object = None
) -> list[Transcript]:
    """Run each script as a conversation of its own, all at once.

    A script is a list of user messages, `Event`s and `Advance`s. A message is a text, an
    `Attachment`, or a tuple such as `("See this", photo)`. To take a choice, give its label.
    A script that starts with "" lets the bot speak first.

    The ids are "0", "1" and so on. The bot's store is not touched. Each conversation has a clock
    that starts at the bot's time, and that only `Advance` moves. The first error is raised, with a
    note of the script and the step that caused it.
    """
    check_bot(bot)
    parsed = [_parse_script(script) for script in scripts]
    transcripts = [Transcript(str(number)) for number in range(len(parsed))]
    errors: list[Exception] = []

    async def converse(transcript: Transcript, script: list[_Step]) -> None:
        id, player = transcript.conversation_id, _Player(bot, transcript, deps)
        for place, step in enumerate(script):
            try:
                with intercept_models(
                    lambda model: model and _RecordingModel(model, transcript.requests)
                ):
                    transcript.replies.append(await player.take(step))
            except Exception as error:
                error.add_note(f"In script {id}, after the messages {script[: place + 1]!r}")
                errors.append(error)
                return tasks.cancel_scope.cancel()
            wait = conversation_of(transcript.memory, "memory").reply_wait
            transcript.choices.append(list(wait.choices if wait else ()))
        await player.read_files()

    async with anyio.create_task_group() as tasks:
        for transcript, script in zip(transcripts, parsed, strict=True):
            tasks.start_soon(converse, transcript, script)
    if errors:
        raise errors[0]
    return transcripts


class _Player:
    """One conversation, with its own store and clock."""

    def __init__(self, bot: Autogram, transcript: Transcript, deps: object) -> None:
        self._transcript, self._deps, self._now = transcript, deps, bot.clock()
        self._bot = bot.replace(store=InMemoryStore(), clock=lambda: self._now, send=None)

    async def take(self, step: _Step) -> str:
        """Take one step of the script, and return what the bot says."""
        bot, id, deps = self._bot, self._transcript.conversation_id, self._deps
        if isinstance(step, Advance):
            return await self._advance(self._now + check_duration(step.seconds, "seconds"))
        if isinstance(step, Event):
            waiting = self._transcript.memory.waiting
            awaited = waiting.event if waiting else None
            name = awaited if awaited and name_matches(awaited, step.name) else step.name
            result = await bot.send_event(id, name, step.data, deps=deps, keep=step.keep)
            text, self._transcript.memory = result.reply, result.memory
        else:
            text, self._transcript.memory = await bot.reply(
                step.text, conversation_id=id, deps=deps, attachments=step.attachments
            )
        return text

    async def read_files(self) -> None:
        """A turn's result has only the newest files, and the transcript is to have them all."""
        transcript = self._transcript
        transcript.memory = await self._bot.load(transcript.conversation_id) or transcript.memory

    async def _advance(self, end: float) -> str:
        """Move the clock to `end`, firing each deadline on the way. Returns what the bot says."""
        transcript, said = self._transcript, list[str]()
        for _ in range(_MAX_DEADLINES):
            waiting = transcript.memory.waiting
            if waiting is None or waiting.deadline is None or waiting.deadline > end:
                self._now = end
                return "\n\n".join(said)
            self._now = max(self._now, waiting.deadline)
            result = await self._bot.wake(transcript.conversation_id, deps=self._deps)
            assert result is not None
            transcript.memory = result.memory
            said += result.messages
        raise ValueError(
            f"More than {_MAX_DEADLINES:,} deadlines passed in one Advance. Either the program "
            "keeps waiting for no time at all, as it does if it reads the real clock, or the "
            "script should take smaller steps."
        )


def _parse_script(script: Iterable[Step]) -> list[_Step]:
    if isinstance(script, str):
        raise TypeError(f"Each script is a list of messages: write [[{script!r}, ...], ...].")
    return [step if isinstance(step, Event | Advance) else _parse_message(step) for step in script]


def _parse_message(step: object) -> _Message:
    if isinstance(step, Attachment):
        return _Message("", (step,))
    if not isinstance(step, tuple | list):
        what = "Each message of a script, unless it is an Attachment, an Event or an Advance,"
        return _Message(check_text(step, what))
    text, files = (step[0], step[1:]) if step and isinstance(step[0], str) else ("", step)
    if not files or not all(isinstance(file, Attachment) for file in files):
        raise TypeError(
            "Each message of a script must be a str, or a text and then attachments, as in "
            f'("See this", photo); not {describe(step)}.'
        )
    return _Message(text, tuple(files))
