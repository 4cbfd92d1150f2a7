"""Makes a request's tools, ids, text and files fit for a provider, before an adapter spells it out.

Every change depends only on the thing that is changed. So a history is sent alike each time, which
caches and signatures rely on. The exception is a request with no space for all its attachments.
"""

import functools
import hashlib
import json
import math
import re
import struct
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from .._errors import ModelError
from .._history import SAFE_NAME, Attachment, ToolCall, ToolResult, note_for
from .._interop import FAILED, NO_OUTPUT
from .._llm import AssistantItem, Item, ModelRequest, ToolSpec, UserItem, sendable
from ._schemas import portable_parameters

TOOLS = "tools"
PDF = "application/pdf"

_MB = 1_000_000
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MOST_SEGMENTS = 1000  # Of a JPEG, that are read to find its size.
_PHOTOS = frozenset({"image/png", "image/jpeg", "image/webp"})


@dataclass(frozen=True, kw_only=True)
class ApiLimits:
    """What one provider documents that a request may hold.

    A size is in bytes as they are sent, which for a file is base64.
    """

    supports: frozenset[str] = _PHOTOS | {"image/gif", PDF, TOOLS}
    call_id: re.Pattern[str] = re.compile(r"[!-~]{1,64}")
    pdf_urls: bool = True  # Whether a PDF may be given by its URL.
    images: int = 1500
    image_side: float = math.inf  # In pixels.
    image_size: float = math.inf
    pdfs_size: float = 50 * _MB  # Of all PDFs together.
    request_size: int = 512 * _MB


RESPONSES = ApiLimits()
CHAT = ApiLimits(call_id=re.compile(r"[!-~]{1,40}"), pdf_urls=False)
GEMINI = ApiLimits(
    supports=_PHOTOS | {"image/heic", "image/heif", TOOLS}, pdf_urls=False, image_size=7 * _MB
)
# Anthropic takes 100 images, but past 20 none may be over 2,000 pixels, and a phone's photos are.
ANTHROPIC = ApiLimits(
    call_id=re.compile(r"[A-Za-z0-9_-]{1,64}"),
    images=20,
    image_side=8000,
    image_size=10 * _MB,
    request_size=32 * _MB,
)
LOCAL = ApiLimits(supports=frozenset({TOOLS}))


class _AttachmentSpace:
    """The space that is left for attachments in one request."""

    def __init__(self, limits: ApiLimits, supports: Collection[str], request: ModelRequest) -> None:
        self._api_limits, self._supports = limits, supports
        self._images, self._pdfs_size = limits.images, limits.pdfs_size
        self._request = request

    @functools.cached_property
    def _size(self) -> int:
        """The bytes that are free. The text is measured only if there is a file to admit."""
        texts = [self._request.system_prompt, *(item.text for item in self._request.items)]
        for item in assistant_items(self._request):
            texts += [*map(arguments_text, item.calls), *(result.text for result in item.results)]
        text_size = sum(len(json.dumps(text)) for text in texts)
        return self._api_limits.request_size - text_size - _MB  # The rest is for tools and markup.

    def admit(self, file: Attachment) -> Attachment | None:
        """Take the space for `file`, and return it as it is to be sent; or None if it cannot be."""
        limits, data = self._api_limits, file.data or b""
        file = replace(file, name=sendable(file.name), url=sendable(file.url))
        if file.media_type not in self._supports or file.data == b"":
            return None
        if (size := math.ceil(len(data) / 3) * 4) > self._size:
            return None
        if is_image(file):
            too_big = size > limits.image_size or _longest_side(file) > limits.image_side
            if too_big or not self._images:
                return None
            self._images -= 1
        elif file.media_type == PDF and size <= self._pdfs_size and (data or limits.pdf_urls):
            self._pdfs_size -= size
        else:
            return None
        self._size -= size
        return file


def _longest_side(file: Attachment) -> int:
    """Return the longest side in pixels of a PNG or a JPEG, the usual photos. For others, 0."""
    kind, data, at = file.media_type, file.data or b"", 2
    if kind == "image/png" and data[12:16] == b"IHDR" and len(data) >= 24:
        return int(max(struct.unpack_from(">II", data, 16)))
    for _ in range(_MOST_SEGMENTS):
        if kind != "image/jpeg" or at + 9 > len(data) or data[at] != 0xFF:
            break
        marker, length, height, width = struct.unpack_from(">xBHxHH", data, at)
        if marker in _JPEG_FRAMES:
            return int(max(height, width))
        at += 2 + length
    return 0


def prepare(request: ModelRequest, limits: ApiLimits, supports: Collection[str]) -> ModelRequest:
    """Return a copy with names, ids, schemas, text and attachments that the provider takes.

    `request` has been through `with_own_opaque`. So the call ids that its opaque data lists are
    those that this very model has made, and they go back as they are.
    """
    own_ids = {id for one in assistant_items(request) for id in (one.opaque or {}).get("ids", ())}
    tools = [
        ToolSpec(
            name=_safe_name(tool.name),
            description=sendable(tool.description),
            parameters=portable_parameters(_as_json(tool.parameters)),
        )
        for tool in request.tools
    ]
    space = _AttachmentSpace(limits, supports, request)
    # Backwards, since the newest attachments have the first claim on the space.
    items = [_item(item, limits, space, own_ids) for item in reversed(request.items)]
    if items and isinstance(given := request.items[-1], UserItem) and type(items[0]) is UserItem:
        fitting, files = len(items[0].attachments), given.attachments
        # A file that could not be sent even by itself becomes a note. One that is only crowded out
        # is an error, or the model would take some of the user's files for all of them.
        alone = (_AttachmentSpace(limits, supports, request).admit(file) for file in files)
        if fitting < len(files) and fitting < len([*filter(None, alone)]):
            raise ModelError(
                f"The provider has room for only {fitting} of the newest message's {len(files)} "
                "attachments. Send fewer or smaller files in one message.",
                "unsupported",
            )
    prompt = sendable(request.system_prompt)
    return replace(request, system_prompt=prompt, items=items[::-1], tools=tools)


def _item(item: Item, limits: ApiLimits, space: _AttachmentSpace, own_ids: Collection[str]) -> Item:
    if not (item.attachments if isinstance(item, UserItem) else item.calls):
        text = _sendable_text(item.text)  # Most of a long history is such text, and needs no copy.
        return item if text == item.text else replace(item, text=text)
    if isinstance(item, UserItem):
        text, files = _content(item.text, item.attachments, space)
        return UserItem(text=text, attachments=files)
    calls, results = list[ToolCall](), list[ToolResult]()
    for call, result in reversed(list(zip(item.calls, item.results, strict=True))):
        name, given = _safe_name(call.name), call.id or ""
        fits = given in own_ids or limits.call_id.fullmatch(given)
        call_id = given if fits else f"call_{digest(given)[:24]}"
        text, files = _content(result.text, result.attachments, space)
        calls.insert(0, ToolCall(name, _as_json(call.arguments), call_id))
        text = text or ("" if files else NO_OUTPUT)
        results.insert(0, ToolResult(name, text, result.is_error, files, call_id))
    text = _sendable_text(item.text)
    return AssistantItem(text=text, calls=tuple(calls), results=tuple(results), opaque=item.opaque)


def _sendable_text(text: str) -> str:
    """Return `text` as it is to be sent. Providers refuse a text that is only white space."""
    return str(sendable(text)) if text.strip() else ""


def _content(
    text: str, files: tuple[Attachment, ...], space: _AttachmentSpace
) -> tuple[str, tuple[Attachment, ...]]:
    """Return the text, with a note for each file that cannot be sent, and the other files."""
    admitted = [space.admit(file) for file in reversed(files)][::-1]
    notes = [note_for(file) for file, sent in zip(files, admitted, strict=True) if sent is None]
    lines = [text, *notes] if text.strip() else notes
    return sendable("\n".join(lines)), tuple(filter(None, admitted))


def _as_json(value: Any) -> Any:
    """Copy `value` with NaN and infinity as strings. A default, or a model's 1e999, may be one."""
    return sendable(json.loads(json.dumps(value), parse_constant=str))


def _safe_name(name: str) -> str:
    """Return `name` if every provider accepts it for a tool, or else a stable substitute."""
    if SAFE_NAME.fullmatch(name):
        return name
    return f"_{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:54]}_{digest(name)[:8]}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def check_not_edited(request: ModelRequest) -> None:
    """Refuse a request whose `messages` someone has changed in place. The change would be lost."""
    if "messages" in vars(request) and request.messages != replace(request).messages:
        raise ValueError(
            "This request's messages no longer match its items, which are what is sent. To change "
            "a request, pass on dataclasses.replace(request, messages=...), or with items=..."
        )


def with_own_opaque(request: ModelRequest, tag: dict[str, str] | None) -> ModelRequest:
    """Return a copy with only the opaque data that is marked with `tag`. None keeps no data."""

    def is_foreign(opaque: object) -> bool:
        return not (tag and isinstance(opaque, dict) and tag.items() <= opaque.items())

    items = [
        replace(item, opaque=None)
        if isinstance(item, AssistantItem) and item.opaque is not None and is_foreign(item.opaque)
        else item
        for item in request.items
    ]
    return replace(request, items=items)


def calls_in_words(request: ModelRequest) -> ModelRequest:
    """Return a copy with no calls, for a server that takes none unless it is given their tools."""
    items = list[Item]()
    for item in request.items:
        if isinstance(item, UserItem) or not item.calls:
            items.append(item)
            continue
        told = [
            f"{call.name}({arguments_text(call)}) returned:\n{result_text(result)}"
            for call, result in zip(item.calls, item.results, strict=True)
        ]
        files = tuple(file for result in item.results for file in result.attachments)
        items.append(AssistantItem(text="\n\n".join([item.text, *told]).lstrip()))
        items.append(UserItem(text="[Go on from these results.]", attachments=files))
    return replace(request, items=items)


def with_given_names(calls: Iterable[ToolCall], request: ModelRequest) -> list[ToolCall]:
    """Give the model's calls their tools' real names. `request` is the one before `prepare`."""
    names = {_safe_name(tool.name): tool.name for tool in request.tools}
    return [replace(call, name=names.get(call.name, call.name)) for call in calls]


# Parts of a prepared request that several adapters spell alike.


def system_messages(request: ModelRequest) -> list[Any]:
    return [{"role": "system", "content": request.system_prompt}] if request.system_prompt else []


def arguments_text(call: ToolCall) -> str:
    return json.dumps(call.arguments, ensure_ascii=False)


def result_text(result: ToolResult) -> str:
    """Return the text of `result`, marked if it is a failure, for an API with no flag for that."""
    return FAILED + result.text if result.is_error else result.text


def function_definition(tool: ToolSpec) -> dict[str, Any]:
    about = {"description": tool.description} if tool.description.strip() else {}
    return {"name": tool.name, **about, "parameters": tool.parameters}


def assistant_items(request: ModelRequest) -> list[AssistantItem]:
    return [item for item in request.items if isinstance(item, AssistantItem)]


def has_calls(request: ModelRequest) -> bool:
    return any(item.calls for item in assistant_items(request))


def is_image(file: Attachment) -> bool:
    return file.media_type.startswith("image/")


def pdf_name(file: Attachment) -> str:
    """Return a name that ends in ".pdf". OpenAI demands one, and tells the type of file by it."""
    stem = " ".join((file.name or "").split())[:200] or "document"
    return stem if stem.lower().endswith(".pdf") else f"{stem}.pdf"
