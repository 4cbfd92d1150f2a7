"""What `redact` does to a paused function's values."""

import re

import pytest

from autograms_ctx import Attachment, Autogram, RedactError
from tests.erasure.shop import CARD, mask, stored
from tests.erasure.values import IN_HAND, keeping

pytestmark = pytest.mark.asyncio


def nearly_all(text):
    """Numbers and patterns cannot be replaced."""
    return text if text in ("1", ".*") else "gone"


async def kept(bot):
    return (await bot.apply("go", conversation_id="a")).func_return[0]


async def redact_without_the_code(bot, fn, **options):
    await Autogram(lambda: None, store=bot.store).redact("a", fn, **options)
    assert CARD not in await stored(bot)


@pytest.mark.parametrize(
    "value",
    [
        "card",
        "[card, (card, [card])]",
        "{card: card, (card, 1): 1, Card(card): 2}",
        "{card, 'other'}, frozenset({card})",
        "collections.Counter([card]), collections.defaultdict(list, {card: [card]})",
        "collections.OrderedDict({card: card}), collections.deque([card], 3)",
        "Card(card), Pair(card), Form(number=card)",
        "pathlib.PurePosixPath('scans', card)",
        "ToolCall('charge', {'card': card})",
    ],
)
async def test_content_is_replaced(tmp_path, value):
    bot, scope = await keeping(tmp_path, value)
    await redact_without_the_code(bot, mask)
    assert await kept(bot) == scope["make"]("[card]")


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ("ValueError(card)", str),
        ("lambda *, end='': card + end", lambda function: function()),
        ("functools.partial(dict, number=card)", lambda function: function()["number"]),
        ("card.format", lambda method: method()),
        ("iter({card: 1}.items())", lambda items: next(items)[0]),
        ("iter({card})", next),
        ("re.match('.*', card)", lambda match: match[0]),
    ],
)
async def test_content_inside_code_and_cursors_is_replaced(tmp_path, value, read):
    bot, _ = await keeping(tmp_path, value)
    await redact_without_the_code(bot, nearly_all)
    assert read(await kept(bot)) == "gone"


@pytest.mark.parametrize(
    "value",
    [
        "Card(card), Pair(card), Size.LARGE, Card, typing.Optional[int]",
        "(form := Form(number=card)), form.model_fields_set == {'number'}",
        "zoneinfo.ZoneInfo('Europe/Lisbon'), datetime.timedelta(7)",
        "Attachment('image/png', b'raw', name=card)",
    ],
)
async def test_structure_is_left_alone(tmp_path, value):
    bot, scope = await keeping(tmp_path, value)
    await redact_without_the_code(bot, nearly_all)
    assert await kept(bot) == scope["make"]("gone")


async def test_members_of_a_set_become_one(tmp_path):
    bot, _ = await keeping(tmp_path, "{card, '[card]'}")
    await bot.redact("a", mask)
    assert await kept(bot) == {"[card]"}


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("{'1': None, '2': None}", "two keys of a dict"),
        ("{Card('1'): None, Card('2'): None}", "two keys of a dict"),
        ("collections.defaultdict(int, {('1', ''): None, ('2', ''): None})", "two keys of a dict"),
        ("iter({'1', '2'})", "two members of a set"),
        ("Day('2030-01-31')", "stored Day value"),
        ("ipaddress.ip_address('192.0.2.1')", "stored ipv4address value"),
        ("re.match(r'\\d+', card)", "stored match value"),
    ],
)
async def test_what_would_not_survive_is_refused_whole(tmp_path, value, words):
    bot, _ = await keeping(tmp_path, value)
    before = await bot.store.read("a", None)
    with pytest.raises(RedactError, match=words):
        await bot.redact("a", lambda text: re.sub(r"\d", "#", text))
    assert await bot.store.read("a", None) == before


BY_KEY = "ROWS[extract_last_user_reply()]['notes'].append(await reply('?'))"


async def test_the_key_of_shared_data_that_has_no_copy_is_refused(tmp_path):
    program = IN_HAND + "ROWS['CARD']['notes'] += range(5000)  # Too many to copy."
    bot, scope = await keeping(tmp_path, BY_KEY, program)
    scope["ROWS"]["[card]"] = {"notes": ["Another user's"]}
    with pytest.raises(RedactError, match="holds an item of shared data"):
        await bot.redact("a", mask)


async def test_a_row_that_the_process_remembers_does_not_come_back(tmp_path):
    body = "row = ROWS['ann']\n    await reply('?')\n"
    body += "    row['seen'] = await reply(row['card'])"
    bot, _ = await keeping(tmp_path, body, IN_HAND)
    await bot.redact("a", mask)
    assert (await bot.reply("go", conversation_id="a"))[0] == "[card]"
    assert CARD not in await stored(bot)


@pytest.mark.parametrize("source", [{"data": b"face"}, {"url": "https://example.com/face"}])
async def test_an_attachment_in_a_variable_is_emptied(tmp_path, source):
    files = [Attachment("image/png", name="face", **source), Attachment("text/plain", b"terms")]
    bot, _ = await keeping(tmp_path, "extract_last_attachments()", attachments=files)
    await redact_without_the_code(bot, mask, attachments=lambda one: one.name == "face")
    assert not re.search("ZmFjZQ|face", await stored(bot))
    await bot.apply(func=lambda: None, conversation_id="a")
    assert await kept(bot) == [Attachment("image/png", b""), files[1]]
