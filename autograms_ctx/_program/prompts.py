"""The six prompt and history functions, and the two that record turns."""

from .._arguments import check_text
from .._context import Frame, current_frame, frame_var
from .._conversation import Thought, log_lock, write_messages
from .._prompting import TurnHistory, Window, check_max_turns


def set_system_prompt(text: str) -> None:
    """Set the current scope's prompt. Outside any decorated function, that is the memory's own."""
    _set_prompt(current_frame(), check_text(text, "A system prompt"))


def append_system_prompt(text: str) -> None:
    """Add `text` to the current scope's prompt, on a new line."""
    frame, text = current_frame(), check_text(text, "A system prompt")
    with log_lock:
        prompt = frame.system_prompt
        _set_prompt(frame, f"{prompt}\n{text}" if prompt else text)


def _set_prompt(frame: Frame, prompt: str) -> None:
    if frame.prompt is None:
        frame.session.conversation.set_prompt(prompt)
    else:
        frame_var.set(frame._replace(prompt=prompt))


def get_system_prompt() -> str:
    """The current scope's prompt."""
    return current_frame().system_prompt


def get_turn_history(
    instruction: str = "", max_turns: int | None = -1, conv_only: bool = False
) -> TurnHistory:
    """The turns that this scope can see, formatted for a model.

    `instruction` ends the input for now. `max_turns` counts bot messages, each with the user
    messages and thoughts that led to it; -1 or None means all, and the turn in progress is always
    included. `conv_only` leaves thoughts out.
    """
    frame, instruction = current_frame(), check_text(instruction, "instruction")
    if not isinstance(conv_only, bool):
        raise TypeError(f"conv_only must be True or False, not {conv_only!r}.")
    window = Window(
        log=frame.session.conversation.log,
        tracks=frame.tracks,
        max_turns=check_max_turns(max_turns),
        prompt=frame.system_prompt,
        instruction=instruction,
    )
    return window.turn_history(thoughts=not conv_only)


def extract_full_conv_history() -> list[dict[str, str]]:
    """Fresh role/content dicts of the whole conversation: every scope, no thoughts, as given."""
    return write_messages(current_frame().session.conversation.log)


def extract_last_user_reply() -> str | None:
    """The last user message in any scope, answered or not. None before the first."""
    return current_frame().session.conversation.log.last_user_text()


def log_chat_turn(reply: str) -> None:
    """Record a bot message that you got from a model yourself."""
    frame = current_frame()
    frame.session.output.say(frame.tracks[-1], check_text(reply, "A bot message"))


def log_thought_turn(reply: str, instruction: str) -> None:
    """Record a thought, and the instruction that it answers. Only the model ever sees it."""
    frame = current_frame()
    reply, instruction = check_text(reply, "A thought"), check_text(instruction, "instruction")
    thought = Thought(track=frame.tracks[-1], text=reply, instruction=instruction)
    frame.session.conversation.log.add(thought)
