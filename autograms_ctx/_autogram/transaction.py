"""One turn: wait for the conversation, work on a copy, and commit it whole or not at all."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._base.errors import ResumeError, StaleTurnError, TurnError
from .._context.frames import Frame, Session, frame_var
from .._context.memory import MemoryObject, read_data, wrap
from .._context.turn import ActiveTurn
from .._core.conversation import GLOBALS, NOTHING_OWED, Conversation, Owed, Pause
from .._core.limits import Limits, exceeded
from .._core.log import NO_SCOPE, RECEIPT, USER, Entry
from .._core.model import Model
from .._program.prompts import record_said
from .._resume.saved import Reader, save
from .._resume.stack import Activation
from .._resume.values.encoding import TooBig
from .._resume.values.names import Names
from .driver import Driver, Root, call, resumed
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


class Setup(NamedTuple):
    """What all turns of one Autogram have in common."""

    root: Root
    model: Model | None
    limits: Limits
    restarts: bool
    system_prompt: str
    user_globals: str  # As stored.


class Message(NamedTuple):
    text: str
    deps: object
    id: str | None
    expect_turn: int | None
    func: Callable[[], Any] | None


class Transaction:
    """It has its place in the queue from the moment that it is made, so it must then be `run`."""

    def __init__(
        self, setup: Setup, home: Home, message: Message, on_chunk: Callable[[str], None] | None
    ) -> None:
        self._setup, self._home, self._message, self._on_chunk = setup, home, message, on_chunk
        self._ticket = Ticket(home.key, setup.limits)
        self._cancelled = self._committing = False

    def cancel(self) -> bool:
        """Make sure that nothing more is committed. False if it is too late for that."""
        self._cancelled = not self._committing
        return self._cancelled

    async def run(self) -> AutogramResult:
        async with self._ticket:
            self._check_cancelled()
            try:
                return await self._work(await self._home.begin())
            finally:
                await self._home.leave()

    async def _work(self, conversation: Conversation) -> AutogramResult:
        text, deps, message_id, expect_turn, func = self._message
        if message_id and (receipt := conversation.log.receipt(message_id)):
            said, data, finished = receipt.note
            return self._replay([entry.text for entry in _find(receipt, said)], data, finished)
        if message_id in conversation.owed.message_ids:
            text = ""  # It was recorded by a checkpoint, in a turn that then failed.
        elif expect_turn is not None and expect_turn != conversation.turn:
            raise StaleTurnError(
                f"This message was meant for turn {expect_turn}, and the conversation is at turn "
                f"{conversation.turn}. Drop it, or show the user the current question."
            )
        pause, answer = conversation.pause, None
        if pause and pause.question is not None and not func:
            earlier = [e.text for e in conversation.log.since(pause.since) if e.kind == USER]
            if not (answer := "\n\n".join([*earlier, text] if text else earlier)):
                return self._replay([pause.question] if pause.question else [], pause.data, False)

        setup, home = self._setup, self._home
        turn = ActiveTurn(conversation, home.id, home.identity, deps, setup.limits, self._on_chunk)
        session = Session(wrap(conversation), conversation, setup.model, turn)
        anchors = {"@turn": turn.public, "@memory": session.memory, **setup.root.anchors}
        turn.names = names = Names(anchors if deps is None else {**anchors, "@deps": deps})
        try:
            if func:
                return await self._beside(turn, session, names, func)
            return await self._move(turn, session, names, text, answer)
        except TooBig:
            raise self._too_big() from None
        finally:
            turn.dispose()

    async def _move(
        self, turn: ActiveTurn, session: Session, names: Names, text: str, answer: str | None
    ) -> AutogramResult:
        conversation, root = turn.conversation, self._setup.root
        pause = conversation.pause
        stack = self._take_stack(conversation, names)
        self._fill_in_defaults(conversation, names)
        if text:
            conversation.log.add(USER, pause.frames[-1].visible[-1] if pause and stack else 0, text)
        if conversation.owed.said:
            for entry in _find(conversation.log.newest, conversation.owed.said):
                turn.repeat(entry)
        base = Frame(session, conversation.start_prompt, (0,))
        turn.root, driver = root.resumable, Driver(turn, base, names, self._ticket)
        message_ids = conversation.owed.message_ids
        if self._message.id and self._message.id not in message_ids:
            message_ids += (self._message.id,)

        async def at_checkpoint(pause: Pause, saved: str) -> None:
            conversation.owed = Owed(message_ids, tuple(entry.index for entry in turn.said()))
            await self._commit(self._moved(conversation, pause, saved), last=False)

        program = (
            resumed(base, stack, pause.frames, answer) if pause and stack else call(root.function)
        )
        pause, saved = await driver.drive(program, at_checkpoint) or (None, "")
        result = None if pause else turn.run.result
        if pause is None:
            said = turn.said()
            if isinstance(result, str) and result and not (said and said[-1].text == result):
                record_said(base, str.__str__(result))
            last_frame = driver.context[frame_var] or base
            prompt = turn.root_prompt
            conversation.prompt = last_frame.system_prompt if prompt is None else prompt
            room = turn.limits.state_bytes
            saved = save(conversation.user_globals, GLOBALS, (), names, room=room)
        turn.close()
        conversation.owed = NOTHING_OWED
        data = pause.data if pause else ""
        _add_receipts(turn, message_ids, data, pause is None)
        await self._commit(self._moved(conversation, pause, saved), last=True)
        return self._result([entry.text for entry in turn.said()], data, result, pause is None)

    async def _beside(
        self, turn: ActiveTurn, session: Session, names: Names, func: Callable[[], Any]
    ) -> AutogramResult:
        conversation, pause = turn.conversation, turn.conversation.pause
        conversation.open(names)
        self._fill_in_defaults(conversation, names)
        prompt = pause.frames[-1].prompt if pause else None
        driver = Driver(turn, Frame(session, prompt, conversation.visible), names, self._ticket)
        turn.root = False
        await driver.drive(call(func), None)
        turn.close()
        _add_receipts(turn, (self._message.id,) if self._message.id else (), "", pause is None)
        saved = conversation.current_saved(turn.limits.state_bytes)
        await self._commit(conversation.copy(saved), last=True)
        return self._result(
            [entry.text for entry in turn.said()], "", turn.run.result, pause is None
        )

    def _take_stack(self, conversation: Conversation, names: Names) -> list[Activation]:
        try:
            return conversation.take_stack(names)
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
        return self._take_stack(conversation, names)

    def _fill_in_defaults(self, conversation: Conversation, names: Names) -> None:
        if conversation.turn == 0:
            if not conversation.prompt:
                conversation.set_prompt(self._setup.system_prompt)
            for key, value in Reader(self._setup.user_globals, names).shared().items():
                conversation.user_globals.setdefault(key, value)

    @staticmethod
    def _moved(conversation: Conversation, pause: Pause | None, saved: str) -> Conversation:
        conversation.turn += 1
        if pause:
            conversation.prompt = pause.frames[0].prompt
        return conversation.copy(saved, pause)

    async def _commit(self, conversation: Conversation, *, last: bool) -> None:
        pause = conversation.pause
        rest = pause.frames[-1].prompt + pause.data if pause else conversation.prompt
        if _bytes(conversation.saved) + _bytes(rest) > self._setup.limits.state_bytes:
            raise self._too_big()
        self._check_cancelled()
        self._committing = last
        await self._home.commit(conversation, last=last)

    def _check_cancelled(self) -> None:
        if self._cancelled:
            raise TurnError("The turn was cancelled.")

    def _too_big(self) -> Exception:
        return exceeded(self._setup.limits, "state_bytes", "There is too much to store")

    def _replay(self, messages: list[str], data: str, finished: bool) -> AutogramResult:
        result = self._result(messages, data, None, finished)
        result.replayed = True
        if self._on_chunk and result.reply:
            self._on_chunk(result.reply)
        return result

    def _result(self, messages: list[str], data: str, value: Any, finished: bool) -> AutogramResult:
        text, memory = "\n\n".join(messages), self._home.memory()
        return AutogramResult(text, messages, read_data(data), value, finished, False, memory)


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _add_receipts(
    turn: ActiveTurn, message_ids: tuple[str, ...], data: str, finished: bool
) -> None:
    for message_id in message_ids:
        said = tuple(entry.index for entry in turn.said())
        turn.conversation.log.add(RECEIPT, NO_SCOPE, message_id, (said, data, finished))


def _find(entry: Entry | None, indexes: tuple[int, ...]) -> list[Entry]:
    """The entries with those indexes, looking back from `entry`."""
    found, wanted = dict[int, Entry](), set(indexes)
    while entry and len(found) < len(wanted):
        if entry.index in wanted:
            found[entry.index] = entry
        entry = entry.before
    return [found[index] for index in indexes]
