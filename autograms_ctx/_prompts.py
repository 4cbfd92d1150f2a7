"""A system prompt as it is stored: plain text, or a tuple of parts that know their source.

The source matters after a deploy. Text that the program computed, perhaps from what the user said,
must stay as it is, while the program's own wording should follow the new code:

| the part comes from                  | it is a          | after a deploy                   |
|--------------------------------------|------------------|----------------------------------|
| `set_system_prompt(f"Help {name}.")` | plain `str`      | it stays; only `redact` edits it |
| `set_system_prompt("Be brief.")`     | `SourceText`     | it follows that statement        |
| `Autogram(system_prompt="Be kind.")` | `BotText`        | it follows the bot's argument    |
| `set_system_prompt(function)`        | `PromptFunction` | the new function is called       |

A prompt is immutable, and each of its parts starts on a new line.
"""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple


class PromptFunction(NamedTuple):
    """A reference to a function that returns text.

    `label` and `path` name the function; or, if there is a `method`, the object that has it. The
    text that the function last returned is kept separately, in `Conversation.prompt_texts`.
    """

    label: str
    path: tuple[str, ...]
    method: str = ""


class BotText(NamedTuple):
    """The `system_prompt` of the `Autogram` that ran the last turn."""

    text: str


class SourceText(NamedTuple):
    """A string literal or module constant, and the statement that put it in the prompt."""

    text: str
    function: tuple[str, ...]  # The path of the function that contains the statement.
    outline: tuple[str, ...]  # A key for each statement of this sort in that function.
    number: int  # The index in `outline` of this statement's key.


# Stands for the `system_prompt` of the running `Autogram`, when that is a function.
BASE_PROMPT = PromptFunction("", ())

PromptPart = str | PromptFunction | BotText | SourceText
Prompt = str | tuple[PromptPart, ...]
PromptTexts = Mapping[PromptFunction, str]


def parts_of(prompt: Prompt) -> tuple[PromptPart, ...]:
    """Return the parts of `prompt`. Plain text is one part, or none if it is empty."""
    if isinstance(prompt, str):
        return (prompt,) if prompt else ()
    return prompt


def lines_of(prompt: Prompt) -> list[PromptPart]:
    """Return the parts of `prompt`, with each plain `str` split into its lines."""
    lines: list[PromptPart] = []
    for part in parts_of(prompt):
        lines += part.split("\n") if isinstance(part, str) else [part]
    return lines


def functions_in(prompts: Iterable[Prompt]) -> list[PromptFunction]:
    """Return the functions that `prompts` refer to, in order and without repeats."""
    parts = (part for prompt in prompts for part in parts_of(prompt))
    return list(dict.fromkeys(part for part in parts if isinstance(part, PromptFunction)))


def prompt_text(prompt: Prompt, texts: PromptTexts) -> str:
    """Return the text that a model is sent. `texts` has what each function returned.

    An empty part adds no line, except that an empty plain `str` after other text is a blank line.
    """
    lines: list[str] = []
    for part in parts_of(prompt):
        if isinstance(part, str):
            if part or lines:
                lines.append(part)
        elif text := texts[part] if isinstance(part, PromptFunction) else part.text:
            lines.append(text)
    return "\n".join(lines)


def appended(prompt: Prompt, *parts: PromptPart) -> Prompt:
    """Return `prompt` followed by `parts`. It stays a plain `str` while all of them are."""
    for part in _joined(parts):
        if isinstance(prompt, str) and isinstance(part, str):
            prompt = f"{prompt}\n{part}" if prompt else part
        else:
            prompt = (*parts_of(prompt), part)
    return prompt


def rebased(prompt: Prompt, old_start: Prompt, new_start: Prompt) -> Prompt:
    r"""Return `prompt` with `new_start` in place of its first lines, if those are `old_start`.

    For example, `rebased("A\nC", "A", "A\nB")` is "A\nB\nC".
    """
    lines, old = lines_of(prompt), lines_of(old_start)
    return appended(new_start, *lines[len(old) :]) if lines[: len(old)] == old else prompt


def _joined(lines: Iterable[PromptPart]) -> list[PromptPart]:
    """Undo `lines_of`: make one part of each run of plain strings."""
    parts: list[PromptPart] = []
    for is_plain, group in groupby(lines, lambda line: isinstance(line, str)):
        run = list(group)
        parts += ["\n".join(map(str, run))] if is_plain else run
    return parts
