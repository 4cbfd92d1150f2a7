"""Format version 3: prompts as plain data, and back."""

from typing import Any

from ..._documents import each, listed, typed
from ..prompts import (
    BotText,
    Prompt,
    PromptFunction,
    PromptPart,
    PromptTexts,
    SourceText,
    functions_in,
    parts_of,
)


def shorten(prompt: Prompt, outer: Prompt) -> Any:
    """A prompt is mostly its caller's with something added, and then only that is stored."""
    if isinstance(prompt, str):
        if isinstance(outer, str) and prompt.startswith(outer):
            return "+" + prompt[len(outer) :]
        return "=" + prompt
    shared = parts_of(outer)
    return ["+", *prompt[len(shared) :]] if prompt[: len(shared)] == shared else ["=", *prompt]


def lengthen(short: Any, outer: Prompt) -> Prompt:
    if type(short) is list:
        return {"+": parts_of(outer), "=": ()}[short[0]] + tuple(map(_read_part, short[1:]))
    return typed({"+": outer, "=": ""}[typed(short, str)[:1]], str) + typed(short, str)[1:]


def read_prompt(whole: Any) -> Prompt:
    """One that was not shortened."""
    return tuple(map(_read_part, whole)) if type(whole) is list else typed(whole, str)


def _read_part(part: Any) -> PromptPart:
    """The kinds differ in their number of fields."""
    if type(part) is str:
        return part
    if len(typed(part, list)) == 1:
        return BotText(typed(part[0], str))
    if len(part) == 3:
        return _read_function(part)
    text, function, outline, number = listed(part, str, list, list, int)
    if not function or not 0 <= number < len(outline):
        raise ValueError("a prompt has text from a statement that is not there")
    return SourceText(text, each(function, str), each(outline, str), number)


def _read_function(row: Any) -> PromptFunction:
    label, path, method = listed(row, str, list, str)
    return PromptFunction(label, each(path, str), method)


def read_texts(rows: Any, prompts: list[Prompt]) -> PromptTexts:
    texts = {_read_function(name): typed(text, str) for name, text in each(rows, list)}
    if not texts.keys() >= set(functions_in(prompts)):
        raise ValueError("a prompt has a function whose last text is not there")
    return texts
