"""Format version 3: the frames and waits of a paused program as plain data, and back."""

from collections.abc import Iterable
from typing import Any, assert_never

from ..._documents import NotKnown, each, keyed, listed, typed
from ..._resume import Saved
from ..pauses import Pause, PausedBuiltin, PausedHandler, PausedLoop, PausedScope
from ..prompts import Prompt
from ..waits import CheckpointWait, EventWait, ReplyWait, TimeWait, Wait
from .v3_prompts import lengthen, shorten
from .v3_tools import read_loop, write_loop


def write_pause(pause: Pause, outer_prompt: Prompt) -> dict[str, Any]:
    """The keys that it adds to the state."""
    keys: dict[str, Any]
    keys = {"scopes": _write_scopes(pause.scopes, outer_prompt), "wait": _write_wait(pause.wait)}
    if pause.builtins:
        keys["builtins"] = list(map(_write_builtin, pause.builtins))
    if pause.has_failed:
        keys["has_failed"] = True
    return keys


def read_pause(
    scopes: Any, wait: Any, builtins: Any, has_failed: Any, outer_prompt: Prompt
) -> Pause:
    frames = tuple(map(_read_builtin, typed(builtins, list)))
    if not all(0 < frame.depth <= len(scopes) for frame in frames):
        raise ValueError("a built-in frame stands outside the paused functions")
    return Pause(
        _read_scopes(scopes, outer_prompt), _read_wait(wait), frames, typed(has_failed, bool)
    )


def _write_scopes(scopes: Iterable[PausedScope], outer_prompt: Prompt) -> list[Any]:
    rows = []
    for scope in scopes:
        prompt, outer_prompt = shorten(scope.prompt, outer_prompt), scope.prompt
        rows.append([scope.function, scope.conv_scope, prompt, scope.line, scope.tracks])
    return rows


def _read_scopes(rows: Any, prompt: Prompt) -> tuple[PausedScope, ...]:
    scopes = []
    for row in typed(rows, list):
        form = list if type(row[2]) is list else str
        function, conv_scope, short, line, tracks = listed(row, str, str, form, int, list)
        if not tracks:
            raise ValueError("a paused scope sees no track")
        prompt = lengthen(short, prompt)
        scopes.append(
            PausedScope(
                function=function,
                conv_scope=conv_scope,
                prompt=prompt,
                line=line,
                tracks=each(tracks, int),
            )
        )
    return tuple(scopes)


def _write_builtin(frame: PausedBuiltin) -> dict[str, Any]:
    if isinstance(frame, PausedLoop):
        return write_loop(frame)
    wait = _write_wait(frame.wait)
    details = {"owner": frame.owner, "text": frame.text, "serial": frame.serial, "wait": wait}
    return {"kind": "handler", "depth": frame.depth, **details, "crossed": frame.crossed}


def _read_builtin(document: Any) -> PausedBuiltin:
    if (kind := typed(document["kind"], str)) == "tools":
        return read_loop(document)
    if kind != "handler":
        raise NotKnown(f"a built-in frame of the kind {kind!r:.40}")
    names = "kind", "depth", "owner", "text", "serial", "wait"
    _, depth, owner, text, serial, wait, crossed = keyed(document, *names, crossed=False)
    return PausedHandler(
        depth=typed(depth, int),
        owner=typed(owner, int),
        text=typed(text, str),
        serial=typed(serial, int),
        wait=_read_wait(wait),
        crossed=typed(crossed, bool),
    )


def _write_wait(wait: Wait) -> dict[str, Any]:
    data = wait.data and wait.data.document()
    document: dict[str, Any]
    match wait:
        case ReplyWait():
            document = {"kind": "reply", "question": wait.question, "data": data}
            document["since"] = wait.since
        case EventWait():
            document = {"kind": "event", "name": wait.name, "data": data}
            document["meanwhile"] = wait.meanwhile
        case TimeWait():
            document = {"kind": "time", "meanwhile": wait.meanwhile}
        case CheckpointWait():
            document = {"kind": "checkpoint", "salts": wait.salts}
        case _:
            assert_never(wait)
    if wait.deadline is not None:
        document["deadline"] = wait.deadline
    if wait.move is not None:
        document["move"] = wait.move
    return document


def _read_wait(document: Any) -> Wait:
    def fields(*names: str) -> list[Any]:
        _, *values, deadline, move = keyed(document, "kind", *names, deadline=None, move=None)
        deadline = None if deadline is None else typed(deadline, float)
        return [*values, deadline, None if move is None else typed(move, int)]

    match kind := typed(document["kind"], str):
        case "reply":
            question, data, since, deadline, move = fields("question", "data", "since")
            return ReplyWait(
                question=typed(question, str),
                data=read_saved(data),
                since=typed(since, int),
                deadline=deadline,
                move=move,
            )
        case "event":
            name, meanwhile, data, deadline, move = fields("name", "meanwhile", "data")
            return EventWait(
                name=typed(name, str),
                meanwhile=typed(meanwhile, str),
                data=read_saved(data),
                deadline=deadline,
                move=move,
            )
        case "time":
            meanwhile, deadline, move = fields("meanwhile")
            meanwhile, deadline = typed(meanwhile, str), typed(deadline, float)
            return TimeWait(meanwhile=meanwhile, deadline=deadline, move=move)
        case "checkpoint":
            _, move, salts = keyed(document, "kind", move=None, salts=[])
            return CheckpointWait(None if move is None else typed(move, int), each(salts, str))
    raise NotKnown(f"a wait of the kind {kind!r:.40}")


def read_saved(document: Any) -> Saved | None:
    return None if document is None else Saved.read(document)
