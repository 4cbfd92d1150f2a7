"""The maker's checks that the samples leave nothing out. They read the release's internals."""

import json
import re

from .programs import library


def _reached(parts, nodes):
    todo, found = list(parts), set()
    while todo:
        part = todo.pop()
        if isinstance(part, list) and part[0] not in found:
            found.add(part[0])
            todo += nodes[part[0]]
    return [nodes[number] for number in found]


def check_coverage(texts):
    """`texts` are all the `to_json()` samples."""
    from autograms_ctx._resume.values.kinds import BY_TAG, define_standard_kinds

    from autograms_ctx._program.scopes import SPEAKERS

    from .edits.stories import BEFORE

    in_locals, in_globals, hidden = [], [], set()
    for values in filter(None, (json.loads(text)["values"] for text in texts)):
        stored = [item for row in values["stack"] for item in row[2].items()]
        in_locals += _reached([part for _, part in stored], values["nodes"])
        in_globals += _reached([values["shared"]], values["nodes"])
        hidden |= {key.partition(":")[0] for key, _ in stored}

    define_standard_kinds()
    for nodes in (in_locals, in_globals):
        _all_of({*BY_TAG, "name"}, {node[0] for node in nodes})
    paths = [node[2:] for node in in_locals if node[0] == "name"]
    _all_of(".^$[=!", {step[0] for path in paths for step in path[1:]})
    _all_of(["@root", "@self", "@deps", "@arguments", "@turn", "@memory"], {p[0] for p in paths})
    roles = "for except subject more ended old owner key value left right ** 0 1"
    _all_of(["." + role for role in roles.split()], hidden)
    _all_of([f"reworded_{name}" for name in SPEAKERS], vars(BEFORE))
    for module, names in library.PUBLIC.items():
        _all_of(module.__all__, names.split())


def _all_of(wanted, found):
    missing = set(wanted) - set(found)
    assert not missing, f"No sample has {sorted(missing)}."


def check_no_paths(folder):
    """Error messages can hold the names of files, which are one machine's."""
    for file in folder.rglob("*.*"):
        found = re.search(rb"/\w+/[\w/.-]+\.py|/(tmp|home|usr|var|work)/", file.read_bytes())
        assert not found, f"{file.name} has the path {found[0]}."
