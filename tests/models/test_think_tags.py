"""A <think> section is removed, and a tag that an answer talks about is not."""

import pytest

from autograms_ctx import MemoryObject
from autograms_ctx.testing import FunctionModel, ScriptedModel
from tests.support.providers.hosted import answer, either_way
from tests.support.talk import contents

pytestmark = pytest.mark.anyio

MENTIONS = pytest.mark.parametrize(
    "text",
    [
        "The model ends its reasoning with </think> and then answers.",
        "Split the text at `</think>`, and keep the rest.",
        'Look for "</think>" in the output.',
        "It ends with </think>. Then comes the answer.",
        "It ends with </think>",
        "</think> is the closing tag.",
        "Reasoning goes between <think> and </think> tags.",
        "Strip `<think>x</think>` first.",
        "Like this:\n```\n<think>\nhm\n</think>\n```\nSee?",
        "Like this:\n```\n</think>\n```\nSee?",
    ],
)
SECTIONS = pytest.mark.parametrize(
    "text",
    [
        "They greet me.\n</think>\n\nHi",
        "They greet me.</think>Hi",
        "They greet me. </think> Hi",
        "they greet me </think>\n\nHi",
        'They say "hi"</think>Hi',
        "I must not write </think> yet.\n</think>\nHi",
        "</think>\n\nHi",
        "<think> They greet me. </think> Hi",
        "Hi<think>Done.</think>",
    ],
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@MENTIONS
@either_way
@pytest.mark.parametrize("size", [1, 5, 100])
async def test_an_answer_about_the_tags_is_said_whole(text, size, streamed):
    async def pieces(_):
        for start in range(0, len(text), size):
            yield text[start : start + size]

    assert await answer(FunctionModel(pieces), streamed) == text


@SECTIONS
async def test_a_section_is_not_said(text):
    assert await answer(ScriptedModel([text])) == "Hi"


@MENTIONS
def test_an_answer_about_the_tags_is_imported_whole(text):
    assert contents(MemoryObject.from_messages([{"role": "assistant", "content": text}])) == [text]


@SECTIONS
def test_a_section_is_not_imported(text):
    assert contents(MemoryObject.from_messages([{"role": "assistant", "content": text}])) == ["Hi"]
