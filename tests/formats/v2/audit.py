"""The maker's check that the samples leave nothing out.

Like `make.py`, it runs on release 0.2, so the private module that it imports is that release's.
"""

import json


def check_coverage(texts):
    """`texts` are all the `to_json()` samples."""
    from autograms_ctx._resume.values.kinds import BY_TAG, other_kinds

    other_kinds()
    documents = [json.loads(text) for text in texts]
    states = [document["state"] for document in documents]
    frames = [frame for state in states for frame in state.get("builtins", ())]
    loops = [frame for frame in frames if frame["kind"] == "tools"]
    nodes = [node for d in documents if d["values"] for node in d["values"].get("nodes", ())]

    # A frozendict needs Python 3.15, and the samples must load on every Python.
    _all_of({*BY_TAG, "name"} - {"frozendict"}, (node[0] for node in nodes))
    _all_of(
        ["user", "bot", "aside", "thought", "call", "summary", "receipt"],
        (entry[0] for document in documents for entry in document["entries"]),
    )
    _all_of(
        ["own_prompt", "texts", "usage", "cached", "undelivered", "events", "outbox"],
        (key for state in states for key in state),
    )
    waits = [state["wait"] for state in states if "wait" in state]
    _all_of(["reply", "event", "time", "checkpoint"], (wait["kind"] for wait in waits))
    _all_of(["deadline", "move", "data", "meanwhile"], (key for wait in waits for key in wait))
    _all_of(["reply", "event", "time"], (f["wait"]["kind"] for f in frames if "wait" in f))
    _all_of(["approve", "run", "checkpoint"], (loop["stage"] for loop in loops))
    _all_of(["thought", "say_instruction", "reply_instruction"], (x["purpose"] for x in loops))


def _all_of(wanted, found):
    missing = set(wanted) - set(found)
    assert not missing, f"No sample has {sorted(missing)}."
