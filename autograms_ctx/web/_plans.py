"""What to do about a request, from how its transcript compares with the stored history.

A transcript never adds to the history. It only shows what its sender has seen, and where an edit
begins. AG-UI sends an edit as a transcript that lacks the last messages, and so does a tab that has
fallen behind. Only `Asked.seen` tells the two apart, so without it such a request is refused.
"""

from dataclasses import dataclass
from functools import cached_property

from .._errors import logger
from .._history import Attachment, BotMessage, Message, digest_of, messages_in
from .._limits import Limits
from .._state import Conversation
from ._requests import Asked, Refusal, Sent, Upload
from ._views import View, question_id

_UNKNOWN = (
    "A page shows a message of the bot's, %.80r, that the conversation does not have. Send "
    "messages back with the ids that they came with. For a welcome, use greet=True."
)
_NO_URLS = "A file has to be sent as its data, and not as a link. Please attach it again."


@dataclass(slots=True, kw_only=True)
class Plan:
    """What a run is to do.

    Attributes:
        missed: The bot's stored messages that the page lacks.
        message: The one to run a turn for, if any.
        choice: Its token, if it is a choice.
        replaces: The id of the message to rewind to first.
        is_retry: The history has `message`, from a turn that has failed half-way.
        sender_saw: The last move that its sender could know of, if the transcript shows that.
    """

    missed: list[Message]
    message: Message | None = None
    choice: str | None = None
    replaces: str | None = None
    is_retry: bool = False
    sender_saw: int | None = None


def plan_for(asked: Asked, conversation: Conversation, view: View, limits: Limits) -> Plan:
    if asked.sent and len(asked.sent.files) > limits.attachments:  # Before any is decoded or read.
        raise Refusal("too_large")
    return _Comparison(asked, conversation, view).plan()


class _Comparison:
    """A *place* is an index in `history`."""

    def __init__(self, asked: Asked, conversation: Conversation, view: View) -> None:
        self._asked, self._conversation, self._view = asked, conversation, view
        self._history = view.messages
        self._places = {message.id: place for place, message in enumerate(self._history)}
        self._last_shown = self._check_transcript()
        self._seen = self._places.get(asked.seen or "")
        # A request that has only the new message says nothing about that.
        self._says_what_was_seen = bool(asked.shown) or self._seen is not None

    def _check_transcript(self) -> int:
        """Return the last place that the page shows, or -1."""
        last = -1
        for shown in self._asked.shown:
            if (place := self._places.get(shown.id)) is not None:
                stored, last = self._history[place], max(last, place)
                # After Stop, the page may have only the start of a text.
                if stored.role != shown.role or not stored.text.strip().startswith(
                    shown.text.strip()
                ):
                    raise Refusal("out_of_date", may_retry=True)
            elif shown.role == "bot" and shown.text:  # The user's may be one whose turn failed.
                logger.warning(_UNKNOWN, shown.id)
                raise Refusal("out_of_date", may_retry=True)
        return last

    def plan(self) -> Plan:
        if (sent := self._asked.sent) is None:
            return self._without_message()
        files = tuple(map(self._file, sent.files))
        if not (sent.text or files):
            raise Refusal("bad_request", "The message is empty.")
        message = Message(id=sent.id, role="user", text=sent.text, attachments=files)
        if (place := self._places.get(sent.id)) is not None:
            return self._for_known(message, sent, place)
        if sent.is_choice:
            return self._for_choice(message, sent)
        return self._for_new(message)

    def _without_message(self) -> Plan:
        """To regenerate the last of several bot messages, a page drops that one alone."""
        dropped = self._first_after(self._last_shown)
        if dropped is not None and self._history[dropped].role == "bot":
            sent = [x for x in self._history[:dropped] if x.role == "user"]
            if sent and self._is_dropped(dropped):
                return self._redo(sent[-1].id, sent[-1])
        return Plan(missed=self._bot_messages_after(self._last_shown))

    def _for_known(self, message: Message, sent: Sent, place: int) -> Plan:
        stored, missed = self._history[place], self._bot_messages_after(place)
        if stored.role != "user":
            raise Refusal("bad_request")
        if _content(message) != _content(stored):
            if sent.is_choice or self._asked.intent == "regenerate":
                raise Refusal("out_of_date")
            if self._asked.intent == "send":
                raise Refusal("bad_request", "Another message already has the id of this one.")
            return self._redo(stored.id, message)
        if self._conversation.unfinished.find(stored.id, "message"):
            return Plan(missed=missed, message=stored, is_retry=True)
        if not sent.is_choice and self._is_dropped(place):
            return self._redo(stored.id, stored)
        return Plan(missed=missed)  # The request has come twice.

    def _for_choice(self, message: Message, sent: Sent) -> Plan:
        if (question := self._view.question) and not message.attachments:
            for choice in question.choices:
                fits = sent.token == choice.token or sent.question == question_id(question)
                if fits and choice.label == message.text:
                    return Plan(missed=self._missed(), message=message, choice=choice.token)
        raise Refusal("out_of_date", "That is not one of the choices that are open.")

    def _for_new(self, message: Message) -> Plan:
        asked, moves = self._asked, self._conversation.moves
        lacked = self._first_after(self._last_shown, "user")
        if lacked is not None and asked.intent is None:
            if self._is_dropped(lacked):
                if asked.shown and asked.shown[-1].id not in self._places:
                    raise Refusal("out_of_date", may_retry=True)  # It follows a failed edit.
                return self._redo(self._history[lacked].id, message)
            if self._seen is None and asked.shown:
                raise Refusal("out_of_date", may_retry=True)
        if not self._says_what_was_seen:
            return Plan(missed=[], message=message)
        missed, question = self._missed(), _last_words(self._conversation)
        has_missed_it = any(x.id == question for x in missed)
        return Plan(missed=missed, message=message, sender_saw=moves - has_missed_it)

    def _redo(self, id: str, message: Message) -> Plan:
        if self._seen is not None and self._first_after(self._seen, "user") is not None:
            raise Refusal("out_of_date")  # It would drop what the user has written elsewhere.
        return Plan(missed=[], message=message, replaces=id)

    def _is_dropped(self, place: int) -> bool:
        """Whether the page has had the message there, and now wants to go on from it afresh."""
        if self._asked.intent is not None:
            return self._asked.intent != "send"
        return self._seen is not None and self._seen >= place

    def _missed(self) -> list[Message]:
        return self._bot_messages_after(self._last_shown) if self._says_what_was_seen else []

    def _first_after(self, start: int, role: str | None = None) -> int | None:
        """Some front ends leave a bot's message out of their transcript if it has no text."""
        for place, x in enumerate(self._history[start + 1 :], start + 1):
            if role in (None, x.role) and (x.text or x.role == "user"):
                return place
        return None

    def _bot_messages_after(self, place: int) -> list[Message]:
        return [message for message in self._history[place + 1 :] if message.role == "bot"]

    def _file(self, upload: Upload) -> Attachment:
        """A URL must be one that the history has. A provider would fetch any other."""
        if upload.url is None:
            return upload.decoded()
        if upload.url not in self._stored_files:
            raise Refusal("bad_request", _NO_URLS)
        return self._stored_files[upload.url]

    @cached_property
    def _stored_files(self) -> dict[str, Attachment]:
        files = (file for message in self._history for file in message.attachments)
        return {self._view.url_of(file): file for file in files}


def _content(message: Message) -> object:
    return message.text, [file.url or digest_of(file) for file in message.attachments]


def _last_words(conversation: Conversation) -> str | None:
    """The id of the program's last text. A notice from `apply(func=)` asks nothing."""
    log = conversation.log
    for index, entry in log.newest_first():
        if isinstance(entry, BotMessage) and entry.text.strip() and not entry.aside:
            for message in messages_in(log, index, entry):
                return message.id
    return None
