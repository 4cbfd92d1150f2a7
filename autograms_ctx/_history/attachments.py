"""A file that comes with a user's message or a tool's result."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .._arguments import check_text, describe
from .._limits import Limits, exceeded

_MEDIA_TYPE = re.compile(r"[a-z0-9][\w!#$&^.+-]{0,126}/[a-z0-9][\w!#$&^.+-]{0,126}", re.ASCII)
_NOTE_CHARS = 200
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}


@dataclass(frozen=True, repr=False)
class Attachment:
    """A photo, a document or any other file: either its `data`, or an http(s) `url`.

    The library never fetches a URL. It passes it on to the model's provider.

    Attributes:
        media_type: The kind of file, such as "image/png". For an image or
            "application/octet-stream", it is corrected if `data` is a PNG, JPEG, GIF, WebP or PDF.
        data: Its bytes.
        url: Where the provider can fetch it.
        name: The name of the file, if it has one.
    """

    media_type: str
    data: bytes | None = None
    url: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        media_type = check_text(self.media_type, "media_type").partition(";")[0].strip().lower()
        if not _MEDIA_TYPE.fullmatch(media_type):
            raise ValueError(f'media_type must be like "image/png", not {self.media_type!r:.80}.')
        if (self.data is None) == (self.url is None):
            raise TypeError("An Attachment takes either data= or url=.")
        if not isinstance(self.data, bytes | bytearray | memoryview | None):
            raise TypeError(
                f"data must be the file's bytes, not {describe(self.data)}. "
                "Read the file, or decode its base64, first."
            )
        url = None if self.url is None else check_text(self.url, "url")
        if url is not None and not url.lower().startswith(("http://", "https://")):
            raise ValueError(f"url must be http(s), not {url!r:.40}. Pass a file's bytes as data=.")
        data = None if self.data is None else bytes(self.data)
        if data and media_type.startswith(("image/", "application/octet-stream")):
            # Uploads are labelled by their extension or not at all. Providers refuse a wrong label.
            found = (kind for kind, signature in _SIGNATURES.items() if signature.match(data))
            media_type = next(found, media_type)
        vars(self).update(
            media_type="image/jpeg" if media_type == "image/jpg" else media_type,
            data=data,
            url=url,
            name=None if self.name is None else check_text(self.name, "name"),
        )

    def __repr__(self) -> str:
        content = f"url={self.url!r}" if self.data is None else f"data=<{len(self.data):,} bytes>"
        return f"Attachment({self.media_type!r}, {content}, name={self.name!r})"


def check_attachments(attachments: object) -> tuple[Attachment, ...]:
    if attachments in (None, ()):
        return ()
    if not isinstance(attachments, Iterable) or isinstance(attachments, str | bytes):
        raise TypeError(f"attachments must be a list of Attachment, not {describe(attachments)}.")
    found = tuple(attachments)
    for one in found:
        if not isinstance(one, Attachment):
            raise TypeError(f"Each attachment must be an Attachment, not {describe(one)}.")
    return found


def base64_of(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data or b"").decode("ascii")


def url_of(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{base64_of(attachment)}"


def note_for(attachment: Attachment) -> str:
    """One line that stands for it, where it cannot be shown."""
    name = " ".join((attachment.name or "").split())[:_NOTE_CHARS]
    return f"[Attachment, not shown: {attachment.media_type}{f', {name}' if name else ''}]"


def with_notes(text: str, attachments: Sequence[Attachment]) -> str:
    if not attachments:
        return text
    return "\n".join(filter(None, [text, *map(note_for, attachments)]))


def check_within(attachments: Sequence[Attachment], limits: Limits) -> None:
    if len(attachments) > limits.attachments:
        raise exceeded(limits, "attachments", f"There are {len(attachments):,} attachments")
    for one in attachments:
        size = len(one.data or b"") + len(one.url or "") + len(one.name or "")
        if size > limits.attachment_bytes:
            raise exceeded(limits, "attachment_bytes", f"An attachment has {size:,} bytes")
