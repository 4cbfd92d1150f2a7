"""The block of a scope or a tool call, in a turn that has observers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from .._errors import NoMemoryError
from .._limits import DEFAULT_LIMITS, Limits
from .._llm import Model, Summarizer
from .._pausing import Held, Resumable
from .._state import Conversation, PausedBuiltin, Prompt, rebased
from .output import Output
from .prompt_functions import text_in_turn
from .turn import ActiveTurn

# MERGED _context/frames: The ContextVar, and the frozen frames that it holds.
#
# Nothing changes a frame. Entering a scope or setting a prompt puts a new one in the variable, so a
# task that has copied the old one is not affected.

T = TypeVar("T")


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Session:
    """What all frames of one `use_memory` block, or of one turn, have in common."""

    memory: object  # The `MemoryObject` that holds `conversation`.
    conversation: Conversation
    model: Model | None
    turn: ActiveTurn | None
    # The turn that pays for its model calls, and reports them: `turn`, or the one around its block.
    within: ActiveTurn | None
    history: Summarizer | None = None
    # While a summary is being written, what wakes each call that waits for it.
    awaiting_summary: list[Callable[[], None]] | None = None

    @property
    def limits(self) -> Limits:
        return self.turn.limits if self.turn else DEFAULT_LIMITS

    @property
    def output(self) -> Output:
        """Where a bot message goes."""
        if self.turn:
            return self.turn.output
        return Output(self.conversation.log, aside=self.conversation.pause is not None)

    def text_of(self, prompt: Prompt) -> str:
        """Today's text in a turn, and the last one outside any."""
        if self.turn and not self.turn.status.is_over:
            return text_in_turn(self.turn, prompt)
        return self.conversation.last_text(prompt)


class Builtin(Protocol):
    """A loop of the library's own, such as a message handler's, that the running code is in."""

    @property
    def salt(self) -> str:
        """What sets the idempotency keys in here apart from those outside."""

    @property
    def is_abandoned(self) -> bool:
        """Whether another message has put an end to the call that is under way in it."""

    def paused(self) -> PausedBuiltin:
        """What is stored of it."""

    def held(self) -> Held:
        """The live values that it needs after a pause, if there are any."""


class Frame(NamedTuple):
    """A scope as of one moment; or, with no `function`, the place outside all scopes."""

    session: Session
    prompt: Prompt | None  # None where the memory's own prompt applies.
    tracks: tuple[int, ...]  # Those that it sees. It writes on the last.
    depth: int = 0
    caller: "Frame | None" = None
    function: Resumable | None = None
    conv_scope: str = "global"
    builtins: tuple[Builtin, ...] = ()  # The outermost first.

    @property
    def given_prompt(self) -> Prompt:
        """The prompt as it was given, with its functions not called."""
        return self.session.conversation.prompt if self.prompt is None else self.prompt

    @property
    def is_block(self) -> bool:
        """Whether it is inside a tool call or a handler that has no scope of its own."""
        return len(self.builtins) > (len(self.caller.builtins) if self.caller else 0)

    @property
    def system_prompt(self) -> str:
        prompt = self.given_prompt
        return prompt if isinstance(prompt, str) else self.session.text_of(prompt)


frame_var: ContextVar[Frame | None] = ContextVar("autograms_ctx.frame", default=None)


def current_frame() -> Frame:
    frame = frame_var.get()
    if frame is None:
        raise NoMemoryError(
            "No conversation is active. Call this inside `with use_memory():`, or from a program "
            "that an Autogram runs. A bare executor or thread does not carry the conversation: "
            "use asyncio.to_thread(fn), or submit contextvars.copy_context().run with fn."
        )
    turn = frame.session.turn
    if turn is not None and turn.status.is_over:
        raise NoMemoryError(
            "The turn that started this task is over. Await the task within the turn, or act on "
            "the conversation later with `await bot.apply(conversation_id=..., func=...)`."
        )
    return frame


class InFrame:
    """`with` this, `frame` is current, and afterwards the frame that was current before.

    It can be entered again, by any task, and then goes on with the prompt that it was left with.
    That is how a generator keeps its scope from one step to the next.

    A frame that only adds to `builtins` is a *block* of the current scope. It starts with that
    scope's prompt, and hands back what it has made of it.
    """

    __slots__ = ("_start", "_token", "frame", "goes_on")
    goes_on: bool  # Set it within a block that is not the last.

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def __enter__(self) -> None:
        if self.frame.builtins and self.frame.is_block and (outer := frame_var.get()):
            self.frame = self.frame._replace(prompt=outer.prompt)
        self._start, self._token = self.frame, frame_var.set(self.frame)

    def __exit__(self, *exception: object) -> None:
        entered, self.frame = self.frame, frame_var.get() or self.frame
        try:
            frame_var.reset(self._token)
        except ValueError:  # The block ends in another task than the one that it began in.
            if _is_inside(entered):
                old = self._token.old_value
                frame_var.set(None if old is Token.MISSING else old)
        else:
            if entered.builtins and entered.is_block:
                self.hand_back()

    def hand_back(self) -> None:
        """Do to the current prompt what this block did to its own, if it has run.

        Leaving a block does that in its own task. Call it in the task that has started that one.
        """
        _hand_back(getattr(self, "_start", self.frame), self.frame)


@contextmanager
def lending_scope(call: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """For running `call` in a thread, as if it ran here: a prompt that it sets stays set."""
    start = end = frame_var.get()

    def run() -> T:
        nonlocal end
        try:
            return call()
        finally:
            end = frame_var.get()

    try:
        yield run
    finally:
        if start and end:
            _hand_back(start, end)


def _hand_back(start: Frame, end: Frame) -> None:
    if end.prompt is not start.prompt and (here := frame_var.get()):
        prompt = end.given_prompt
        if here.prompt is not start.prompt:  # A neighbour that ran beside it has changed it too.
            prompt = rebased(prompt, start.given_prompt, here.given_prompt)
        frame_var.set(here._replace(prompt=prompt))


def _is_inside(entered: Frame) -> bool:
    """Whether this context was copied from within the scope that began with `entered`."""
    frame = frame_var.get()
    while frame is not None and frame.depth > entered.depth:
        frame = frame.caller
    return frame is not None and frame.session is entered.session and frame.caller is entered.caller


# MERGED _context/observed: The block of a scope or a tool call, in a turn that has observers.

if TYPE_CHECKING:  # Those who use only the prompt and history functions do not import it.
    from .._observing import Report

_ENDS_OF_GENERATORS = (StopIteration, StopAsyncIteration, GeneratorExit)


class InObservedFrame(InFrame):
    """Also runs the step of `report`. That ends with the block, unless it sets `goes_on`."""

    __slots__ = ("report",)

    def __init__(self, frame: Frame, report: "Report[Any]") -> None:
        self.frame, self.report = frame, report

    def __enter__(self) -> None:
        super().__enter__()
        self.goes_on = False
        self.report.enter()

    def __exit__(self, *exception: Any) -> None:
        self.report.leave()
        if not self.goes_on:
            self.report.end(None if isinstance(exception[1], _ENDS_OF_GENERATORS) else exception[1])
        super().__exit__(*exception)
