"""The outbox: results of timers that wait to be delivered, and when to retry after a failure.

No caller waits for a timer's turn. So the turn puts its result in the conversation's outbox, in the
same commit as its other changes, and a worker delivers the result afterwards.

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
    """The result of a timer's turn, not yet delivered.

    The result itself is in the log, in the `Receipt` for `message_id`. There is no receipt yet if
    the turn has only got as far as a checkpoint.
    """

    message_id: str
    due: float  # The deadline that started the turn.
    sender: str = ""  # While a worker is delivering it, the name of a lease that the worker holds.
    is_set_aside: bool = False  # Workers have given up. It goes out with the next reply instead.


@dataclass(frozen=True, slots=True)
class Outbox:
    """Deliveries, the oldest first. They are sent one at a time, so they share one `retry`."""

    items: tuple[Delivery, ...] = ()
    retry: Retry | None = None

    @property
    def sending(self) -> Delivery | None:
        """The item that a worker is delivering now, if any."""
        return next((item for item in self.items if item.sender), None)

    def with_result(self, message_id: str, due: float) -> "Outbox":
        """Add the result of the turn `message_id`, which the deadline `due` has started."""
        return Outbox((*self.items, Delivery(message_id=message_id, due=due)), self.retry)

    def without(self, message_ids: Collection[str]) -> "Outbox":
        items = tuple(item for item in self.items if item.message_id not in message_ids)
        return Outbox(items, self.retry if items else None)

    def with_sender(self, item: Delivery, sender: str) -> "Outbox":
        """Note that the worker with the lease `sender` has begun to deliver `item`."""
        return self._replacing(replace(item, sender=sender), self.retry)

    def without_sender(self) -> "Outbox":
        """Note that no worker is delivering anything."""
        return self.with_sender(item, "") if (item := self.sending) else self

    def after_success(self, item: Delivery) -> "Outbox":
        """Remove `item`, and clear `retry` so that the next item is sent at once."""
        return Outbox(self.without([item.message_id]).items)

    def after_failure(self, item: Delivery, now: float, give_up_after: float) -> "Outbox":
        """Schedule another attempt at `item`, or set it aside.

        Once deliveries have been failing for `give_up_after` seconds, each item gets one attempt.
        """
        retry = Retry.after_failure(self.retry, now, give_up_after)
        return self._replacing(replace(item, sender="", is_set_aside=retry.at is None), retry)

    def _replacing(self, new: Delivery, retry: Retry | None) -> "Outbox":
        items = (new if item.message_id == new.message_id else item for item in self.items)
        return Outbox(tuple(items), retry)
