"""The `Model` protocol: what a language model is asked, and what it answers."""

import json
import re
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

from .._arguments import describe
from .._errors import ModelError
from .._history import Attachment, ToolCall, ToolResult
from .._values import storable
from .wording import BEFORE_A_CALL, NO_INPUT, as_instruction, call_in_words, message_in_words


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens used, as the model reported them. Two add up with `+`, and many with `sum`.

    Attributes:
        input_tokens: What the model read, from a cache or not.
        output_tokens: What the model wrote.
        cached_tokens: The part of `input_tokens` that the provider read from its cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        for name in "input_tokens", "output_tokens", "cached_tokens":
            object.__setattr__(self, name, int(getattr(self, name) or 0))  # SDKs may give None.

    @property
    def total_tokens(self) -> int:
        """The input and the output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
        )

    def __radd__(self, other: int) -> Self:
        return self if other == 0 else NotImplemented  # `sum` starts from 0.

    def _replace(self, **changes: int) -> Self:
        """Return a changed copy. Stored conversations can name this method of a named tuple."""
        return replace(self, **changes)


NO_USAGE = Usage()


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolSpec:
    """What a model is told of a tool.

    Attributes:
        name: What the model calls it by.
        description: What it does.
        parameters: The JSON Schema of an object that holds its arguments.
    """

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True, weakref_slot=True, kw_only=True)
class UserItem:
    """A message on the user's side.

    Attributes:
        text: It is blank only if there are attachments.
        attachments: The files that come with it.
    """

    text: str
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True, weakref_slot=True, kw_only=True)
class AssistantItem:
    """A message of the assistant's: text, calls or both.

    Attributes:
        text: What it said.
        calls: Its tool calls. Each has a dict of `arguments`, and an `id` that is unique in the
            request.
        results: The result of each call, in order.
        opaque: The `opaque` of the `ModelResponse` that made the calls, if this item has that
            response's first call. The response may have come from another model, have had more
            calls, and have answered another history.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    results: tuple[ToolResult, ...] = ()
    opaque: Any = None


Item = UserItem | AssistantItem


class _HistoryField:
    """The field `items` or `system_prompt` of a request, from which `messages` is derived.

    Setting it discards the derived messages. It also reads the requests in stored conversations of
    formats 1 and 2: those have `messages` and no `system_prompt`, and loading runs no `__init__`.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, request: "ModelRequest | None", owner: type) -> Any:
        if request is None:
            return self
        if "system_prompt" not in (fields := vars(request)):
            prompt, read = _read_messages(fields["messages"])
            request.system_prompt, request.items = prompt, fields.get("items") or read
        return fields[self._name]

    def __set__(self, request: "ModelRequest", value: object) -> None:
        vars(request)[self._name] = value
        vars(request).pop("messages", None)


def _history_field() -> Any:
    return _HistoryField()


@storable(renamed={"messages": None})
@dataclass(init=False)
class ModelRequest:
    """One call of a model. A model that takes only text needs to send only `messages`.

    To make a request of your own, give `items`, or give `messages` as role/content dicts of text.
    To pass on a changed one, use `dataclasses.replace` with either. If the items have calls or
    attachments, which text cannot hold, `messages` may change only the system prompt.

    Attributes:
        system_prompt: The system prompt, or "" if there is none.
        items: The history, with the instruction. It starts with a `UserItem`, and ends with one or
            with results. An `AssistantItem` follows a `UserItem` or results, and two `UserItem`s
            are never neighbours. Calls and attachments that the model's `supports` lacks are
            described in words.
        instruction: What the program asks for. It is already in `items` and in the last message.
        choices: For a decision, the answers that are allowed.
        schema: For a generated object, its JSON Schema.
        conversation_id: The conversation's id, if it has one.
        temperature: The call's own, if it gave one.
        max_tokens: The call's own, if it gave one.
        tools: The tools that the model may call.
    """

    system_prompt: str = _history_field()
    items: list[Item] = _history_field()  # noqa: RUF009
    instruction: str = ""
    choices: list[str] | None = None
    schema: dict[str, Any] | None = None
    conversation_id: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    tools: Sequence[ToolSpec] = ()

    def __init__(
        self,
        messages: Iterable[Any] | None = None,
        instruction: str = "",
        choices: list[str] | None = None,
        schema: dict[str, Any] | None = None,
        conversation_id: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        items: list[Item] | None = None,
        tools: Sequence[ToolSpec] = (),
        *,
        system_prompt: str = "",
    ) -> None:
        if messages is not None:
            system_prompt, read = _read_messages(messages)
            if not (items and any(map(_is_more_than_text, items))):
                items = read
            elif read != _read_messages(ModelRequest(None, instruction, items=items).messages)[1]:
                raise ValueError(
                    "This request has calls or attachments, which messages= cannot hold. To change "
                    "its history, pass items= alone; or to change its prompt, system_prompt=."
                )
        if items is None:
            raise TypeError("A ModelRequest needs a history. Pass items= or messages=.")
        self.system_prompt, self.items, self.instruction = system_prompt, items, instruction
        self.choices, self.schema, self.tools = choices, schema, tools
        self.conversation_id = conversation_id
        self.temperature, self.max_tokens = temperature, max_tokens

    @cached_property
    def messages(self) -> list[Any]:
        """The system prompt and `items` as role/content dicts, with calls and files in words.

        After the system prompt the roles alternate, and begin and end with the user's. No message
        is blank. The dicts belong to this request alone. Changing them does not change `items`.
        """
        messages = [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []
        start = 0
        for end in _ends_of_runs(self.items):
            messages += map(dict.copy, _messages_of_a_run(self.items[start:end]))
            start = end
        messages += _in_words(self.items[start:])
        if self.tool_results:
            last = as_instruction(self.instruction) or NO_INPUT
            messages.append({"role": "user", "content": last})
        return messages

    @property
    def tool_results(self) -> list[ToolResult]:
        """The results that the request ends with. Empty if it ends with a message."""
        last = self.items[-1] if self.items else None
        return list(last.results) if isinstance(last, AssistantItem) else []

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The JSON Schema to constrain the answer to, for a decision or an object alike."""
        if self.choices is None:
            return self.schema
        return object_schema({"answer": {"type": "string", "enum": self.choices}})


def _in_words(items: list[Item]) -> list[dict[str, str]]:
    """Return the messages for `items`."""
    messages, follows_a_call = list[dict[str, str]](), False
    for item in items:
        if isinstance(item, UserItem):
            text = message_in_words(item.text, item.attachments) if item.attachments else item.text
            messages.append({"role": "user", "content": text})
            follows_a_call = False
        elif item.calls or follows_a_call:
            _add_in_words(messages, item)
            follows_a_call = bool(item.calls)
        else:
            messages.append({"role": "assistant", "content": item.text})
    return messages


def _add_in_words(messages: list[dict[str, str]], item: AssistantItem) -> None:
    """Append the item's text and each of its calls as an answer, with a user's message before."""
    is_users_last = bool(messages) and messages[-1]["role"] == "user"
    asked = messages.pop()["content"] if is_users_last else NO_INPUT
    exchanges = [(asked, item.text)] if item.text else []
    for call, result in zip(item.calls, item.results, strict=True):
        before = BEFORE_A_CALL if exchanges or asked == NO_INPUT else f"{asked}\n\n{BEFORE_A_CALL}"
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        exchanges.append((before, call_in_words(call.name, arguments, result)))
    for asked, answer in exchanges:
        messages += {"role": "user", "content": asked}, {"role": "assistant", "content": answer}


# The requests of one conversation share their older item objects. So that a long history is not put
# into words again at each turn, the messages of each run of items are kept while those items live.

_RUN_LENGTH = 64
# By the id of a run's first item: a weak reference to that item, the other items, and the messages.
_runs: dict[int, tuple[object, list[Item], list[dict[str, str]]]] = {}


def _ends_of_runs(items: list[Item]) -> Iterator[int]:
    """Yield where each full run ends. A `UserItem` comes next, so runs are worded independently."""
    end = _RUN_LENGTH
    while end < len(items):
        if isinstance(items[end], UserItem):
            yield end
            end += _RUN_LENGTH
        else:
            end += 1


def _messages_of_a_run(run: list[Item]) -> list[dict[str, str]]:
    """Return the messages for `run`. Other requests share them, so copy them before use."""
    key, others = id(run[0]), run[1:]
    if (known := _runs.get(key)) and known[1] == others:
        return known[2]
    messages = _in_words(run)
    forget = _runs.pop  # Bound now, since globals may be gone when the interpreter exits.
    _runs[key] = weakref.ref(run[0], lambda _: forget(key, None)), others, messages
    return messages


def _is_more_than_text(item: Item) -> bool:
    return bool(item.attachments if isinstance(item, UserItem) else item.calls)


def _read_messages(messages: Iterable[Any]) -> tuple[str, list[Item]]:
    """Return the system prompt and the items of a request that is given `messages`."""
    prompts, read = list[str](), list[Item]()
    for message in messages:
        match message:
            case {"role": "system", "content": str(text)} if not read:
                prompts.append(text)
            case {"role": "user", "content": str(text)}:
                read.append(UserItem(text=text))
            case {"role": "assistant", "content": str(text)} if not message.get("tool_calls"):
                read.append(AssistantItem(text=text))
            case _:
                raise TypeError(
                    'Each of messages must be a dict with the role "user" or "assistant", or at '
                    'the start "system", and a str as its content. Pass calls and files in items=.'
                )
    return "\n\n".join(prompts), read


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """A model's whole answer.

    Attributes:
        text: What the model wrote.
        usage: The tokens that the call used.
        cut_off: Whether it stopped at a limit of length.
        tool_calls: The tools that it asks for.
        opaque: Any JSON data that the provider wants back with those calls, such as reasoning or
            signatures.
    """

    text: str
    usage: Usage = NO_USAGE
    cut_off: bool = False
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    opaque: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tool_calls", tuple(self.tool_calls or ()))
        if not isinstance(self.usage, Usage):  # A pair of counts, or None.
            object.__setattr__(self, "usage", Usage(*self.usage or ()))


class Model(Protocol):
    """A language model: one method, and no base class.

    Three attributes are optional. With `context_tokens`, an int, old turns are left out of a
    request until it fits. `count_tokens(text)` measures them; without it their size is estimated.
    `supports` is a set of what it takes beyond text: "tools", and media types such as "image/png".
    """

    async def generate(
        self, request: ModelRequest, on_text: Callable[[str], None] | None = None
    ) -> ModelResponse:
        """Answer `request`. A model that can stream passes each piece to `on_text` as it comes.

        Raise `ModelError` on failure. After one of kind "context_length", a shorter request is
        tried. Calls may overlap, and any may be cancelled.
        """


class BadCallError(ModelError):
    """The provider rejected a tool call that its model wrote. The same request may succeed."""


class OffSchemaError(ModelError):
    """The provider failed to hold the answer to its schema. Another attempt may succeed."""


_MODEL_OR_URL = re.compile(r"""^\w+\(('.*?'|".*?"|.*?)\)|https?://\S+""")
ABOUT_AN_ATTACHMENT = (
    r"(?<![a-z-])(image|file|pdf|document|attachment|media|mime|vision|multi-?modal)s?(?![a-z-])"
    r"|while downloading|fetch content"
)


def error_mentions(error: ModelError, pattern: str) -> bool:
    """Return whether the provider's words in `error` match a regular expression, in any case.

    An adapter's message starts with its repr, as in "OpenAIModel('vision-1'): ...". That and any
    URL are not searched, since they may contain any word.
    """
    return bool(re.search(pattern, _MODEL_OR_URL.sub("", str(error)), re.IGNORECASE))


def check_model(model: object) -> None:
    """Raise `TypeError` unless `model` is a `Model` or None."""
    if model is not None and (isinstance(model, type) or not hasattr(model, "generate")):
        raise TypeError(
            "model must be a Model, such as OpenAIModel('name') from autograms_ctx.models, "
            f"not {describe(model)}."
        )


def name_of(model: object) -> str:
    """Return what logs and traces call `model`."""
    name = getattr(model, "name", None)
    return name if isinstance(name, str) else type(model).__name__


def supported_by(model: object) -> Collection[str]:
    """Return what `model` takes beyond text: "tools", and media types."""
    supports = getattr(model, "supports", None)
    return supports if isinstance(supports, set | frozenset | list | tuple) else ()


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of an object that has exactly these properties."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def sendable(value: Any) -> Any:
    """Copy JSON data, replacing NUL, which servers reject, and surrogates, which UTF-8 lacks."""
    if isinstance(value, str):
        if not value.isascii():
            value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return value.replace("\0", "\ufffd")
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    return list(map(sendable, value)) if isinstance(value, list) else value
