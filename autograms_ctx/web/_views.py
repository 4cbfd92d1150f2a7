"""What a page may be shown of a conversation, and what each protocol has to do to show it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

from .._history import Attachment, BotMessage, Message, ToolUse, as_message, messages_in
from .._state import Conversation
from ._events import EventStream
from ._requests import Asked

Json = dict[str, Any]


class Call(NamedTuple):
    """A finished call of a tool that the application shows."""

    id: str  # From its place in the log. A provider's ids need not be unique.
    use: ToolUse


Item = Message | Call


@dataclass(frozen=True, slots=True)
class View:
    """A stored conversation, for one page."""

    items: list[Item]
    last_id: str | None  # That of its last message, even if `items` begins after it.
    question: Message | None  # The one whose choices are open.
    url_of: Callable[[Attachment], str]
    state: object = None  # What the application adds.

    def before(self, id: str | None) -> "View":
        """Without the message that has this id, if there is one, and all that follows it."""
        items = list(takewhile(lambda item: item.id != id, self.items))
        return self if len(items) == len(self.items) else replace(self, items=items, question=None)

    @property
    def messages(self) -> list[Message]:
        return [item for item in self.items if isinstance(item, Message)]

    def plain(self, item: Item) -> Json:
        """An item as `GET /messages` gives it when no protocol is named."""
        if isinstance(item, Call):
            call, result = item.use.call.public(), item.use.result
            details = {"name": call.name, "arguments": call.arguments, "is_error": result.is_error}
            return {"id": item.id, "role": "tool", "text": result.text, **details}
        own = {key: getattr(item, key) for key in ("id", "role", "text", "time", "author")}
        return own | {"attachments": self.files_in(item), "choices": choices_in(item)}

    def files_in(self, message: Message) -> list[Json]:
        return [
            {"media_type": file.media_type, "name": file.name, "url": self.url_of(file)}
            for file in message.attachments
        ]


def choices_in(message: Message | None) -> list[Json]:
    return [asdict(choice) for choice in message.choices] if message else []


def question_id(question: Message) -> str:
    """Names one asking of a question. The token keeps it from fitting another conversation's."""
    return f"{question.id}:{question.choices[0].token}"


def last_id_in(conversation: Conversation) -> str | None:
    log = conversation.log
    said = (messages_in(log, index, entry) for index, entry in log.newest_first())
    return next((messages[-1].id for messages in said if messages), None)


def items_of(conversation: Conversation, tools: Collection[str], since: int = 0) -> Iterator[Item]:
    """What was said from that index of the log on, with the calls of `tools`."""
    log = conversation.log
    for index, entry in enumerate(log.since(since), since):
        yield from messages_in(log, index, entry)
        if isinstance(entry, ToolUse) and entry.call.name in tools:
            yield Call(f"~c{index}", entry)


def open_question(conversation: Conversation) -> Message | None:
    """The last message that offers the choices which the program now waits for."""
    log, wait = conversation.log, conversation.reply_wait
    if not (wait and wait.choices):
        return None
    for index, entry in log.newest_first():
        if isinstance(entry, BotMessage) and entry.token == wait.token:
            return as_message(log, index, entry)
    return None


class Screen(ABC):
    """One run of a protocol: it reads the request, and writes the events that answer it.

    After `open` come `begin`, the bot's new messages, and `finish`. `fail` may end it anywhere.
    """

    headers: ClassVar[dict[str, str]] = {}

    @abstractmethod
    def read(self, body: object) -> Asked:
        """Raises `Refusal` or `ValueError` for a body that it does not take."""

    @abstractmethod
    def open(self, events: EventStream) -> None:
        """This is called even if `read` has raised."""

    @abstractmethod
    def begin(self, view: View, missed: list[Message], sent: Message | None) -> None:
        """`view` is what precedes the new messages, and the page lacks `missed` of the bot's.

        `sent` is the user's message, unless `view` has it.
        """

    @abstractmethod
    def start_message(self, id: str) -> None: ...

    @abstractmethod
    def add_text(self, id: str, text: str) -> None: ...

    @abstractmethod
    def end_message(self, message: Message) -> None: ...

    def add_whole(self, messages: list[Message]) -> None:
        for message in messages:
            self.start_message(message.id)
            if message.text:
                self.add_text(message.id, message.text)
            self.end_message(message)

    @abstractmethod
    def finish(self, view: View) -> None: ...

    @abstractmethod
    def fail(self, code: str, text: str, view: View | None, *, may_retry: bool = False) -> None:
        """The page is to show `view`, if that is known; with `may_retry`, also what it has sent."""

    @staticmethod
    @abstractmethod
    def history(view: View) -> Json:
        """The `messages` and the `state` of an event of `GET /messages`, in this protocol."""
