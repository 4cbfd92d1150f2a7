import json


def contents(memory):
    return [message["content"] for message in memory.to_messages()]


def only_failure(memory):
    """The class of the error that has left nothing else in a new conversation."""
    assert (contents(memory), memory.turn, memory.stack, memory.user_globals) == ([], 0, (), {})
    return memory.last_failure.error


def but_for_failure(memory):
    """All that it stores, except for what a failed turn notes of itself."""
    document = json.loads(memory.to_json())
    del document["check"]
    for key in "failure", "failed", "stored_as":
        document["state"].pop(key, None)
    return document
