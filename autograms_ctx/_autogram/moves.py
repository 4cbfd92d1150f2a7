"""The two kinds of turn: a message that moves the program, and a function that runs beside it."""

from collections.abc import Callable
from typing import Any

from .._base.errors import ResumeError
from .._context.frames import Frame, frame_var
from .._core.conversation import GLOBALS, NOTHING_OWED, Conversation, Owed, Pause
from .._core.log import USER, entries_at
from .._resume.reading import read_alone
from .._resume.saved import NOTHING, Saved
from .._resume.saving import save
from .driver import Stopped, call, resumed
from .root import check_callable
from .transaction import Transaction, logger


class Move(Transaction):
    """Runs the program on to its next question or its end."""

    __slots__ = ()

    def unanswered(self, conversation: Conversation) -> Pause | None:
        pause = conversation.pause
        if pause and pause.question is not None and not conversation.log.user_text(pause.since):
            return pause
        return None

    def start(self) -> tuple[Frame, Any]:
        session, conversation, root = self.session, self.session.conversation, self.setup.root
        pause, log = conversation.pause, conversation.log
        try:
            stack = conversation.take_stack(self.turn.names)
        except ResumeError as error:
            self._restart(conversation, error)
            pause = None
        if conversation.turn == 0:
            _fill_in_defaults(self, conversation)
        if self.text:
            log.add(USER, pause.frames[-1].visible[-1] if pause else 0, self.text)
        if conversation.owed != NOTHING_OWED:
            message_ids, said = conversation.owed
            self.answered = tuple(dict.fromkeys(message_ids + self.answered))
            for entry in entries_at(said, log.newest):
                self.turn.count_as_said(entry)
        self.turn.root = root.resumable
        if pause is None:
            return Frame(session, conversation.start_prompt, (0,)), call(root.function)
        answer = None if pause.question is None else log.user_text(pause.since)
        return resumed(session, stack, pause.frames, answer)

    def _restart(self, conversation: Conversation, error: ResumeError) -> None:
        """Drop the program that no longer fits, if that is allowed and helps. Otherwise raise."""
        which = f"Conversation {self.home.id!r}" if self.home.id else "This conversation"
        if self.setup.restarts and conversation.pause:
            logger.warning("%s no longer fits the code, so its program restarts. %s", which, error)
            conversation.drop_pause()
            try:
                conversation.take_stack(self.turn.names)
                return
            except ResumeError as again:  # It is `user_globals` that does not fit.
                error = again
        advice = "Put the old code back, or delete the conversation."
        if conversation.pause:
            advice = "Put the old code back, or start the program afresh with "
            advice += 'bot.restart(id) or on_code_change="restart".'
        raise ResumeError(f"{which} no longer fits the code. {error} {advice}") from error.__cause__

    async def checkpoint(self, pause: Pause, saved: Saved) -> None:
        owed = Owed(self.answered, tuple(entry.index for entry in self.turn.said()))
        await self.commit(self.turn.conversation.at_checkpoint(saved, pause, owed), last=False)

    def finish(self, stopped: Stopped | None) -> None:
        pause, saved = stopped or (None, self._returned())
        self.turn.conversation.moved(saved, pause)

    def _returned(self) -> Saved:
        """Say the text that the root returned, and keep the prompt that it ended with."""
        turn, conversation = self.turn, self.turn.conversation
        result, said = turn.run.result, turn.said()
        if isinstance(result, str) and result and not (said and said[-1].text == result):
            turn.say(0, str.__str__(result))
        last = turn.run.context[frame_var]
        if turn.root_prompt is not None:  # Its wrapper has noted it.
            conversation.prompt = turn.root_prompt
        elif last and last.function in (None, turn.root):  # Undecorated or resumed: no wrapper.
            conversation.prompt = last.system_prompt
        else:  # A plain root had only passed on the coroutine that has now ended.
            conversation.prompt = conversation.start_prompt
        return save(conversation.user_globals, GLOBALS, turn.names, turn.room(None))


class Beside(Transaction):
    """Runs `func` with the paused prompt and history, and leaves the program where it is."""

    __slots__ = ("_func",)

    def __init__(self, func: Callable[[], Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        check_callable(func, "func")
        if self.text:
            raise TypeError("apply() takes a user message or func, not both.")
        self._func = func

    def start(self) -> tuple[Frame, Any]:
        conversation, pause = self.turn.conversation, self.turn.conversation.pause
        conversation.open(self.turn.names)
        if conversation.turn == 0:
            _fill_in_defaults(self, conversation)
        self.turn.root = False
        prompt = pause.frames[-1].prompt if pause else None
        return Frame(self.session, prompt, conversation.visible), call(self._func)

    def finish(self, stopped: Stopped | None) -> None:
        conversation = self.turn.conversation
        conversation.close(conversation.current_saved(self.turn.room(conversation.pause)))


def _fill_in_defaults(transaction: Transaction, conversation: Conversation) -> None:
    setup = transaction.setup
    if not conversation.prompt:
        conversation.set_prompt(setup.system_prompt)
    if setup.user_globals is NOTHING:
        return
    for key, value in read_alone(setup.user_globals, transaction.turn.names).items():
        conversation.user_globals.setdefault(key, value)
