"""Calls the model, and the tools that it asks for, until it answers in text.

The loop is a built-in frame (`_context/builtin_frames.py`). All that it needs to go on after a
pause is in its state, a `PausedLoop`, and in its `LoopValues`.

Invariants

1. `state.calls` are the calls of the last response that have no result yet, in the model's order.
   `state.stage` says how far the first of them has come.
2. A call enters the log only together with its result. However the loop ends, except by a pause,
   every call gets one.
3. Only a call that runs by itself can pause, so a paused loop is inside at most one call.
4. The store never says that a running call has not begun. If a commit has listed the call, another
   marks it as begun first, unless it is read-only and so counted in `state.may_have_begun`.
5. A call that may have an effect is in the turn's `uncommitted_calls` from its start until the next
   commit, so that a turn which fails can still record it.
"""

import ast
import copy
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Self

from typing_extensions import override

from .._code import callee_of, value_of
from .._context import BuiltinFrame, InFrame, Outcome, Restoring, current_frame
from .._errors import Cancelled, ModelError, PauseError, ResumeError, ToolError, TurnError
from .._history import StoredCall, ToolCall, ToolUse
from .._limits import exceeded
from .._llm import Model
from .._pausing import Dropped, RestoredCall, Saved, Unwind
from .._state import CheckpointWait, LoopValues, PausedLoop, ToolLoopFunction, unfinished_call
from .._tools import (
    CannotPauseError,
    Tool,
    Tools,
    UnfinishedError,
    check_tools,
    identity_of,
    is_toolset,
    known_tools,
    list_tools,
    recheck_arguments,
)
from .current_turn import current_key
from .model_call import ATTEMPTS, ModelCall
from .pausing import PauseRequest, for_answer, prepare_pause
from .prompts import log_thought_turn
from .speaking import STOPPED, speak
from .tool_calls import (
    earlier_key,
    find_tool,
    key_suffix_for,
    read_calls,
    refusal_for,
    result_for,
    tool_named,
    validated,
)
from .waking import Abandoned

_NO_CHECKPOINT = " This tool is followed by a checkpoint, unless you give it checkpoint=False."
_BESIDE = " Read-only tools run in tasks of their own, unless they have @autograms_function."
_NO_MORE_TOOLS = "No more tools can be called. Answer from the results, and say what is not done."
_CANCELLED = "The user has cancelled this call, so it was not completed. ({})"
_ANSWER = "Do not leave your answer empty."


def must_commit() -> bool:
    """Whether a model that fails now would send the program back into a `try` that it has left.

    A call is then made as a loop even if it has no tools, since a loop can be committed.
    """
    turn = current_frame().session.turn
    return turn is not None and turn.has_cleaned_up


class ToolLoop(BuiltinFrame, state=PausedLoop):
    """One `say_instruction`, `reply_instruction` or `thought` that has tools. It is run once."""

    def __init__(self, state: PausedLoop, tools: Sequence[Any], model: Model | None) -> None:
        self.state, self.tools, self.model = state, tools, model
        self.arguments: dict[str, Any] | None = None  # Of the first open call, until it runs.
        self._is_stored = bool(state.calls)  # Whether a commit may have listed the open calls.
        self._offered: dict[str, Tool] | None = None  # `tools` by name, with toolsets listed.
        self._said = ""  # The last text that came with a call, unless the loop has paused since.
        self._begun: list[StoredCall] = []  # Open calls that ran side by side, and must run again.
        self._asked = 0  # The number of calls since the last pause, with those of nested loops.

    @staticmethod
    def begin(
        function: ToolLoopFunction,
        call: ModelCall,
        tools: Tools | None,
        data: Saved | None = None,
        timeout: float | None = None,
    ) -> "ToolLoop":
        state = PausedLoop(
            depth=call.frame.depth,
            function=function,
            instruction=call.instruction,
            max_turns=call.max_turns,
            temperature=call.temperature,
            max_tokens=call.max_tokens,
            data=data,
            timeout=timeout,
            start=len(call.frame.session.conversation.log),
        )
        return ToolLoop(state, () if tools is None else check_tools(tools), call.own_model)

    @classmethod
    @override
    def restore(cls, state: PausedLoop, given: Restoring) -> Self:
        """It goes on with the tools that it stored, unless a deploy has changed its `tools=`.

        In that case the call under way finishes, and the loop offers no more. So a tool that a
        deploy takes off the list, or gives an `approve`, never starts as it was.
        """
        stored = LoopValues.read(given.values)
        errors = [x for x in stored.tools if isinstance(x, ResumeError)]
        if any(error.cause == "this turn has no deps" for error in errors):
            raise TurnError(  # To go on would lose those tools, as if a deploy had removed them.
                "The paused program has a tool from its deps, and this turn has none. Pass them "
                "with every turn: bot.reply(text, deps=...), and likewise to send_event() and "
                "run_timers()."
            )
        tools = [x for x in stored.tools if not isinstance(x, ResumeError)]
        have_changed = state.tools_have_changed or _have_changed(given.caller, tools)
        loop = cls(replace(state, tools_have_changed=have_changed), tools, stored.model)
        loop.arguments = None if isinstance(stored.arguments, ResumeError) else stored.arguments
        return loop

    @override
    def paused(self) -> PausedLoop:
        if not self.state.depth:
            raise PauseError(
                "Cannot pause: these tools were not given in a decorated function. "
                "Await the call in an `async def` that has @autograms_function."
            )
        self._is_stored, state = True, replace(self.state)
        if state.stage == "run":  # Once it has paused, a call is not tried again from its start.
            state.own_key = state.key = ""
        return state

    @override
    def values(self) -> list[tuple[str, Any]]:
        return LoopValues(self.model, self.arguments, self.tools).labelled()

    @property
    @override
    def is_abandoned(self) -> bool | None:
        return True if self.state.stage == "abandoned" else None

    @property
    @override
    def is_approving(self) -> bool:
        return self.state.stage == "approve"

    @override
    async def run(self, resumed: Outcome | None = None) -> str:
        self._frame, state = current_frame(), self.state
        self._limits, self._track = self._frame.session.limits, self._frame.tracks[-1]
        try:
            if resumed:
                await self._call_alone(resumed)
            elif must_commit():
                await self._commit_first()
            while state.calls or (text := await self._ask_model()) is None:
                await self._call_next()
        except Dropped:
            raise
        except BaseException:
            for use in state.abandoned_calls(self._track):
                self._record(use)
            raise
        is_in_call = any(isinstance(x, ToolLoop) for x in self._frame.builtins)
        if (turn := self._frame.session.turn) and not is_in_call:
            turn.has_left_loop = True
        if state.function == "thought":
            log_thought_turn(text, state.instruction)
        elif state.function == "reply_instruction":
            turn = prepare_pause(has_deadline=state.timeout is not None)
            await for_answer(turn, text, state.data, state.timeout, None)
        return text

    async def _commit_first(self) -> None:
        """Commit before the model is asked, because a `finally` has run: see `must_commit`."""
        self.state.stage = "checkpoint"
        with self._inside("", None):
            await self._commit(is_optional=True)
        self.state.stage = "new"

    async def _ask_model(self) -> str | None:
        """The model's answer; or None if it has asked for tools, which are then `state.calls`."""
        state, turn = self.state, self._frame.session.within
        if any(map(is_toolset, self.tools)):  # Its list may have changed.
            self._offered = None
        is_last = state.steps >= self._limits.tool_steps or not self._starts_tools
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
                text = await (call.unseen_text() if state.function == "thought" else speak(call))
                if turn and turn.status.is_cut_short and state.function != "thought":
                    return text or self._said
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
        state.calls, self._is_stored = read_calls(call.response, self._frame), False
        if text and state.function != "thought":
            self._said = text
        return None

    @property
    def _starts_tools(self) -> bool:
        turn = self._frame.session.within
        return turn is None or turn.status.starts_tools

    def _count(self, calls: int) -> None:
        """The outermost loop counts for all, as sub-agents that run side by side can multiply."""
        loops = [x for x in self._frame.builtins if isinstance(x, ToolLoop)] + [self]
        if len(loops) > self._limits.tool_depth:
            raise exceeded(self._limits, "tool_depth", "Tool loops are nested too deeply")
        loops[0]._asked += calls
        if loops[0]._asked > self._limits.tool_calls:
            raise exceeded(self._limits, "tool_calls", "The model has asked for too many calls")

    async def _tools(self) -> dict[str, Tool]:
        if self.state.tools_have_changed and self.state.stage not in ("approve", "begun"):
            return {}
        if self._offered is None:
            self._offered = await list_tools(self.tools)
        return self._offered

    async def _call_next(self) -> None:
        """Run the next call, together with its neighbours if they only read and cannot pause."""
        await self._tools()
        together = self._first_calls(lambda x: x.read_only and not (x.can_pause or x.approve))
        if len(together) > 1 and self._starts_tools and not self._begun:
            await self._call_together(together)
        else:
            await self._call_alone(None)

    def _first_calls(self, test: Callable[[Tool], bool]) -> list[StoredCall]:
        """The leading open calls whose tools are known, need no commit, and pass `test`."""

        def passes(call: StoredCall) -> bool:
            tool = tool_named(self._offered or {}, call.name)
            return tool is not None and not tool.commits and test(tool)

        return list(takewhile(passes, self.state.calls))

    def _inside(self, suffix: str, call: StoredCall | None, *, resumed: bool = False) -> InFrame:
        """The block that a call runs in. Observers are told of it, if `call` is given."""
        frame, turn = self._frame.inside(self, suffix), self._frame.session.within
        if not (turn and call):
            return InFrame(frame)
        known = resumed or call.name in (self._offered or ())
        return InFrame(frame, turn.observers.tool(call.public(), known=known, resumed=resumed))

    def _result(
        self, block: InFrame, call: StoredCall, outcome: object
    ) -> tuple[ToolUse, Exception | None]:
        if isinstance(outcome, Cancelled):
            outcome = ToolError(_CANCELLED.format(outcome))
        result, failure = result_for(call, outcome, self._limits)
        use = ToolUse(self._track, call, result)
        if isinstance(outcome, UnfinishedError):
            use = unfinished_call(call, self._track, self.state.key, str(outcome))
        if block.span:
            block.span.step.result = use.result
            block.span.end(outcome if isinstance(outcome, ToolError) else failure)
        return use, failure

    async def _call_alone(self, resumed: Outcome | None) -> None:
        """Run the first open call. With `resumed`, go on with whatever the loop was paused in."""
        state, turn = self.state, self._frame.session.turn
        if not resumed:
            state.key_suffix, state.own_key, state.key = self._announce(state.calls[0]), "", ""
        elif turn:
            turn.used_suffixes.add(state.key_suffix)
            turn.earlier_keys[state.own_key] = state.key
        call = None if state.stage in ("checkpoint", "abandoned") else state.calls[0]
        with (block := self._inside(state.key_suffix, call, resumed=resumed is not None)):
            if call:
                await self._finish_call(block, call, resumed)
            elif resumed:
                try:
                    await resumed()
                except Abandoned:
                    if state.stage != "abandoned":  # It is for a loop further out.
                        raise
        state.stage, state.may_have_begun = "new", 0

    async def _finish_call(self, block: InFrame, call: StoredCall, resumed: Outcome | None) -> None:
        """Take the call to its end, record its result, and commit if it may have had an effect."""
        state = self.state
        try:
            outcome = await self._approve_and_run(call, resumed)
        except (ToolError, Cancelled) as error:
            outcome = error
        commits = state.stage == "run" and state.checkpoint
        use, failure = self._result(block, call, outcome)
        self._record(use)
        if commits:
            readers = self._first_calls(lambda x: x.read_only) if self._offered else state.calls
            state.stage, state.may_have_begun = "checkpoint", len(readers)
            await self._commit(is_optional=True)
            state.may_have_begun = 0
        if failure:
            raise failure

    async def _approve_and_run(self, call: StoredCall, resumed: Outcome | None) -> object:
        """What the tool returns. `resumed` goes on at the stage that the call was paused at."""
        state = self.state
        if resumed and state.stage == "run":
            self._note_effect(tool_named(known_tools(self.tools) or {}, call.name))
            return await resumed()
        if resumed and state.stage == "begun":
            await resumed()
            try:
                self._note_effect(tool := await self._approved_tool(call))
                running = self._start(tool, call)
            except ToolError:  # Its tool is gone now, or its arguments were not kept.
                raise UnfinishedError from None
            return await running
        if resumed:
            verdict = await resumed()
        elif not self._starts_tools:
            raise ToolError(STOPPED)
        else:
            tool = find_tool(await self._tools(), call.name)
            self.arguments, state.stage, verdict = validated(tool, call), "approve", True
            if tool.checkpoint:
                prepare_pause(advice=_NO_CHECKPOINT)
            if tool.approve:
                verdict = tool.approve(ToolCall(call.name, copy.deepcopy(self.arguments), call.id))
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if refusal := refusal_for(call, verdict):
            raise refusal
        tool = await self._approved_tool(call)
        if not self._starts_tools:
            raise ToolError(STOPPED)
        self._fix_key(call)
        self._note_effect(tool)
        if tool.checkpoint or (self._is_stored and not tool.read_only):
            await self._commit_as_begun(is_optional=not tool.checkpoint)
        return await self._start(tool, call)

    async def _approved_tool(self, call: StoredCall) -> Tool:
        """Look the tool up again, as a deploy may have come while the approval was awaited."""
        tool = find_tool(await self._tools(), call.name, is_approved=True)
        if self.arguments is None:
            raise ToolError("The tool has changed since it was called, and did not run.")
        return tool

    def _fix_key(self, call: StoredCall) -> None:
        """Settle the call's key. A repeat of a call that did not finish gets that call's key."""
        if turn := self._frame.session.turn:
            state = self.state
            state.own_key = current_key(turn)
            state.key = earlier_key(call, turn.conversation.log) or state.own_key
            turn.earlier_keys[state.own_key] = state.key

    def _start(self, tool: Tool, call: StoredCall) -> Awaitable[object]:
        assert self.arguments is not None
        running, self.arguments = tool.run(self.arguments), None
        self.state.stage, self.state.checkpoint = "run", tool.commits
        if tool.commits and (turn := self._frame.session.turn):
            turn.uncommitted_calls[id(call)] = unfinished_call(call, self._track, self.state.key)
            turn.running_calls.add(id(call))
        return running

    def _note_effect(self, tool: Tool | None) -> None:
        """The body of `tool` is about to run, or to go on. With None, it is not known which."""
        if (turn := self._frame.session.within) and not (tool and tool.read_only):
            turn.conversation.end_undo("tool")
            turn.status.has_run_tool = True

    async def _commit_as_begun(self, *, is_optional: bool) -> None:
        """Commit that the call is about to run.

        If its arguments cannot be stored, they are left out, and it will not be tried again.
        """
        self.state.stage, arguments = "begun", self.arguments
        if not await self._commit(is_optional=True):
            self.arguments = None
            await self._commit(is_optional=is_optional)
            self.arguments = arguments

    async def commit(self) -> None:
        """For the running call: commit the turn so far, or fail it. No key changes."""
        await self._commit(is_optional=False)

    async def _commit(self, *, is_optional: bool) -> bool:
        """Commit the turn so far, and return whether that was possible here. No key changes."""
        turn = self._frame.session.turn if is_optional else prepare_pause(advice=_NO_CHECKPOINT)
        if turn is None or (is_optional and not turn.can_pause_here()):
            return False
        wait = CheckpointWait(move=turn.key_move, key_suffixes=tuple(sorted(turn.used_suffixes)))
        request = PauseRequest(wait, is_move=False, is_optional=is_optional, advice=_NO_CHECKPOINT)
        await request
        return request.is_committed

    async def _call_together(self, calls: list[StoredCall]) -> None:
        """Run read-only calls side by side. If one raises, the others still finish.

        If one needs to pause, it and those after it stay open, to be run again one at a time.
        """
        import anyio  # Only now, as it is slow to import.

        from .._concurrency import is_cancelling

        self.state.key = ""  # It was an earlier call's.
        tools, uses, errors = await self._tools(), {}, dict[int, BaseException]()
        blocks = [self._inside(self._announce(call), call) for call in calls]
        pausing = [len(calls)]

        async def run(place: int, call: StoredCall, block: InFrame) -> None:
            try:
                with block:
                    try:
                        tool = find_tool(tools, call.name)
                        outcome = await tool.run(validated(tool, call))
                    except (ToolError, Cancelled) as error:
                        outcome = error
                        if isinstance(error, CannotPauseError):
                            pausing.append(place)
                    uses[place], failure = self._result(block, call, outcome)
                if failure:
                    raise failure
            except (Exception, Unwind, BaseExceptionGroup) as error:
                errors[place] = error
            except anyio.get_cancelled_exc_class() as error:
                if is_cancelling():
                    raise
                errors[place] = error  # It has only awaited something that was cancelled.

        try:
            async with anyio.create_task_group() as tasks:
                for place, call in enumerate(calls):
                    tasks.start_soon(run, place, call, blocks[place])
            self._begun = [] if errors else calls[min(pausing) :]
        finally:
            for place, call in enumerate(calls[: len(calls) - len(self._begun)]):
                blocks[place].hand_back()  # Any prompt that it has set in its own task.
                self._record(uses.get(place) or unfinished_call(call, self._track))
        if errors:
            turn = self._frame.session.turn
            if turn and isinstance(refusal := turn.status.failure, PauseError):
                refusal.args = (f"{refusal}".removesuffix(_BESIDE) + _BESIDE,)
            raise errors[min(errors)]

    def _announce(self, call: StoredCall) -> str:
        """Tell a stream that the call begins, and return its key suffix."""
        if self._begun:  # The stream knows of it already.
            del self._begun[0]
        elif (output := self._frame.session.output).is_streamed:
            output.tell(call.public())
        return key_suffix_for(call, self._frame)

    def _record(self, use: ToolUse) -> None:
        """Log the result of the first open call, which is then no longer open."""
        state, session = self.state, self._frame.session
        session.conversation.log.add(use)
        if session.turn and id(use.call) in session.turn.uncommitted_calls:
            session.turn.uncommitted_calls[id(use.call)] = use
            session.turn.running_calls.discard(id(use.call))
        state.calls, state.stage, self.arguments = state.calls[1:], "new", None
        session.output.tell(use.result)


def lost_approval(stored: PausedLoop, values: Sequence[Any], caller: RestoredCall) -> str | None:
    """Why a call that waits for its approval could not run, if that is certain before its turn."""
    if stored.stage != "approve":
        return None
    name = stored.calls[0].name
    try:
        loop = ToolLoop.restore(stored, Restoring(values, caller))
        if (tools := known_tools(loop.tools)) is None:
            return None
        if (found := tool_named(tools, name)) is None:
            return f"there is no longer a tool {name!r}"
        wrong = ["they no longer load"]
        if loop.arguments is not None:
            _, wrong = recheck_arguments(found, loop.arguments)
    except Exception:  # A tool or a default needs what only a turn has, such as its deps.
        return None
    return f"its arguments no longer fit {name!r}: {'; '.join(wrong)}" if wrong else None


def _have_changed(caller: RestoredCall, tools: Sequence[Any]) -> bool:
    """Whether the loop may have a tool that today's code would not give it."""
    if caller.has_new_tools:
        return True
    keywords = getattr(caller.point.node.value, "keywords", ())
    given = next((keyword.value for keyword in keywords if keyword.arg == "tools"), None)
    listed = given and value_of(caller.function.function, given)
    if isinstance(listed, list | tuple):  # A decorator may have filled it.
        return not set(map(identity_of, tools)) <= set(map(identity_of, listed))
    return caller.has_new_tools is None and not _is_written_out(given)


def _is_written_out(node: ast.expr | None) -> bool:
    """Whether the await itself names each tool. Of other lists, release 0.2 stored no digest."""
    if not isinstance(node, ast.List | ast.Tuple):
        return False
    calls = {callee_of(x) for x in node.elts if isinstance(x, ast.Call)}
    return calls <= {"tool", "partial"} and not any(type(x) is ast.Starred for x in node.elts)
