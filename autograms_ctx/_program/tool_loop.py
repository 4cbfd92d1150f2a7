"""Calls the model, and the tools that it asks for, until it answers in text.

The loop is a built-in frame: all that it needs to go on after a pause is in a `PausedLoop`, and in
the values that it holds.

Invariants

1. `state.calls` are the calls of the last response that have no result yet, in the model's order.
   `state.stage` says how far the first of them has come.
2. A call enters the log only together with its result. However the loop ends, but for a pause,
   every call gets one.
3. Only a call that runs by itself can pause, so a paused loop is inside at most one.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._context import InFrame, InObservedFrame, current_frame
from .._conversation import (
    CheckpointWait,
    PausedLoop,
    Purpose,
    StoredCall,
    ToolCall,
    ToolResult,
    ToolUse,
    abandoned,
    unfinished,
)
from .._errors import PauseError, ToolError
from .._limits import exceeded
from .._prompting import Model
from .._resume import Dropped, Held, Saved, Unwind
from .._tools import Tool, Tools, check_tools, list_tools
from .model_call import ModelCall
from .prompts import log_thought_turn
from .speaking import speak
from .stopping import PauseRequest, for_answer, prepare_pause
from .tool_calls import (
    find_tool,
    read_calls,
    refusal_for,
    result_for,
    salt_for,
    tool_named,
    validated,
)
from .waking import Outcome

_NO_CHECKPOINT = " This tool is followed by a checkpoint, unless you give it checkpoint=False."
_BESIDE = " Tools run in tasks of their own, unless they have @autograms_function."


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
        return replace(self.loop.state, salt=self.salt)

    def held(self) -> Held:
        loop = self.loop
        tools = [(f"the tool {getattr(x, '__name__', type(x).__name__)}", x) for x in loop.tools]
        return [("model=", loop.model), ("an argument of the call", loop.values), *tools]


class ToolLoop:
    """One `say_instruction`, `reply_instruction` or `thought` that has tools. It is run once."""

    def __init__(self, state: PausedLoop, tools: Sequence[Any], model: Model | None) -> None:
        self.state, self.tools, self.model = state, tools, model
        self.todays_tools: Callable[[], Sequence[Any]] = lambda: tools  # After a pause, others.
        self.values: dict[str, Any] | None = None  # The arguments, while `approve` is asked.
        self._offered: dict[str, Tool] | None = None

    @staticmethod
    def begin(
        purpose: Purpose,
        call: ModelCall,
        tools: Tools,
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
        return ToolLoop(state, check_tools(tools), call.own_model)

    async def run(self, resumed: Outcome | None = None) -> str:
        """`resumed` goes on with whatever the loop was awaiting when it paused."""
        self._frame, state = current_frame(), self.state
        self._limits = self._frame.session.limits
        try:
            if resumed:
                await self._call_alone(resumed)
            while (text := await self._ask_model() if not state.calls else None) is None:
                await self._call_next()
        except Dropped:
            raise
        except BaseException:
            for entry in abandoned(state, self._frame.tracks[-1]):
                self._record(entry.result)
            raise
        if state.purpose == "thought":
            log_thought_turn(text, state.instruction)
        elif state.purpose == "reply_instruction":
            turn = prepare_pause(has_deadline=state.timeout is not None)
            await for_answer(turn, text, state.data, state.timeout)
        return text

    async def _ask_model(self) -> str | None:
        """Its answer; or None, if it has asked for tools."""
        state = self.state
        self._offered = {} if state.is_withdrawn else await list_tools(self.todays_tools())
        call = ModelCall(
            state.instruction,
            max_turns=state.max_turns,
            model=self.model,
            temperature=state.temperature,
            max_tokens=state.max_tokens,
        )
        call.offer([tool.spec for tool in self._offered.values()], state.start)
        text = await (call.text() if state.purpose == "thought" else speak(call))
        state.steps += 1
        if not call.response.tool_calls:
            return text
        state.calls = read_calls(call.response, self._frame)
        if state.steps >= self._limits.tool_steps:
            raise exceeded(self._limits, "tool_steps", "The model keeps calling tools")
        return None

    async def _tools(self) -> dict[str, Tool]:
        if self.state.is_withdrawn and self.state.stage != "approve":
            return {}
        if self._offered is None:
            self._offered = await list_tools(self.todays_tools())
        return self._offered

    async def _call_next(self) -> None:
        """Run the next call, together with its neighbours if none of them can pause."""
        tools, together = await self._tools(), []
        for call in self.state.calls:
            tool = tool_named(tools, call.name)
            if tool and (tool.can_pause or tool.approve or tool.checkpoint):
                break
            together.append(call)
        if len(together) > 1:
            await self._call_together(together)
        else:
            await self._call_alone(None)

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
    ) -> tuple[ToolResult, Exception | None]:
        result, failure = result_for(call, outcome, self._limits)
        if type(block) is InObservedFrame:
            block.report.step.result = result
            block.report.end(outcome if isinstance(outcome, ToolError) else failure)
        return result, failure

    async def _call_alone(self, resumed: Outcome | None) -> None:
        state, turn = self.state, self._frame.session.turn
        if not resumed:
            state.salt = self._announce(state.calls[0])
        elif turn:
            turn.call_salts.add(state.salt)
        call = None if state.stage == "checkpoint" else state.calls[0]
        with (block := self._inside(state.salt, call, resumed=resumed is not None)):
            if state.stage == "checkpoint" and resumed:
                await resumed()
            else:
                try:
                    outcome = await self._approve_and_run(state.calls[0], resumed)
                except ToolError as error:
                    outcome = error
                commits = state.stage == "run" and state.checkpoint
                result, failure = self._result(block, state.calls[0], outcome)
                self._record(result)
                if commits:
                    state.stage = "checkpoint"
                    prepare_pause()
                    await PauseRequest(CheckpointWait())
                if failure:
                    raise failure
        state.stage = "new"

    async def _approve_and_run(self, call: StoredCall, resumed: Outcome | None) -> object:
        state = self.state
        if resumed and state.stage == "run":
            return await resumed()
        if resumed:
            verdict = await resumed()
        else:
            tool = find_tool(await self._tools(), call.name)
            values, state.stage, verdict = validated(tool, call), "approve", True
            if tool.checkpoint:
                await _could_commit()
            self.values = values  # Only now, as the checkpoint will not have to store them.
            if tool.approve:
                verdict = tool.approve(ToolCall(call.name, copy.deepcopy(self.values), call.id))
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
        if refusal := refusal_for(call, verdict):
            raise refusal
        tool = find_tool(await self._tools(), call.name, is_approved=True)  # Maybe after a deploy.
        if self.values is None:
            raise ToolError("The tool has changed since it was called, and did not run.")
        running, self.values = tool.run(self.values), None
        state.stage, state.checkpoint = "run", tool.checkpoint
        return await running

    async def _call_together(self, calls: list[StoredCall]) -> None:
        """If one raises, the others still finish, as they may already have had their effects."""
        import anyio  # Only now, as it is slow to import.

        tools, results, errors = await self._tools(), {}, {}

        async def run(place: int, call: StoredCall, salt: str) -> None:
            try:
                with (block := self._inside(salt, call)):
                    try:
                        tool = find_tool(tools, call.name)
                        outcome = await tool.run(validated(tool, call))
                    except ToolError as error:
                        outcome = error
                    results[place], failure = self._result(block, call, outcome)
                if failure:
                    raise failure
            except (Exception, Unwind, BaseExceptionGroup) as error:
                errors[place] = error

        try:
            async with anyio.create_task_group() as tasks:
                for place, call in enumerate(calls):
                    tasks.start_soon(run, place, call, self._announce(call))
        finally:
            for place, call in enumerate(calls):
                self._record(results.get(place) or unfinished(call, has_started=True))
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

    def _record(self, result: ToolResult) -> None:
        """The first open call has finished."""
        state, session = self.state, self._frame.session
        session.conversation.log.add(ToolUse(self._frame.tracks[-1], state.calls[0], result))
        state.calls, state.stage, self.values = state.calls[1:], "new", None
        session.output.tell(result)


async def _could_commit() -> None:
    """Refuse now what the checkpoint after the tool would."""
    prepare_pause(advice=_NO_CHECKPOINT)
    await PauseRequest(CheckpointWait(), trial=_NO_CHECKPOINT)


# These may be on a stopped stack, and hold nothing but what their `ToolLoop` does.
LOOP_COROUTINES = (
    ToolLoop.run,
    ToolLoop._call_next,
    ToolLoop._call_alone,
    ToolLoop._approve_and_run,
    _could_commit,
)
