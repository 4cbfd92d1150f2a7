"""A system prompt: text, or lines of which some are given by functions.

A prompt holds only the names of its functions. The text that each last gave is kept once, in the
conversation's `prompt_texts`, so a new text reaches every scope without changing any of them.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class PromptFunction(NamedTuple):
    """The label and path of a function; or those of an object, and the name of its `method`."""

    label: str
    path: tuple[str, ...]
    method: str = ""


BASE_PROMPT = PromptFunction("", ())  # Whichever function the running `Autogram` was given.

PromptPart = str | PromptFunction
Prompt = str | tuple[PromptPart, ...]
PromptTexts = Mapping[PromptFunction, str]


def parts_of(prompt: Prompt) -> tuple[PromptPart, ...]:
    if isinstance(prompt, str):
        return (prompt,) if prompt else ()
    return prompt


def appended(prompt: Prompt, part: PromptPart) -> Prompt:
    """`prompt`, and then `part` on a new line."""
    if isinstance(prompt, str) and isinstance(part, str):
        return f"{prompt}\n{part}" if prompt else part
    return (*parts_of(prompt), part)


def functions_in(prompts: Iterable[Prompt]) -> list[PromptFunction]:
    """Each of them once, in order."""
    parts = (part for prompt in prompts for part in parts_of(prompt))
    return list(dict.fromkeys(part for part in parts if isinstance(part, PromptFunction)))


def prompt_text(prompt: Prompt, texts: PromptTexts) -> str:
    """A function whose text is empty adds no line."""
    if isinstance(prompt, str):
        return prompt
    lines = (part if isinstance(part, str) else texts[part] or None for part in prompt)
    return "\n".join(line for line in lines if line is not None)


def on_base(prompt: Prompt, old_base: str) -> Prompt:
    """`prompt` with `BASE_PROMPT` in place of its first lines, if those are `old_base`."""
    first, *rest = parts_of(prompt) or ("",)
    if first == old_base:
        return (BASE_PROMPT, *rest)
    if old_base and isinstance(first, str) and first.startswith(old_base + "\n"):
        return (BASE_PROMPT, first[len(old_base) + 1 :], *rest)
    return prompt
