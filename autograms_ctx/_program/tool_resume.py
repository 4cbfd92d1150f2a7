"""A paused loop goes on with the tools that it stored, unless a deploy has changed its `tools=`.

If it has, the call under way finishes, and the loop offers no more. So a tool that a deploy takes
off the list, or gives an `approve`, never starts as it was. None of the program's source is run.
"""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._conversation import PausedLoop
from .._errors import ResumeError, TurnError
from .._resume import Reentry, callee_of, named_by
from .._tools import identity_of, known_tools, refitted
from .tool_calls import tool_named
from .tool_loop import ToolLoop


def loop_again(stored: PausedLoop, held: Sequence[Any], caller: Reentry) -> ToolLoop:
    """`held` has what the loop held, or in its place the reason that it no longer loads."""
    model, values, *items = held
    if any(isinstance(x, ResumeError) and x.cause == "this turn has no deps" for x in items):
        raise TurnError(  # To go on would lose those tools, as if a deploy had removed them.
            "The paused program has a tool from its deps, and this turn has none. Pass them with "
            "every turn: bot.reply(text, deps=...), and likewise to send_event() and run_timers()."
        )
    tools = [item for item in items if not isinstance(item, ResumeError)]
    is_withdrawn = stored.is_withdrawn or _has_changed(caller, tools)
    loop = ToolLoop(replace(stored, is_withdrawn=is_withdrawn), tools, model)
    loop.values = None if isinstance(values, ResumeError) else values
    return loop


def lost_approval(stored: PausedLoop, held: Sequence[Any], caller: Reentry) -> str | None:
    """Why a call that waits for its approval could not run, if that is certain before its turn."""
    if stored.stage != "approve":
        return None
    name = stored.calls[0].name
    try:
        loop = loop_again(stored, held, caller)
        if (tools := known_tools(loop.tools)) is None:
            return None
        if (found := tool_named(tools, name)) is None:
            return f"there is no longer a tool {name!r}"
        wrong = ["they no longer load"] if loop.values is None else refitted(found, loop.values)[1]
    except Exception:  # A tool or a default needs what only a turn has, such as its deps.
        return None
    return f"its arguments no longer fit {name!r}: {'; '.join(wrong)}" if wrong else None


def _has_changed(caller: Reentry, tools: Sequence[Any]) -> bool:
    """Whether the loop may have a tool that today's code would not give it."""
    if caller.has_new_tools:
        return True
    keywords = getattr(caller.stop.node.value, "keywords", ())
    given = next((keyword.value for keyword in keywords if keyword.arg == "tools"), None)
    listed = given and named_by(caller.function, given)
    if isinstance(listed, list | tuple):  # A decorator may have filled it.
        return not set(map(identity_of, tools)) <= set(map(identity_of, listed))
    return caller.has_new_tools is None and not _is_written_out(given)


def _is_written_out(node: ast.expr | None) -> bool:
    """Whether the await itself names each tool. Of other lists, release 0.2 stored no digest."""
    if not isinstance(node, ast.List | ast.Tuple):
        return False
    calls = {callee_of(x) for x in node.elts if isinstance(x, ast.Call)}
    return calls <= {"tool", "partial"} and not any(type(x) is ast.Starred for x in node.elts)
