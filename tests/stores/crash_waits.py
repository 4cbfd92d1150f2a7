"""The conversations of the kill test in which events race deadlines, and what must hold of them."""

import asyncio
import itertools
import time
from collections import defaultdict

from autograms_ctx import (
    Autogram,
    NotWaitingError,
    WaitTimeout,
    autograms_function,
    checkpoint,
    get_turn,
    say,
    wait_for_event,
)
from tests.support.talk import contents

TIMEOUT = 1


@autograms_function()
async def waiting_program():
    for number in itertools.count():
        try:
            outcome = await wait_for_event(f"verdict:{number}", timeout=TIMEOUT)
        except WaitTimeout:
            outcome = "timeout"
        await say(f"{number} {outcome}")
        if get_turn().conversation_id.endswith("c"):
            await checkpoint()


async def send_event(bot, id, text):
    try:
        name = "verdict:" + text.rpartition(":")[2]
        return (await bot.send_event(id, name, text, message_id=text)).reply
    except NotWaitingError:
        return "refused"


class Waits:
    """Sends each event about when its deadline fires, and keeps all that comes back."""

    def __init__(self, rng, counts):
        self.rng, self.counts = rng, counts
        self.ids = [f"w{number}{kind}" for number in range(6) for kind in ("", "c")]
        self.lines = {id: {} for id in self.ids}  # What was said for each wait, by its number.
        self.message_ids = defaultdict(set)

    def heard(self, id, line):
        assert self.lines[id].setdefault(int(line.split()[0]), line) == line

    def delivered(self, id, message_id, line):
        self.heard(id, line)
        self.counts["repeated deliveries"] += bool(self.message_ids[id, line])
        self.message_ids[id, line].add(message_id)

    async def client(self, id, send, kills):
        for serial in range(1000 * kills):
            if self.counts["kills"] >= kills:
                return
            number = max(self.lines[id], default=-1) + 1
            await asyncio.sleep(delay := self.rng.random() ** 3 * TIMEOUT * 1.3)
            said = await send(id, text := f"event{id}.{serial}:{number}")
            if said == "refused":
                self.counts["late events"] += 1
                for _ in range(100):  # The next event is to race the next deadline.
                    if number not in self.lines[id]:
                        await asyncio.sleep(0.02)
            else:
                assert said == f"{number} {text}"
                assert delay < TIMEOUT  # The wait was open before that, so its deadline came first.
                self.heard(id, said)

    async def check(self, store):
        """With the workers gone, every conversation must still be due."""
        bot = Autogram(waiting_program, store=store, clock=lambda: time.time() + 1000)
        served = await bot.run_due(lambda id, r: self.delivered(id, r.message_id, r.reply))
        assert served == len(self.ids)
        for id in self.ids:
            history = contents(await bot.load(id))[1:]
            assert dict(enumerate(history)) == self.lines[id]
            timeouts = sum(line.endswith("timeout") for line in history)
            self.counts.update(timeouts=timeouts, events=len(history) - timeouts)
        assert {len(ids) for ids in self.message_ids.values()} == {1}
        assert len(set().union(*self.message_ids.values())) == self.counts["timeouts"]
