"""`to_json()`, and the two kinds of record in a store.

All are made of the same pieces: a *state*, its *values*, and a list of *entries*. Each record has
its own version, so a conversation can have old turn records with new ones after them.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._arguments import describe
from .._errors import AutogramsError, FormatError
from .._history import Log
from .._json import NotKnown, dump_json, each, keyed, load_json, typed
from .._pausing import NOTHING
from .conversation import Conversation, same_values
from .format_1 import upgrade_entries, upgrade_state, upgrade_values
from .format_3 import read_entries, read_state, write_entries, write_state

# MERGED _conversation/formats/portable: Plain data in a form that other JSON tools pass on unchanged.
#
# Many tools have one type of number, and write 20.0 as 20. PostgreSQL's `jsonb` refuses a NUL or a
# lone surrogate, and jq replaces the surrogate. So such a value is *boxed*: its own JSON text is put
# in a string, as in `{"$exact": "20.0"}`. No other object in a stored conversation has that key.

_BOX = "$exact"
_SURROGATE = re.compile("[\ud800-\udfff]")


def box(value: Any) -> Any:
    if type(value) is str:
        is_fragile = "\0" in value or (not value.isascii() and _SURROGATE.search(value))
    elif isinstance(value, list | tuple):
        return list(map(box, value))
    elif isinstance(value, dict):
        return {key: box(item) for key, item in value.items()}
    else:
        is_fragile = type(value) is float and value.is_integer()
    return {_BOX: dump_json(value)} if is_fragile else value


def may_have_boxes(text: str) -> bool:
    """Far quicker than `unbox`. The `$` is left out, as a tool may have escaped it."""
    return f'{_BOX[1:]}"' in text


def unbox(value: Any) -> Any:
    if type(value) is list:
        return list(map(unbox, value))
    if type(value) is not dict:
        return value
    if _BOX in value:
        (text,) = keyed(value, _BOX)
        return load_json(typed(text, str))
    return {key: unbox(item) for key, item in value.items()}


# MERGED _conversation/formats/envelopes: `to_json()`, and the two kinds of record in a store.
#
# All are made of the same pieces: a *state*, its *values*, and a list of *entries*. Each record has
# its own version, so a conversation can have old turn records with new ones after them.

VERSION = 3
_NAME = "autograms_ctx"
_BODY = ("id", "state", "values", "entries")


def write_json(conversation: Conversation) -> str:
    values = conversation.current_saved()
    entries = conversation.log.since(0)
    state = write_state(conversation, len(entries))
    if conversation.stored_as:
        state["stored_as"] = conversation.stored_as
    body = {
        "id": conversation.identity(),
        "state": state,
        "values": None if values is NOTHING else values.document(),
        "entries": write_entries(entries),
    }
    body = box(body)
    return dump_json({"format": _NAME, "version": VERSION, "check": _checksum(body), **body})


def read_json(text: object) -> Conversation:
    if not isinstance(text, str | bytes | bytearray):
        raise TypeError(f"from_json() takes the text that to_json() gave, not {describe(text)}.")
    if _is_autograms_save(text):
        raise FormatError(
            "This is a memory that AutoGRAMS saved. It is a pickle, which this library does not "
            "load. Load it with AutoGRAMS, write its turns out as role/content dicts, and give "
            "those to MemoryObject.from_messages(). docs/from-autograms.md has the code."
        )
    with _reading("This JSON"):
        if not isinstance(text, str):
            text = text.decode(json.detect_encoding(text))
        document = load_json(text.removeprefix("\ufeff"))
        if not isinstance(document, dict) or document.get("format") != _NAME:
            raise FormatError(
                "This JSON was not written by MemoryObject.to_json(). "
                "For a list of role/content dicts, use MemoryObject.from_messages()."
            )
        version = _version(document["version"], "This JSON")
        if version > 1:
            keyed(document, "format", "version", "check", *_BODY)
        body = {key: document[key] for key in _BODY}
        if document["check"] != _checksum(body):
            raise ValueError("it was altered, as its checksum shows")
        if version > 1 and may_have_boxes(text):
            body = unbox(body)
        uid, state, values, entries = body.values()
        if version == 1:
            state, values = upgrade_state(state), upgrade_values(values)
            entries = upgrade_entries(entries)
        read_entries(entries, log := Log())
        stored_as = each(state.pop("stored_as", []), str)
        conversation = read_state(state, values, log)
        conversation.uid, conversation.stored_as = typed(uid, str), stored_as
        return conversation


def _is_autograms_save(text: str | bytes | bytearray) -> bool:
    """AutoGRAMS writes a pickle to a file, and the same in base64 to a string."""
    data = b"" if isinstance(text, str) else text
    if text[:2] in ("gA", b"gA"):
        with suppress(ValueError):
            data = base64.b64decode(text)
    return data.startswith(b"\x80") and b"cached_user_reply" in data


def have_same_content(stored: Conversation, other: Conversation) -> bool:
    """Whether storing `other` in place of `stored` would change nothing."""
    states = [write_state(one, len(one.log)) for one in (stored, other)]
    if dump_json(states[0]) != dump_json(states[1]):
        return False
    if dump_json(write_entries(stored.log.since(0))) != dump_json(
        write_entries(other.log.since(0))
    ):
        return False
    with suppress(AutogramsError):  # The stored values no longer fit the code.
        return same_values(stored.saved, other.saved)
    return False


def write_records(
    conversation: Conversation, since: int = 0, history_checksum: int = 0, kept_identity: str = ""
) -> tuple[str, str, int]:
    """The state record, a turn record of the entries from index `since` on, and the new checksum.

    `history_checksum` covers all turn records so far. It ties the state to exactly that history.
    `kept_identity` is for a conversation whose keys have outlived the store's epoch.
    """
    turn = _wrap(dump_json(write_entries(conversation.log.since(since))))
    history_checksum = zlib.crc32(turn.encode(), history_checksum)
    state = dump_json(write_state(conversation, len(conversation.log)))
    values = "null" if conversation.saved is NOTHING else conversation.saved.text()
    id = f',"id":{dump_json(kept_identity)}' if kept_identity else ""
    body = f'{{"state":{state},"values":{values},"history":{history_checksum}{id}}}'
    return _wrap(body), turn, history_checksum


def read_records(
    state_record: str, turn_records: Iterable[str], *, log: Log, history_checksum: int, what: str
) -> tuple[Conversation, int, str]:
    """Add the turn records to `log` and its checksum, and make the conversation of it all.

    Returns that, the new checksum, and any kept identity.
    """
    with _reading(what):
        version, body = _unwrap(state_record, what)
        if version == 1:
            (state, values, expected), identity = body, ""
            state, values = upgrade_state(state), upgrade_values(values)
        else:
            state, values, expected, identity = keyed(body, "state", "values", "history", id="")
        for record in turn_records:
            version, entries = _unwrap(record, what)
            read_entries(upgrade_entries(entries) if version == 1 else entries, log)
            history_checksum = zlib.crc32(record.encode(), history_checksum)
        conversation = read_state(state, values, log)
        if history_checksum != expected:
            raise ValueError("its turns are not those that led to its state")
        return conversation, history_checksum, typed(identity, str)


def state_checksum(state_record: str) -> str:
    """The start of a record, which tells it from others without decoding it."""
    return state_record[:16]


def _checksum(body: object) -> int:
    """The same however another tool has indented, escaped or sorted the JSON."""
    return zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())


def _wrap(text: str) -> str:
    return f"[{VERSION},{zlib.crc32(text.encode())},{text}]"


def _unwrap(record: str, what: str) -> tuple[int, Any]:
    number, check, text = record[1:-1].split(",", 2)
    version = _version(int(number), what)
    if int(check) != zlib.crc32(text.encode()):
        raise ValueError("a record was altered, as its checksum shows")
    return version, load_json(text)


def _version(found: object, what: str) -> int:
    if (version := typed(found, int)) > VERSION:
        raise FormatError(
            f"{what} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade autograms-ctx."
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    return version


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except NotKnown as error:
        message = f"{what} has {error}, which this release does not know. Upgrade autograms-ctx."
        raise FormatError(message) from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FormatError(f"{what} is damaged: {cause}. Restore it from a backup.") from error
