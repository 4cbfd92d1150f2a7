"""One turn: wait for the conversation, work on a copy, and commit it whole or not at all."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base import jsontext
from .._base.arguments import check_text, check_whole
from .._base.errors import ResumeError, StaleTurnError, TurnError
from .._context.frames import Frame, Session, frame_var
from .._context.memory import MemoryObject, read_data, wrap
from .._context.turn import ActiveTurn
from .._core.conversation import GLOBALS, NOTHING_OWED, Conversation, Owed, Pause
from .._core.limits import Limits, exceeded
from .._core.log import NO_SCOPE, RECEIPT, USER, Entry
from .._core.model import Model
from .._core.store import check_id
from .._resume.reading import Reader
from .._resume.saved import Saved
from .._resume.saving import save
from .._resume.stack import Activation
from .._resume.values.encoding import TooBig
from .._resume.values.names import Names
from .driver import Driver, Root, call, check_callable, resumed
from .homes import Home
from .queue import Ticket

logger = logging.getLogger("autograms_ctx")


@dataclass(slots=True)
class AutogramResult:
    """What one turn gave.

    `reply` is `messages`, all that the program said, joined by blank lines. `data` came with the
    question that it paused at. `func_return` is what the root, or the `func` of `apply`, returned.
    `finished` says that the program is not paused. `replayed` says that nothing ran, and that this
    is an earlier answer; `func_return` is not stored, and is then None.
    """

    reply: str
    messages: list[str]
    data: Any
    func_return: Any
    finished: bool
    replayed: bool
    memory: MemoryObject


@dataclass(frozen=True, slots=True)
class Setup:
    """What all turns of one Autogram have in common."""

    root: Root
    model: Model | None
    limits: Limits
    restarts: bool
    system_prompt: str
    user_globals: Saved


class Transaction:
    """One message, or one `func` beside the program. Its arguments are checked at once."""

    __slots__ = (
        *("_setup", "_home", "_text", "_deps", "_message_id", "_expect_turn", "_func"),
        *("_turn", "_answered", "_cancelled", "_committing"),
    )
    _turn: ActiveTurn
    _answered: tuple[str, ...]  # The ids of the messages that this turn answers.

    def __init__(
        self,
        setup: Setup,
        home: Home,
        text: str | None,
        deps: object,
        message_id: str | None,
        expect_turn: int | None,
        func: Callable[[], Any] | None = None,
    ) -> None:
        text = "" if text is None else check_text(text, "A user message")
        if len(text) > setup.limits.message_chars:
            what = f"The message has {len(text):,} characters"
            raise exceeded(setup.limits, "message_chars", what)
        if message_id is not None:
            message_id = check_id(message_id, "message_id")
        if expect_turn is not None:
            check_whole(expect_turn, "expect_turn", 0)
        if func is not None:
            check_callable(func, "func")
            if text:
                raise TypeError("apply() takes a user message or func, not both.")
        self._setup, self._home, self._func = setup, home, func
        self._text, self._deps = text, deps
        self._message_id, self._expect_turn = message_id, expect_turn
        self._cancelled = self._committing = False

    def queue(self) -> Ticket:
        """Take a place among the conversation's turns. It must then be given to `run`."""
        return Ticket(self._home.key, self._setup.limits)

    def cancel(self) -> bool:
        """Make sure that nothing more is committed. False if it is too late for that."""
        self._cancelled = not self._committing
        return self._cancelled

    async def run(
        self, ticket: Ticket, on_chunk: Callable[[str], None] | None = None
    ) -> AutogramResult:
        try:
            if ticket.signal:
                await ticket.signal.wait()
            if self._cancelled:
                raise _cancelled()
            try:
                conversation = await self._home.begin()
                if not (result := self._replay(conversation)):
                    return await self._work(conversation, ticket, on_chunk)
                if on_chunk and result.reply:
                    on_chunk(result.reply)
                return result
            finally:
                await self._home.leave()
        finally:
            ticket.end()

    def _replay(self, conversation: Conversation) -> AutogramResult | None:
        """The earlier answer, if the message gives the program nothing to go on with."""
        message_id, pause = self._message_id, conversation.pause
        if message_id and (receipt := conversation.log.receipt(message_id)):
            said, data, finished = receipt.note
            return self._result([e.text for e in _find(receipt, said)], data, None, finished, True)
        if message_id and message_id in conversation.owed.message_ids:
            self._text = ""  # It was recorded by a checkpoint, in a turn that then failed.
        elif self._expect_turn is not None and self._expect_turn != conversation.turn:
            raise StaleTurnError(
                f"This message was meant for turn {self._expect_turn}, and the conversation is at "
                f"turn {conversation.turn}. Drop it, or show the user the current question."
            )
        if self._text or self._func or pause is None or pause.question is None:
            return None
        if conversation.log.user_text_since(pause.since):
            return None
        return self._result(
            [pause.question] if pause.question else [], pause.data, None, False, True
        )

    async def _work(
        self, conversation: Conversation, ticket: Ticket, on_chunk: Callable[[str], None] | None
    ) -> AutogramResult:
        setup, home, deps = self._setup, self._home, self._deps
        turn = ActiveTurn(conversation, home.id, home.identity, deps, setup.limits, on_chunk)
        session = Session(wrap(conversation), conversation, setup.model, turn)
        anchors = {"@turn": turn.public, "@memory": session.memory, **setup.root.anchors}
        if deps is not None:
            anchors["@deps"] = deps
        turn.names, self._turn = Names(anchors, setup.root.scope), turn
        self._answered = (self._message_id,) if self._message_id else ()
        try:
            if self._func:
                pause, saved = None, await self._beside(session, ticket, self._func)
            else:
                pause, saved = await self._move(session, ticket)
            messages = turn.close()
            data, finished = pause.data if pause else "", not (pause or conversation.pause)
            for message_id in self._answered:
                said = tuple(entry.index for entry in turn.said())
                conversation.log.add(RECEIPT, NO_SCOPE, message_id, (said, data, finished))
            if self._cancelled:
                raise _cancelled()
            self._committing = True
            await home.commit(conversation.copy(saved, pause), last=True)
            return self._result(messages, data, turn.run.result, finished, False)
        except TooBig:
            raise exceeded(setup.limits, "state_bytes", "There is too much to store") from None
        finally:
            turn.dispose()

    async def _move(self, session: Session, ticket: Ticket) -> tuple[Pause | None, Saved]:
        """Run the program on to its next question or its end."""
        turn, conversation, root = self._turn, session.conversation, self._setup.root
        pause = conversation.pause
        stack = self._take_stack(conversation)
        if conversation.turn == 0:
            self._fill_in_defaults(conversation)
        if self._text:
            scope = pause.frames[-1].visible[-1] if pause and stack else 0
            conversation.log.add(USER, scope, self._text)
        if conversation.owed != NOTHING_OWED:
            self._take_on_owed(conversation)
        base = Frame(session, conversation.start_prompt, (0,))
        turn.root, driver = root.resumable, Driver(turn, base, ticket)
        if pause and stack:
            asked = pause.question is not None
            answer = conversation.log.user_text_since(pause.since) if asked else None
            program = resumed(base, stack, pause.frames, answer)
        else:
            program = call(root.function)
        stopped = await driver.drive(program, self._checkpoint)
        pause, saved = stopped or (None, self._ended(base, driver.context[frame_var] or base))
        conversation.moved(pause, NOTHING_OWED)
        return pause, saved

    async def _checkpoint(self, pause: Pause, saved: Saved) -> None:
        conversation = self._turn.conversation
        conversation.moved(pause, Owed(self._answered, tuple(e.index for e in self._turn.said())))
        if self._cancelled:
            raise _cancelled()
        await self._home.commit(conversation.copy(saved, pause), last=False)

    def _ended(self, base: Frame, last: Frame) -> Saved:
        """Say the text that the root returned, and keep its prompt."""
        turn, conversation = self._turn, self._turn.conversation
        result, said = turn.run.result, turn.said()
        if isinstance(result, str) and result and not (said and said[-1].text == result):
            turn.say(base.visible[-1], str.__str__(result))
        conversation.prompt = last.system_prompt if turn.root_prompt is None else turn.root_prompt
        room = turn.limits.state_bytes - jsontext.size(conversation.prompt)
        return save(conversation.user_globals, GLOBALS, turn.names, room)

    async def _beside(self, session: Session, ticket: Ticket, func: Callable[[], Any]) -> Saved:
        turn, conversation, pause = self._turn, session.conversation, session.conversation.pause
        conversation.open(turn.names)
        if conversation.turn == 0:
            self._fill_in_defaults(conversation)
        frame = Frame(session, pause.frames[-1].prompt if pause else None, conversation.visible)
        turn.root = False
        await Driver(turn, frame, ticket).drive(call(func), None)
        rest = pause.frames[-1].prompt + pause.data if pause else conversation.prompt
        return conversation.current_saved(turn.limits.state_bytes - jsontext.size(rest))

    def _take_stack(self, conversation: Conversation) -> list[Activation]:
        try:
            return conversation.take_stack(self._turn.names)
        except ResumeError as error:
            which = f"Conversation {self._home.id!r}" if self._home.id else "This conversation"
            if not (self._setup.restarts and conversation.pause):
                advice = "Put the old code back, or delete the conversation."
                if conversation.pause:
                    advice = "Put the old code back, or start the program afresh with "
                    advice += 'bot.restart(id) or on_code_change="restart".'
                message = f"{which} no longer fits the code. {error} {advice}"
                raise ResumeError(message) from error.__cause__
            logger.warning("%s no longer fits the code, so its program restarts. %s", which, error)
        conversation.drop_pause()
        return self._take_stack(conversation)

    def _fill_in_defaults(self, conversation: Conversation) -> None:
        if not conversation.prompt:
            conversation.set_prompt(self._setup.system_prompt)
        for key, value in Reader(self._setup.user_globals, self._turn.names).shared().items():
            conversation.user_globals.setdefault(key, value)

    def _take_on_owed(self, conversation: Conversation) -> None:
        message_ids, said = conversation.owed
        self._answered = tuple(dict.fromkeys(message_ids + self._answered))
        for entry in _find(conversation.log.newest, said):
            self._turn.count_as_said(entry)

    def _result(
        self, messages: list[str], data: str, value: Any, finished: bool, replayed: bool
    ) -> AutogramResult:
        text, memory = "\n\n".join(messages), self._home.memory()
        return AutogramResult(text, messages, read_data(data), value, finished, replayed, memory)


def _cancelled() -> TurnError:
    return TurnError("The turn was cancelled.")


def _find(entry: Entry | None, indexes: tuple[int, ...]) -> list[Entry]:
    """The entries with those indexes, looking back from `entry`."""
    found, wanted = dict[int, Entry](), set(indexes)
    while entry and len(found) < len(wanted):
        if entry.index in wanted:
            found[entry.index] = entry
        entry = entry.before
    return [found[index] for index in indexes]
