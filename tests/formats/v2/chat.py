"""The steps of a sample's conversation, taken alike in a memory and in a store."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests.formats.v1 import chat
from tests.formats.v1.sample import KEYS
from tests.support.clock import Inbox

from .sample import EFFECTS, OPENING, Outage, Services


@dataclass
class Step:
    """`await act(chat)` gives a result with this `reply`, or None if there is to be none."""

    act: Callable
    reply: str | None = None
    replayed: bool = False


class Chat(chat.Chat):
    @property
    def where(self):
        return self.sample.name if self._memory is None else self._memory

    async def take(self, step):
        result = await step.act(self)
        found = (result.reply, result.replayed) if result else (None, False)
        assert found == (step.reply, step.replayed), (self.sample.name, found)
        return result

    async def go_on(self):
        """Take the remaining steps. Gives the last result, and the keys of the first turn."""
        keys = []
        EFFECTS.clear()
        for step in self.sample.after:
            KEYS.clear()
            result = await self.take(step)
            keys = keys or list(KEYS)
        return result, keys

    async def move_to_store(self):
        if self._memory is not None:
            await self.bot.save(self.sample.name, self._memory)
            self._memory = None


def message(text, reply, *, replayed=False, **options):
    return Step(lambda chat: chat.apply(text, **options), reply, replayed)


def opening(reply, **options):
    return message(OPENING, reply, **options)


def event(name, data, reply, *, replayed=False, **options):
    def act(chat):
        return chat.bot.send_event(chat.where, name, data, deps=chat.sample.deps(), **options)

    return Step(act, reply, replayed)


def timer(now, reply, *, replayed=False, delivers=True):
    """What is due at `now`: by `run_due` in a database of the sample's own, or else by `wake`."""

    async def act(chat):
        chat.bot.clock.now, inbox = now, Inbox()
        if not (chat.sample.alone and isinstance(chat.where, str)):
            return await chat.bot.wake(chat.where, deps=chat.sample.deps())
        inbox.is_down = not delivers
        await chat.bot.run_due(inbox, deps=lambda _: chat.sample.deps())
        assert [id for id, _ in inbox] in ([], [chat.where])
        return inbox[0][1] if inbox else None

    return Step(act, reply, replayed)


def in_an_outage(step):
    """The step's turn fails where the program calls the bank."""

    async def act(chat):
        usual, chat.sample.deps = chat.sample.deps, lambda: Services(is_down=True)
        try:
            assert await step.act(chat) is None  # `run_due` only logs a failure.
        except Outage:
            pass
        finally:
            chat.sample.deps = usual

    return Step(act)


def must_not_run():
    pytest.fail("It ran again.")
