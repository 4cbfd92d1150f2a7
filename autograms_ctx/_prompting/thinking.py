"""Keeps a reasoning model's <think> sections from the user and from the parser."""

import re

_OPEN, _CLOSE = "<think>", "</think>"
# Some chat templates open the section themselves, so only its end is in the answer.
_LEADING = re.compile(r"\s*(?:<think>.*?(?:</think>|$)|(?:(?!<think>).)*?</think>)\s*", re.S)
_JSON = re.compile(r'\s*(```\w*\s*)?[\[{]\s*"')


def _without_leading(text: str) -> str:
    match = _LEADING.match(text)
    return text[match.end() :] if match else text


def without_leading_thinking(text: str) -> str:
    """For an answer that will be parsed, whose own strings may well mention the tags."""
    return text if "think>" not in text or _JSON.match(text) else _without_leading(text)


def without_thinking(text: str, cut_off: bool) -> str:
    if "think>" not in text:
        return text
    spoken = ThinkFilter()
    return spoken.feed(_without_leading(text)) + spoken.end(cut_off)


class ThinkFilter:
    """Filters an answer piece by piece, holding back what may turn out to be thinking."""

    def __init__(self) -> None:
        self._held = ""
        self._inside = self._began = self._thought = False

    def feed(self, piece: str) -> str:
        out, searched = "", max(len(self._held) - len(_CLOSE), 0)
        self._held += piece
        while (at := self._held.find(_CLOSE if self._inside else _OPEN, searched)) >= 0:
            if self._inside:
                self._held, self._thought = self._held[at + len(_CLOSE) :], True
            else:
                out += self._release(at)
                self._held = self._held.lstrip()
            self._inside, searched = not self._inside, 0
        if self._inside:
            return out
        start = self._held.rfind("<")
        may_open = start >= 0 and _OPEN.startswith(self._held[start:])
        return out + self._release(start if may_open else len(self._held))

    def end(self, cut_off: bool) -> str:
        """A tag that is never closed is only a word, if it stands within a complete answer."""
        return (
            "" if self._inside and (cut_off or not self._began) else self._release(len(self._held))
        )

    def _release(self, count: int) -> str:
        text = self._held[:count]
        if not self._began and not text.strip():
            return ""
        if not self._began and self._thought:
            text = text.lstrip()
        self._held, self._began = self._held[count:], True
        return text
