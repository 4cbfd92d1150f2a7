"""A turn that runs the program: from its top or its pause, to its next wait or its end."""

from abc import abstractmethod
from collections.abc import Coroutine
from typing import Any, ClassVar

from typing_extensions import override

from .._context import ActiveTurn, Frame, Session, current_frame
from .._errors import logger
from .._pausing import save
from .._program import Outcome
from .._state import GLOBALS, Pause, Stack, Wait
from .cleanups import watch_cleanups
from .driver import Stopped, call, resume
from .restoring import restore
from .transaction import Transaction

# The pause, the one of its waits that the turn is for, and what happens at that.
Waking = tuple[Pause, Wait, Outcome]


class ProgramTurn(Transaction):
    """What the turns of a message, an event and a timer share. Each says what wakes the program."""

    # An event or a deadline means nothing to a program that starts afresh, so only a message does.
    may_restart: ClassVar[bool] = False

    @abstractmethod
    def wake(self, turn: ActiveTurn, pause: Pause | None, stack: Stack) -> Waking | None:
        """Record what has come, and say how the program goes on. None starts it from its top."""

    @override
    def start(self, session: Session, turn: ActiveTurn) -> tuple[Frame, Coroutine[Any, Any, Any]]:
        conversation = turn.conversation
        may_restart = self.may_restart and self.settings.restart_on_code_change
        pause, stack, restarted = restore(turn, may_restart=may_restart)
        if restarted:
            logger.warning("%s", restarted)
        if pause is None:
            self.settings.fill_in_defaults(conversation, turn.names)
        woken = self.wake(turn, pause, stack)
        ids, said = conversation.undelivered
        merged = {x.key: x._replace(is_taken=True) for x in (*ids, *self.ids)}
        self.ids = tuple(merged.values())
        turn.output.deliver_again(said)
        watch_cleanups(turn, [(x.function, x.stop) for x in stack[0]])
        outside = Frame(session, conversation.start_prompt, (0,))
        if woken is None:
            return outside, call(self.settings.root.function)
        return outside, resume(stack, *woken)

    @override
    def finish(self, turn: ActiveTurn, stopped: Stopped | None) -> None:
        conversation = turn.conversation
        if stopped:
            return conversation.advance(stopped.saved, stopped.pause, stopped.is_move)
        returned = turn.run.result
        if isinstance(returned, str) and returned and [returned] != turn.output.texts()[-1:]:
            turn.output.say(0, str.__str__(returned))
        # A root with no decorator has no scope of its own, and sets the prompt outside all scopes.
        outside = turn.run.context.run(current_frame).given_prompt
        conversation.prompt = outside if turn.root_prompt is None else turn.root_prompt
        saved = save(conversation.user_globals, GLOBALS, turn.names, room=turn.room(None))
        conversation.advance(saved, None)
