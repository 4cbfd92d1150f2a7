"""Format version 1, which is only read: its plain data becomes that of version 3.

A position cannot be converted without the program's code. It is kept as it is, marked with the
rules that it was made by, until the program next moves.
"""

from typing import Any

from .._json import each, keyed, load_json, typed
from .._public import PACKAGE, is_ours

# Format version 1 names the private module that a thing was defined in.
# This has each such module, by the public one that has its contents.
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
# Private classes whose methods could be stored, each with a public thing that has those methods.
_OLD_OWNERS = {
    "_UserGlobals": "user_globals",
    "BaseStore": "InMemoryStore",
    "BaseModel": "OpenAIModel",
    "HostedModel": "OpenAIModel",
}
_PRIVATE_ERRORS = (".Unfit", ".Gone", ".TooBig")  # Stored as the `__context__` of public ones.


def upgrade_entries(rows: Any) -> list[list[Any]]:
    upgraded = []
    for kind, track, text, *note in each(rows, list):
        if kind == "thought":
            note = [{"instruction": note[0] if note else ""}]
        elif kind == "receipt":
            ((said, data, finished),) = note
            note = [{"said": said, "data": _upgrade_data(data), "finished": finished}]
        upgraded.append([kind, track, text, *note])
    return upgraded


def upgrade_state(state: Any) -> dict[str, Any]:
    entries, tracks, turn, usage, start, prompt, owed, pause = keyed(
        state, "entries", "scopes", "turn", "usage", "start", "prompt", "owed", "pause"
    )
    upgraded = {"entries": entries, "tracks": tracks, "turn": turn, "usage": usage}
    upgraded |= {"start": start, "prompt": prompt, "prompts": 1, "undelivered": owed}
    if start and not turn:  # Once the program has moved, nothing says who set the prompt.
        upgraded["own_prompt"] = True
    if pause is None:
        return upgraded
    scopes, question, data, since = pause
    reply = {"kind": "reply", "question": question, "data": _upgrade_data(data), "since": since}
    wait = {"kind": "checkpoint"} if question is None else reply
    return upgraded | {"scopes": scopes, "wait": wait}


def _upgrade_data(text: Any) -> dict[str, Any] | None:
    return upgrade_values(load_json(text)) if typed(text, str) else None


def upgrade_values(values: Any) -> dict[str, Any] | None:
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


def _upgrade_call(function: Any, position: Any, parts: Any, unset: Any) -> dict[str, Any]:
    return {
        "kind": "call",
        "function": function,
        "position": [1, *position],
        "locals": parts,
        "unset": unset,
    }


def _upgrade_node(node: Any) -> Any:
    """Give the library's own things their public names."""
    match node:
        case ["name", _, str(module), name] if is_ours(module) and name in _PRIVATE_ERRORS:
            return ["name", "builtins:Exception", "builtins", ".Exception"]
        case ["name", _, str(module), name, *members] if module in _OLD_MODULES:
            name = "." + _OLD_OWNERS.get(name[1:], name[1:])
            return ["name", "", _OLD_MODULES[module], name, *members]
    return node
