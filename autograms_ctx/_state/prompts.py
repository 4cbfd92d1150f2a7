"""A system prompt: text, or a row of parts that each remember where they came from.

A plain `str` is data, and only `redact` changes it. `BotText` and `SourceText` are the program's
own words, which follow a deploy. A `PromptFunction` is only a name: the text that it last gave is
kept once, in the conversation's `prompt_texts`.
"""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple


class PromptFunction(NamedTuple):
    """The label and path of a function; or those of an object, and the name of its `method`."""

    label: str
    path: tuple[str, ...]
    method: str = ""


class BotText(NamedTuple):
    """The `system_prompt` of the `Autogram` that ran the last turn."""

    text: str


class SourceText(NamedTuple):
    """A literal or a module constant, and the statement that gave it to the prompt."""

    text: str
    function: tuple[str, ...]  # The path of the function that has the statement.
    outline: tuple[str, ...]  # A key for each such statement in that function.
    number: int  # Which of them it is.


BASE_PROMPT = PromptFunction("", ())  # Whichever function the running `Autogram` was given.

PromptPart = str | PromptFunction | BotText | SourceText
Prompt = str | tuple[PromptPart, ...]
PromptTexts = Mapping[PromptFunction, str]


def parts_of(prompt: Prompt) -> tuple[PromptPart, ...]:
    if isinstance(prompt, str):
        return (prompt,) if prompt else ()
    return prompt


def appended(prompt: Prompt, *parts: PromptPart) -> Prompt:
    """`prompt`, and then each part on a new line."""
    for part in parts:
        if isinstance(prompt, str) and isinstance(part, str):
            prompt = f"{prompt}\n{part}" if prompt else part
        else:
            prompt = (*parts_of(prompt), part)
    return prompt


def functions_in(prompts: Iterable[Prompt]) -> list[PromptFunction]:
    """Each of them once, in order."""
    parts = (part for prompt in prompts for part in parts_of(prompt))
    return list(dict.fromkeys(part for part in parts if isinstance(part, PromptFunction)))


def prompt_text(prompt: Prompt, texts: PromptTexts) -> str:
    """A part that is empty adds no line, unless it is a plain `str`."""
    lines: list[str] = []
    for part in parts_of(prompt):
        if isinstance(part, str):
            lines += [part] if part or lines else []
        elif text := texts[part] if isinstance(part, PromptFunction) else part.text:
            lines.append(text)
    return "\n".join(lines)


def lines_of(prompt: Prompt) -> list[PromptPart]:
    """Its parts, with each plain `str` split into lines."""
    return [x for p in parts_of(prompt) for x in (p.split("\n") if isinstance(p, str) else [p])]


def joined(lines: Iterable[PromptPart]) -> list[PromptPart]:
    """The parts that `lines_of` would split into these."""
    parts: list[PromptPart] = []
    for is_plain, run in groupby(lines, lambda line: isinstance(line, str)):
        neighbours = list(run)
        parts += ["\n".join(map(str, neighbours))] if is_plain else neighbours
    return parts


def rebased(prompt: Prompt, old_start: Prompt, new_start: Prompt) -> Prompt:
    """`prompt` with `new_start` in place of its first lines, if those are `old_start`."""
    lines, old = lines_of(prompt), lines_of(old_start)
    return appended(new_start, *joined(lines[len(old) :])) if lines[: len(old)] == old else prompt
