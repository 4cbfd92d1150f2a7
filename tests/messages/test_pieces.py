"""With `send_chars`, a message reaches `send` in pieces that each fit one request."""

import random

import pytest

from autograms_ctx import Autogram, DeliveryError, autograms_function, reply, say

from .helpers import A, Chat, photo, texts

pytestmark = pytest.mark.anyio


async def pieces_of(text, limit=10, attachments=()):
    chat = Chat(send_chars=limit)
    await chat.bot.apply(func=lambda: say(text, attachments=attachments), **A)
    await chat.serve()
    return chat.sent


async def test_the_pieces_fit_and_lose_only_white_space():
    chance, alphabet = random.Random(1), ["a", "é", "😀", "\ud83d", "\ude00", " ", "\n", "\n\n"]
    for _ in range(60):
        text = "".join(chance.choices(alphabet, k=chance.randrange(60)))
        pieces = await pieces_of(text, limit := chance.randrange(2, 20))
        assert "".join("".join(texts(pieces)).split()) == "".join(text.split())
        assert len({piece.id for piece in pieces}) == len(pieces)
        for part in texts(pieces):
            assert part.strip() and len(part.encode("utf-16-le", "surrogatepass")) <= 2 * limit


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" \n", []),
        ("0123456789", ["0123456789"]),
        ("0123456789a", ["0123456789", "a"]),
        ("first\n\na\nb c d", ["first", "a\nb c d"]),
        ("first\n  a b c", ["first", "  a b c"]),
        ("one two three", ["one two", "three"]),
        ("a😀😀😀😀😀", ["a😀😀😀😀", "😀"]),
    ],
    ids=ascii,
)
async def test_it_cuts_at_a_paragraph_a_line_or_a_word(text, parts):
    assert texts(await pieces_of(text)) == parts


@pytest.mark.parametrize("text", ["", "Look."])
async def test_each_attachment_is_a_piece_before_the_text(text):
    pieces = await pieces_of(text, attachments=[photo(1), photo(2)])
    expected = [("", (photo(1),)), ("", (photo(2),)), *([(text, ())] if text else [])]
    assert [(piece.text, piece.attachments) for piece in pieces] == expected


@autograms_function()
async def long_question():
    return f"Got {await reply('aaaa bbbb cccc?', choices=['Yes'])}"


async def test_the_first_piece_has_the_id_and_the_last_the_choices():
    await (chat := Chat(long_question, send_chars=8)).tell("hi")
    whole = (await chat.memory()).messages()[-1]
    assert [piece.choices for piece in chat.sent] == [(), (), whole.choices]
    assert chat.sent[0].id == whole.id


async def test_a_retry_in_another_worker_repeats_no_earlier_piece(store):
    chat = Chat(long_question, store, send_chars=8)
    chat.sent.errors = [None, DeliveryError(retry_after=5)]
    assert await chat.tell("hi") == ["aaaa"]
    assert await chat.serve(after=5) == ["bbbb", "cccc?"]
    assert await chat.tell("Yes") == ["Got Yes"]


@pytest.mark.parametrize("limit", [20, None])
async def test_a_deploy_may_change_the_limit_between_two_pieces(limit):
    chat = Chat(long_question, send_chars=8)
    chat.sent.errors = [None, OSError()]
    await chat.tell("hi")
    chat.bot = chat.bot.replace(send_chars=limit)
    assert await chat.serve(after=5) == ["bbbb cccc?"]


async def test_a_question_is_unseen_until_its_last_piece_is_sent():
    chat = Chat(long_question, send_chars=8)
    chat.sent.errors = [None, None, OSError()]
    await chat.tell("hi")
    await chat.submit("Yes")
    assert await chat.serve(after=5) == ["cccc?"]
    assert (await chat.memory()).pending


async def test_a_piece_that_is_given_up_does_not_take_the_rest_with_it():
    chat = Chat(long_question, send_chars=8)
    chat.sent.errors = [DeliveryError(permanent=True)]
    assert await chat.tell("hi") == ["bbbb", "cccc?"]


async def test_a_message_that_is_redacted_between_two_pieces_starts_again():
    chat = Chat(long_question, send_chars=8)
    chat.sent.errors = [None, OSError()]
    await chat.tell("hi")
    await chat.bot.redact("a", lambda text: text.replace("aaaa ", ""))
    assert await chat.serve(after=5) == ["bbbb", "cccc?"]


@pytest.mark.parametrize("limit", [1, 0, 2.5, "10", True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match="send_chars"):
        Autogram(long_question, send_chars=limit)


async def test_a_question_that_lost_a_piece_is_asked_again():
    chat = Chat(long_question, send_chars=8)
    chat.sent.errors = [DeliveryError(permanent=True)]
    await chat.tell("hi")
    assert await chat.tell("Yes") == ["aaaa", "bbbb", "cccc?"]


async def test_a_redaction_during_the_first_piece_loses_no_text():
    chat = Chat(long_question, send_chars=8)
    chat.sent.before = lambda piece: chat.bot.redact("a", lambda text: text.replace("aaaa ", ""))
    assert await chat.tell("hi") == ["aaaa", "bbbb", "cccc?"]
