"""`Attachment`: a file that comes with a user's message or a tool's result.

The helpers below the class are functions, as any method of `Attachment` would be public API.
"""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .._arguments import check_text, describe
from .._limits import Limits, exceeded

_MEDIA_TYPE = re.compile(r"[a-z0-9][\w!#$&^.+-]{0,126}/[a-z0-9][\w!#$&^.+-]{0,126}", re.ASCII)
_MAX_NAME_IN_LABEL = 200
_SIGNATURES = {  # The bytes that each kind of file starts with.
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}


@dataclass(frozen=True, repr=False)
class Attachment:
    """A photo, a document or any other file. Give either its `data` or an http(s) `url`.

    The library never fetches a URL. It passes the URL on to the model's provider.

    Attributes:
        media_type: The kind of file, such as "image/png". If you give an image type or
            "application/octet-stream", and `data` is really a PNG, JPEG, GIF, WebP or PDF, the
            type is corrected to match.
        data: The contents of the file.
        url: Where the provider can fetch the file.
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
        vars(self).update(  # The class is frozen, so plain assignment would raise.
            media_type="image/jpeg" if media_type == "image/jpg" else media_type,
            data=data,
            url=url,
            name=None if self.name is None else check_text(self.name, "name"),
        )

    def __repr__(self) -> str:
        content = f"url={self.url!r}" if self.data is None else f"data=<{len(self.data):,} bytes>"
        return f"Attachment({self.media_type!r}, {content}, name={self.name!r})"


def check_attachments(attachments: object, limits: Limits) -> tuple[Attachment, ...]:
    """Return `attachments` as a tuple, after checking their type, number and sizes."""
    if attachments in (None, ()):
        return ()
    if not isinstance(attachments, Iterable) or isinstance(attachments, str | bytes):
        raise TypeError(f"attachments must be a list of Attachment, not {describe(attachments)}.")
    files = tuple(attachments)
    for file in files:
        if not isinstance(file, Attachment):
            raise TypeError(f"Each attachment must be an Attachment, not {describe(file)}.")
    _check_limits(files, limits)
    return files


def _check_limits(files: Sequence[Attachment], limits: Limits) -> None:
    """Raise `LimitError` if there are too many `files`, or if one of them is too big."""
    if len(files) > limits.attachments:
        raise exceeded(limits, "attachments", f"There are {len(files):,} attachments")
    for file in files:
        size = len(file.data or b"") + len(file.url or "") + len(file.name or "")
        if size > limits.attachment_bytes:
            raise exceeded(limits, "attachment_bytes", f"An attachment has {size:,} bytes")


def base64_of(attachment: Attachment) -> str:
    """Return the attachment's data in base64, or "" if it has only a URL."""
    return base64.b64encode(attachment.data or b"").decode("ascii")


def url_of(attachment: Attachment) -> str:
    """Return the attachment's own URL, or else a `data:` URL with its contents."""
    return attachment.url or f"data:{attachment.media_type};base64,{base64_of(attachment)}"


def label_for(attachment: Attachment) -> str:
    """Return the type and any name on one short line, as in "image/png, cat.png"."""
    name = " ".join((attachment.name or "").split())[:_MAX_NAME_IN_LABEL]
    return f"{attachment.media_type}, {name}" if name else attachment.media_type


def note_for(attachment: Attachment) -> str:
    """Return the line of text that a model is sent in place of a file that it cannot be shown."""
    return f"[Attachment, not shown: {label_for(attachment)}]"


def with_notes(text: str, attachments: Sequence[Attachment]) -> str:
    """Return `text`, followed by a line from `note_for` for each attachment."""
    notes = [note_for(attachment) for attachment in attachments]
    return "\n".join([text, *notes] if text else notes)
