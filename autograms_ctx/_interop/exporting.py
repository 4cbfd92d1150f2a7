"""A history with its calls and attachments, as the messages of chat completions.

That form has no flag for a failed call, and no room for a file in a result. Both are said in
words, which `messages` reads back.
"""

import json
import re
from typing import Any

from .._history import Attachment, Log, ToolUse, UserMessage, is_said, note_for, url_of

FAILED = "Error: "
NO_OUTPUT = "(no output)"
ONLY_FILES = "(only attachments)"
FILES_OF_A_CALL = re.compile(r"\[Attachments from the call (\S+): (\d{1,6})\]")

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def write_full_messages(log: Log) -> list[dict[str, Any]]:
    """Every track, without thoughts. Providers want roles to alternate, so neighbours are one."""
    writer = _Writer()
    for entry in log.since(0):
        if isinstance(entry, ToolUse):
            writer.add_call(entry)
        elif is_said(entry):
            if isinstance(entry, UserMessage):
                writer.add_user(entry)
            elif entry.text.strip():
                writer.add_bot(entry.text)
    writer.end_user()
    return writer.messages


class _Writer:
    """The messages so far, and what the next one on the user's side will hold."""

    def __init__(self) -> None:
        self.messages: list[dict[str, Any]] = []
        self._ids: set[str] = set()
        self._calls: list[Any] = []  # Those of the newest assistant's message that has any.
        self._from_calls: list[dict[str, Any]] = []
        self._texts: list[str] = []
        self._files: list[dict[str, Any]] = []

    def add_user(self, message: UserMessage) -> None:
        text, files = _content(message.text, message.attachments)
        self._texts += [text] if text else []
        self._files += files

    def end_user(self) -> None:
        text = "\n\n".join(self._texts)
        if self._from_calls or self._files:
            parts = [*self._from_calls, *([_text(text)] if text else []), *self._files]
            self.messages.append({"role": "user", "content": parts})
        elif text:
            self.messages.append({"role": "user", "content": text})
        self._from_calls, self._texts, self._files = [], [], []

    def _ends_with(self, role: str) -> bool:
        return bool(self.messages) and self.messages[-1]["role"] == role

    def add_bot(self, text: str) -> None:
        self.end_user()
        if self._ends_with("assistant"):
            self.messages[-1]["content"] += f"\n\n{text}"
        else:
            self.messages.append({"role": "assistant", "content": text})

    def add_call(self, use: ToolUse) -> None:
        if not (use.call.follows and self._ends_with("tool")) or self._texts or self._files:
            self.end_user()
            if not self._ends_with("assistant"):
                self.messages.append({"role": "assistant", "content": None})
            self._calls = self.messages[-1]["tool_calls"] = []
        id, arguments = self._unique(use.call.id), use.call.public().arguments
        function = {
            "name": _valid_name(use.call.name),
            "arguments": json.dumps(arguments, ensure_ascii=False),
        }
        self._calls.append({"id": id, "type": "function", "function": function})
        text, files = _content(use.result.text, use.result.attachments)
        text = FAILED * use.result.is_error + (text or (ONLY_FILES if files else NO_OUTPUT))
        self.messages.append({"role": "tool", "tool_call_id": id, "content": text})
        if files:
            self._from_calls += [_text(f"[Attachments from the call {id}: {len(files)}]"), *files]

    def _unique(self, id: str) -> str:
        number = len(self._ids)
        while id in self._ids or not _CALL_ID.fullmatch(id):
            id, number = f"call_{number}", number + 1
        self._ids.add(id)
        return id


def _valid_name(name: str) -> str:
    """A model may have called a tool by a name that no tool can have."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if re.match("[A-Za-z_]", name) else f"_{name}")[:64]


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _content(text: str, attachments: tuple[Attachment, ...]) -> tuple[str, list[dict[str, Any]]]:
    """The text, with a note for each file that has no form here, and the parts of the others."""
    lines, parts = [text] if text.strip() else [], list[dict[str, Any]]()
    for file in attachments:
        if file.media_type in _IMAGES and (file.data or file.url):
            parts.append({"type": "image_url", "image_url": {"url": url_of(file)}})
        elif file.media_type == "application/pdf" and file.data:
            name = file.name or "document"
            name = name if name.lower().endswith(".pdf") else f"{name}.pdf"
            parts.append({"type": "file", "file": {"filename": name, "file_data": url_of(file)}})
        else:
            lines.append(f"{note_for(file)} {file.url or ''}".rstrip())
    return "\n".join(lines), parts
