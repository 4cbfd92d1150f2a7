"""Keeps a reasoning model's <think> sections from the user and from the parser.

An answer may also talk about the tags. One that is quoted, in a block of code, or spaced like a
word of a sentence is taken for a word, and stays.
"""

import re

_OPEN, _CLOSE = "<think>", "</think>"
# Some chat templates open the section themselves, so only its end is in the answer.
_LEADING = re.compile(r"\s*(?:<think>.*?(?:</think>|$)|(?:(?!<think>).)*?</think>)\s*", re.S)
_JSON = re.compile(r'\s*(```\w*\s*)?[\[{]\s*"')

# What stands before a tag that is a word, and what stands after one.
_OPENING_QUOTE = re.compile(r"""((^|[\s(])[`"'*]+|[(\[\u2018\u201c\u00ab\u300c])\Z""")
_MID_SENTENCE = re.compile(r"[^\s.!?][ \t]+\Z")
_WORD_ENDS = " \t.,;:!?)`\"'"
_PUNCTUATION = re.compile(r"[.,;:!?)]+(\s|\Z)")
_SENTENCE_GOES_ON = re.compile(r" [a-z]")


def without_leading_thinking(text: str) -> str:
    """Remove only a section at the start. That is for JSON, whose strings may mention the tags."""
    match = "think>" in text and not _JSON.match(text) and _LEADING.match(text)
    return text[match.end() :] if match else text


def without_thinking(text: str, cut_off: bool) -> str:
    """Remove every section from a whole answer. `cut_off` is that of its `ModelResponse`."""
    if "think>" not in text:
        return text
    spoken = ThinkFilter()
    return spoken.feed(_without_opened_section(text)) + spoken.end(cut_off)


def _without_opened_section(text: str) -> str:
    """Remove a section that the chat template opened."""
    for tag in re.finditer(_CLOSE, text.partition(_OPEN)[0]):
        before, after = text[: tag.start()], text[tag.end() :]
        if not _close_is_word(before, after):
            return after.lstrip()
    return text


def _is_quoted(before: str) -> bool:
    return before.count("```") % 2 == 1 or bool(_OPENING_QUOTE.search(before[-8:]))


def _close_is_word(before: str, after: str) -> bool:
    if _is_quoted(before) or _PUNCTUATION.match(after):
        return True
    if _MID_SENTENCE.search(before[-8:]):
        return not after.strip() or after[0] in _WORD_ENDS
    return not before[-1:].strip() and bool(_SENTENCE_GOES_ON.match(after))


def _open_is_word(before: str, following: str) -> bool:
    spaced = _MID_SENTENCE.search(before[-8:]) and following in _WORD_ENDS
    return bool(spaced) or _is_quoted(before)


class ThinkFilter:
    """Filters an answer piece by piece, holding back what may turn out to be thinking."""

    def __init__(self) -> None:
        # These two stay short, so that the time for a long answer grows only with its length.
        self._held = ""  # The end of the text so far, which may be the start of a tag.
        self._said = ""  # The `_gist` of all that has been let through.
        self._earlier: list[str] = []  # Held before `_held`: thinking, or blanks at the start.
        self._inside = self._has_thought = False

    def feed(self, piece: str) -> str:
        """Take the next piece, and return the text that can now be shown."""
        out = ""
        self._held += piece
        while (at := self._held.find(_CLOSE if self._inside else _OPEN)) >= 0:
            if self._inside:
                self._held, self._earlier = self._held[at + len(_CLOSE) :], []
                self._inside, self._has_thought = False, True
                continue
            following = self._held[at + len(_OPEN) :][:1]
            out += self._release(at)
            if not following:  # The next character tells a tag from a word.
                return out
            if _open_is_word(self._said, following):
                out += self._release(len(_OPEN))
            else:
                self._inside = True
        if self._inside:
            self._earlier.append(self._held[: -len(_CLOSE)])
            self._held = self._held[-len(_CLOSE) :]
            return out
        start = self._held.rfind("<")
        may_open = start >= 0 and _OPEN.startswith(self._held[start:])
        return out + self._release(start if may_open else len(self._held))

    def end(self, cut_off: bool) -> str:
        """Return the text that is still held back, unless it is thinking.

        A tag that is never closed is taken for a word, if it follows some text of a whole answer.
        """
        unclosed = self._inside or self._held.endswith(_OPEN)
        return "" if unclosed and (cut_off or not self._said) else self._release(len(self._held))

    def _release(self, count: int) -> str:
        """Let `count` held characters through. Leading blanks wait until some text follows."""
        self._earlier.append(self._held[:count])
        self._held = self._held[count:]
        if not self._said and not self._earlier[-1].strip():
            return ""
        text, self._earlier = "".join(self._earlier), []
        if not self._said and self._has_thought:
            text = text.lstrip()
        self._said = _gist(self._said + text)
        return text


def _gist(said: str) -> str:
    """Shorten `said` to what tells a tag from a word: its end, and any open block of code."""
    head = said[:-8].rstrip("`")
    return "``` " * (head.count("```") % 2) + said[len(head) :]
