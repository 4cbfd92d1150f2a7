"""The outside world of every program. Each effect is a line of a file in the working directory."""

import json
from pathlib import Path

ASK_FOR_PHOTO = "Please send a photo."
PLEASE_WAIT = "A supervisor is looking at it."
LEDGER = "ledger.jsonl"


def record(kind, **details):
    with open(LEDGER, "a") as file:
        print(json.dumps({"kind": kind, **details}), file=file)


def recorded(kind, folder="."):
    entries = map(json.loads, Path(folder, LEDGER).read_text().splitlines())
    return [entry for entry in entries if entry["kind"] == kind]


def place_hold(order):
    """Not idempotent: each call sets money aside again, under a new id."""
    hold = f"hold-{len(recorded('hold')) + 1}"
    record("hold", hold=hold, order=order, step=len(recorded("step")))
    return hold


def pay(hold, photo):
    record("payment", hold=hold, photo=photo)
    return "Paid."
