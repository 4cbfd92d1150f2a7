"""Format version 3: a conversation as plain data, and back.

Each `read_` function raises `ValueError` for damage, and `NotKnown` for a key or a kind that only
a later release could have written.
"""

import base64
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any, assert_never, get_args

from .._arguments import describe
from .._history import (
    Attachment,
    BotMessage,
    Entry,
    Log,
    Receipt,
    StoredCall,
    Summary,
    Thought,
    ToolResult,
    ToolUse,
    UserMessage,
    base64_of,
)
from .._json import NotKnown, each, keyed, listed, typed
from .._llm import NO_USAGE, Usage
from .._pausing import NOTHING, Saved
from .conversation import NOTHING_UNDELIVERED, Conversation, Failure, Mark, TurnKind
from .outbox import Delivery, Outbox, Retry
from .pauses import Pause, PausedBuiltin, PausedHandler, PausedLoop, PausedScope, Purpose, Stage
from .prompts import (
    BotText,
    Prompt,
    PromptFunction,
    PromptPart,
    PromptTexts,
    SourceText,
    functions_in,
    parts_of,
)
from .waits import (
    CheckpointWait,
    EventWait,
    KeptEvent,
    ReplyWait,
    TimeWait,
    Unanswered,
    UndeliveredOutput,
    Wait,
)

# MERGED _conversation/formats/v3_prompts: Format version 3: prompts as plain data, and back.


def shorten(prompt: Prompt, outer: Prompt) -> Any:
    """A prompt is mostly its caller's with something added, and then only that is stored."""
    if isinstance(prompt, str):
        if isinstance(outer, str) and prompt.startswith(outer):
            return "+" + prompt[len(outer) :]
        return "=" + prompt
    shared = parts_of(outer)
    return ["+", *prompt[len(shared) :]] if prompt[: len(shared)] == shared else ["=", *prompt]


def lengthen(short: Any, outer: Prompt) -> Prompt:
    if type(short) is list:
        return {"+": parts_of(outer), "=": ()}[short[0]] + tuple(map(_read_part, short[1:]))
    return typed({"+": outer, "=": ""}[typed(short, str)[:1]], str) + typed(short, str)[1:]


def read_prompt(whole: Any) -> Prompt:
    """One that was not shortened."""
    return tuple(map(_read_part, whole)) if type(whole) is list else typed(whole, str)


def _read_part(part: Any) -> PromptPart:
    """The kinds differ in their number of fields."""
    if type(part) is str:
        return part
    if len(typed(part, list)) == 1:
        return BotText(typed(part[0], str))
    if len(part) == 3:
        return _read_function(part)
    text, function, outline, number = listed(part, str, list, list, int)
    if not function or not 0 <= number < len(outline):
        raise ValueError("a prompt has text from a statement that is not there")
    return SourceText(text, each(function, str), each(outline, str), number)


def _read_function(row: Any) -> PromptFunction:
    label, path, method = listed(row, str, list, str)
    return PromptFunction(label, each(path, str), method)


def read_texts(rows: Any, prompts: list[Prompt]) -> PromptTexts:
    texts = {_read_function(name): typed(text, str) for name, text in each(rows, list)}
    if not texts.keys() >= set(functions_in(prompts)):
        raise ValueError("a prompt has a function whose last text is not there")
    return texts


# MERGED _conversation/formats/v3_tools: Format version 3: attachments, calls and a paused tool loop as plain data, and back.


def write_attachments(attachments: Iterable[Attachment]) -> list[Any]:
    return [
        {
            "type": one.media_type,
            "data": None if one.data is None else base64_of(one),
            "url": one.url,
            "name": one.name,
        }
        for one in attachments
    ]


def read_attachments(rows: Any) -> tuple[Attachment, ...]:
    attachments = []
    for row in typed(rows, list):
        media_type, data, url, name = keyed(row, "type", "data", "url", "name")
        data = None if data is None else base64.b64decode(data, validate=True)
        attachments.append(Attachment(media_type, data, url, name))
    return tuple(attachments)


def write_use(use: ToolUse) -> dict[str, Any]:
    """All but the text of the result."""
    details: dict[str, Any] = {"call": _write_call(use.call)}
    if use.result.is_error:
        details["error"] = True
    if use.result.attachments:
        details["attachments"] = write_attachments(use.result.attachments)
    if use.key:
        details["key"] = use.key
    return details


def read_use(track: int, text: str, details: Any) -> ToolUse:
    row, error, attachments, key = keyed(details, "call", error=False, attachments=[], key="")
    call, attachments = _read_call(row), read_attachments(attachments)
    result = ToolResult(call.name, text, typed(error, bool), attachments, call.id)
    return ToolUse(track, call, result, typed(key, str))


def _write_call(call: StoredCall) -> dict[str, Any]:
    row: dict[str, Any] = {"name": call.name, "arguments": call.arguments, "id": call.id}
    if call.follows:
        row["follows"] = True
    if call.opaque:
        row["opaque"] = call.opaque
    return row


def _read_call(row: Any) -> StoredCall:
    found = keyed(row, "name", "arguments", "id", follows=False, opaque="")
    name, arguments, id, follows, opaque = listed(found, str, str, str, bool, str)
    return StoredCall(name=name, arguments=arguments, id=id, follows=follows, opaque=opaque)


# The fields of a loop that are stored as they are, each with the classes that it may have.
_NONE = type(None)
_LOOP_FIELDS: dict[str, tuple[type, ...]] = {
    "depth": (int,),
    "purpose": (str,),
    "instruction": (str,),
    "max_turns": (int, str, _NONE),
    "temperature": (int, float, _NONE),
    "max_tokens": (int, _NONE),
    "timeout": (float, _NONE),
    "start": (int,),
    "steps": (int,),
    "stage": (str,),
    "unsure": (int,),
    "salt": (str,),
    "own_key": (str,),
    "key": (str,),
    "checkpoint": (bool,),
    "is_withdrawn": (bool,),
}


def write_loop(loop: PausedLoop) -> dict[str, Any]:
    fields = {name: getattr(loop, name) for name in _LOOP_FIELDS}
    data, calls = loop.data and loop.data.document(), list(map(_write_call, loop.calls))
    return {"kind": "tools", "data": data, "calls": calls, **fields}


def read_loop(document: Any) -> PausedLoop:
    # Version 2 lacks these. After a checkpoint, it began any call with no commit to say so.
    unsure = len(document["calls"]) if document["stage"] == "checkpoint" else 0
    document = {"unsure": unsure, "own_key": "", "key": "", "is_withdrawn": False} | document
    _, data, calls, *values = keyed(document, "kind", "data", "calls", *_LOOP_FIELDS)
    fields = dict(zip(_LOOP_FIELDS, values, strict=True))
    for name, classes in _LOOP_FIELDS.items():
        if type(fields[name]) not in classes:
            raise ValueError(f"the {name} of a tool loop is {describe(fields[name])}")
    for name, known in ("purpose", Purpose), ("stage", Stage):
        if fields[name] not in get_args(known):
            raise NotKnown(f"a tool loop with the {name} {fields[name]!r:.40}")
    data = None if data is None else Saved.read(data)
    return PausedLoop(data=data, calls=tuple(map(_read_call, typed(calls, list))), **fields)


# MERGED _conversation/formats/v3_pauses: Format version 3: the frames and waits of a paused program as plain data, and back.


def write_pause(pause: Pause, outer_prompt: Prompt) -> dict[str, Any]:
    """The keys that it adds to the state."""
    keys: dict[str, Any]
    keys = {"scopes": _write_scopes(pause.scopes, outer_prompt), "wait": _write_wait(pause.wait)}
    if pause.builtins:
        keys["builtins"] = list(map(_write_builtin, pause.builtins))
    if pause.has_failed:
        keys["has_failed"] = True
    return keys


def read_pause(
    scopes: Any, wait: Any, builtins: Any, has_failed: Any, outer_prompt: Prompt
) -> Pause:
    frames = tuple(map(_read_builtin, typed(builtins, list)))
    if not all(0 < frame.depth <= len(scopes) for frame in frames):
        raise ValueError("a built-in frame stands outside the paused functions")
    return Pause(
        _read_scopes(scopes, outer_prompt), _read_wait(wait), frames, typed(has_failed, bool)
    )


def _write_scopes(scopes: Iterable[PausedScope], outer_prompt: Prompt) -> list[Any]:
    rows = []
    for scope in scopes:
        prompt, outer_prompt = shorten(scope.prompt, outer_prompt), scope.prompt
        rows.append([scope.function, scope.conv_scope, prompt, scope.line, scope.tracks])
    return rows


def _read_scopes(rows: Any, prompt: Prompt) -> tuple[PausedScope, ...]:
    scopes = []
    for row in typed(rows, list):
        form = list if type(row[2]) is list else str
        function, conv_scope, short, line, tracks = listed(row, str, str, form, int, list)
        if not tracks:
            raise ValueError("a paused scope sees no track")
        prompt = lengthen(short, prompt)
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


def _write_builtin(frame: PausedBuiltin) -> dict[str, Any]:
    if isinstance(frame, PausedLoop):
        return write_loop(frame)
    wait = _write_wait(frame.wait)
    details = {"owner": frame.owner, "text": frame.text, "serial": frame.serial, "wait": wait}
    return {"kind": "handler", "depth": frame.depth, **details, "crossed": frame.crossed}


def _read_builtin(document: Any) -> PausedBuiltin:
    if (kind := typed(document["kind"], str)) == "tools":
        return read_loop(document)
    if kind != "handler":
        raise NotKnown(f"a built-in frame of the kind {kind!r:.40}")
    names = "kind", "depth", "owner", "text", "serial", "wait"
    _, depth, owner, text, serial, wait, crossed = keyed(document, *names, crossed=False)
    return PausedHandler(
        depth=typed(depth, int),
        owner=typed(owner, int),
        text=typed(text, str),
        serial=typed(serial, int),
        wait=_read_wait(wait),
        crossed=typed(crossed, bool),
    )


def _write_wait(wait: Wait) -> dict[str, Any]:
    data = wait.data and wait.data.document()
    document: dict[str, Any]
    match wait:
        case ReplyWait():
            document = {"kind": "reply", "question": wait.question, "data": data}
            document["since"] = wait.since
        case EventWait():
            document = {"kind": "event", "name": wait.name, "data": data}
            document["meanwhile"] = wait.meanwhile
        case TimeWait():
            document = {"kind": "time", "meanwhile": wait.meanwhile}
        case CheckpointWait():
            document = {"kind": "checkpoint", "salts": wait.salts}
        case _:
            assert_never(wait)
    if wait.deadline is not None:
        document["deadline"] = wait.deadline
    if wait.move is not None:
        document["move"] = wait.move
    return document


def _read_wait(document: Any) -> Wait:
    def fields(*names: str) -> list[Any]:
        _, *values, deadline, move = keyed(document, "kind", *names, deadline=None, move=None)
        deadline = None if deadline is None else typed(deadline, float)
        return [*values, deadline, None if move is None else typed(move, int)]

    match kind := typed(document["kind"], str):
        case "reply":
            question, data, since, deadline, move = fields("question", "data", "since")
            return ReplyWait(
                question=typed(question, str),
                data=read_saved(data),
                since=typed(since, int),
                deadline=deadline,
                move=move,
            )
        case "event":
            name, meanwhile, data, deadline, move = fields("name", "meanwhile", "data")
            return EventWait(
                name=typed(name, str),
                meanwhile=typed(meanwhile, str),
                data=read_saved(data),
                deadline=deadline,
                move=move,
            )
        case "time":
            meanwhile, deadline, move = fields("meanwhile")
            meanwhile, deadline = typed(meanwhile, str), typed(deadline, float)
            return TimeWait(meanwhile=meanwhile, deadline=deadline, move=move)
        case "checkpoint":
            _, move, salts = keyed(document, "kind", move=None, salts=[])
            return CheckpointWait(None if move is None else typed(move, int), each(salts, str))
    raise NotKnown(f"a wait of the kind {kind!r:.40}")


def read_saved(document: Any) -> Saved | None:
    return None if document is None else Saved.read(document)


# MERGED _conversation/formats/v3: Format version 3: a conversation as plain data, and back.
#
# Each `read_` function raises `ValueError` for damage, and `NotKnown` for a key or a kind that only
# a later release could have written.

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
        state["usage"] = conversation.usage.input_tokens, conversation.usage.output_tokens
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
