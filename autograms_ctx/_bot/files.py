"""Keeps the bytes of attachments out of a stored log, as files of a `MessageStore`.

A file is written before the record that refers to it, and is removed only after that record has
gone. So a crash can leave a file too many, but never one too few. `redact` and `save` remove those.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial

from .._history import (
    Attachment,
    Entry,
    Log,
    UnreadAttachment,
    UserMessage,
    as_unread,
    belongs_apart,
    check_read,
    digest_of,
    with_files,
)
from .._state import Conversation
from ..stores import MessageStore


@dataclass(frozen=True, slots=True)
class Files:
    """The files of one stored conversation."""

    store: MessageStore
    id: str

    async def read(self, key: str) -> bytes | None:
        return await self.store.read_file(self.id, key)

    def set_apart(
        self, file: Attachment, found: dict[str, Attachment], end: str = ""
    ) -> Attachment:
        """Return `file` as a record is to have it. If it needs writing, add it to `found`."""
        if isinstance(file, UnreadAttachment) or not belongs_apart(file):
            return file
        found[key := digest_of(file) + end] = file
        return as_unread(file, key)

    def for_inbox(self, message: UserMessage, key: str) -> tuple[UserMessage, dict[str, bytes]]:
        """Return the message without its files' bytes, and the files to post with it.

        Their keys end in the letter's own. So they are never those that a `redact` under way has
        chosen to remove, even if they have the same bytes.
        """
        found: dict[str, Attachment] = {}
        message = with_files(message, lambda file: self.set_apart(file, found, f"-{key}"))
        return message, {key: file.data or b"" for key, file in found.items()}

    def for_records(
        self, conversation: Conversation, stored: Log
    ) -> tuple[Conversation, dict[str, Attachment]]:
        """Return a copy that has no file's bytes in its log, and the files to write before it.

        `stored` is the start of its log, as the store has it already.
        """
        found: dict[str, Attachment] = {}
        log, set_apart = conversation.log, partial(self.set_apart, found=found)
        entries = (with_files(entry, set_apart) for entry in log.since(len(stored)))
        new = conversation.with_entries(entries, stored)
        new.log.files, new.log.read_bytes = log.files | found, self.read
        return new, found

    async def write(self, holder: str, files: dict[str, Attachment], log: Log) -> None:
        """One at a time, as a server takes only so much at once. Any unread ones are `log`'s."""
        for key, file in files.items():
            data = check_read(await log.read(file)).data
            await self.store.write_files(self.id, holder, {key: data})

    async def remove(self, holder: str, keys: Collection[str]) -> None:
        if keys:
            await self.store.write_files(self.id, holder, dict.fromkeys(keys))


def has_files_inside(entries: Iterable[Entry]) -> bool:
    """Whether stored entries have bytes that belong apart, as earlier releases stored them."""
    return any(file.data and belongs_apart(file) for x in entries for file in x.attachments)
