"""The outbox: what waits to be given to the user, and when to try again after a failure.

A turn puts its item in the conversation's outbox in the same commit as its other changes, and a
worker delivers it afterwards. If the bot has `send`, each turn's messages are an item. If not, only
a timer's result is, since no caller waits for that turn.

Copies of a conversation share these objects, so each method returns a new one.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

_MIN_DELAY = 1.0
_MAX_DOUBLED_DELAY = 300.0


class Retry(NamedTuple):
    """The schedule of a timer's turn or a delivery that keeps failing, on the bot's clock."""

    since: float  # The time of the first failure.
    at: float | None  # The time of the next attempt, or None if there will be no more.

    @staticmethod
    def delay(failing_for: float) -> float:
        """Return the seconds to wait: as long as the work has been failing, from 1 to 300.

        So the delay doubles with each attempt, without any count of attempts being stored.
        """
        return min(max(failing_for, _MIN_DELAY), _MAX_DOUBLED_DELAY)

    @classmethod
    def after_failure(cls, earlier: "Retry | None", now: float, give_up_after: float) -> "Retry":
        """Return the schedule after a failure at `now`. `earlier` is None for the first failure.

        In a long outage the delay grows past five minutes, to a quarter of the time so far.
        """
        since = earlier.since if earlier else now
        failing_for = now - since
        if failing_for >= give_up_after:
            return cls(since, None)
        return cls(since, now + max(cls.delay(failing_for), failing_for / 4))


def earliest(*times: float | None) -> float | None:
    """Return the earliest of the `times` that are not None, or None if all are."""
    return min((time for time in times if time is not None), default=None)


@dataclass(slots=True, kw_only=True)
class Delivery:
    """What one turn has said, not yet delivered.

    For a timer's result, that is in the log, in the `Receipt` for `message_id`. There is no receipt
    yet if the turn has only got as far as a checkpoint. Messages for `send` are in `said` instead.
    """

    message_id: str
    due: float  # The deadline that started the turn, or the time of its commit.
    said: tuple[int, ...] = ()  # The indexes in the log of the messages that have yet to be sent.
    done: int = 0  # How much of the first has been sent, if it goes in pieces.
    turn: int = 0  # With `said`: the move that these tell the user of, if they are the first to.
    sender: str = ""  # While a worker is delivering it, the name of a lease that the worker holds.
    is_set_aside: bool = False  # Workers have given up. It goes out with the next reply instead.


@dataclass(frozen=True, slots=True)
class Outbox:
    """Deliveries, the oldest first. They are sent one at a time, so they share one `retry`."""

    items: tuple[Delivery, ...] = ()
    retry: Retry | None = None
    lost_turn: int = 0  # A move whose last message was given up, so that the user cannot know it.
    sent_at: float = 0.0  # The `time.time()` at which the user was last told of a move.

    @property
    def sending(self) -> Delivery | None:
        """The item that a worker is delivering now, if any."""
        return next((item for item in self.items if item.sender), None)

    def adding(self, item: Delivery) -> "Outbox":
        return replace(self, items=(*self.items, item))

    def without(self, message_ids: Collection[str]) -> "Outbox":
        items = tuple(item for item in self.items if item.message_id not in message_ids)
        return replace(self, items=items, retry=self.retry if items else None)

    def still_in(self, later: "Outbox") -> "Outbox":
        """Without the messages for `send` that have gone out by the time of `later`."""
        unsent = {index: item for item in later.items for index in item.said}
        items = []
        for item in self.items:
            if said := tuple(index for index in item.said if index in unsent):
                now = unsent[said[0]]
                items.append(replace(item, said=said, done=now.done, sender=now.sender))
            elif not item.said:
                items.append(item)
        return replace(self, items=tuple(items), retry=self.retry if items else None)

    def replacing(self, new: Delivery) -> "Outbox":
        """Put `new` in place of the item with its `message_id`."""
        items = (new if item.message_id == new.message_id else item for item in self.items)
        return replace(self, items=tuple(items))

    def without_sender(self) -> "Outbox":
        """Note that no worker is delivering anything."""
        return self.replacing(replace(item, sender="")) if (item := self.sending) else self
