"""The AI SDK's UI message stream, as versions 6 and 7 of the package `ai` read it.

One response is one message to the client, so each of the bot's messages is a part of it. The part's
`providerMetadata` has the message's id, and the client sends that back.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from typing_extensions import override

from .._history import Message
from ._events import EventStream
from ._requests import Asked, Sent, Shown, Upload
from ._views import Call, Item, Json, Screen, View, choices_in

_OURS = "autograms"


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class _Part(_Model):
    type: str
    text: str = ""
    provider_metadata: dict[str, dict[str, Any]] | None = None
    media_type: str = ""
    url: str = ""
    filename: str | None = None


class _Message(_Model):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[_Part] = Field(fail_fast=True)
    metadata: Any = None


class _Request(_Model):
    id: str
    messages: list[_Message] = Field(fail_fast=True)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    choice: str | None = None


class AiSdk(Screen):
    headers: ClassVar[dict[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self) -> None:
        self._unsent: Json | None = None  # The user's message, as the client has it.
        self._streamed: list[str] = []
        self._open: str | None = None  # The message whose text is being streamed.

    @override
    def read(self, body: object) -> Asked:
        request, sent = _Request.model_validate(body), None
        messages = [x for x in request.messages if x.role != "system"]
        intent: Literal["send", "edit", "regenerate"] = "send"
        if request.trigger == "regenerate-message":
            intent = "regenerate"
            # A stored turn is several messages, and `regenerate()` drops only the last.
            while messages and messages[-1].role == "assistant":
                messages.pop()
        seen = None
        if messages and messages[-1].role == "user":
            last = messages.pop()
            files = [_upload(part) for part in last.parts if part.type == "file"]
            sent = Sent(last.id, _text_of(last), files, token=request.choice)
            self._unsent = last.model_dump(by_alias=True, exclude_unset=True)
            if intent == "send" and request.message_id == last.id:
                intent = "edit"
            elif intent == "regenerate" and request.message_id is None:
                seen = last.id  # It means the page's last answer.
        shown = [x for message in messages for x in _shown_in(message)]
        return Asked(thread=request.id, shown=shown, sent=sent, intent=intent, seen=seen)

    def _put(self, type: str, **fields: object) -> None:
        self._events.put({"type": type, **fields})

    @override
    def open(self, events: EventStream) -> None:
        self._events = events
        self._put("start")

    @override
    def begin(self, view: View, missed: list[Message], sent: Message | None) -> None:
        self._view = view
        self.add_whole(missed)

    @override
    def start_message(self, id: str) -> None:
        self._streamed.append(id)

    @override
    def add_text(self, id: str, text: str) -> None:
        if self._open is None:
            self._put("text-start", id=id, providerMetadata={_OURS: {"id": id}})
            self._open = id
        self._put("text-delta", id=id, delta=text)

    @override
    def end_message(self, message: Message) -> None:
        self._end_text()
        for file in message.attachments:
            self._put("file", url=self._view.url_of(file), mediaType=file.media_type)
        if message.choices:
            self._put("data-choices", data={"choices": choices_in(message)})

    def _end_text(self) -> None:
        if self._open:
            self._put("text-end", id=self._open)
        self._open = None

    @override
    def finish(self, view: View) -> None:
        known = {item.id for item in self._view.items}
        for item in view.items:
            if isinstance(item, Call) and item.id not in known:
                self._put_call(item)
        if view.state is not None:
            self._put("data-state", data=view.state, transient=True)
        self._put_history(view)
        self._put("finish")
        self._events.put_line("data: [DONE]")

    def _put_history(self, view: View, unsent: Json | None = None) -> None:
        """No later chunk may change the message, or the client would add that to the list again."""
        messages = self.history(view)["messages"] + ([unsent] if unsent else [])
        self._put("data-history", data={"messages": messages}, transient=True)

    def _put_call(self, item: Call) -> None:
        call, result = item.use.call.public(), item.use.result
        ours = {"toolCallId": item.id, "providerExecuted": True}
        self._put("tool-input-available", **ours, toolName=call.name, input=call.arguments)
        if result.is_error:
            self._put("tool-output-error", **ours, errorText=result.text)
        else:
            self._put("tool-output-available", **ours, output=result.text)

    @override
    def fail(self, code: str, text: str, view: View | None, *, may_retry: bool = False) -> None:
        """No chunk takes text back. So the page is told what to show in its place."""
        self._end_text()
        stored = {item.id for item in view.items} if view else set()
        if withdrawn := [id for id in self._streamed if id not in stored]:
            self._put("message-metadata", messageMetadata={"withdrawn": withdrawn})
        if view:
            is_kept = may_retry and self._unsent and self._unsent["id"] not in stored
            self._put_history(view, self._unsent if is_kept else None)
        self._put("data-error", data={"code": code}, transient=True)
        self._put("error", errorText=text)
        self._events.put_line("data: [DONE]")

    @staticmethod
    @override
    def history(view: View) -> Json:
        return {"messages": [_message(view, item) for item in view.items], "state": view.state}


# From the client.


def _text_of(message: _Message) -> str:
    return "\n\n".join(part.text for part in message.parts if part.type == "text" and part.text)


def _upload(part: _Part) -> Upload:
    head, _, data = part.url.partition(",")
    if head.startswith("data:") and head.endswith(";base64"):
        return Upload(part.media_type, part.filename, base64=data)
    return Upload(part.media_type, part.filename, url=part.url)


def _shown_in(message: _Message) -> Iterator[Shown]:
    if message.role == "user":
        yield Shown(message.id, "user", _text_of(message))
        return
    yield Shown(message.id, "bot", "")  # One from the history may have only a file.
    withdrawn = message.metadata.get("withdrawn") if isinstance(message.metadata, dict) else None
    for part in message.parts:
        id = str((part.provider_metadata or {}).get(_OURS, {}).get("id", message.id))
        if (
            part.type == "text"
            and part.text
            and not (isinstance(withdrawn, list) and id in withdrawn)
        ):
            yield Shown(id, "bot", part.text)


# To the client.


def _message(view: View, item: Item) -> Json:
    if isinstance(item, Call):
        call, result = item.use.call.public(), item.use.result
        part = {"type": f"tool-{call.name}", "toolCallId": item.id, "input": call.arguments}
        if result.is_error:
            part |= {"state": "output-error", "errorText": result.text}
        else:
            part |= {"state": "output-available", "output": result.text}
        return {"id": item.id, "role": "assistant", "parts": [part | {"providerExecuted": True}]}
    parts: list[Json] = [{"type": "text", "text": item.text}] if item.text else []
    for file in item.attachments:
        name = {"filename": file.name} if file.name else {}
        parts.append(
            {"type": "file", "mediaType": file.media_type, "url": view.url_of(file)} | name
        )
    if item.choices:
        parts.append({"type": "data-choices", "data": {"choices": choices_in(item)}})
    return {"id": item.id, "role": "user" if item.role == "user" else "assistant", "parts": parts}
