"""The bounds on one turn."""

from dataclasses import dataclass

from ._arguments import check_number, check_whole
from ._errors import LimitError


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The bounds on a turn. Going past one is a `LimitError`, unless it says otherwise here.

    Attributes:
        message_chars: The length of one message, the user's or the bot's.
        state_bytes: Stored locals, `user_globals` and prompts together. History is not counted.
        depth: Decorated functions on the stack.
        waiting: Messages queued behind the running turn of one conversation, in one process.
        turn_seconds: How long a turn may take to run and commit; and before that, how long it may
            wait for the store and for another worker's turn.
        kept_events: Events that one conversation holds for later waits.
        event_bytes: The stored data of one event, or of all kept events together.
        tool_steps: The responses with calls in one tool loop. The model is then asked once more,
            without tools, and there is no error if it answers.
        tool_result_chars: The length of a tool's result. A longer one is cut, with no error, and
            the model is told so.
        attachments: The attachments of one message.
        attachment_bytes: The size of one attachment.
        attachments_shown: A model is sent the attachments of the newest messages and results, each
            time all of them, until it has this many. Older ones are notes, and there is no error.
        tool_calls: The calls of one tool loop in one turn, with those of the loops inside it.
        tool_depth: Tool loops inside one another, as those of sub-agents are.
        response_chars: One response of a model: its text, `<think>` sections and calls' arguments.
        retry_seconds: How long a timer's turn, or the delivery of its result, is tried again while
            it fails. It then waits for the user's next message, and there is no error.
        outbox: The undelivered results that one conversation holds. Older ones stay only in its
            history, and there is no error.
        conversation_bytes: All that a store keeps of one conversation, with its attachments.
    """

    message_chars: int = 1_000_000
    state_bytes: int = 16_000_000
    depth: int = 200
    waiting: int = 100
    turn_seconds: float = 600
    kept_events: int = 100
    event_bytes: int = 1_000_000
    tool_steps: int = 20
    tool_result_chars: int = 100_000
    attachments: int = 20
    attachment_bytes: int = 10_000_000
    attachments_shown: int = 8
    tool_calls: int = 500
    tool_depth: int = 20
    response_chars: int = 2_000_000
    retry_seconds: float = 86_400
    outbox: int = 20
    conversation_bytes: int = 300_000_000

    def __post_init__(self) -> None:
        for name in (
            "message_chars",
            "state_bytes",
            "depth",
            "event_bytes",
            "tool_steps",
            "tool_calls",
            "tool_depth",
            "response_chars",
            "tool_result_chars",
            "attachment_bytes",
            "outbox",
            "conversation_bytes",
        ):
            check_whole(getattr(self, name), name, 1)
        for name in ("waiting", "kept_events", "attachments", "attachments_shown"):
            check_whole(getattr(self, name), name, 0)
        check_number(self.turn_seconds, "turn_seconds")
        check_number(self.retry_seconds, "retry_seconds", zero=True)


DEFAULT_LIMITS = Limits()


def exceeded(limits: Limits, name: str, what: str) -> LimitError:
    return LimitError(
        f"{what}: past {name}={getattr(limits, name):,}. "
        f"If that is intended, pass limits=Limits({name}=...) to the Autogram.",
        name,
    )
