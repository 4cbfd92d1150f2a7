"""`simulate`, which holds random conversations to find what a program's author did not think of."""

import dataclasses
import json
import random
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from types import FrameType
from typing import Literal

import anyio.lowlevel

from .._arguments import check_whole, describe
from .._bot import Autogram, check_bot
from .._check import Outline
from .._code import is_library, own_line
from .._context import MemoryObject, conversation_of, current_frame, frame_var
from .._errors import LimitError, ModelError
from .._forms import is_reading, watcher
from .._history import ToolCall
from .._llm import ModelRequest, ToolSpec
from .._program import intercept_models
from ..stores import InMemoryStore
from ._form_user import FormLog, FormUser
from ._models import FunctionModel, decline_to_read
from ._play import Event, name_matches
from ._random_values import DEPTH, random_value

_MAX_MODEL_CALLS = 300  # In one turn. Past that, the turn counts as one that never ends.
_MAX_TOOL_STEPS = 3  # How many answers in a row may call tools.
_MAX_NESTING = 4  # No tools are called inside this many tool loops and message handlers.


@dataclass
class Finding:
    """One distinct failure, with the shortest conversation that met it.

    Attributes:
        kind: "crash" for an exception, "never ends" for a turn that does not end, or "stuck" for an
            object whose validation random values cannot pass.
        where: The place in the program.
        error: What was raised.
        seed: `simulate(bot, conversations=1, seed=finding.seed)` meets the failure again.
        transcript: Pairs of a speaker ("user", "bot", "model", "event" or "clock") and a text.
        count: How many conversations it ended.
    """

    kind: Literal["crash", "never ends", "stuck"]
    where: str
    error: BaseException
    seed: int
    transcript: list[tuple[str, str]]
    count: int = 1

    def __str__(self) -> str:
        what = f"{type(self.error).__name__}: {self.error}"
        if self.kind == "never ends":
            what = f"a turn never ends (it passed turn_seconds, or {_MAX_MODEL_CALLS} model calls)"
        elif self.kind == "stuck":
            what = (
                "random values do not pass this object's validation, so nothing after it was tried"
            )
        lines = [
            f"{self.where}: {what}",
            f"  met {self.count} times; seed {self.seed} repeats this:",
        ]
        lines += [f"  {speaker:>7}: {text!r:.200}" for speaker, text in self.transcript[-40:]]
        return "\n".join(lines)


@dataclass
class Simulation:
    """What `simulate` found. Print it for a report.

    Attributes:
        conversations: How many conversations were held.
        turns: How many turns they had in all.
        findings: The distinct failures.
        unreached: The place and text of each question that was never asked.
        unsent: Each wait for an event that no sample fits. What follows it was not tried.
        unfinished: Each form that no conversation got through, with what it said most often.
    """

    conversations: int
    turns: int = 0
    findings: list[Finding] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    unsent: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        total = (
            f"{self.conversations} conversations, {self.turns} turns, {len(self.findings)} findings"
        )
        unreached = [f"never reached: {question}" for question in self.unreached]
        unsent = [f"no event was given for: {wait}" for wait in self.unsent]
        unfinished = [f"never finished: {form}" for form in self.unfinished]
        return "\n".join([*map(str, self.findings), *unfinished, *unreached, *unsent, total])


async def simulate(
    bot: Autogram,
    *,
    conversations: int = 100,
    seed: int = 0,
    turns: int = 20,
    turn_seconds: float = 5,
    deps: object = None,
    events: Iterable[Event] = (),
    on_progress: Callable[[int], object] | None = None,
) -> Simulation:
    """Hold random conversations of up to `turns` messages, saved and loaded at every pause.

    A stand-in answers for every model, and the bot's store is not touched; the program's own
    outside effects do happen. Conversation n has the seed `seed + n`. A turn that outlasts
    `turn_seconds` counts as never ending. `on_progress` gets the number of conversations done.

    The stand-in calls the tools that it is offered, with random arguments, and those tools run.
    A form mostly gets answers that suit it, and reads them by their words.
    Deadlines pass at random. A wait for an event may get any of the `events` whose name matches;
    a `*` in that name stands for any text, as in `Event("verdict:*", True)`.
    """
    samples = list(events)
    if not all(isinstance(sample, Event) for sample in samples):
        raise TypeError(f"events must be a list of Event(name, data), not {describe(events)}.")
    check_bot(bot)
    check_whole(conversations, "conversations", 1)
    check_whole(turns, "turns", 1)
    limits = dataclasses.replace(bot.limits, turn_seconds=turn_seconds)
    bot = bot.replace(store=InMemoryStore(), limits=limits, send=None)
    result, findings = Simulation(conversations), dict[tuple[object, ...], Finding]()
    reached, unsent, forms = set[tuple[str, int]](), dict[str, str](), FormLog()
    with _interrupting_busy_loops():
        for number in range(conversations):
            conversation = _Conversation(bot, seed + number, samples, reached, forms)
            if new := await conversation.hold(turns, deps):
                key = new.kind, new.where, type(new.error)
                if old := findings.get(key):
                    old.count = new.count = old.count + 1
                findings[key] = min(old or new, new, key=lambda found: len(found.transcript))
            result.turns += conversation.turns
            unsent = conversation.unsent | unsent
            if on_progress:
                on_progress(number + 1)
            await anyio.lowlevel.checkpoint()
    result.findings = list(findings.values())
    result.unsent = [f"{name!r} in {where}" for where, name in sorted(unsent.items())]
    result.unfinished = forms.unfinished()
    questions = sorted(Outline(bot.root_function).questions().items())
    result.unreached = [
        f"{at}: {text}" for at, text in questions if (at.function, at.line) not in reached
    ]
    return result


class _Conversation:
    """One random conversation. It adds each function and line that it pauses at to `reached`."""

    def __init__(
        self,
        bot: Autogram,
        seed: int,
        events: list[Event],
        reached: set[tuple[str, int]],
        forms: FormLog,
    ) -> None:
        self._seed, self._events, self._reached, self._rng = seed, events, reached, Random(seed)
        self._now = bot.clock()
        self._form_user = FormUser(self._rng, forms, may_stray=seed % 2 == 1)
        self._bot = bot.replace(clock=lambda: self._now)
        self._transcript: list[tuple[str, str]] = []
        self._model_calls = self.turns = 0
        self._tool_steps: dict[int, int] = {}  # The steps of each running tool loop, by its depth.
        # The name of each awaited event that no sample matched, by the place of its wait.
        self.unsent: dict[str, str] = {}

    def _answer(self, request: ModelRequest) -> str | list[ToolCall]:
        """Answer as the stand-in for every model."""
        if is_reading.get():
            decline_to_read()
        self._model_calls += not request.tool_results  # A whole tool loop counts as one call.
        if self._model_calls > _MAX_MODEL_CALLS and (turn := current_frame().session.turn):
            raise turn.fail(turn.too_slow())
        if request.tools and self._wants_tools(request):
            calls = _tool_calls(self._rng, request.tools)
            self._transcript += [("model", f"{x.name}({json.dumps(x.arguments)})") for x in calls]
            return calls
        # A form calls its functions again for each message, and a new text would void each yes.
        is_in_form = any(builtin.takes_messages for builtin in current_frame().builtins[-1:])
        rng = Random(f"{self._seed} {request.instruction}") if is_in_form else self._rng
        answer = _model_answer(rng, request)
        if request.output_schema:
            self._transcript.append(("model", f"{request.instruction} {answer}"))
        return answer

    def _wants_tools(self, request: ModelRequest) -> bool:
        """Whether to call tools: often, but never past `tool_steps` or nested without end."""
        nesting = len(current_frame().builtins)
        steps = self._tool_steps.get(nesting, 0) + 1 if request.tool_results else 0
        self._tool_steps[nesting] = steps
        most = min(_MAX_TOOL_STEPS, self._bot.limits.tool_steps - 1)
        is_allowed = steps < most and nesting < _MAX_NESTING
        return is_allowed and self._rng.random() < (0.4 if steps else 0.7)

    async def hold(self, turns: int, deps: object) -> Finding | None:
        """Take up to `turns` turns. Returns the failure that ended the conversation, if any."""
        model, id, memory = FunctionModel(self._answer), str(self._seed), MemoryObject()
        state, token = random.getstate(), watcher.set(self._form_user)
        random.seed(self._seed)  # For a program that uses it.
        try:
            for self.turns in range(1, turns + 1):
                self._model_calls = 0
                with intercept_models(lambda _: model):
                    text, memory = await self._step(id, memory, deps)
                self._transcript.append(("bot", text))
                self._form_user.hears(text, memory)
                self._reached.update((scope.function, scope.line) for scope in memory.stack)
                whole = await self._bot.load(id) or memory  # A result lacks the older files.
                await self._bot.save(id, MemoryObject.from_json(whole.to_json()))
        except (Exception, SystemExit) as error:
            return self._finding(error, memory)
        finally:
            random.setstate(state)
            watcher.reset(token)
            await self._bot.delete(id)
        return None

    async def _step(self, id: str, memory: MemoryObject, deps: object) -> tuple[str, MemoryObject]:
        """Take one turn: for an event or a deadline that is waited for, or for a message."""
        rng, waiting, result = self._rng, memory.waiting, None
        if waiting and (name := waiting.event):
            samples = [event for event in self._events if name_matches(name, event.name)]
            if not samples and waiting.kind == "event":
                self.unsent[f"{memory.stack[-1].function}, line {memory.stack[-1].line}"] = name
            if samples and rng.random() < 0.5:
                data = rng.choice(samples).data
                self._transcript.append(("event", f"{name} {data!r}"))
                result = await self._bot.send_event(id, name, data, deps=deps)
        deadline = waiting.deadline if waiting and not result else None
        if deadline is not None and rng.random() < (0.2 if memory.pending else 0.6):
            self._transcript.append(("clock", f"{max(deadline - self._now, 0):g} seconds pass"))
            self._now = max(self._now, deadline)
            result = await self._bot.wake(id, deps=deps)
        if result:
            return result.reply, result.memory
        message = self._form_user.message(self._now) or _user_message(rng, memory)
        if self.turns == 1 and rng.random() < 0.5:
            message = ""  # The bot speaks first.
        self._transcript.append(("user", message))
        return await self._bot.reply(message, conversation_id=id, deps=deps)

    def _finding(self, error: BaseException, memory: MemoryObject) -> Finding:
        if isinstance(error, ModelError) and error.kind == "unparsable":
            return Finding("stuck", own_line(error), error, self._seed, self._transcript)
        if isinstance(error, LimitError) and error.limit == "turn_seconds":
            scope = memory.stack[-1] if memory.stack else None
            where = f"after line {scope.line} in {scope.function}" if scope else "from the start"
            return Finding("never ends", where, error, self._seed, self._transcript)
        where = own_line(error) or str(error).partition(": ")[0]
        return Finding("crash", where, error, self._seed, self._transcript)


@contextmanager
def _interrupting_busy_loops() -> Iterator[None]:
    """Within the block, interrupt a program that computes past its turn's deadline.

    A loop such as `while True: pass` never calls the library, so only a signal can stop it. Where
    there are no signals, as on Windows or outside the main thread, this does nothing.
    """
    if (
        not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return

    def check_deadline(number: int, interrupted: FrameType | None) -> None:
        frame = frame_var.get()
        if (
            frame
            and frame.session.turn
            and interrupted
            and not is_library(interrupted.f_code.co_filename)
        ):
            frame.session.turn.check()

    handler = signal.signal(signal.SIGVTALRM, check_deadline)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)


# Random users, and answers of a model that are random but valid

_MESSAGES = (
    *("yes", "no", "ok", "hello", "cancel", "help", "I don't know"),
    *("0", "1", "2", "42", "-1", "3.5"),
    *(" ", "ünï 😀", "<b>&'\"", "two\nlines", "someone@example.com", "2030-01-31", "long " * 100),
)


def _user_message(rng: Random, memory: MemoryObject) -> str:
    """Return a message. It is mostly one that the question offers, so that the program gets on."""
    pending, wait = memory.pending, conversation_of(memory, "memory").reply_wait
    offered = [*wait.choices, *_strings(pending.data, DEPTH)] if pending and wait else []
    words = re.findall(r"\w[\w:]*", pending.text) if pending else []
    if offered and rng.random() < 0.7:
        return rng.choice(offered)
    return rng.choice(words if words and rng.random() < 0.4 else _MESSAGES)


def _strings(data: object, depth: int) -> Iterator[str]:
    """Yield the strings and whole numbers in a question's `data`, down to `depth` levels."""
    if isinstance(data, str | int) and data != "":
        yield str(data)
    elif depth and isinstance(data, dict | list | tuple):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _strings(item, depth - 1)


def _model_answer(rng: Random, request: ModelRequest) -> str:
    if schema := request.output_schema:
        return json.dumps(random_value(rng, schema, schema, 0))
    return f"(model text {rng.randrange(1000)})"


def _tool_calls(rng: Random, tools: Sequence[ToolSpec]) -> list[ToolCall]:
    """Return one call, or sometimes two at once. An optional argument may be left out."""
    calls = []
    for tool in rng.choices(tools, k=1 + (rng.random() < 0.2)):
        schema = tool.parameters
        values, required = random_value(rng, schema, schema, 0), schema.get("required", ())
        given = {name: v for name, v in values.items() if name in required or rng.random() < 0.5}
        calls.append(ToolCall(tool.name, given))
    return calls
