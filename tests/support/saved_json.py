import json
import zlib


def resealed(document):
    """The text of an altered `to_json()` document, with a checksum that fits it again."""
    body = {key: document.get(key) for key in ("id", "state", "values", "entries")}
    check = zlib.crc32(json.dumps(body, sort_keys=True, separators=(",", ":")).encode())
    return json.dumps(document | {"check": check})
