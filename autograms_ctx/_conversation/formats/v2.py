"""Format version 2: a conversation as plain data, and back.

Each `read_` function raises `ValueError` for damage, and `NotKnown` for a key or a kind that only
a later release could have written.
"""

from collections.abc import Iterable
from typing import Any, assert_never

from ..._documents import NotKnown, each, keyed, listed, typed
from ..._resume import NOTHING, Saved
from ..entries import BotMessage, Entry, Receipt, Thought, UserMessage
from ..log import Log
from ..state import NOTHING_UNDELIVERED, Conversation
from ..usage import NO_USAGE, Usage
from ..waits import CheckpointWait, Pause, PausedScope, ReplyWait, UndeliveredOutput, Wait


def write_entries(entries: Iterable[Entry]) -> list[list[Any]]:
    return list(map(_write_entry, entries))


def _write_entry(entry: Entry) -> list[Any]:
    match entry:
        case UserMessage():
            return ["user", entry.track, entry.text]
        case BotMessage():
            return ["aside" if entry.aside else "bot", entry.track, entry.text]
        case Thought():
            return ["thought", entry.track, entry.text, {"instruction": entry.instruction}]
        case Receipt():
            data = entry.data and entry.data.document()
            details = {"said": entry.said, "data": data, "finished": entry.finished}
            return ["receipt", entry.track, entry.message_id, details]
    assert_never(entry)


def read_entries(rows: Any, log: Log) -> None:
    """Add the entries to `log`."""
    for row in each(rows, list):
        log.add(_read_entry(row, log))


def _read_entry(row: list[Any], log: Log) -> Entry:
    if (kind := typed(row[0], str)) not in ("user", "bot", "aside", "thought", "receipt"):
        raise NotKnown(f"an entry of the kind {kind!r:.40}")
    _, track, text, details = row if len(row) > 3 else [*row, {}]
    track, text = typed(track, int), typed(text, str)
    if kind == "receipt":
        said, data, finished = keyed(details, "said", "data", "finished")
        return Receipt(
            message_id=text,
            said=_read_said(said, log),
            data=_read_data(data),
            finished=typed(finished, bool),
        )
    if track < 0:
        raise ValueError("an entry is on no track")
    if kind == "thought":
        (instruction,) = keyed(details, "instruction")
        return Thought(track=track, text=text, instruction=typed(instruction, str))
    keyed(details)
    if kind == "user":
        return UserMessage(track=track, text=text)
    return BotMessage(track=track, text=text, aside=kind == "aside")


def _read_said(indexes: Any, log: Log) -> tuple[int, ...]:
    try:
        log.bot_texts_at(said := each(indexes, int))
    except KeyError:
        raise ValueError("an answer refers to a message that is not there") from None
    return said


def _read_data(document: Any) -> Saved | None:
    return None if document is None else Saved.read(document)


def write_state(conversation: Conversation, entries: int) -> dict[str, Any]:
    state: dict[str, Any] = {
        "entries": entries,
        "tracks": conversation.log.last_track,
        "turn": conversation.moves,
        "start": conversation.start_prompt,
        "prompt": _shorten(conversation.prompt, conversation.start_prompt),
    }
    if conversation.usage != NO_USAGE:
        state["usage"] = conversation.usage
    if conversation.undelivered != NOTHING_UNDELIVERED:
        state["undelivered"] = conversation.undelivered
    if pause := conversation.pause:
        state["scopes"] = _write_scopes(pause.scopes, conversation.prompt)
        state["wait"] = _write_wait(pause.wait)
    return state


def read_state(state: Any, values: Any, log: Log) -> Conversation:
    required = "entries", "tracks", "turn", "start", "prompt"
    entries, tracks, moves, start, prompt, usage, undelivered, scopes, wait = keyed(
        state, *required, usage=[0, 0], undelivered=[[], []], scopes=[], wait=None
    )
    if entries != len(log):
        raise ValueError(f"it has {len(log)} of its {entries} entries")
    log.last_track, prompt = typed(tracks, int), _lengthen(prompt, typed(start, str))
    message_ids, said = listed(undelivered, list, list)
    pause = None if wait is None else Pause(_read_scopes(scopes, prompt), _read_wait(wait))
    saved = NOTHING if values is None else Saved.read(values)
    if len(saved.stack) != len(scopes) or bool(scopes) != bool(pause):
        raise ValueError("the paused functions and their scopes do not match")
    conversation = Conversation(log)
    conversation.prompt, conversation.start_prompt = prompt, start
    conversation.moves, conversation.usage = typed(moves, int), Usage(*listed(usage, int, int))
    conversation.pause, conversation.saved = pause, saved
    conversation.undelivered = UndeliveredOutput(each(message_ids, str), _read_said(said, log))
    conversation.forget_ended_scopes()
    return conversation


def _write_scopes(scopes: Iterable[PausedScope], outer_prompt: str) -> list[Any]:
    rows = []
    for scope in scopes:
        prompt, outer_prompt = _shorten(scope.prompt, outer_prompt), scope.prompt
        rows.append([scope.function, scope.conv_scope, prompt, scope.line, scope.tracks])
    return rows


def _read_scopes(rows: Any, prompt: str) -> tuple[PausedScope, ...]:
    scopes = []
    for row in typed(rows, list):
        function, conv_scope, short, line, tracks = listed(row, str, str, str, int, list)
        if not tracks:
            raise ValueError("a paused scope sees no track")
        prompt = _lengthen(short, prompt)
        scopes.append(
            PausedScope(
                function=function,
                conv_scope=conv_scope,
                prompt=prompt,
                line=line,
                tracks=each(tracks, int),
            )
        )
    return tuple(scopes)


def _write_wait(wait: Wait) -> dict[str, Any]:
    match wait:
        case ReplyWait():
            data = wait.data and wait.data.document()
            return {"kind": "reply", "question": wait.question, "data": data, "since": wait.since}
        case CheckpointWait():
            return {"kind": "checkpoint"}
    assert_never(wait)


def _read_wait(document: Any) -> Wait:
    match kind := typed(document["kind"], str):
        case "reply":
            _, question, data, since = keyed(document, "kind", "question", "data", "since")
            return ReplyWait(
                question=typed(question, str), data=_read_data(data), since=typed(since, int)
            )
        case "checkpoint":
            keyed(document, "kind")
            return CheckpointWait()
    raise NotKnown(f"a wait of the kind {kind!r:.40}")


def _shorten(prompt: str, outer: str) -> str:
    """A prompt is mostly its caller's with something added, and then only that is stored."""
    return "+" + prompt[len(outer) :] if prompt.startswith(outer) else "=" + prompt


def _lengthen(short: str, outer: str) -> str:
    return {"+": outer, "=": ""}[typed(short, str)[:1]] + short[1:]
