"""Reads format version 1, which release 0.1 wrote, by converting its JSON data to version 3.

The position at which a function is paused cannot be converted without the program's code. It is
kept as it is, with a 1 in front to say which rules made it, until the program next moves.
"""

from typing import Any

from .._json import each, keyed, load_json, typed
from .._public import PACKAGE, is_ours

# Version 1 stored the library's own classes and functions under the private modules that defined
# them in release 0.1. For each public module, these are the old modules whose contents it exports.
_DEFINED_IN = {
    "": """_base.errors _core.conversation _core.history _core.limits _context.memory _context.turn
        _program.pausing _program.prompts _program.scopes _program.speaking _program.thoughts
        _autogram.bot _autogram.stream _autogram.transaction _resume.values.instances""",
    ".models": "_core.model models._base models._hosted models._openai models._anthropic"
    " models._local",
    ".stores": "_core.store stores._base stores._memory stores._sqlite stores._postgres"
    " stores._redis",
    ".testing": "testing._conformance testing._models testing._play testing._simulate",
}
_OLD_MODULES = {
    f"{PACKAGE}.{old}": PACKAGE + new for new, olds in _DEFINED_IN.items() for old in olds.split()
}
# Private classes whose methods could be stored, each with a public name that has the same methods.
_OLD_OWNERS = {
    "_UserGlobals": "user_globals",
    "BaseStore": "InMemoryStore",
    "BaseModel": "OpenAIModel",
    "HostedModel": "OpenAIModel",
}
# Private exceptions, which were stored as the `__context__` of public ones.
_PRIVATE_ERRORS = (".Unfit", ".Gone", ".TooBig")


def upgrade_entries(rows: Any) -> list[list[Any]]:
    """Convert the rows of the log. Only thoughts and receipts have changed their form."""
    upgraded = []
    for kind, track, text, *details in each(rows, list):
        if kind == "thought":
            details = [{"instruction": details[0] if details else ""}]
        elif kind == "receipt":
            ((said, data, finished),) = details
            details = [{"said": said, "data": _upgrade_data(data), "finished": finished}]
        upgraded.append([kind, track, text, *details])
    return upgraded


def upgrade_state(state: Any) -> dict[str, Any]:
    """Convert the counts, the prompts and the pause."""
    entries, tracks, turn, usage, start, prompt, owed, pause = keyed(
        state, "entries", "scopes", "turn", "usage", "start", "prompt", "owed", "pause"
    )
    upgraded = {"entries": entries, "tracks": tracks, "turn": turn, "usage": usage}
    upgraded |= {"start": start, "prompt": prompt, "prompts": 1, "undelivered": owed}
    # No bot can have set the prompt before the first turn. Later, there is no telling who did.
    if start and not turn:
        upgraded["own_prompt"] = True
    if pause is None:
        return upgraded
    scopes, question, data, since = pause
    reply = {"kind": "reply", "question": question, "data": _upgrade_data(data), "since": since}
    wait = {"kind": "checkpoint"} if question is None else reply
    return upgraded | {"scopes": scopes, "wait": wait}


def upgrade_values(values: Any) -> dict[str, Any] | None:
    """Convert the graph of values: the paused calls and `user_globals`."""
    if values is None:
        return None
    module, stack, kept, shared, nodes = keyed(values, "home", "stack", "kept", "shared", "nodes")
    return {
        "root_module": module,
        "stack": [_upgrade_call(*call) for call in stack],
        "kept": kept,
        "shared": shared,
        "nodes": list(map(_upgrade_node, nodes)),
    }


def _upgrade_data(text: Any) -> dict[str, Any] | None:
    """Convert the `data` of a question, which version 1 stored as JSON text inside the JSON."""
    return upgrade_values(load_json(text)) if typed(text, str) else None


def _upgrade_call(function: Any, position: Any, variables: Any, unset: Any) -> dict[str, Any]:
    return {
        "kind": "call",
        "function": function,
        "position": [1, *position],
        "locals": variables,
        "unset": unset,
    }


def _upgrade_node(node: Any) -> Any:
    """If `node` names a class or function of the library, give it today's public name."""
    match node:
        case ["name", _, str(module), name] if is_ours(module) and name in _PRIVATE_ERRORS:
            return ["name", "builtins:Exception", "builtins", ".Exception"]
        case ["name", _, str(module), name, *members] if module in _OLD_MODULES:
            name = "." + _OLD_OWNERS.get(name[1:], name[1:])
            return ["name", "", _OLD_MODULES[module], name, *members]
    return node
