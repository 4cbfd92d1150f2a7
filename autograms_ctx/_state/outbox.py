"""The results that wait to be delivered, and when work that has failed is tried again.

Copies of a conversation share these, so none is ever changed.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

_FIRST_DELAY, _STEADY_DELAY = 1.0, 300.0


class Retry(NamedTuple):
    """Work that has failed at every attempt `since` then. Times are on the bot's clock."""

    since: float
    at: float | None  # The next attempt, or None if it has been failing for too long.


def retry_delay(failing_for: float) -> float:
    """The wait is as long as the work has been failing, so it doubles, up to five minutes."""
    return min(max(failing_for, _FIRST_DELAY), _STEADY_DELAY)


def retry_after(earlier: Retry | None, now: float, seconds: float) -> Retry:
    """A long failure has ever fewer attempts, and none once it has lasted for `seconds`."""
    since = earlier.since if earlier else now
    age = now - since
    return Retry(since, now + max(retry_delay(age), age / 4) if age < seconds else None)


def earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)


@dataclass(slots=True, kw_only=True)
class Delivery:
    """A timer's turn whose result nobody has taken yet. The receipt for `message_id` has that.

    There is no receipt while the turn stands at a checkpoint.
    """

    message_id: str
    due: float  # The deadline that fired.
    sender: str = ""  # While a worker delivers it, the name of a lease that this worker holds.
    is_set_aside: bool = False  # No worker tries it again. It waits for the user's next message.


@dataclass(frozen=True, slots=True)
class Outbox:
    """Deliveries, the oldest first. They are sent one at a time, so they share one `retry`."""

    items: tuple[Delivery, ...] = ()
    retry: Retry | None = None

    @property
    def sending(self) -> Delivery | None:
        return next((item for item in self.items if item.sender), None)

    def adding(self, item: Delivery) -> "Outbox":
        return Outbox((*self.items, item), self.retry)

    def without(self, message_ids: Collection[str]) -> "Outbox":
        items = tuple(item for item in self.items if item.message_id not in message_ids)
        return Outbox(items, self.retry if items else None)

    def with_sender(self, item: Delivery, sender: str) -> "Outbox":
        return self._with(replace(item, sender=sender), self.retry)

    def without_sender(self) -> "Outbox":
        return self.with_sender(item, "") if (item := self.sending) else self

    def after_success(self, item: Delivery) -> "Outbox":
        return Outbox(self.without([item.message_id]).items)

    def after_failure(self, item: Delivery, now: float, seconds: float) -> "Outbox":
        """Once deliveries have been failing for `seconds`, each gets one attempt."""
        retry = retry_after(self.retry, now, seconds)
        return self._with(replace(item, sender="", is_set_aside=retry.at is None), retry)

    def _with(self, new: Delivery, retry: Retry | None) -> "Outbox":
        return Outbox(
            tuple(new if x.message_id == new.message_id else x for x in self.items), retry
        )


EMPTY_OUTBOX = Outbox()
