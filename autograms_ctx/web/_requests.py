"""What a front end's request asks, whichever protocol it came in, and how it is refused."""

import base64
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .._history import Attachment, is_false_image

Reason = Literal["bad_request", "too_large", "forbidden", "out_of_date", "cannot_rewind"]

_TEXTS: dict[Reason, str] = {
    "bad_request": "The request could not be read.",
    "too_large": "The message is too large. Send less text, or fewer or smaller files.",
    "forbidden": "You do not have access to this conversation.",
    "out_of_date": "This page was out of date, so nothing was sent. Please try again.",
    "cannot_rewind": "That can no longer be changed. Please write a new message instead.",
}


class Refusal(Exception):
    """The request has changed nothing. Its text is for the user, and quotes none of the request."""

    def __init__(self, reason: Reason, text: str = "", *, may_retry: bool = False) -> None:
        """With `may_retry`, the same message could be taken once the page is up to date."""
        super().__init__(text or _TEXTS[reason])
        self.reason, self.may_retry = reason, may_retry


class Shown(NamedTuple):
    """A message that the page says that it shows."""

    id: str
    role: Literal["user", "bot"]
    text: str


class Upload(NamedTuple):
    """A file of a user's message. It has either its `base64` or a `url`."""

    media_type: str
    name: str | None
    base64: str | None = None
    url: str | None = None

    def decoded(self) -> Attachment:
        try:
            data = base64.b64decode(self.base64 or "", validate=True)
            file = Attachment(self.media_type or "application/octet-stream", data, name=self.name)
        except (TypeError, ValueError):
            raise Refusal("bad_request", "A file could not be read.") from None
        if not data or is_false_image(file):  # A provider would refuse it in every later turn.
            raise Refusal("bad_request", "A file is empty, or is not the image that it says it is.")
        return file


@dataclass(slots=True)
class Sent:
    """The user's message that a request is about."""

    id: str
    text: str
    files: list[Upload] = field(default_factory=list)
    # A choice has its label as `text`, and one of these.
    token: str | None = None
    question: str | None = None  # A `question_id`.

    @property
    def is_choice(self) -> bool:
        return (self.token, self.question) != (None, None)


@dataclass(slots=True, kw_only=True)
class Asked:
    """One request.

    Attributes:
        thread: The front end's name for the conversation.
        shown: Its transcript, up to `sent`. None of it is ever stored or given to a model.
        sent: None if the page only wants the history.
        intent: What is to be done with `sent`, if the protocol says so.
        seen: The id of the last message that the page has been told of, if it says so.
    """

    thread: str
    shown: list[Shown]
    sent: Sent | None
    intent: Literal["send", "edit", "regenerate"] | None = None
    seen: str | None = None

    def named_ids(self) -> set[str]:
        """The ids of the messages that it takes to be stored."""
        ids = {x.id for x in self.shown if x.role == "bot" and x.text}
        if self.sent and self.intent in ("edit", "regenerate"):
            ids.add(self.sent.id)
        return ids | {self.seen} if self.seen else ids
