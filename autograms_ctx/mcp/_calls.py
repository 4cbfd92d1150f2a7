"""`ServerCall`: sends the rounds of one call, and asks the user the questions between them.

It is a built-in frame (`_context/builtin_frames.py`), between a tool loop and a form.

Invariants

1. A server is told that it may ask only where the call can pause.
2. The user's answers are sent at most once, if the tool is one that commits. The store says that
   they may have been sent before they are, and a turn that goes on from there does not send them.
3. Whatever the server sends, and whenever the user answers, the model gets a result or an error.
"""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NoReturn, Self

import anyio
from typing_extensions import override

from .._context import BuiltinFrame, InFrame, Outcome, Restoring, current_frame, frame_var
from .._errors import Cancelled, ToolError, logger
from .._forms import ENGLISH, FormLoop, Phrases, check_size, form_of_schema, is_asking
from .._limits import DEFAULT_LIMITS
from .._program import ToolLoop, could_pause
from .._state import FormArguments, FormFunction, PausedForm, PausedServerCall
from .._tools import CannotPauseError, UnfinishedError
from .._values import StoredByName
from ._rounds import Needs, Round

MAY_HAVE_RUN = "The tool may or may not have run."
NOT_COMPLETED = "The call was not completed."
_FIRST_DELAY, _LONGEST_DELAY = (
    0.05,
    5,
)  # Seconds before a round that a server has asked to wait for.
_LINK = re.compile(r"https?://[!-~]+", re.IGNORECASE)
_CANNOT_PAUSE = (
    "In a call of %r, the MCP server %r has a question for the user, and the call cannot pause. "
    "Give the toolset as tools= where the program could await reply(), and give its tools no "
    "timeout=."
)
_LACKS = {
    "elicitation": "needs to ask the user a question, and the conversation cannot wait here",
    "protocol": "needs to ask the user a question, and its version of MCP is too old for that",
    "sampling": "needs a model's answer (sampling), which this client does not give",
    "roots": "needs a list of folders (roots), which this client does not give",
}


class Server(StoredByName, ABC):
    """What a call needs of its toolset."""

    _name: str
    _timeout: float
    _phrases: Phrases | None

    @abstractmethod
    async def _send(self, round: Round, deadline: float) -> Any:
        """Return the tool's result, or `Needs`; or raise `ToolError`."""


class ServerCall(BuiltinFrame, state=PausedServerCall):
    """One call of a server's tool."""

    def __init__(self, state: PausedServerCall, server: Any, arguments: dict[str, Any]) -> None:
        self._state, self._arguments = state, arguments
        self._server: Server = server  # After a deploy, it may be anything: see `_answer`.
        self._is_cancelled = False

    @classmethod
    def begin(cls, server: Server, tool: str, arguments: dict[str, Any]) -> Self:
        frame = frame_var.get()
        return cls(
            PausedServerCall(depth=frame.depth if frame else 0, tool=tool), server, arguments
        )

    @classmethod
    @override
    def restore(cls, state: PausedServerCall, given: Restoring) -> Self:
        return cls(replace(state), given.values[0], json.loads(state.arguments))

    @override
    def paused(self) -> PausedServerCall:
        return replace(self._state)

    @override
    def values(self) -> list[tuple[str, Any]]:
        return [("the MCP toolset", self._server)]

    @override
    async def run(self, resumed: Outcome | None = None) -> Any:
        frame, state = frame_var.get(), self._state
        self._limits = frame.session.limits if frame else DEFAULT_LIMITS
        loop = frame.builtins[-1] if frame and frame.is_block else None
        if not (frame and isinstance(loop, ToolLoop) and (resumed or loop.state.stage == "run")):
            return await self._send_rounds(can_ask=False)  # The program itself calls the tool.
        with InFrame(frame.inside(self, "server")):
            if resumed and state.stage == "sent":
                await resumed()
                raise UnfinishedError("The server may have been sent the user's answers.")
            can_ask = resumed is not None or await could_pause()
            outcome = None if resumed else await self._send_rounds(can_ask=can_ask)
            while state.questions:
                state.stage = "ask"
                while state.questions:
                    await self._answer(resumed)
                    resumed = None
                if loop.state.checkpoint:
                    state.stage = "sent"
                    await loop.commit()
                outcome = await self._send_rounds(can_ask=True)
            return outcome

    # The server.

    async def _send_rounds(self, *, can_ask: bool) -> Any:
        """Return the tool's result; or None, once the state has questions."""
        state, server, delay = self._state, self._server, _FIRST_DELAY
        deadline = anyio.current_time() + server._timeout
        while True:
            round = Round(
                tool=state.tool,
                arguments=self._arguments,
                can_ask=can_ask,
                request_state=state.request_state,
                responses={key: json.loads(text) for key, text in state.responses},
            )
            state.rounds += 1
            needs = await server._send(round, deadline)
            if not isinstance(needs, Needs):
                return needs
            self._take(needs)
            if state.questions:
                return None
            if not state.responses:
                if anyio.current_time() + delay >= deadline:
                    self._give_up(f"was not ready in {server._timeout:g} seconds")
                await anyio.sleep(delay)
                delay = min(2 * delay, _LONGEST_DELAY)

    def _take(self, needs: Needs) -> None:
        """Note what the server needs. All of it is checked before the user is asked anything."""
        from pydantic_core import to_jsonable_python

        state, limits = self._state, self._limits
        state.earlier += tuple(text for _, text in state.responses)
        state.questions, state.responses = _as_pairs(needs.questions), _as_pairs(needs.responses)
        state.request_state = needs.request_state
        if needs.lacks:
            self._refuse(needs.lacks)
        if self._is_cancelled and needs.questions:
            raise Cancelled((self._server._phrases or ENGLISH).cancelled)
        if state.rounds >= limits.tool_rounds:
            self._give_up(f"has no result after {state.rounds} rounds (the limit tool_rounds)")
        size = sum(len(key + text) for key, text in state.questions)
        if size + len(state.request_state or "") > limits.tool_result_chars:
            self._give_up("has sent a request that is past the limit tool_result_chars")
        for question in needs.questions.values():
            try:
                self._form(question)
            except ValueError as error:
                self._give_up(f"has a question that the user cannot be asked, as {error}")
        if state.questions:
            state.arguments = json.dumps(to_jsonable_python(self._arguments))

    def _refuse(self, lacks: str) -> NoReturn:
        if lacks != "elicitation":
            self._give_up(_LACKS[lacks])
        name, turn = self._server._name, (frame := frame_var.get()) and frame.session.turn
        if not turn or turn.run.is_current():  # In a task of its own, it may yet be run alone.
            logger.warning(_CANNOT_PAUSE, self._state.tool, name)
        raise CannotPauseError(f"The server {name!r} {_LACKS[lacks]}. {NOT_COMPLETED}")

    def _give_up(self, what: str) -> NoReturn:
        """Raise an error for the model. A server that is still at work may yet have its effect."""
        name, state = self._server._name, self._state
        logger.warning("In a call of %r, the MCP server %r %s.", state.tool, name, what)
        is_at_work = state.request_state is not None and not state.questions
        raise ToolError(
            f"The server {name!r} {what}. " + (MAY_HAVE_RUN if is_at_work else NOT_COMPLETED)
        )

    # The user.

    async def _answer(self, resumed: Outcome | None) -> None:
        """Ask the first question, or go on with it. To cancel one is to cancel the rest too."""
        state, response = self._state, dict[str, Any]()
        question = json.loads(state.questions[0][1])
        try:
            answer = await (resumed or self._form(question).run)()
        except Cancelled:
            self._is_cancelled, response["action"] = True, "cancel"
        else:
            response["action"] = "decline" if answer is False else "accept"
            if answer is not False and question["mode"] == "form":
                response["content"] = {} if answer is True else answer
        if not isinstance(self._server, Server):
            logger.warning("A call of %r has ended, as its MCP toolset is gone.", state.tool)
            raise ToolError(f"The tool is no longer there to take the answer. {NOT_COMPLETED}")
        count = len(state.questions) if self._is_cancelled else 1
        state.responses += _as_pairs({key: response for key, _ in state.questions[:count]})
        state.questions = state.questions[count:]

    def _form(self, question: dict[str, Any]) -> FormLoop:
        """The form gives a dict, or a bool if it has no fields. A `ValueError` says why not."""
        server, schema = self._server, question.get("requestedSchema", {})
        phrases = server._phrases or ENGLISH
        text = phrases.server_asks.format(server=server._name, message=question["message"]).strip()
        form = form_of_schema(schema, text, phrases)
        check_size(form, self._limits)
        function: FormFunction = "schema" if form.fields else "confirm"
        if question["mode"] == "url":
            if not _LINK.fullmatch(question["url"]):
                raise ValueError("its link is no plain http(s) URL")
            text += "\n" + phrases.open_link.format(url=question["url"])
        elif not (form.fields or is_asking(text)):
            text += "\n" + phrases.go_ahead
        if len(text) > self._limits.message_chars:
            raise ValueError("it is past the limit message_chars")
        depth = current_frame().depth
        loop = FormLoop(
            PausedForm(depth=depth, function=function, question=text, timeout=None),
            FormArguments(subject=schema or None, phrases=server._phrases),
        )
        loop.open()
        return loop


def _as_pairs(by_key: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple((key, json.dumps(x, ensure_ascii=False)) for key, x in by_key.items())
