"""What a turn is given: by its `Autogram`, and by the call that asks for it."""

from dataclasses import dataclass

from .._arguments import check_id, check_text, check_whole
from .._conversation import Conversation
from .._limits import Limits, exceeded
from .._prompting import Model
from .._resume import Names, Saved, read_alone
from .root import Root


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """What all turns of one Autogram have in common."""

    root: Root
    model: Model | None
    limits: Limits
    restart_on_code_change: bool
    system_prompt: str
    user_globals: Saved

    def fill_in_defaults(self, conversation: Conversation, names: Names) -> None:
        """Give a conversation that has not yet moved the prompt and the values that it lacks."""
        if conversation.moves:
            return
        if not conversation.prompt:
            conversation.set_prompt(self.system_prompt)
        for key, value in read_alone(self.user_globals, names).items():
            conversation.user_globals.setdefault(key, value)


class TurnRequest:
    """The arguments of one call of `reply`, `apply` or `stream`, checked."""

    def __init__(
        self,
        text: str | None,
        limits: Limits,
        *,
        deps: object,
        message_id: str | None,
        expect_turn: int | None,
    ) -> None:
        self.text = "" if text is None else check_text(text, "A user message")
        if len(self.text) > limits.message_chars:
            what = f"The message has {len(self.text):,} characters"
            raise exceeded(limits, "message_chars", what)
        self.deps = deps
        self.message_id = None if message_id is None else check_id(message_id, "message_id")
        if expect_turn is not None:
            check_whole(expect_turn, "expect_turn", 0)
        self.expect_turn = expect_turn
