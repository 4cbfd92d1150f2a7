"""Reads the file that `/attach` names."""

import mimetypes
import os
import shlex
from contextlib import suppress
from pathlib import Path

from .._history import Attachment
from .._limits import Limits, exceeded
from .terminal import Problem


def read_attachment(typed: str, limits: Limits) -> Attachment:
    path = _path(typed)
    if not os.path.isfile(path):
        raise Problem(f"There is no file {typed}.")
    try:
        if (size := path.stat().st_size) > limits.attachment_bytes:
            raise exceeded(limits, "attachment_bytes", f"{path.name} has {size:,} bytes")
        data = path.read_bytes()
    except OSError as error:
        raise Problem(f"Could not read {typed}: {error.strerror}.") from None
    media_type, compression = mimetypes.guess_type(f"file{path.suffix}")
    if compression or not media_type:
        media_type = "application/octet-stream"
    return Attachment(media_type, data, name=path.name)


def _path(typed: str) -> Path:
    """A terminal quotes or escapes the name of a file that is dropped on it."""
    if not os.path.exists(os.path.expanduser(typed)):
        with suppress(ValueError):
            [typed] = shlex.split(typed)
    return Path(os.path.expanduser(typed))
