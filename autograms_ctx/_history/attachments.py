"""`Attachment`: a file that comes with a user's message or a tool's result.

The helpers below the class are functions, as any method of `Attachment` would be public API.
"""

import base64
import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .._arguments import check_text, describe
from .._errors import StoreError
from .._limits import Limits, exceeded

FILE_CHARS = 100_000  # The most that a model is shown of the text files of one message or result.

# Browsers on Windows call a CSV file vnd.ms-excel, and some platforms call every file octet-stream.
_TEXT_TYPE = re.compile(
    r"text/.*|application/(.*\+|x-)?"
    r"(csv|json|jsonl|ndjson|xml|yaml|toml|sql|javascript|sh|vnd\.ms-excel|octet-stream)"
)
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


@dataclass(frozen=True, repr=False, kw_only=True)
class UnreadAttachment(Attachment):
    """An attachment whose bytes are in the store, and have not been read. Its `data` is None.

    Attributes:
        key: What the store keeps it under.
        size: Its length in bytes.
    """

    key: str
    size: int

    def __post_init__(self) -> None:
        """It was checked when it had its bytes."""

    def __repr__(self) -> str:
        return f"UnreadAttachment({self.media_type!r}, size={self.size:,}, name={self.name!r})"


def digest_of(file: Attachment) -> str:
    """The SHA-256 of the file's bytes, in hex. The key of an unread file begins with it."""
    if isinstance(file, UnreadAttachment):
        return file.key.partition("-")[0]
    return hashlib.sha256(file.data or b"").hexdigest()


def as_unread(file: Attachment, key: str) -> UnreadAttachment:
    return UnreadAttachment(file.media_type, name=file.name, key=key, size=size_of_file(file))


def check_read(file: Attachment) -> Attachment:
    if isinstance(file, UnreadAttachment):
        raise StoreError(
            f"The bytes of an attachment ({label_for(file)}) have not been read from the store. "
            "A turn reads only the newest files, and `await bot.load(id)` reads them all. If this "
            "comes from that call, the store has lost the file: drop it with redact's attachments=."
        )
    return file


def is_false_image(file: Attachment) -> bool:
    """Whether it is labelled as a PNG, JPEG, GIF or WebP, and does not begin like one."""
    signature = _SIGNATURES.get(file.media_type) if file.media_type.startswith("image/") else None
    return signature is not None and not signature.match(file.data or b"")


def size_of_file(file: Attachment) -> int:
    return file.size if isinstance(file, UnreadAttachment) else len(file.data or b"")


def has_text_type(file: Attachment) -> bool:
    """Whether its label says that it is a text file, which models are given as quoted lines."""
    return not file.url and _TEXT_TYPE.fullmatch(file.media_type) is not None


def start_of_text(file: Attachment, chars: int) -> str | None:
    """Return the file's first characters, or None if it is not UTF-8 text."""
    if file.data is None:
        return None
    try:
        return io.TextIOWrapper(io.BytesIO(file.data), "utf-8-sig").read(chars)
    except UnicodeError:
        return None


def belongs_apart(file: Attachment) -> bool:
    """Whether its bytes are kept out of the log. A text file stays, as any request quotes it."""
    if not file.data:
        return isinstance(file, UnreadAttachment)
    return not has_text_type(file) or start_of_text(file, FILE_CHARS + 1) is None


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
        check_read(file)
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
