"""Format version 3: a conversation as plain data, and back.

Each `read_` function raises `ValueError` for damage, and `NotKnown` for a key or a kind that only
a later release could have written.
"""

from collections.abc import Iterable
from dataclasses import astuple
from typing import Any, assert_never, get_args

from ..._documents import NotKnown, each, keyed, listed, typed
from ..._resume import NOTHING, Saved
from ..entries import BotMessage, Entry, Receipt, Summary, Thought, ToolUse, UserMessage
from ..log import Log
from ..outbox import Delivery, Outbox, Retry
from ..pauses import PausedLoop
from ..prompts import functions_in
from ..recent import Failure, Mark, TurnKind
from ..state import NOTHING_UNDELIVERED, Conversation
from ..usage import NO_USAGE, Usage
from ..waits import KeptEvent, Unanswered, UndeliveredOutput
from .v3_pauses import read_pause, read_saved, write_pause
from .v3_prompts import lengthen, read_prompt, read_texts, shorten
from .v3_tools import read_attachments, read_use, write_attachments, write_use

_KINDS = ("user", "bot", "aside", "thought", "call", "receipt", "summary")


def write_entries(entries: Iterable[Entry]) -> list[list[Any]]:
    return list(map(_write_entry, entries))


def _write_entry(entry: Entry) -> list[Any]:
    match entry:
        case UserMessage():
            files = write_attachments(entry.attachments)
            more = _given(attachments=files, crossed=entry.crossed, echo=entry.is_echo)
            return ["user", entry.track, entry.text, *filter(None, [more])]
        case BotMessage():
            kind, more = "aside" if entry.aside else "bot", _given(echo=entry.is_echo)
            return [kind, entry.track, entry.text, *filter(None, [more])]
        case Thought():
            return ["thought", entry.track, entry.text, {"instruction": entry.instruction}]
        case ToolUse():
            return ["call", entry.track, entry.result.text, write_use(entry)]
        case Receipt():
            data = entry.data and entry.data.document()
            details = {"said": entry.said, "data": data, "finished": entry.finished}
            details |= _given(kind=entry.kind, content=entry.content)
            details |= _given(turn=entry.turn, crossed=entry.crossed)
            return ["receipt", entry.track, entry.message_id, details]
        case Summary():
            return ["summary", entry.covers, entry.text, {"end": entry.end}]
    assert_never(entry)


def _given(**values: Any) -> dict[str, Any]:
    """Those that are not empty, zero or false."""
    return {key: value for key, value in values.items() if value}


def read_entries(rows: Any, log: Log) -> None:
    """Add the entries to `log`."""
    for row in each(rows, list):
        log.add(_read_entry(row, log))


def _read_entry(row: list[Any], log: Log) -> Entry:
    if (kind := typed(row[0], str)) not in _KINDS:
        raise NotKnown(f"an entry of the kind {kind!r:.40}")
    _, track, text, details = row if len(row) > 3 else [*row, {}]
    track, text = typed(track, int), typed(text, str)
    if kind == "receipt":
        said, data, finished, kind, content, turn, crossed = keyed(
            details, "said", "data", "finished", kind="", content="", turn=0, crossed=False
        )
        return Receipt(
            message_id=text,
            said=_read_said(said, log),
            data=read_saved(data),
            finished=typed(finished, bool),
            kind=typed(kind, str),
            content=typed(content, str),
            turn=typed(turn, int),
            crossed=typed(crossed, bool),
        )
    if track < 0:
        raise ValueError("an entry is on no track")
    if kind == "thought":
        (instruction,) = keyed(details, "instruction")
        return Thought(track=track, text=text, instruction=typed(instruction, str))
    if kind == "summary":
        (end,) = keyed(details, "end")
        if not 0 < typed(end, int) <= len(log):
            raise ValueError("a summary covers entries that are not there")
        return Summary(covers=track, end=end, text=text)
    if kind == "call":
        return read_use(track, text, details)
    if kind == "user":
        files, *flags = keyed(details, attachments=[], crossed=False, echo=False)
        return UserMessage(track, text, read_attachments(files), *each(flags, bool))
    return BotMessage(track, text, kind == "aside", *each(keyed(details, echo=False), bool))


def _read_said(indexes: Any, log: Log) -> tuple[int, ...]:
    try:
        log.bot_texts_at(said := each(indexes, int))
    except KeyError:
        raise ValueError("an answer refers to a message that is not there") from None
    return said


def write_state(conversation: Conversation, entries: int) -> dict[str, Any]:
    state: dict[str, Any] = {
        "entries": entries,
        "tracks": conversation.log.last_track,
        "turn": conversation.moves,
        "start": conversation.start_prompt,
        "prompt": shorten(conversation.prompt, conversation.start_prompt),
        "prompts": conversation.prompt_format,
    }
    if conversation.has_own_prompt:
        state["own_prompt"] = True
    if (texts := conversation.prompt_texts) and (used := functions_in(conversation.prompts)):
        state["texts"] = [[function, texts[function]] for function in used]
    if conversation.usage != NO_USAGE:
        state["usage"] = conversation.usage
        if cached := conversation.usage.cached_tokens:
            state["cached"] = cached
    if conversation.undelivered != NOTHING_UNDELIVERED:
        state["undelivered"] = conversation.undelivered
    if conversation.pause:
        state |= write_pause(conversation.pause, conversation.prompt)
    if events := conversation.events:
        state["events"] = [{"name": e.name, "data": e.data and e.data.document()} for e in events]
    if (outbox := conversation.outbox).items:
        state |= _given(outbox=list(map(_write_delivery, outbox.items)), outbox_retry=outbox.retry)
    if conversation.timer_retry:
        state["timer_retry"] = conversation.timer_retry
    state |= _given(moved_at=conversation.moved_at, ended=conversation.ended_waits)
    failure = conversation.last_failure
    return state | _given(failed=conversation.failed_ids, failure=failure and astuple(failure))


def read_state(state: Any, values: Any, log: Log) -> Conversation:
    required = "entries", "tracks", "turn", "start", "prompt"
    optional: dict[str, Any]
    optional = {"scopes": [], "wait": None, "builtins": [], "events": [], "outbox": []}
    optional |= {"own_prompt": False, "texts": [], "prompts": 2}
    optional |= {"has_failed": False, "moved_at": 0.0, "ended": [], "failed": [], "failure": None}
    optional |= {"outbox_retry": None, "timer_retry": None}
    found = keyed(state, *required, usage=[0, 0], cached=0, undelivered=[[], []], **optional)
    entries, tracks, moves, start, prompt, usage, cached, undelivered, *rest = found
    scopes, wait, builtins, events, outbox, own_prompt, texts, prompt_format, *rest = rest
    has_failed, moved_at, ended, failed, failure, outbox_retry, timer_retry = rest
    if entries != len(log):
        raise ValueError(f"it has {len(log)} of its {entries} entries")
    start = read_prompt(start)
    log.last_track, prompt = typed(tracks, int), lengthen(prompt, start)
    message_ids, said = listed(undelivered, list, list)
    pause = None if wait is None else read_pause(scopes, wait, builtins, has_failed, prompt)
    saved = NOTHING if values is None else Saved.read(values)
    if len(saved.stack) != len(scopes) or bool(scopes) != bool(pause):
        raise ValueError("the paused functions and their scopes do not match")
    loops = sum(isinstance(frame, PausedLoop) for frame in pause.builtins) if pause else 0
    if [len(parts) >= 2 for parts in saved.held] != [True] * loops:
        raise ValueError("the paused tool loops and their values do not match")
    conversation = Conversation(log)
    conversation.prompt, conversation.start_prompt = prompt, start
    conversation.moves = typed(moves, int)
    conversation.usage = Usage(*listed(usage, int, int), cached_tokens=typed(cached, int))
    conversation.pause, conversation.saved = pause, saved
    conversation.has_own_prompt = typed(own_prompt, bool)
    conversation.prompt_format = typed(prompt_format, int)
    conversation.prompt_texts = read_texts(texts, conversation.prompts)
    unanswered = tuple(map(_read_unanswered, message_ids))
    conversation.undelivered = UndeliveredOutput(unanswered, _read_said(said, log))
    conversation.moved_at = typed(moved_at, float)
    conversation.ended_waits, conversation.failed_ids = _read_marks(ended), _read_marks(failed)
    conversation.last_failure = None if failure is None else _read_failure(failure)
    conversation.events = tuple(map(_read_event, typed(events, list)))
    deliveries = tuple(map(_read_delivery, typed(outbox, list)))
    conversation.outbox = Outbox(deliveries, _read_retry(outbox_retry))
    conversation.timer_retry = _read_retry(timer_retry)
    conversation.forget_ended_scopes()
    return conversation


def _read_unanswered(row: Any) -> Unanswered:
    """Older formats have the id alone."""
    if type(row) is str:
        return Unanswered(row, "", "")
    return Unanswered(*listed(row, str, str, str, bool))


def _read_marks(rows: Any) -> tuple[Mark, ...]:
    return tuple(Mark(*listed(row, int, int, float)) for row in typed(rows, list))


def _read_failure(row: Any) -> Failure:
    time, kind, error = listed(row, float, str, str)
    if kind not in (*get_args(TurnKind), "delivery"):
        raise NotKnown(f"a turn of the kind {kind!r:.40}")
    return Failure(time=time, kind=kind, error=error)


def _read_event(row: Any) -> KeptEvent:
    name, data = keyed(row, "name", "data")
    return KeptEvent(name=typed(name, str), data=read_saved(data))


def _write_delivery(item: Delivery) -> dict[str, Any]:
    more = _given(sender=item.sender, set_aside=item.is_set_aside)
    return {"message_id": item.message_id, "due": item.due, **more}


def _read_delivery(row: Any) -> Delivery:
    message_id, due, sender, set_aside = keyed(row, "message_id", "due", sender="", set_aside=False)
    return Delivery(
        message_id=typed(message_id, str),
        due=typed(due, float),
        sender=typed(sender, str),
        is_set_aside=typed(set_aside, bool),
    )


def _read_retry(row: Any) -> Retry | None:
    if row is None:
        return None
    since, at = typed(row, list)
    return Retry(typed(since, float), None if at is None else typed(at, float))
