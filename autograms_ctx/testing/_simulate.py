"""Random conversations, to find what a program's author did not think of."""

import dataclasses
import random
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from types import FrameType
from typing import Literal

import anyio.lowlevel

from .._analysis import Outline
from .._arguments import check_whole
from .._context import MemoryObject, current_frame, frame_var
from .._errors import LimitError, ModelError
from .._program import intercept_models
from .._prompting import ModelRequest
from .._runner import Autogram, check_bot
from .._user_code import is_library, own_line
from ..stores import InMemoryStore
from ._models import FunctionModel
from ._random import model_answer, user_message

_MOST_MODEL_CALLS = 300  # In one turn. Past that, the turn counts as one that never ends.


@dataclass
class Finding:
    """One distinct failure, with the shortest conversation that met it.

    `simulate(bot, conversations=1, seed=finding.seed)` meets it again. `transcript` has pairs of
    a speaker ("user", "bot" or "model") and a text, and `count` the conversations that it ended.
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
            what = f"a turn never ends (it passed turn_seconds, or {_MOST_MODEL_CALLS} model calls)"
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
    """What `simulate` found. `unreached` has the place and text of each question never asked."""

    conversations: int
    turns: int = 0
    findings: list[Finding] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        total = (
            f"{self.conversations} conversations, {self.turns} turns, {len(self.findings)} findings"
        )
        unreached = [f"never reached: {question}" for question in self.unreached]
        return "\n".join([*map(str, self.findings), *unreached, total])


async def simulate(
    bot: Autogram,
    *,
    conversations: int = 100,
    seed: int = 0,
    turns: int = 20,
    turn_seconds: float = 5,
    deps: object = None,
    on_progress: Callable[[int], object] | None = None,
) -> Simulation:
    """Hold random conversations of up to `turns` messages, saved and loaded at every pause.

    A stand-in answers for every model, and the bot's store is not touched; the program's own
    outside effects do happen. Conversation n has the seed `seed + n`. A turn that outlasts
    `turn_seconds` counts as never ending. `on_progress` gets the number of conversations done.
    """
    check_bot(bot)
    check_whole(conversations, "conversations", 1)
    check_whole(turns, "turns", 1)
    limits = dataclasses.replace(bot.limits, turn_seconds=turn_seconds)
    bot = bot.replace(store=InMemoryStore(), limits=limits)
    result, findings = Simulation(conversations), dict[tuple[object, ...], Finding]()
    reached: set[tuple[str, int]] = set()
    with _interrupting_busy_loops():
        for number in range(conversations):
            conversation = _Conversation(bot, seed + number, reached)
            if new := await conversation.hold(turns, deps):
                key = new.kind, new.where, type(new.error)
                if old := findings.get(key):
                    old.count = new.count = old.count + 1
                findings[key] = min(old or new, new, key=lambda found: len(found.transcript))
            result.turns += conversation.turns
            if on_progress:
                on_progress(number + 1)
            await anyio.lowlevel.checkpoint()
    result.findings = list(findings.values())
    questions = sorted(Outline(bot.root_function).questions().items())
    result.unreached = [
        f"{at}: {text}" for at, text in questions if (at.function, at.line) not in reached
    ]
    return result


class _Conversation:
    """One random conversation. It adds each function and line that it pauses at to `reached`."""

    def __init__(self, bot: Autogram, seed: int, reached: set[tuple[str, int]]) -> None:
        self._bot, self._seed, self._reached, self._rng = bot, seed, reached, Random(seed)
        self._transcript: list[tuple[str, str]] = []
        self._model_calls = self.turns = 0

    def _answer(self, request: ModelRequest) -> str:
        self._model_calls += 1
        if self._model_calls > _MOST_MODEL_CALLS and (turn := current_frame().session.turn):
            raise turn.fail(turn.too_slow())
        answer = model_answer(self._rng, request)
        if request.output_schema:
            self._transcript.append(("model", f"{request.instruction} {answer}"))
        return answer

    async def hold(self, turns: int, deps: object) -> Finding | None:
        model, id, memory = FunctionModel(self._answer), str(self._seed), MemoryObject()
        state = random.getstate()
        random.seed(self._seed)  # For a program that uses it.
        try:
            for self.turns in range(1, turns + 1):
                message, self._model_calls = user_message(self._rng, memory.pending), 0
                if self.turns == 1 and self._rng.random() < 0.5:
                    message = ""  # The bot speaks first.
                self._transcript.append(("user", message))
                with intercept_models(lambda _: model):
                    text, memory = await self._bot.reply(message, conversation_id=id, deps=deps)
                self._transcript.append(("bot", text))
                self._reached.update((scope.function, scope.line) for scope in memory.stack)
                await self._bot.save(id, MemoryObject.from_json(memory.to_json()))
        except (Exception, SystemExit) as error:
            return self._finding(error, memory)
        finally:
            random.setstate(state)
            await self._bot.delete(id)
        return None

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
    """A loop that calls nothing of ours can only be stopped by a signal, where there are any."""
    if (
        not hasattr(signal, "setitimer")
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return

    def look(number: int, interrupted: FrameType | None) -> None:
        frame = frame_var.get()
        if (
            frame
            and frame.session.turn
            and interrupted
            and not is_library(interrupted.f_code.co_filename)
        ):
            frame.session.turn.check()

    handler = signal.signal(signal.SIGVTALRM, look)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)
