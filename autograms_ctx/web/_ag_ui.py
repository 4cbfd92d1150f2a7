"""AG-UI 1.0.

A client merges a snapshot by id: it removes the messages that the snapshot lacks, and puts new ones
at its end. Each run closes with one, so the page then shows just what is stored.
"""

import os
from collections.abc import Iterator
from typing import Any

from ag_ui import core as ag
from pydantic import BaseModel, Field
from typing_extensions import override

from .._history import Attachment, Message
from ._events import EventStream
from ._requests import Asked, Refusal, Sent, Shown, Upload
from ._views import Call, Json, Screen, View, choices_in, question_id

_PARTS: dict[str, Any] = {"image": ag.ImagePart, "audio": ag.AudioPart, "video": ag.VideoPart}
_ANSWER = "answer:"  # With an interrupt's id after it, the id of the message that answers it.


def _json(value: BaseModel) -> Json:
    return value.model_dump(by_alias=True, exclude_none=True)


class _Input(ag.RunAgentInput):
    """It stops at the first bad message, and does not read what the library has no use for."""

    messages: list[ag.Message] = Field(fail_fast=True)
    resume: list[ag.ResumeEntry] | None = Field(None, fail_fast=True)
    tools: Any = None
    context: Any = None


class AgUi(Screen):
    def __init__(self) -> None:
        self._ids: Json = {"thread_id": "", "run_id": ""}
        self._held: list[str] = []  # The ids of the messages that the client has, in its order.
        self._unsent: ag.UserMessage | None = None  # The user's message, as the client has it.
        self._app: object = None  # The application's part of the state, as the client has it.
        self._last_streamed: str | None = None
        self._open: str | None = None  # That message, until it has ended.

    @override
    def read(self, body: object) -> Asked:
        run = _Input.model_validate(body)
        self._ids = {"thread_id": run.thread_id, "run_id": run.run_id}
        self._held = [message.id for message in run.messages]
        if len(set(self._held)) < len(self._held):
            raise Refusal("bad_request", "Two messages have the same id.")
        said = [
            x
            for x in run.messages
            if isinstance(x, ag.UserMessage) or (isinstance(x, ag.AssistantMessage) and x.content)
        ]
        sent = None
        # To cancel an interrupt changes nothing. It only lets the client send something else.
        if answers := [entry for entry in run.resume or () if entry.status == "resolved"]:
            sent = _choice_in(answers)
        elif said and isinstance(last := said[-1], ag.UserMessage):
            sent, self._unsent = Sent(last.id, _text_of(said.pop()), _files_of(last)), last
        self._has_message = sent is not None
        shown = [Shown(x.id, "user" if x.role == "user" else "bot", _text_of(x)) for x in said]
        state = run.state if isinstance(run.state, dict) else {}
        self._app, seen = state.get("app"), state.get("seen")
        seen = seen if isinstance(seen, str) else None
        return Asked(thread=run.thread_id, shown=shown, sent=sent, seen=seen)

    def _put(self, event: BaseModel) -> None:
        self._events.put(_json(event))

    @override
    def open(self, events: EventStream) -> None:
        self._events = events
        self._put(ag.RunStartedEvent(**self._ids, protocol_version=ag.PROTOCOL_VERSION))

    @override
    def begin(self, view: View, missed: list[Message], sent: Message | None) -> None:
        # A request that comes twice gets the same events, unless they would be out of order.
        is_replay = self._has_message and not sent and view.items[-len(missed) :] == missed
        replayed = missed if is_replay and not set(self._held) & {x.id for x in missed} else []
        view = view.before(replayed[0].id if replayed else None)
        ids = [item.id for item in view.items]
        if sent:
            self._unsent = self._unsent or _user_message(view, sent)
        own = [self._unsent] if sent and self._unsent else []
        if ids + [message.id for message in own] != self._held:
            self._show(_messages(view) + own)
        # The client may stop before the run's last state. The ids of the bot's new messages stay
        # out of this one, since others get them if the turn fails.
        state = {"seen": sent.id if sent else view.last_id, "interrupts": [], "app": self._app}
        self._put(ag.StateSnapshotEvent(snapshot=state))
        self.add_whole(replayed)

    @override
    def start_message(self, id: str) -> None:
        self._put(ag.TextMessageStartEvent(message_id=id, role="assistant"))
        self._held.append(id)
        self._last_streamed = self._open = id

    @override
    def add_text(self, id: str, text: str) -> None:
        self._put(ag.TextMessageContentEvent(message_id=id, delta=text))

    @override
    def end_message(self, message: Message) -> None:
        self._end()

    def _end(self) -> None:
        if self._open:
            self._put(ag.TextMessageEndEvent(message_id=self._open))
        self._open = None

    @override
    def finish(self, view: View) -> None:
        messages = _messages(view)
        if self._last_streamed and not (messages and messages[-1].id == self._last_streamed):
            self._put_blank()
        self._show(messages)
        self._put_state(view)
        outcome: Any = ag.RunFinishedSuccessOutcome()
        if interrupts := _interrupts(view):
            outcome = ag.RunFinishedInterruptOutcome(interrupts=interrupts)
        self._put(ag.RunFinishedEvent(**self._ids, outcome=outcome))

    @override
    def fail(self, code: str, text: str, view: View | None, *, may_retry: bool = False) -> None:
        self._end()
        if view:
            messages, unsent = _messages(view), self._unsent
            if unsent and may_retry and all(x.id != unsent.id for x in messages):
                messages.append(unsent)
            self._put_blank()
            self._show(messages)
            self._put_state(view)
        self._put(ag.RunErrorEvent(message=text, code=code))

    def _put_blank(self) -> None:
        """When a run ends, assistant-ui writes back the last message that was streamed to it.

        That would undo the snapshot, unless it is an empty one.
        """
        self.start_message(os.urandom(8).hex())
        self._end()

    def _show(self, messages: list[Any]) -> None:
        """If a new message belongs before one that the client has, that one has to go first."""
        ids = [message.id for message in messages]
        wanted = set(ids)
        kept = [id for id in self._held if id in wanted]
        if kept != ids[: len(kept)]:
            same = next(n for n, (a, b) in enumerate(zip(kept, ids, strict=False)) if a != b)
            self._put(ag.MessagesSnapshotEvent(messages=messages[:same]))
        self._put(ag.MessagesSnapshotEvent(messages=messages))
        self._held = ids

    def _put_state(self, view: View) -> None:
        self._put(ag.StateSnapshotEvent(snapshot=_state(view)))

    @staticmethod
    @override
    def history(view: View) -> Json:
        return {"messages": list(map(_json, _messages(view))), "state": _state(view)}


# From the client.


def _text_of(message: ag.UserMessage | ag.AssistantMessage) -> str:
    if isinstance(content := message.content or "", str):
        return content
    return "\n\n".join(part.text for part in content if isinstance(part, ag.TextPart) and part.text)


def _files_of(message: ag.UserMessage) -> list[Upload]:
    files = []
    for part in [] if isinstance(message.content, str) else message.content:
        if not isinstance(part, ag.TextPart):
            source = part.source
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            # assistant-ui sends a relative URL back as if it were data. No base64 has a "?".
            if isinstance(source, ag.DataSource) and "?" not in source.value:
                files.append(Upload(source.mime_type, name, base64=source.value))
            else:
                files.append(Upload("", name, url=source.value))
    return files


def _choice_in(answers: list[ag.ResumeEntry]) -> Sent:
    if len(answers) > 1 or not isinstance(label := answers[0].payload, str):
        raise Refusal("bad_request", "The answer must be the label of one of the choices.")
    return Sent(_ANSWER + answers[0].interrupt_id, label, question=answers[0].interrupt_id)


# To the client.


def _state(view: View) -> Json:
    """Each run brings it back. `seen` is the last message that the client has been told of."""
    interrupts = list(map(_json, _interrupts(view)))
    return {"seen": view.last_id, "interrupts": interrupts, "app": view.state}


def _interrupts(view: View) -> list[ag.Interrupt]:
    if (question := view.question) is None:
        return []
    schema = {"type": "string", "enum": [choice.label for choice in question.choices]}
    id, text = question_id(question), question.text
    return [ag.Interrupt(id=id, reason="input_required", message=text, response_schema=schema)]


def _messages(view: View) -> list[Any]:
    messages: list[Any] = []
    for item in view.items:
        if isinstance(item, Call):
            messages += _call_messages(item)
        elif item.role == "user":
            messages.append(_user_message(view, item))
        else:
            messages.append(_bot_message(view, item))
    return messages


def _user_message(view: View, message: Message) -> ag.UserMessage:
    if not message.attachments:
        return ag.UserMessage(id=message.id, content=message.text)
    parts: list[Any] = [ag.TextPart(text=message.text)] if message.text else []
    parts += [_part(view, file) for file in message.attachments]
    return ag.UserMessage(id=message.id, content=parts)


def _part(view: View, file: Attachment) -> Any:
    cls = _PARTS.get(file.media_type.partition("/")[0], ag.DocumentPart)
    source = ag.UrlSource(value=view.url_of(file), mime_type=file.media_type)
    return cls(source=source, metadata={"filename": file.name} if file.name else None)


def _bot_message(view: View, message: Message) -> ag.AssistantMessage:
    """The protocol gives a bot only text, so the rest is metadata."""
    metadata: Json = {}
    if message.attachments:
        metadata["attachments"] = view.files_in(message)
    if message.choices:
        metadata["choices"] = choices_in(message)
    if view.question and view.question.id == message.id:  # assistant-ui restores them from here.
        metadata["custom"] = {"agui": {"interrupts": list(map(_json, _interrupts(view)))}}
    return ag.AssistantMessage(id=message.id, content=message.text, metadata=metadata)


def _call_messages(item: Call) -> Iterator[Any]:
    call, result, id = item.use.call, item.use.result, f"{item.id}.1"
    function = ag.FunctionCall(name=call.name, arguments=call.arguments)
    yield ag.AssistantMessage(id=item.id, tool_calls=[ag.ToolCall(id=id, function=function)])
    error = result.text if result.is_error else None
    yield ag.ToolMessage(id=f"{item.id}.2", tool_call_id=id, content=result.text, error=error)
