"""Writes a log as a list of messages: text alone, or the full form of OpenAI's Chat Completions.

The full form has no flag for a failed tool call, and a tool's result cannot hold a file. So both
are said in words, with the markers below, which `from_messages` recognizes. The files of a result
go at the start of the next user message.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from .._history import (
    Attachment,
    Entry,
    Log,
    ToolUse,
    UserMessage,
    is_said,
    note_for,
    url_of,
    with_notes,
)

FAILED = "Error: "  # Goes before the result of a call that failed.
NO_OUTPUT = "(no output)"  # Stands for an empty result.
ONLY_FILES = "(only attachments)"  # Stands for a result that has files and no text.
# Goes before the files of a result, with the id of the call and the number of files.
FILES_OF_A_CALL = re.compile(r"\[Attachments from the call (\S+): (\d{1,6})\]")

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def write_messages(log: Log) -> list[dict[str, str]]:
    """Return the text of what the user and the bot said, on every track."""
    return [
        {"role": "user" if isinstance(entry, UserMessage) else "assistant", "content": entry.text}
        for entry in log.since(0)
        if is_said(entry)
    ]


def write_full_messages(entries: Iterable[Entry]) -> list[dict[str, Any]]:
    """Return the messages, tool calls and attachments on every track. Thoughts are left out.

    Providers want roles to alternate, so consecutive messages of one role are merged.
    """
    writer = _Writer()
    for entry in entries:
        if isinstance(entry, ToolUse):
            writer.add_call(entry)
        elif is_said(entry):
            if isinstance(entry, UserMessage):
                writer.add_user(entry)
            elif (text := with_notes(entry.text, entry.attachments)).strip():
                writer.add_bot(text)
    writer.flush_user()
    return writer.messages


class _Writer:
    """Builds `messages`. What belongs in a user message is collected until another role follows."""

    def __init__(self) -> None:
        self.messages: list[dict[str, Any]] = []
        self._used_ids: set[str] = set()
        self._calls: list[Any] = []  # The newest "tool_calls" list in `messages`.
        # The next user message: the files of tool results, then the user's own texts and files.
        self._result_files: list[dict[str, Any]] = []
        self._texts: list[str] = []
        self._files: list[dict[str, Any]] = []

    def add_user(self, message: UserMessage) -> None:
        text, files = _content(message.text, message.attachments)
        self._texts += [text] if text else []
        self._files += files

    def flush_user(self) -> None:
        """Write the user message that has been collected, if there is one."""
        text = "\n\n".join(self._texts)
        if self._result_files or self._files:
            parts = [*self._result_files, *([_text_part(text)] if text else []), *self._files]
            self.messages.append({"role": "user", "content": parts})
        elif text:
            self.messages.append({"role": "user", "content": text})
        self._result_files, self._texts, self._files = [], [], []

    def _ends_with(self, role: str) -> bool:
        return bool(self.messages) and self.messages[-1]["role"] == role

    def add_bot(self, text: str) -> None:
        self.flush_user()
        if self._ends_with("assistant"):
            self.messages[-1]["content"] += f"\n\n{text}"
        else:
            self.messages.append({"role": "assistant", "content": text})

    def add_call(self, use: ToolUse) -> None:
        """Add the call to an assistant message, and its result in a "tool" message after that."""
        is_same_response = use.call.follows and self._ends_with("tool")
        if not is_same_response or self._texts or self._files:
            self.flush_user()
            if not self._ends_with("assistant"):
                self.messages.append({"role": "assistant", "content": None})
            self._calls = self.messages[-1]["tool_calls"] = []
        id, arguments = self._unique_id(use.call.id), use.call.public().arguments
        function = {
            "name": _valid_name(use.call.name),
            "arguments": json.dumps(arguments, ensure_ascii=False),
        }
        self._calls.append({"id": id, "type": "function", "function": function})
        text, files = _content(use.result.text, use.result.attachments)
        text = FAILED * use.result.is_error + (text or (ONLY_FILES if files else NO_OUTPUT))
        self.messages.append({"role": "tool", "tool_call_id": id, "content": text})
        if files:
            label = _text_part(f"[Attachments from the call {id}: {len(files)}]")
            self._result_files += [label, *files]

    def _unique_id(self, id: str) -> str:
        """Return `id`, or a new id if it has been used or a provider would refuse it."""
        number = len(self._used_ids)
        while id in self._used_ids or not _CALL_ID.fullmatch(id):
            id, number = f"call_{number}", number + 1
        self._used_ids.add(id)
        return id


def _valid_name(name: str) -> str:
    """Make `name` acceptable to providers. A model may have called a tool by any name at all."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if re.match("[A-Za-z_]", name) else f"_{name}")[:64]


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _content(text: str, attachments: tuple[Attachment, ...]) -> tuple[str, list[dict[str, Any]]]:
    """Return the text, and a part for each image or PDF. Other files become notes in the text."""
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
