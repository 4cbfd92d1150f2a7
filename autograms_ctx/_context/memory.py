"""`MemoryObject`, the public face of a conversation, and the ways to make one current."""

from collections.abc import (
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .._arguments import check_flag, check_text, describe
from .._errors import TooBig
from .._history import Attachment, UserMessage, check_attachments, check_within
from .._interop import read_messages, write_full_messages, write_messages
from .._limits import DEFAULT_LIMITS, Limits, exceeded
from .._llm import Model, Summarizer, Usage, check_history, check_model
from .._pausing import Saved, read_alone, save
from .._state import (
    Conversation,
    EventWait,
    Failure,
    ReplyWait,
    TimeWait,
    copy_globals,
    read_json,
    write_json,
)
from .._values import Names
from .frames import Frame, InFrame, Session, current_frame, frame_var


class Pending(NamedTuple):
    """The question that a program is paused at.

    Attributes:
        text: What the user was asked.
        data: The `data` that was given with the question.
    """

    text: str
    data: Any


@dataclass(frozen=True, kw_only=True)
class Waiting:
    """What a paused program waits for.

    While a message handler is paused, `kind` is that of the handler's wait. `event` is then the
    program's own, if it has one, and `deadline` the earlier of the two.

    Attributes:
        kind: Whether it waits for the user's reply, an event or a time.
        event: The name of the event.
        deadline: When the wait ends by itself, in seconds on the bot's clock.
    """

    kind: Literal["reply", "event", "time"]
    event: str | None = None
    deadline: float | None = None


class Scope(NamedTuple):
    """One decorated function of a paused program.

    Attributes:
        function: Its name.
        conv_scope: As given to `autograms_function`.
        system_prompt: Its prompt at the pause.
        line: The line that it is paused at.
    """

    function: str
    conv_scope: str
    system_prompt: str
    line: int


_KINDS: dict[type, Any] = {ReplyWait: "reply", EventWait: "event", TimeWait: "time"}


class MemoryObject:
    """One conversation: its prompt, history, own values, and the place where its program paused.

    `user_globals` is deep-copied, so that one dict can be the start of many conversations.
    """

    __slots__ = ("__weakref__", "_conversation")

    def __init__(
        self, system_prompt: str = "", *, user_globals: Mapping[str, Any] | None = None
    ) -> None:
        prompt = check_text(system_prompt, "system_prompt")
        if user_globals is not None and not isinstance(user_globals, Mapping):
            raise TypeError(f"user_globals must be a dict, not {describe(user_globals)}.")
        self._conversation = Conversation()
        self._conversation.set_prompt(prompt, is_own=bool(prompt))
        if user_globals:
            self._conversation.decoded_globals = copy_globals(dict(user_globals))

    @property
    def system_prompt(self) -> str:
        """The prompt outside any decorated function. After a turn it is the root function's."""
        conversation, frame = self._conversation, frame_var.get()
        if frame and frame.session.conversation is conversation:
            return frame.session.text_of(conversation.prompt)
        return conversation.last_text(conversation.prompt)

    @system_prompt.setter
    def system_prompt(self, text: str) -> None:
        self._conversation.set_prompt(check_text(text, "system_prompt"), is_own=True)

    @property
    def user_globals(self) -> dict[str, Any]:
        """This conversation's own values."""
        return self._conversation.user_globals

    @property
    def usage(self) -> Usage:
        """The tokens that this conversation's model calls have used."""
        return self._conversation.usage

    @property
    def turn(self) -> int:
        """How many times the program has moved: to a pause, a checkpoint, its end or a restart."""
        return self._conversation.moves

    @property
    def last_failure(self) -> Failure | None:
        """The last turn or delivery that failed, however many have succeeded since."""
        return self._conversation.last_failure

    @property
    def pending(self) -> Pending | None:
        """The question that the program is paused at, if it is."""
        wait = self._conversation.reply_wait
        return Pending(wait.question, read_data(wait.data)) if wait else None

    @property
    def waiting(self) -> Waiting | None:
        """What the program waits for. None if it is not paused, or stands at a checkpoint."""
        pause = self._conversation.pause
        waits = [wait for wait in pause.waits if type(wait) in _KINDS] if pause else []
        if not (pause and waits):
            return None
        event = pause.events[0].name if pause.events else None
        return Waiting(kind=_KINDS[type(waits[-1])], event=event, deadline=pause.deadline)

    @property
    def stack(self) -> tuple[Scope, ...]:
        """The paused functions, the root first. Empty if the program is not paused."""
        pause = self._conversation.pause
        scopes = pause.scopes if pause else ()
        text_of = self._conversation.last_text
        return tuple(Scope(x.function, x.conv_scope, text_of(x.prompt), x.line) for x in scopes)

    def add_user_reply(
        self, text: str | None = "", *, attachments: Iterable[Attachment] = ()
    ) -> None:
        """Record a user message. `None` and "" record nothing, unless there are `attachments`."""
        text, files = "" if text is None else text, check_attachments(attachments)
        if not (text := check_text(text, "A user message")) and not files:
            return
        conversation, frame = self._conversation, frame_var.get()
        inside = frame is not None and frame.session.conversation is conversation
        in_scope = frame and inside and (frame.depth or not conversation.pause)
        tracks = frame.tracks if frame and in_scope else conversation.tracks
        check_within(files, frame.session.limits if frame and inside else DEFAULT_LIMITS)
        conversation.log.add(UserMessage(tracks[-1], text, files))

    def fork(self) -> "MemoryObject":
        """An independent conversation from here on. The history so far is shared, not copied."""
        if self._conversation.prompt_texts:
            _ = self.system_prompt  # A fork is in no turn, so it must take today's text along.
        return as_memory(self._conversation.fork())

    def to_json(self) -> str:
        """All of the memory, for `from_json`. It is private: do not send it to a client."""
        return write_json(self._conversation)

    @classmethod
    def from_json(cls, text: str | bytes) -> "MemoryObject":
        """Read what `to_json` wrote. Damaged JSON, or a newer release's, is a `FormatError`."""
        return as_memory(read_json(text))

    def to_messages(self, *, full: bool = False) -> list[dict[str, Any]]:
        """Fresh role/content dicts of the whole conversation: every scope, no thoughts.

        With `full`, they are chat-completions messages, with calls, results and attachments.
        """
        check_flag(full, "full")
        return (write_full_messages if full else write_messages)(self._conversation.log)

    @classmethod
    def from_messages(cls, role_content_dicts: Iterable[Any]) -> "MemoryObject":
        """Start from an existing history. System and developer messages become the prompt.

        It reads text, calls, results and the user's files, in OpenAI's, Anthropic's, Gemini's and
        LangChain's forms. Whatever a memory cannot hold is a `ValueError` that says where.
        """
        return as_memory(read_messages(role_content_dicts))

    def __copy__(self) -> "MemoryObject":
        return self.fork()

    def __deepcopy__(self, memo: object) -> "MemoryObject":
        return self.fork()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names this file, so the class must always be importable from here."""
        return MemoryObject.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        paused = f", paused in {self.stack[-1].function}" if self._conversation.pause else ""
        return f"<MemoryObject: {len(self._conversation.log)} entries, turn {self.turn}{paused}>"


def as_memory(conversation: Conversation) -> MemoryObject:
    memory = MemoryObject.__new__(MemoryObject)
    memory._conversation = conversation
    return memory


def conversation_of(memory: object, what: str) -> Conversation:
    if not isinstance(memory, MemoryObject):
        raise TypeError(f"{what} must be a MemoryObject, not {describe(memory)}.")
    return memory._conversation


def write_data(data: object, limits: Limits, limit: str, what: str) -> Saved | None:
    """The `data` of a wait or an event as it is stored, in the bytes that `limit` allows."""
    try:
        return None if data is None else save(data, "data", Names(), room=getattr(limits, limit))
    except TooBig:
        raise exceeded(limits, limit, f"{what} is too big") from None


def read_data(data: Saved | None) -> Any:
    """A fresh copy of what `write_data` was given."""
    return read_alone(data, Names()) if data else None


@contextmanager
def use_memory(
    memory_object: MemoryObject | None = None,
    *,
    model: Model | None = None,
    history: Summarizer | None = None,
) -> Iterator[MemoryObject]:
    """Make a conversation current in this block, and in the tasks that it starts.

    With no argument it is a new one. Nothing is inherited from a conversation around it.
    `model` answers `thought`, `say_instruction` and the like. `history` summarizes old turns.
    """
    check_model(model)
    check_history(history)
    memory = MemoryObject() if memory_object is None else memory_object
    conversation, outer = conversation_of(memory, "The argument of use_memory()"), frame_var.get()
    # What is said in the running turn's own memory still belongs to that turn.
    turn = outer.session.turn if outer and outer.session.conversation is conversation else None
    within = outer.session.within if outer else None
    session = Session(
        memory=memory,
        conversation=conversation,
        model=model,
        turn=turn,
        within=within,
        history=history,
    )
    with InFrame(Frame(session, prompt=None, tracks=(0,))):
        yield memory


def get_memory() -> MemoryObject:
    """The current conversation. In a turn it is a working copy, kept only if the turn commits."""
    memory = current_frame().session.memory
    assert isinstance(memory, MemoryObject)
    return memory


class _UserGlobals(MutableMapping[str, Any]):
    """The current conversation's own values, as a mapping that can be imported once."""

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        return current_frame().session.conversation.user_globals[key]

    def __setitem__(self, key: str, value: Any) -> None:
        current_frame().session.conversation.user_globals[key] = value

    def __delitem__(self, key: str) -> None:
        del current_frame().session.conversation.user_globals[key]

    def __iter__(self) -> Iterator[str]:
        return iter(current_frame().session.conversation.user_globals)

    def __len__(self) -> int:
        return len(current_frame().session.conversation.user_globals)

    # The dict's own views, as a loop over the inherited ones could not be stored at a pause.
    def items(self) -> ItemsView[str, Any]:
        return current_frame().session.conversation.user_globals.items()

    def keys(self) -> KeysView[str]:
        return current_frame().session.conversation.user_globals.keys()

    def values(self) -> ValuesView[Any]:
        return current_frame().session.conversation.user_globals.values()

    def __repr__(self) -> str:
        frame = frame_var.get()
        values = frame.session.conversation.user_globals if frame else "outside a conversation"
        return f"<user_globals {values}>"


user_globals: MutableMapping[str, Any] = _UserGlobals()
"""The current conversation's own values, as a mapping. They are stored with it."""
