"""Makes a request's tools and items fit for a provider, before an adapter spells them its way.

Every change depends on the thing changed alone, so a history is sent alike each time, which
caches and signatures rely on. The exception is a request with no room for all its attachments.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from .._errors import ModelError
from .._history import SAFE_NAME, Attachment, ToolCall, ToolResult, note_for
from .._interop import FAILED, NO_OUTPUT
from .._llm import AssistantItem, Item, ModelRequest, ToolSpec, UserItem, sendable
from ._routes import Room, Route
from ._tool_schemas import parameters_for


def prepare(
    request: ModelRequest, route: Route, supports: Collection[str], own_ids: Collection[str] = ()
) -> ModelRequest:
    """A copy with names, ids, schemas, text and attachments that the provider takes.

    `own_ids` are call ids that this very model made. They go back as they are.
    """
    if request.items is None and not request.tools:
        return request
    tools = [
        ToolSpec(
            name=safe_name(tool.name),
            description=sendable(tool.description),
            parameters=parameters_for(_as_json(tool.parameters)),
        )
        for tool in request.tools
    ]
    if request.items is None:
        return replace(request, tools=tools)
    text_size = sum(len(json.dumps(message["content"])) for message in request.messages)
    room = Room(route, supports, text_size)
    # Backwards, since the newest attachments have the first claim on the room.
    items = [_item(item, route, room, own_ids) for item in reversed(request.items)]
    if items and isinstance(given := request.items[-1], UserItem) and type(items[0]) is UserItem:
        alone = [Room(route, supports, text_size).admit(file) for file in given.attachments]
        if (fitting := len(items[0].attachments)) < len([*filter(None, alone)]):
            raise ModelError(
                f"The provider has room for only {fitting} of the newest message's {len(alone)} "
                "attachments. Send fewer or smaller files in one message.",
                "unsupported",
            )
    return replace(request, tools=tools, items=items[::-1])


def _item(item: Item, route: Route, room: Room, own_ids: Collection[str]) -> Item:
    if isinstance(item, UserItem):
        text, files = _content(item.text, item.attachments, room)
        return UserItem(text=text, attachments=files)
    calls, results = list[ToolCall](), list[ToolResult]()
    for call, result in reversed(list(zip(item.calls, item.results, strict=True))):
        name, given = safe_name(call.name), call.id or ""
        fits = given in own_ids or route.call_id.fullmatch(given)
        call_id = given if fits else f"call_{digest(given)[:24]}"
        text, files = _content(result.text, result.attachments, room)
        calls.insert(0, ToolCall(name, _as_json(call.arguments), call_id))
        text = text or ("" if files else NO_OUTPUT)
        results.insert(0, ToolResult(name, text, result.is_error, files, call_id))
    text = sendable(item.text) if item.text.strip() else ""
    return AssistantItem(text=text, calls=tuple(calls), results=tuple(results), opaque=item.opaque)


def _content(
    text: str, files: tuple[Attachment, ...], room: Room
) -> tuple[str, tuple[Attachment, ...]]:
    """The text, with a note for each file that cannot be sent, and the other files."""
    admitted = [room.admit(file) for file in reversed(files)][::-1]
    notes = [note_for(file) for file, sent in zip(files, admitted, strict=True) if sent is None]
    lines = [text, *notes] if text.strip() else notes
    return sendable("\n".join(lines)), tuple(filter(None, admitted))


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity, which a default or a model's 1e999 may have become."""
    return sendable(json.loads(json.dumps(value), parse_constant=str))


def safe_name(name: str) -> str:
    if SAFE_NAME.fullmatch(name):
        return name
    return f"_{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:54]}_{digest(name)[:8]}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def received_call(name: object, arguments: object, call_id: object) -> ToolCall:
    """A call from whatever a server put in those fields."""
    if arguments is None or (isinstance(arguments, str) and arguments.strip() in ("", "null")):
        arguments = {}
    elif not isinstance(arguments, str | dict):
        arguments = json.dumps(arguments)
    return ToolCall(str(name or ""), arguments, str(call_id) if call_id else None)


def plain(value: Any) -> Any:
    """An SDK's object as JSON data."""
    if not hasattr(value, "to_dict"):
        return value
    return value.to_dict(mode="json", exclude_none=True, warnings=False)


def without_repeats(calls: Iterable[ToolCall]) -> list[ToolCall]:
    """A call that comes again with the same id, name and arguments is the same call."""
    unique = {(c.id or n, c.name, str(c.arguments)): c for n, c in enumerate(calls)}
    return list(unique.values())


def with_given_names(calls: Iterable[ToolCall], request: ModelRequest) -> list[ToolCall]:
    """Undoes `safe_name`. `request` is the one that `prepare` was given."""
    names = {safe_name(tool.name): tool.name for tool in request.tools}
    return [replace(call, name=names.get(call.name, call.name)) for call in calls]


def system_messages(request: ModelRequest) -> list[Any]:
    first = request.messages[:1]
    return list(sendable(first)) if first and first[0]["role"] == "system" else []


def arguments_text(call: ToolCall) -> str:
    return json.dumps(call.arguments, ensure_ascii=False)


def result_text(result: ToolResult) -> str:
    """For an API that has no flag for a failure."""
    return FAILED + result.text if result.is_error else result.text


def function_of(tool: ToolSpec) -> dict[str, Any]:
    described = {"description": tool.description} if tool.description.strip() else {}
    return {"name": tool.name, **described, "parameters": tool.parameters}


def assistant_items(request: ModelRequest) -> list[AssistantItem]:
    return [item for item in request.items or () if isinstance(item, AssistantItem)]


def has_calls(request: ModelRequest) -> bool:
    return any(item.calls for item in assistant_items(request))


def calls_in_words(request: ModelRequest) -> ModelRequest:
    """A copy with no calls, for a server that takes none unless it is also given their tools."""
    items = list[Item]()
    for item in request.items or ():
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


def keep_opaque(request: ModelRequest, tag: dict[str, str] | None) -> ModelRequest:
    """A copy with only the opaque data that bears `tag`, or with none."""
    if request.items is None:
        return request

    def is_foreign(opaque: object) -> bool:
        return not (tag and isinstance(opaque, dict) and tag.items() <= opaque.items())

    items = [
        replace(item, opaque=None)
        if isinstance(item, AssistantItem) and item.opaque is not None and is_foreign(item.opaque)
        else item
        for item in request.items
    ]
    return replace(request, items=items)
