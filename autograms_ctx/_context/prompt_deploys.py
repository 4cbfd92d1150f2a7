"""Brings the prompts of a stored conversation up to today's code.

Invariants

1. Only `BotText`, `BASE_PROMPT` and `SourceText` are ever replaced. A plain `str` is data.
2. What cannot be matched with today's code keeps its text, and never fails a turn.
3. Formats 1 and 2 stored all text as data. It is given a source once, where that is certain.
"""

from collections.abc import Callable
from dataclasses import replace

from .._conversation import (
    BASE_PROMPT,
    BotText,
    Conversation,
    Prompt,
    PromptPart,
    SourceText,
    appended,
    joined,
    lines_of,
    parts_of,
)
from .._resume import Names, decoder_for
from .prompt_functions import GivesPrompt
from .prompt_sources import PromptLine, function_at, prompt_lines, todays_text

_NO_BASE = (
    "a bot gave them a system_prompt, and this one has none. To take it away, give "
    'system_prompt=lambda: "".'
)
_UNKNOWN_BASE = (
    "release 0.1 stored their prompt, and did not record whether it was the bot's. To replace it, "
    "give system_prompt a function."
)
_UNKNOWN_SOURCE = (
    "release 0.2 or earlier stored the prompt of {} without its source, and it is either "
    "computed or since edited. If it was edited, set the prompt again below the pause."
)


def follow_deploy(conversation: Conversation, base: str | GivesPrompt, names: Names) -> list[str]:
    """`base` is the bot's `system_prompt`. Returns the reason for each text that may be stale."""
    decoder_for(conversation.saved, names)  # The root's module may have another name by now.
    stale = find_old_sources(conversation, base, names)
    if not conversation.moves and not conversation.start_prompt:
        conversation.set_prompt((BotText(""),), is_own=False)
    today: dict[PromptPart, PromptPart] = {}
    in_use = {part for prompt in _prompts_in_use(conversation) for part in parts_of(prompt)}
    for part in dict.fromkeys(x for prompt in conversation.prompts for x in parts_of(prompt)):
        if isinstance(part, SourceText):
            new = todays_text(part, names)
            if new is None and part in in_use:
                stale.append(_unmatched(part))
            today[part] = new or part
        elif isinstance(part, BotText) or part == BASE_PROMPT:
            last = conversation.last_text((part,))
            if not isinstance(base, str):
                conversation.prompt_texts = {**conversation.prompt_texts, BASE_PROMPT: last}
            elif last and not base:
                stale.append(_NO_BASE)
                continue
            today[part] = BotText(base) if isinstance(base, str) else BASE_PROMPT
    if any(old != new for old, new in today.items()):
        _change_prompts(conversation, lambda part: today.get(part, part))
    return stale


def _prompts_in_use(conversation: Conversation) -> list[Prompt]:
    """Without the last prompt of a run that has ended, as the next run sets its own."""
    scopes = conversation.pause.scopes if conversation.pause else ()
    return [conversation.start_prompt, *(scope.prompt for scope in scopes)]


def _change_prompts(conversation: Conversation, change: Callable[[PromptPart], PromptPart]) -> None:
    prompts = [x if isinstance(x, str) else tuple(map(change, x)) for x in conversation.prompts]
    _set_prompts(conversation, prompts)


def _set_prompts(conversation: Conversation, prompts: list[Prompt]) -> None:
    """They are in the order of `conversation.prompts`."""
    conversation.start_prompt, conversation.prompt, *others = prompts
    if pause := conversation.pause:
        scopes = (replace(x, prompt=new) for x, new in zip(pause.scopes, others, strict=True))
        conversation.pause = replace(pause, scopes=tuple(scopes))


def find_old_sources(
    conversation: Conversation, base: str | GivesPrompt, names: Names
) -> list[str]:
    """For formats 1 and 2. It is tried again later if the paused functions are not at hand."""
    if conversation.prompt_format > 2:
        return []
    stale: list[str] = []
    old = new = conversation.start_prompt
    if isinstance(old, str) and not conversation.has_own_prompt:
        # Format 1 does not say whether the bot gave the prompt, or `MemoryObject(...)` did.
        if conversation.prompt_format == 2 or not isinstance(base, str) or base == old:
            new = (BotText(old),)
        elif base:
            stale.append(_UNKNOWN_BASE)
    scopes = conversation.pause.scopes if conversation.pause else ()
    paths = [call.function[1:] for call in conversation.saved.stack]
    prompts = [new]
    for scope, path in zip(scopes, paths, strict=True):
        statements, inherited = prompt_lines(path, names), parts_of(new)
        new, old = _with_sources(scope.prompt, old, new, statements), scope.prompt
        prompts.append(new)
        has_data = any(isinstance(x, str) and x not in inherited for x in parts_of(new))
        missed = any(x.part not in parts_of(new) for x in statements)
        has_new_base = base and inherited == (BotText(""),) and inherited[0] not in parts_of(new)
        if has_data and (missed or has_new_base):
            stale.append(_UNKNOWN_SOURCE.format(scope.function))
    last = prompts[1] if scopes else _with_sources(conversation.prompt, old, new, [])
    _set_prompts(conversation, [prompts[0], last, *prompts[1:]])
    found = [getattr(function_at(path, names), "__qualname__", None) for path in paths]
    if found == [scope.function for scope in scopes]:
        conversation.prompt_format = 3
    return stale


def _with_sources(prompt: Prompt, old: Prompt, new: Prompt, statements: list[PromptLine]) -> Prompt:
    """One scope's prompt, with a source for the lines that exactly one of `statements` gives.

    `old` and `new` are its caller's prompt, without sources and with them.
    """
    texts = [x.part.text for x in statements]
    known = [x for x in statements if x.part.text and texts.count(x.part.text) == 1]
    known.sort(key=lambda x: -len(x.part.text))

    def first_of(lines: list[PromptPart]) -> PromptLine | None:
        return next((x for x in known if _starts_with(lines, x.part.text)), None)

    lines = lines_of(prompt)
    first, start = first_of(lines), len(lines_of(old))
    # After an empty prompt, only the statement shows whether the scope has appended or set.
    inherits = _starts_with(lines, old) and (not first.replaces if first else start or not lines)
    lines, parts = lines[start:] if inherits else lines, []
    while lines:
        found = first_of(lines)
        parts.append(found.part if found else lines[0])
        lines = lines[len(lines_of(found.part.text)) if found else 1 :]
    return appended(new if inherits else "", *joined(parts))


def _starts_with(lines: list[PromptPart], prompt: Prompt) -> bool:
    return lines[: len(start := lines_of(prompt))] == start


def _unmatched(part: SourceText) -> str:
    function = "the root function" if len(part.function) == 1 else "".join(part.function)
    return (
        f"{function} gave the prompt {part.text[:40]!r}, and today's code has no statement that is "
        'certainly the same. Reword it where it stands, if only to "", and keep its function\'s '
        "name or give was=. Or restart those conversations."
    )
