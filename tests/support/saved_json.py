import json
import zlib

from autograms_ctx import (
    MemoryObject,
)


def resealed(document):
    """The text of an altered `to_json()` document, with a checksum that fits it again."""
    body = {key: document.get(key) for key in ("id", "state", "values", "entries")}
    check = zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())
    return json.dumps(document | {"check": check})


def reloaded(value):
    memory = MemoryObject()
    memory.user_globals["value"] = value
    return MemoryObject.from_json(memory.to_json()).user_globals["value"]
