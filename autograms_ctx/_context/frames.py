"""The ContextVar that says where the running code is, and the frozen frames that it holds.

Nothing changes a frame. Entering a scope or setting a prompt puts a new frame in the variable, so a
task that has copied the old one is not affected.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from .._errors import NoMemoryError
from .._limits import DEFAULT_LIMITS, Limits
from .._llm import Model, Summarizer
from .._observing import Span
from .._pausing import Resumable
from .._prompts import Prompt, rebased
from .._state import Conversation
from .builtin_frames import BuiltinFrame
from .output import Output
from .prompt_functions import text_in_turn
from .turn import ActiveTurn

T = TypeVar("T")

_ENDS_OF_GENERATORS = (StopIteration, StopAsyncIteration, GeneratorExit)


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Session:
    """What all frames of one `use_memory` block, or of one turn, have in common."""

    memory: object  # The `MemoryObject` that holds `conversation`.
    conversation: Conversation
    model: Model | None
    turn: ActiveTurn | None
    # The turn that counts and reports its model calls: `turn`, or for a `use_memory` block on
    # another conversation, the turn that the block is in.
    within: ActiveTurn | None
    history: Summarizer | None = None
    # While a summary is being written: for each call that waits for it, the function that wakes it.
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
        """In a turn, this calls the prompt's functions. Outside one, it uses their last texts."""
        if self.turn and not self.turn.status.is_over:
            return text_in_turn(self.turn, prompt)
        return self.conversation.last_text(prompt)


class Frame(NamedTuple):
    """A scope as of one moment; or, with no `function`, the place outside all scopes."""

    session: Session
    prompt: Prompt | None  # None where the memory's own prompt applies.
    tracks: tuple[int, ...]  # The tracks of the log that it sees. It writes on the last.
    depth: int = 0
    caller: "Frame | None" = None
    function: Resumable | None = None
    conv_scope: str = "global"
    builtins: tuple[BuiltinFrame, ...] = ()  # The library's loops around it, the outermost first.
    key_suffixes: tuple[str, ...] = ()  # One for each: it sets the idempotency keys inside apart.

    def calling(
        self, function: Resumable, conv_scope: str, prompt: Prompt, tracks: tuple[int, ...]
    ) -> "Frame":
        """The frame of a decorated function that is called from this one."""
        return self._replace(
            prompt=prompt,
            tracks=tracks,
            depth=self.depth + 1,
            caller=self,
            function=function,
            conv_scope=conv_scope,
        )

    def inside(self, builtin: BuiltinFrame, key_suffix: str) -> "Frame":
        """The frame in which `builtin` calls the user's code, such as a tool or a handler."""
        return self._replace(
            builtins=(*self.builtins, builtin), key_suffixes=(*self.key_suffixes, key_suffix)
        )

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

    A frame made by `Frame.inside` is no new scope, but a *block* of the current one. It starts with
    that scope's prompt, and any change that it makes to the prompt stays after it.

    `span` tells observers of the scope or tool call. It ends with the `with`, unless the code
    inside sets `goes_on`.
    """

    def __init__(self, frame: Frame, span: Span[Any] | None = None) -> None:
        self.frame = self._start = frame
        self.span, self.goes_on = span, False

    def __enter__(self) -> None:
        if self.frame.is_block and (outer := frame_var.get()):
            self.frame = self.frame._replace(prompt=outer.prompt)
        self._start, self._token, self.goes_on = self.frame, frame_var.set(self.frame), False
        if self.span:
            self.span.enter()

    def __exit__(self, cls: object, raised: BaseException | None, traceback: object) -> None:
        if self.span:
            self.span.leave()
            if not self.goes_on:
                self.span.end(None if isinstance(raised, _ENDS_OF_GENERATORS) else raised)
        entered, self.frame = self.frame, frame_var.get() or self.frame
        try:
            frame_var.reset(self._token)
        except ValueError:  # The block ends in another task than the one that it began in.
            if _is_inside(entered):
                old = self._token.old_value
                frame_var.set(None if old is Token.MISSING else old)
        else:
            if entered.is_block:
                self.hand_back()

    def hand_back(self) -> None:
        """Make the same change to the current prompt as this block has made to its own.

        Leaving the block does so in the block's task. Call this in the task that started that task.
        """
        _hand_back(self._start, self.frame)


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
        if here.prompt is not start.prompt:  # A block that ran alongside has changed it too.
            prompt = rebased(prompt, start.given_prompt, here.given_prompt)
        frame_var.set(here._replace(prompt=prompt))


def _is_inside(entered: Frame) -> bool:
    """Whether this context was copied from within the scope that began with `entered`."""
    frame = frame_var.get()
    while frame is not None and frame.depth > entered.depth:
        frame = frame.caller
    return frame is not None and frame.session is entered.session and frame.caller is entered.caller
