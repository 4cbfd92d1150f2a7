"""The bounds on one turn."""

from dataclasses import dataclass

from ._arguments import check_number, check_whole
from ._errors import LimitError


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Past any of these, a turn fails with a `LimitError` that names it.

    `message_chars`: the length of one message, the user's or the bot's.
    `state_bytes`: stored locals, `user_globals` and prompts together. History is not counted.
    `depth`: decorated functions on the stack.
    `waiting`: messages queued behind the running turn of one conversation, in one process.
    `turn_seconds`: how long a turn may take to run and commit; and before that, how long it may
    wait for the store and for another worker's turn.
    """

    message_chars: int = 1_000_000
    state_bytes: int = 16_000_000
    depth: int = 200
    waiting: int = 100
    turn_seconds: float = 600

    def __post_init__(self) -> None:
        for name in ("message_chars", "state_bytes", "depth"):
            check_whole(getattr(self, name), name, 1)
        check_whole(self.waiting, "waiting", 0)
        check_number(self.turn_seconds, "turn_seconds")


def exceeded(limits: Limits, name: str, what: str) -> LimitError:
    return LimitError(
        f"{what}: past {name}={getattr(limits, name):,}. "
        f"If that is intended, pass limits=Limits({name}=...) to the Autogram.",
        name,
    )
