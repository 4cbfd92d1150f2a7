"""Builds a conversation from a list of messages that a provider's SDK or another library made.

`foreign` brings each message and part into one form. This file checks what each role may contain,
joins each tool call with its result, and writes the log. Nothing but a model's reasoning is
dropped in silence: what a memory cannot hold is an error that gives its place in the list.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._arguments import describe
from .._history import (
    Attachment,
    BotMessage,
    Entry,
    StoredCall,
    ToolResult,
    ToolUse,
    UserMessage,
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

# The kinds of part that a message of each role may have.
_ALLOWED_PARTS: dict[str, tuple[type, ...]] = {
    "user": (Text, Attachment, Result),
    "assistant": (Text, Call),
    "system": (Text,),
    "developer": (Text,),
    "tool": (Result,),
}
_PART_NAMES = {Text: "text", Attachment: "a file", Result: "a tool result", Call: "a call"}
_UNSUPPORTED_KEYS = ("audio", "images")
_NO_RESULT = "The history has no result for this call. It may or may not have had its effects."


def read_messages(messages: Iterable[Any]) -> Conversation:
    """Return a conversation of `messages`. System and developer messages become its prompt."""
    _check_list(messages)
    history, prompts = _History(), []
    for fields, where in each_message(messages):
        role, parts = _read_message(fields, where)
        for part in parts:
            if isinstance(part, Result):
                history.add_result(part)
        if role == "user":
            _add_user(history, [part for part in parts if not isinstance(part, Result)])
        elif role == "assistant":
            _add_assistant(history, parts)
        elif text := _joined_text(parts):
            prompts.append(text)
    conversation = Conversation()
    for entry in history.entries():
        conversation.log.add(entry)
    conversation.set_prompt("\n".join(prompts), is_own=any(prompts))
    return conversation


def _check_list(messages: object) -> None:
    """Refuse what is not a list of messages, with a hint for a whole request or JSON text."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        keys = messages if isinstance(messages, Mapping) else ()
        inner = [key for key in ("messages", "conversations", "contents", "input") if key in keys]
        raise TypeError(
            f"from_messages() takes a list of role/content dicts, not {describe(messages)}."
            + (f" Pass its [{inner[0]!r}]." if inner else "")
            + (" Read JSON with json.loads() first." if isinstance(messages, str | bytes) else "")
        )


def _read_message(fields: Mapping[str, Any], where: str) -> tuple[str, list[Part]]:
    """Return the role and the parts of one message."""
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
    if role not in _ALLOWED_PARTS:
        raise ValueError(
            f"{where} has the role {fields.get('role')!r}. Convert it to "
            "{'role': ..., 'content': ...}, with one of these roles: "
            f"{', '.join(_ALLOWED_PARTS)}."
        )
    if held := next((name for name in _UNSUPPORTED_KEYS if fields.get(name)), None):
        raise cannot_hold(where, held)
    calls = _listed_calls(fields, where)
    if not calls and not fields.keys() & {"content", "refusal"}:
        raise ValueError(f"{where} has no 'content', only: {', '.join(map(str, fields))}.")
    if role == "tool" and "parts" not in fields:
        return role, [read_result(fields, where)]
    # With no refusal, an empty content is still passed on, so that one such as 0 is an error.
    content = fields.get("content") or fields.get("refusal") or fields.get("content")
    parts = read_parts(content, where, "parts" if "parts" in fields else "content")
    if calls:  # LangChain has each call both in the list and among the parts.
        ids = {call.id for call in calls}
        parts = [part for part in parts if not (isinstance(part, Call) and part.id in ids)]
        parts += calls
    for part in parts:
        if not isinstance(part, _ALLOWED_PARTS[role]):
            raise cannot_hold(where, f"{_PART_NAMES[type(part)]} in the role {role!r}")
    return role, parts


def _listed_calls(fields: Mapping[str, Any], where: str) -> list[Call]:
    """Return the calls that a message has under keys of their own, outside its content."""

    def under(key: str) -> list[Call]:
        return read_calls(fields[key], f"{where}[{key!r}]") if fields.get(key) else []

    calls = under("tool_calls")
    calls += [call for call in under("invalid_tool_calls") if call not in calls]
    return calls or under("function_call")


def _add_user(history: "_History", parts: list[Part]) -> None:
    """Add a user's message.

    `write_full_messages` puts the files of tool results at the start of the next user message,
    after a label. Such files are given back to their results here.
    """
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
        history.add_message(UserMessage(0, _joined_text(parts), attachments))


def _add_assistant(history: "_History", parts: list[Part]) -> None:
    if text := _assistant_text([part for part in parts if isinstance(part, Text)]):
        history.add_message(BotMessage(0, text))
    for part in parts:
        if isinstance(part, Call):
            history.add_call(part)


def _joined_text(parts: list[Part]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text))


def _assistant_text(parts: list[Text]) -> str:
    """Join the text parts of an assistant's message, and remove any <think> section.

    Providers split an answer in mid-sentence at each citation, so such parts are joined directly.
    A part starts a new line only if nothing is cited, and no space or punctuation separates it.
    """
    answer, cited = "", any(part.cites for part in parts)
    for part in parts:
        runs_on = cited or not answer[-1:].strip() or part.text[0] in " \n.,;:!?)"
        answer += part.text if runs_on else f"\n{part.text}"
    return without_thinking(answer, cut_off=False)


@dataclass(slots=True, eq=False)
class _Pair:
    """A tool call, and its result once that has been read."""

    call: Call
    response: int  # Calls that a model made together have the same number. Later ones are higher.
    messages_before: int  # How many user and bot messages came before the call.
    result: Result | None = None


class _History:
    """Collects messages, calls and results, and turns them into the entries of a log.

    A list of messages has a call and its result in separate places, while the log has one entry for
    both. If something was said between the two, that entry goes where the result was.
    """

    def __init__(self) -> None:
        self._entries: list[UserMessage | BotMessage | _Pair] = []
        self._unanswered: list[_Pair] = []
        self._recent_results: dict[str, Result] = {}  # By call id, since the last message.
        self._response = 0
        self._message_count = 0

    def add_message(self, message: UserMessage | BotMessage) -> None:
        self._entries.append(message)
        self._response += 1
        self._message_count += 1
        self._recent_results = {}

    def add_call(self, call: Call) -> None:
        pair = _Pair(call, self._response, self._message_count)
        self._unanswered.append(pair)
        self._entries.append(pair)

    def add_result(self, result: Result) -> None:
        pair = self._find_call(result)
        pair.result = self._recent_results[result.id] = result
        self._unanswered.remove(pair)
        self._response += 1
        if pair.messages_before != self._message_count:
            self._entries.remove(pair)
            self._entries.append(pair)

    def _find_call(self, result: Result) -> _Pair:
        """Return the call that `result` answers: by id, or by name if either of them has no id.

        Ids and names may repeat. Then it is the first such call of the newest response.
        """
        matches = [pair for pair in self._unanswered if result.id and pair.call.id == result.id]
        if not matches:
            matches = [
                pair
                for pair in self._unanswered
                if not (result.id and pair.call.id) and result.name in ("", pair.call.name)
            ]
        if not matches:
            which = f" {label!r:.80}" if (label := result.id or result.name) else ""
            raise ValueError(
                f"{result.where} has a tool result, but no call{which} before it is waiting for "
                "one. Keep the message that made the call, or leave the result out."
            )
        return max(matches, key=lambda pair: pair.response)

    def add_files(self, call_id: str, files: Sequence[Attachment]) -> bool:
        """Attach `files` to a result since the last message. Return False if none has that id."""
        if result := self._recent_results.get(call_id):
            result.attachments += tuple(files)
        return result is not None

    def entries(self) -> Iterator[Entry]:
        previous = None
        for index, entry in enumerate(self._entries):
            if isinstance(entry, _Pair):
                follows = isinstance(previous, _Pair) and previous.response == entry.response
                yield _tool_use(entry, entry.call.id or f"call_{index}", follows)
            else:
                yield entry
            previous = entry


def _tool_use(pair: _Pair, id: str, follows: bool) -> ToolUse:
    name, result = pair.call.name, pair.result
    call = StoredCall(name=name, arguments=pair.call.arguments, id=id, follows=follows)
    if result is None:
        return ToolUse(0, call, ToolResult(name, _NO_RESULT, is_error=True, id=id))
    return ToolUse(0, call, ToolResult(name, result.text, result.is_error, result.attachments, id))
