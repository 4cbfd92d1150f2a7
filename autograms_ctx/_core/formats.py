"""The stored forms of a conversation: `to_json()`, and the two kinds of record in a store.

All are made of the same two pieces, a *state* and a list of *entries*, and carry a format version
and a checksum. docs/format.md describes them. A change needs a new version, and the old
must still be read.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from .._base import jsontext
from .._base.arguments import describe
from .._base.errors import FormatError
from .._resume.saved import NOTHING, Saved
from .conversation import Conversation, Owed, Pause, PausedFrame, Usage
from .log import ASIDE, BOT, NO_SCOPE, RECEIPT, THOUGHT, USER, Entry, Log

VERSION = 1
_NAME = "autograms_ctx"


def to_json(conversation: Conversation) -> str:
    values = conversation.current_saved()
    entries = conversation.log.since(0)
    body = {
        "id": conversation.identity(),
        "state": _state(conversation, len(entries)),
        "values": _values(values),
        "entries": _rows(entries),
    }
    return jsontext.dumps({"format": _NAME, "version": VERSION, "check": _checksum(body), **body})


def from_json(text: object) -> Conversation:
    if not isinstance(text, str | bytes | bytearray):
        raise TypeError(f"from_json() takes the text that to_json() gave, not {describe(text)}.")
    with _reading("This JSON"):
        if not isinstance(text, str):
            text = text.decode(json.detect_encoding(text))
        document = jsontext.loads(text.removeprefix("\ufeff"))
        if not isinstance(document, dict) or document.get("format") != _NAME:
            raise FormatError(
                "This JSON was not written by MemoryObject.to_json(). "
                "For a list of role/content dicts, use MemoryObject.from_messages()."
            )
        _check_version(document["version"], "This JSON")
        body = {key: document[key] for key in ("id", "state", "values", "entries")}
        if document["check"] != _checksum(body):
            raise ValueError("it was altered, as its checksum shows")
        log = Log()
        _add_rows(log, body["entries"])
        conversation = _conversation(body["state"], body["values"], log)
        conversation.uid = _typed(body["id"], str)
        return conversation


def to_records(conversation: Conversation, since: int, chain: int) -> tuple[str, str, int]:
    """The state record, a turn record of the entries from index `since` on, and the new chain.

    The chain is a checksum of all turn records so far. It ties the state to exactly that history.
    """
    turn = _seal(jsontext.dumps(_rows(conversation.log.since(since))))
    chain = zlib.crc32(turn.encode(), chain)
    state = _state(conversation, len(conversation.log)), _values(conversation.saved), chain
    return _seal(jsontext.dumps(state)), turn, chain


def from_records(
    state: str, turns: Iterable[str], log: Log, chain: int, what: str
) -> tuple[Conversation, int]:
    """Add `turns` to `log` and to its `chain`, and make the conversation of them and `state`."""
    with _reading(what):
        fields, values, expected = _unseal(state, what)
        for turn in turns:
            _add_rows(log, _unseal(turn, what))
            chain = zlib.crc32(turn.encode(), chain)
        conversation = _conversation(fields, values, log)
        if chain != expected:
            raise ValueError("its turns are not those that led to its state")
        return conversation, chain


def _checksum(body: object) -> int:
    """The same however another tool has indented, escaped or sorted the JSON."""
    return zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())


def _seal(text: str) -> str:
    return f"[{VERSION},{zlib.crc32(text.encode())},{text}]"


def _unseal(record: str, what: str) -> Any:
    version, check, text = record[1:-1].split(",", 2)
    _check_version(int(version), what)
    if int(check) != zlib.crc32(text.encode()):
        raise ValueError("a record was altered, as its checksum shows")
    return jsontext.loads(text)


def _check_version(version: object, what: str) -> None:
    if _typed(version, int) > VERSION:
        raise FormatError(
            f"{what} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade autograms-ctx."
        )
    if version != VERSION:
        raise ValueError(f"there is no format version {version}")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FormatError(f"{what} is damaged: {cause}. Restore it from a backup.") from error


def _typed(value: Any, cls: type) -> Any:
    if type(value) is not cls:
        raise ValueError(f"{describe(value)} stands where a {cls.__name__} belongs")
    return value


def _all(values: Any, cls: type) -> tuple[Any, ...]:
    return tuple(_typed(value, cls) for value in _typed(values, list))


def _rows(entries: list[Entry]) -> list[tuple[Any, ...]]:
    return [
        (e.kind, e.scope, e.text, e.note) if e.note else (e.kind, e.scope, e.text) for e in entries
    ]


def _add_rows(log: Log, rows: Any) -> None:
    kinds = {kind: kind for kind in (USER, BOT, ASIDE, THOUGHT, RECEIPT)}  # One copy of each name.
    for kind, scope, text, *rest in _typed(rows, list):
        (note,) = rest or [""]
        if kind not in kinds or (kind == RECEIPT) != (_typed(scope, int) == NO_SCOPE):
            raise ValueError(f"an entry is of the unknown kind {kind!r:.40}")
        if kind == RECEIPT:
            said, data, finished = note
            note = _said(said, len(log)), _data(data), _typed(finished, bool)
        log.add(
            kinds[kind], scope, _typed(text, str), note if kind == RECEIPT else _typed(note, str)
        )


def _said(indexes: Any, length: int) -> tuple[int, ...]:
    if not all(0 <= index < length for index in _all(indexes, int)):
        raise ValueError("an answer refers to a message that is not there")
    return tuple(indexes)


def _data(text: Any) -> str:
    if _typed(text, str):
        Saved.of(jsontext.loads(text))
    return str(text)


def _values(saved: Saved) -> object:
    return None if saved is NOTHING else saved.document()


def _state(conversation: Conversation, length: int) -> dict[str, Any]:
    pause, prompt = conversation.pause, conversation.start_prompt
    state = {
        "entries": length,
        "scopes": conversation.log.scopes,
        "turn": conversation.turn,
        "usage": conversation.usage,
        "start": prompt,
        "prompt": _shorten(conversation.prompt, prompt),
        "owed": conversation.owed,
        "pause": None,
    }
    if pause:
        frames, prompt = [], conversation.prompt
        for frame in pause.frames:
            short = _shorten(frame.prompt, prompt)
            frames.append((frame.function, frame.conv_scope, short, frame.line, frame.visible))
            prompt = frame.prompt
        state["pause"] = frames, pause.question, pause.data, pause.since
    return state


def _shorten(prompt: str, outer: str) -> str:
    """A prompt is mostly its caller's with something added, and then only that is stored."""
    return "+" + prompt[len(outer) :] if prompt.startswith(outer) else "=" + prompt


def _lengthen(short: str, outer: str) -> str:
    return {"+": outer, "=": ""}[_typed(short, str)[:1]] + short[1:]


def _conversation(state: Any, values: Any, log: Log) -> Conversation:
    if state["entries"] != len(log):
        raise ValueError(f"it has {len(log)} of its {state['entries']} entries")
    conversation = Conversation(_typed(state["start"], str))
    conversation.log, log.scopes = log, _typed(state["scopes"], int)
    conversation.turn = _typed(state["turn"], int)
    conversation.usage = Usage(*_all(state["usage"], int))
    conversation.prompt = prompt = _lengthen(state["prompt"], conversation.start_prompt)
    message_ids, said = state["owed"]
    conversation.owed = Owed(_all(message_ids, str), _said(said, len(log)))
    frames = []
    if state["pause"] is not None:
        rows, question, data, since = state["pause"]
        for function, conv_scope, short, line, visible in rows:
            prompt = _lengthen(short, prompt)
            function, conv_scope = _all([function, conv_scope], str)
            frames.append(
                PausedFrame(function, conv_scope, prompt, _typed(line, int), _all(visible, int))
            )
        if not frames or not all(frame.visible for frame in frames):
            raise ValueError("the pause is in no scope")
        question = None if question is None else _typed(question, str)
        conversation.pause = Pause(frames, question, _data(data), _typed(since, int))
    conversation.saved = NOTHING if values is None else Saved.of(values)
    if len(conversation.saved.stack) != len(frames):
        raise ValueError("the paused functions and their scopes do not match")
    return conversation
