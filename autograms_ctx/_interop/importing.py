"""A history as role/content dicts, which providers' SDKs and other libraries read and write."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._arguments import describe
from .._history import (
    Attachment,
    BotMessage,
    Entry,
    Log,
    StoredCall,
    ToolResult,
    ToolUse,
    UserMessage,
    is_said,
)
from .._llm import without_thinking
from .._state import Conversation
from .exporting import FILES_OF_A_CALL
from .foreign import (
    CALLS,
    REASONING,
    RESULTS,
    Call,
    Part,
    Result,
    Text,
    cannot_hold,
    each_message,
    read_call,
    read_calls,
    read_parts,
    read_result,
)

# MERGED _conversation/pairing: Joins the calls of an imported history with their results, as the log keeps them together.

_NO_RESULT = "The history has no result for this call. It may or may not have had its effects."


@dataclass(slots=True, eq=False)
class _Pair:
    """A call, and its result once that has come. The calls of one `response` were made at once."""

    call: Call
    response: int
    said: int  # How many messages came before the call.
    result: Result | None = None


class Pairing:
    """A history while it is read. A call moves down to its result, past what was said between."""

    def __init__(self) -> None:
        self._entries: list[UserMessage | BotMessage | _Pair] = []
        self._open: list[_Pair] = []
        self._answered: dict[str, Result] = {}  # By id, since the last message.
        self._response = self._said = 0

    def add_message(self, message: UserMessage | BotMessage) -> None:
        self._entries.append(message)
        self._response, self._said, self._answered = self._response + 1, self._said + 1, {}

    def add_call(self, call: Call) -> None:
        self._open.append(pair := _Pair(call, self._response, self._said))
        self._entries.append(pair)

    def add_result(self, result: Result) -> None:
        """Ids may repeat or be missing, so it goes to the newest response that has such a call."""
        fitting = [pair for pair in self._open if result.id and pair.call.id == result.id] or [
            pair
            for pair in self._open
            if not (result.id and pair.call.id) and result.name in ("", pair.call.name)
        ]
        if not fitting:
            which = f" {label!r:.80}" if (label := result.id or result.name) else ""
            raise ValueError(
                f"{result.where} has a tool result, but no call{which} before it is waiting for "
                "one. Keep the message that made the call, or leave the result out."
            )
        pair = max(fitting, key=lambda pair: pair.response)
        pair.result = self._answered[result.id] = result
        self._open.remove(pair)
        self._response += 1
        if pair.said != self._said:
            self._entries.remove(pair)
            self._entries.append(pair)

    def add_files(self, id: str, files: Sequence[Attachment]) -> bool:
        """Give files to a result that has just come. False if none has that id."""
        if result := self._answered.get(id):
            result.attachments += tuple(files)
        return result is not None

    def entries(self) -> Iterator[Entry]:
        before = None
        for place, entry in enumerate(self._entries):
            if isinstance(entry, _Pair):
                follows = isinstance(before, _Pair) and before.response == entry.response
                yield _use(entry, entry.call.id or f"call_{place}", follows)
            else:
                yield entry
            before = entry


def _use(pair: _Pair, id: str, follows: bool) -> ToolUse:
    name, found = pair.call.name, pair.result
    call = StoredCall(name=name, arguments=pair.call.arguments, id=id, follows=follows)
    if found is None:
        return ToolUse(0, call, ToolResult(name, _NO_RESULT, is_error=True, id=id))
    return ToolUse(0, call, ToolResult(name, found.text, found.is_error, found.attachments, id))


# MERGED _conversation/messages: A history as role/content dicts, which providers' SDKs and other libraries read and write.

# What a message of each role may have, beside text.
_ROLES: dict[str, tuple[type, ...]] = {
    "user": (Attachment, Result),
    "assistant": (Call,),
    "system": (),
    "developer": (),
    "tool": (Result,),
}
_CALLED = {Attachment: "a file", Result: "a tool result", Call: "a call"}
_CANNOT_HOLD = ("audio", "images")


def write_messages(log: Log) -> list[dict[str, str]]:
    """What the user and the bot said, on every track."""
    return [
        {"role": "user" if isinstance(entry, UserMessage) else "assistant", "content": entry.text}
        for entry in log.since(0)
        if is_said(entry)
    ]


def read_messages(messages: Iterable[Any]) -> Conversation:
    _check_list(messages)
    history, prompts = Pairing(), []
    for fields, where in each_message(messages):
        role, parts = _read_message(fields, where)
        for part in parts:
            if isinstance(part, Result):
                history.add_result(part)
        if role == "user":
            _add_user(history, [part for part in parts if not isinstance(part, Result)])
        elif role == "assistant":
            _add_assistant(history, parts)
        elif text := _lines(parts):
            prompts.append(text)
    conversation = Conversation()
    for entry in history.entries():
        conversation.log.add(entry)
    conversation.set_prompt("\n".join(prompts), is_own=any(prompts))
    return conversation


def _check_list(messages: object) -> None:
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        keys = messages if isinstance(messages, Mapping) else ()
        inner = [key for key in ("messages", "conversations", "contents", "input") if key in keys]
        raise TypeError(
            f"from_messages() takes a list of role/content dicts, not {describe(messages)}."
            + (f" Pass its [{inner[0]!r}]." if inner else "")
            + (" Read JSON with json.loads() first." if isinstance(messages, str | bytes) else "")
        )


def _read_message(fields: Mapping[str, Any], where: str) -> tuple[str, list[Part]]:
    item, role = str(fields.get("type") or "message"), fields.get("role")
    if item in REASONING:  # OpenAI's Responses API has such items between the messages.
        return "assistant", []
    if item in CALLS:
        return "assistant", [read_call(fields, where)]
    if item in RESULTS:
        return "tool", [read_result(fields, where)]
    if role is None and item != "message":
        raise cannot_hold(where, f"an item of type {item!r}")
    role = role.strip().lower() if isinstance(role, str) else None
    if role not in _ROLES:
        raise ValueError(
            f"{where} has the role {fields.get('role')!r}. Convert it to "
            f"{{'role': ..., 'content': ...}}, with one of these roles: {', '.join(_ROLES)}."
        )
    if held := next((name for name in _CANNOT_HOLD if fields.get(name)), None):
        raise cannot_hold(where, held)
    calls = _listed_calls(fields, where)
    if not calls and not fields.keys() & {"content", "refusal"}:
        raise ValueError(f"{where} has no 'content', only: {', '.join(map(str, fields))}.")
    if role == "tool" and "parts" not in fields:
        return role, [read_result(fields, where)]
    content = fields.get("content") or fields.get("refusal") or fields.get("content")
    parts = read_parts(content, where, "parts" if "parts" in fields else "content")
    if calls:  # LangChain has each call both in the list and among the parts.
        ids = {call.id for call in calls}
        parts = [part for part in parts if not (isinstance(part, Call) and part.id in ids)]
        parts += calls
    for part in parts:
        if not isinstance(part, _ROLES[role]) and (role == "tool" or not isinstance(part, Text)):
            raise cannot_hold(where, f"{_CALLED.get(type(part), 'text')} in the role {role!r}")
    return role, parts


def _listed_calls(fields: Mapping[str, Any], where: str) -> list[Call]:
    """Those that stand beside the content."""

    def under(key: str) -> list[Call]:
        return read_calls(fields[key], f"{where}[{key!r}]") if fields.get(key) else []

    calls = under("tool_calls")
    calls += [call for call in under("invalid_tool_calls") if call not in calls]
    return calls or under("function_call")


def _add_user(history: Pairing, parts: list[Part]) -> None:
    """It may begin with the files of the results before it, as `full_messages` writes them."""
    while parts and isinstance(parts[0], Text):
        label = FILES_OF_A_CALL.fullmatch(parts[0].text)
        if not label or not (count := int(label[2])):
            break
        files = [part for part in parts[1 : count + 1] if isinstance(part, Attachment)]
        if len(files) < count or not history.add_files(label[1], files):
            break
        parts = parts[count + 1 :]
    if parts:
        attachments = tuple(part for part in parts if isinstance(part, Attachment))
        history.add_message(UserMessage(0, _lines(parts), attachments))


def _add_assistant(history: Pairing, parts: list[Part]) -> None:
    if text := _answer([part for part in parts if isinstance(part, Text)]):
        history.add_message(BotMessage(0, text))
    for part in parts:
        if isinstance(part, Call):
            history.add_call(part)


def _lines(parts: list[Part]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text))


def _answer(parts: list[Text]) -> str:
    """Providers split an answer within its sentences, at each citation. Other parts are lines."""
    answer, cited = "", any(part.cites for part in parts)
    for part in parts:
        runs_on = cited or not answer[-1:].strip() or part.text[0] in " \n.,;:!?)"
        answer += part.text if runs_on else f"\n{part.text}"
    return without_thinking(answer, cut_off=False)
