"""`Message.split` cuts a long text for a platform with a limit."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autograms_ctx import Message
from tests.support.services import sized

PIECES = [
    "a",
    "word",
    " ",
    "\n",
    "\n\n",
    "\r\n",
    "é",
    "😀",
    "👩‍👩‍👧",
    "\t",
    "語",
    "\ud83d",
    "\ude00",
]


def split(text, limit):
    return Message(id="m", role="bot", text=text).split(limit)


@settings(max_examples=sized(150, 3000))
@given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join), st.integers(2, 30))
def test_the_parts_fit_and_lose_only_white_space(text, limit):
    parts, rest = split(text, limit), text
    for part in parts:
        assert part.strip()
        assert len(part.encode("utf-16-le", "surrogatepass")) <= 2 * limit
        skipped, found, rest = rest.partition(part)
        assert found and not skipped.strip()
    assert not rest.strip()


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("", []),
        (" \n", []),
        ("0123456789", ["0123456789"]),
        ("0123456789a", ["0123456789", "a"]),
        ("first\n\na\nb c d", ["first", "a\nb c d"]),
        ("first\na b c d", ["first", "a b c d"]),
        ("one two three", ["one two ", "three"]),
        ("a" + "😀" * 5, ["a" + "😀" * 4, "😀"]),
    ],
    ids=ascii,
)
def test_it_cuts_at_a_paragraph_a_line_or_a_word(text, parts):
    assert split(text, 10) == parts


@pytest.mark.parametrize("limit", [1, 0, -5, 2.5, "10", None, True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match="limit"):
        split("text", limit)
