"""A paused loop goes on with the tools that it stored, unless a deploy has changed its `tools=`.

If it has, the call under way finishes, and the loop offers no more. So a tool that a deploy takes
off the list, or gives an `approve`, never starts as it was. None of the program's source is run.
"""

import ast
import copy
import inspect
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from .._compiler import callee_of
from .._context import InFrame, InObservedFrame, current_frame
from .._errors import ModelError, PauseError, ResumeError, ToolError, TurnError
from .._history import StoredCall, ToolCall, ToolUse
from .._limits import exceeded
from .._llm import Model
from .._pausing import Dropped, Held, Reentry, Saved, Unwind, named_by
from .._state import CheckpointWait, PausedLoop, Purpose, abandoned, unfinished
from .._tools import (
    Tool,
    Tools,
    UnfinishedError,
    check_tools,
    identity_of,
    is_toolset,
    known_tools,
    list_tools,
    refitted,
)
from .current_turn import get_turn
from .model_call import ATTEMPTS, ModelCall
from .prompts import log_thought_turn
from .speaking import speak
from .stopping import PauseRequest, for_answer, prepare_pause
from .tool_calls import (
    earlier_key,
    find_tool,
    read_calls,
    refusal_for,
    result_for,
    salt_for,
    tool_named,
    validated,
)
from .waking import Abandoned, Outcome

# MERGED _program/tool_loop: Calls the model, and the tools that it asks for, until it answers in text.
#
# The loop is a built-in frame: all that it needs to go on after a pause is in a `PausedLoop`, and in
# the values that it holds.
#
# Invariants
#
# 1. `state.calls` are the calls of the last response that have no result yet, in the model's order.
#    `state.stage` says how far the first of them has come.
# 2. A call enters the log only together with its result. However the loop ends, but for a pause,
#    every call gets one.
# 3. Only a call that runs by itself can pause, so a paused loop is inside at most one.
# 4. The store never says that a call has not begun while it runs. If a commit has listed the call,
#    another marks it as begun first, unless it is read-only and so counted in `state.unsure`.
# 5. A call that may have an effect is in the turn's `uncommitted_calls` from its start until the next
#    commit, so that a turn which fails can still keep it.

_NO_CHECKPOINT = " This tool is followed by a checkpoint, unless you give it checkpoint=False."
_BESIDE = " Read-only tools run in tasks of their own, unless they have @autograms_function."
_NO_MORE_TOOLS = "No more tools can be called. Answer from the results, and say what is not done."
_ANSWER = "Do not leave your answer empty."


def must_commit() -> bool:
    """Whether a model that fails now would send the program back into a `try` that it has left.

    A call is then made as a loop even if it has no tools, since a loop can be committed.
    """
    turn = current_frame().session.turn
    return turn is not None and turn.has_cleaned_up


@dataclass(slots=True, eq=False)
class _InCall:
    """What the frames inside one call know of the loop."""

    loop: "ToolLoop"
    salt: str

    def paused(self) -> PausedLoop:
        if not self.loop.state.depth:
            raise PauseError(
                "Cannot pause: these tools were not given in a decorated function. "
                "Await the call in an `async def` that has @autograms_function."
            )
        self.loop.is_stored = True
        state = replace(self.loop.state, salt=self.salt)
        if state.stage == "run":  # Once it has paused, a call is not tried again from its start.
            state.own_key = state.key = ""
        return state

    @property
    def is_abandoned(self) -> bool:
        return self.loop.state.stage == "abandoned"

    def held(self) -> Held:
        loop = self.loop
        tools = [(f"the tool {getattr(x, '__name__', type(x).__name__)}", x) for x in loop.tools]
        return [("model=", loop.model), ("an argument of the call", loop.values), *tools]


class ToolLoop:
    """One `say_instruction`, `reply_instruction` or `thought` that has tools. It is run once."""

    def __init__(self, state: PausedLoop, tools: Sequence[Any], model: Model | None) -> None:
        self.state, self.tools, self.model = state, tools, model
        self.values: dict[str, Any] | None = None  # The arguments, until the tool runs.
        self.is_stored = bool(state.calls)  # Whether a commit may have listed the open calls.
        self._offered: dict[str, Tool] | None = None
        self._said = ""  # The last text that came with a call, unless the loop has paused since.
        self._asked = 0  # The calls since the last pause, with those of nested loops.

    @staticmethod
    def begin(
        purpose: Purpose,
        call: ModelCall,
        tools: Tools | None,
        data: Saved | None = None,
        timeout: float | None = None,
    ) -> "ToolLoop":
        state = PausedLoop(
            depth=call.frame.depth,
            purpose=purpose,
            instruction=call.instruction,
            max_turns=call.max_turns,
            temperature=call.temperature,
            max_tokens=call.max_tokens,
            data=data,
            timeout=timeout,
            start=len(call.frame.session.conversation.log),
        )
        return ToolLoop(state, () if tools is None else check_tools(tools), call.own_model)

    async def run(self, resumed: Outcome | None = None) -> str:
        """`resumed` goes on with whatever the loop was awaiting when it paused."""
        self._frame, state = current_frame(), self.state
        self._limits, self._track = self._frame.session.limits, self._frame.tracks[-1]
        try:
            if resumed:
                await self._call_alone(resumed)
            elif must_commit():
                await self._commit_first()
            while (text := await self._ask_model() if not state.calls else None) is None:
                await self._call_next()
        except Dropped:
            raise
        except BaseException:
            for use in abandoned(state, self._track):
                self._record(use)
            raise
        is_in_call = any(isinstance(x, _InCall) for x in self._frame.builtins)
        if (turn := self._frame.session.turn) and not is_in_call:
            turn.has_left_loop = True
        if state.purpose == "thought":
            log_thought_turn(text, state.instruction)
        elif state.purpose == "reply_instruction":
            turn = prepare_pause(has_deadline=state.timeout is not None)
            await for_answer(turn, text, state.data, state.timeout)
        return text

    async def _commit_first(self) -> None:
        self.state.stage = "checkpoint"
        with self._inside("", None):
            await self._commit(is_optional=True)
        self.state.stage = "new"

    async def _ask_model(self) -> str | None:
        """Its answer; or None, if it has asked for tools."""
        state = self.state
        if any(map(is_toolset, self.tools)):  # Its list may have changed.
            self._offered = None
        is_last = state.steps >= self._limits.tool_steps
        specs = [] if is_last else [tool.spec for tool in (await self._tools()).values()]
        note = _NO_MORE_TOOLS if is_last else ""
        for attempt in range(1, ATTEMPTS + 1):
            call = ModelCall(
                state.instruction,
                max_turns=state.max_turns,
                model=self.model,
                temperature=state.temperature,
                max_tokens=state.max_tokens,
            )
            call.offer(specs, state.start, note)
            try:
                text = await (call.unseen_text() if state.purpose == "thought" else speak(call))
                break
            except ModelError as error:
                # After a result, some models have nothing to add to what they said with the call.
                if error.kind == "empty" and self._said:
                    return self._said
                if error.kind != "empty" or not state.steps or attempt == ATTEMPTS:
                    raise
                note = note or _ANSWER
        state.steps += 1
        if not call.response.tool_calls:
            return text
        if is_last:
            raise exceeded(self._limits, "tool_steps", "The model keeps calling tools")
        self._count(len(call.response.tool_calls))
        state.calls, self.is_stored = read_calls(call.response, self._frame), False
        if text and state.purpose != "thought":
            self._said = text
        return None

    def _count(self, calls: int) -> None:
        """The outermost loop counts for all, as sub-agents that run side by side can multiply."""
        loops = [x.loop for x in self._frame.builtins if isinstance(x, _InCall)] + [self]
        if len(loops) > self._limits.tool_depth:
            raise exceeded(self._limits, "tool_depth", "Tool loops are nested too deeply")
        loops[0]._asked += calls
        if loops[0]._asked > self._limits.tool_calls:
            raise exceeded(self._limits, "tool_calls", "The model has asked for too many calls")

    async def _tools(self) -> dict[str, Tool]:
        if self.state.is_withdrawn and self.state.stage not in ("approve", "begun"):
            return {}
        if self._offered is None:
            self._offered = await list_tools(self.tools)
        return self._offered

    async def _call_next(self) -> None:
        """Run the next call, together with its neighbours if they only read and cannot pause."""
        await self._tools()
        together = self._first_calls(lambda x: x.read_only and not (x.can_pause or x.approve))
        if len(together) > 1:
            await self._call_together(together)
        else:
            await self._call_alone(None)

    def _first_calls(self, test: Callable[[Tool], bool]) -> list[StoredCall]:
        """The open calls before the first whose tool commits, is not known, or fails `test`."""

        def passes(call: StoredCall) -> bool:
            tool = tool_named(self._offered or {}, call.name)
            return tool is not None and not tool.commits and test(tool)

        return list(takewhile(passes, self.state.calls))

    def _inside(self, salt: str, call: StoredCall | None, *, resumed: bool = False) -> InFrame:
        """With no `call`, it has its result already, and observers are not told of it again."""
        frame = self._frame._replace(builtins=(*self._frame.builtins, _InCall(self, salt)))
        if (turn := frame.session.within) and turn.watch and call:
            known = resumed or call.name in (self._offered or ())
            return InObservedFrame(
                frame, turn.watch.tool(call.public(), known=known, resumed=resumed)
            )
        return InFrame(frame)

    def _result(
        self, block: InFrame, call: StoredCall, outcome: object
    ) -> tuple[ToolUse, Exception | None]:
        result, failure = result_for(call, outcome, self._limits)
        use = ToolUse(self._track, call, result)
        if isinstance(outcome, UnfinishedError):
            use = unfinished(call, self._track, self.state.key, str(outcome))
        if type(block) is InObservedFrame:
            block.report.step.result = use.result
            block.report.end(outcome if isinstance(outcome, ToolError) else failure)
        return use, failure

    async def _call_alone(self, resumed: Outcome | None) -> None:
        state, turn = self.state, self._frame.session.turn
        if not resumed:
            state.salt, state.own_key, state.key = self._announce(state.calls[0]), "", ""
        elif turn:
            turn.call_salts.add(state.salt)
            turn.earlier_keys[state.own_key] = state.key
        call = None if state.stage in ("checkpoint", "abandoned") else state.calls[0]
        with (block := self._inside(state.salt, call, resumed=resumed is not None)):
            if call:
                await self._finish_call(block, call, resumed)
            elif resumed:
                try:
                    await resumed()
                except Abandoned:
                    if state.stage != "abandoned":  # It is for a loop further out.
                        raise
        state.stage, state.unsure = "new", 0

    async def _finish_call(self, block: InFrame, call: StoredCall, resumed: Outcome | None) -> None:
        state = self.state
        try:
            outcome = await self._approve_and_run(call, resumed)
        except ToolError as error:
            outcome = error
        commits = state.stage == "run" and state.checkpoint
        use, failure = self._result(block, call, outcome)
        self._record(use)
        if commits:
            readers = self._first_calls(lambda x: x.read_only) if self._offered else state.calls
            state.stage, state.unsure = "checkpoint", len(readers)
            await self._commit(is_optional=True)
            state.unsure = 0
        if failure:
            raise failure

    async def _approve_and_run(self, call: StoredCall, resumed: Outcome | None) -> object:
        state = self.state
        if resumed and state.stage == "run":
            return await resumed()
        if resumed and state.stage == "begun":
            await resumed()
            try:
                running = self._start(await self._approved_tool(call), call)
            except ToolError:  # Its tool is gone now, or its arguments were not kept.
                raise UnfinishedError from None
            return await running
        if resumed:
            verdict = await resumed()
        else:
            tool = find_tool(await self._tools(), call.name)
            self.values, state.stage, verdict = validated(tool, call), "approve", True
            if tool.checkpoint:
                prepare_pause(advice=_NO_CHECKPOINT)
            if tool.approve:
                verdict = tool.approve(ToolCall(call.name, copy.deepcopy(self.values), call.id))
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if refusal := refusal_for(call, verdict):
            raise refusal
        tool = await self._approved_tool(call)
        self._fix_key(call)
        if tool.checkpoint or (self.is_stored and not tool.read_only):
            await self._commit_as_begun(is_optional=not tool.checkpoint)
        return await self._start(tool, call)

    async def _approved_tool(self, call: StoredCall) -> Tool:
        """A deploy may have come since the call was made."""
        tool = find_tool(await self._tools(), call.name, is_approved=True)
        if self.values is None:
            raise ToolError("The tool has changed since it was called, and did not run.")
        return tool

    def _fix_key(self, call: StoredCall) -> None:
        """A call that repeats one which did not finish is another attempt at that one."""
        if turn := self._frame.session.turn:
            state = self.state
            state.own_key = get_turn().key
            state.key = earlier_key(call, turn.conversation.log) or state.own_key
            turn.earlier_keys[state.own_key] = state.key

    def _start(self, tool: Tool, call: StoredCall) -> Awaitable[object]:
        assert self.values is not None
        running, self.values = tool.run(self.values), None
        self.state.stage, self.state.checkpoint = "run", tool.commits
        if tool.commits and (turn := self._frame.session.turn):
            turn.uncommitted_calls[id(call)] = unfinished(call, self._track, self.state.key)
            turn.running_calls.add(id(call))
        return running

    async def _commit_as_begun(self, *, is_optional: bool) -> None:
        """Arguments that cannot be stored are left out. Such a call is not tried again."""
        self.state.stage, values = "begun", self.values
        if not await self._commit(is_optional=True):
            self.values = None
            await self._commit(is_optional=is_optional)
            self.values = values

    async def _commit(self, *, is_optional: bool) -> bool:
        """Returns whether it could. It is no move, so it changes no idempotency key."""
        turn = self._frame.session.turn if is_optional else prepare_pause(advice=_NO_CHECKPOINT)
        if turn is None or (is_optional and not turn.can_pause_here()):
            return False
        wait = CheckpointWait(turn.key_move, tuple(sorted(turn.call_salts)))
        request = PauseRequest(wait, is_move=False, is_optional=is_optional, advice=_NO_CHECKPOINT)
        await request
        return request.is_committed

    async def _call_together(self, calls: list[StoredCall]) -> None:
        """If one raises, the others still finish."""
        import anyio  # Only now, as it is slow to import.

        self.state.key = ""  # That of an earlier call.
        tools, uses, errors = await self._tools(), {}, dict[int, BaseException]()
        blocks = [self._inside(self._announce(call), call) for call in calls]

        async def run(place: int, call: StoredCall, block: InFrame) -> None:
            try:
                with block:
                    try:
                        tool = find_tool(tools, call.name)
                        outcome = await tool.run(validated(tool, call))
                    except ToolError as error:
                        outcome = error
                    uses[place], failure = self._result(block, call, outcome)
                if failure:
                    raise failure
            except (Exception, Unwind, BaseExceptionGroup) as error:
                errors[place] = error
            except anyio.get_cancelled_exc_class() as error:
                if anyio.current_effective_deadline() == -math.inf:
                    raise
                errors[place] = error  # It has only awaited something that was cancelled.

        try:
            async with anyio.create_task_group() as tasks:
                for place, call in enumerate(calls):
                    tasks.start_soon(run, place, call, blocks[place])
        finally:
            for place, call in enumerate(calls):
                blocks[place].hand_back()  # Any prompt that it has set in its own task.
                self._record(uses.get(place) or unfinished(call, self._track))
        if errors:
            turn = self._frame.session.turn
            if turn and isinstance(refusal := turn.status.failure, PauseError):
                refusal.args = (f"{refusal}".removesuffix(_BESIDE) + _BESIDE,)
            raise errors[min(errors)]

    def _announce(self, call: StoredCall) -> str:
        """Tell a stream that the call begins, and return its salt."""
        if (output := self._frame.session.output).is_streamed:
            output.tell(call.public())
        return salt_for(call, self._frame)

    def _record(self, use: ToolUse) -> None:
        """The first open call has finished."""
        state, session = self.state, self._frame.session
        session.conversation.log.add(use)
        if session.turn and id(use.call) in session.turn.uncommitted_calls:
            session.turn.uncommitted_calls[id(use.call)] = use
            session.turn.running_calls.discard(id(use.call))
        state.calls, state.stage, self.values = state.calls[1:], "new", None
        session.output.tell(use.result)


# These may be on a stopped stack, and hold nothing but what their `ToolLoop` does.
LOOP_COROUTINES = (
    ToolLoop.run,
    ToolLoop._call_next,
    ToolLoop._call_alone,
    ToolLoop._approve_and_run,
    ToolLoop._finish_call,
    ToolLoop._commit_as_begun,
    ToolLoop._commit_first,
    ToolLoop._commit,
)


# MERGED _program/tool_resume: A paused loop goes on with the tools that it stored, unless a deploy has changed its `tools=`.
#
# If it has, the call under way finishes, and the loop offers no more. So a tool that a deploy takes
# off the list, or gives an `approve`, never starts as it was. None of the program's source is run.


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
