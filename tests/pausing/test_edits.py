"""The code is edited while a conversation is paused."""

import pytest

from autograms_ctx import Autogram, ResumeError
from tests.support.programs import converse, module, root
from tests.support.talk import contents

pytestmark = pytest.mark.asyncio

ASK = "x = await reply('Name?')\nreturn f'Hi {x}'"
LABELLED = "if sys:\n x = await reply('Name?', label='name')\n return f'Hi {x}'"
TWO = "a = await reply('Name?')\nb = await reply('Age?')\nreturn a + b"
TWICE = "await reply('Go on?')\nawait reply('Go on?')\nreturn 'done'"
LOOP = "for x in 'ab':\n await reply(x)"
KEYWORDS = "return '{a}{b}{c}'.format(a=str(1), b=str(2), c=await reply('?'))"
HELPER = "@autograms_function()\nasync def ask(text):\n return await reply(text)\n"


async def edited(folder, before, after, **options):
    _, memory = await converse(module(folder, HELPER + root(before))["main"], "hi")
    main = module(folder, HELPER + root(after), "renamed")["main"]
    return await converse(main, "X", memory=memory, **options)


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        (ASK, "'Doc.'\n# note\nx = await reply(\n \"Na\" 'me?',\n)\n\nreturn f'Hi {x}'", "Hi X"),
        (
            ASK,
            "await say('skipped')\nx = await reply('Name?')\nawait say('new')\nreturn x",
            "new\n\nX",
        ),
        (ASK, "await reply('Earlier?')\n" + ASK, "Hi X"),
        (ASK, ASK.replace("Name?", "What is your name?"), "Hi X"),
        (ASK, ASK.replace("'Name?'", "'Name?', label='added'") + " + '!'", "Hi X!"),
        (ASK, "try:\n y = (await reply('Name?')).lower()\nexcept OSError:\n y = ''\nreturn y", "x"),
        (LABELLED, "while True:\n if 1:\n  return await reply('Who?', label='name') * 2", "XX"),
        (
            LABELLED,
            LABELLED.replace(
                "await reply('Name?', label='name')", "len(await reply('?', label='name'))"
            ),
            "Hi 1",
        ),
        (
            LOOP.replace("(x)", "(x, label='l')"),
            "for x in 'abc':\n await reply(x * 2, label='l')",
            "bb",
        ),
        (TWICE, "# note\n" + TWICE, "Go on?"),
        (TWICE, TWICE.replace("Go on", "More"), "More?"),
        (LOOP, "for y in 'cd':\n await say(y)\n" + LOOP, "b"),
        (KEYWORDS, KEYWORDS.replace("a=str(1), b=str(2)", "b=str(2), a=str(1)"), "12X"),
        ("return await ask('Name?')", "return await ask('Your name, please.')", "X"),
    ],
)
async def test_resumes(tmp_path, before, after, text):
    assert (await edited(tmp_path, before, after))[0] == [text]


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (ASK, "return 'nothing to ask'", "is gone"),
        (ASK, "if sys.flags.debug:\n x = await reply('Name?')\n return x", "is gone"),
        (ASK, "return sys.flags.debug and await reply('Name?')", "is gone"),
        (LABELLED, "if sys:\n if 0:\n  await reply('Name?', label='name')", "never passed"),
        (LABELLED, LABELLED.replace("'name'", "'age'").replace("Name", "Age"), "is gone"),
        (TWICE, "await reply('Go on?')\nreturn 'done'", "is gone"),
        (ASK, "await reply('Name?')\n" + ASK, "cannot be told"),
        (ASK, "x = await reply('Age?')\nreturn f'{int(x)}'", "is gone"),
        (TWO, TWO.replace("Name", "#").replace("Age", "Name").replace("#", "Age"), "has moved"),
        (ASK, "title = 'Dr'\n" + ASK + " + title", "now needs title"),
        ("return await ask('alice')", "return await ask('bob')", "is gone"),
        (KEYWORDS, KEYWORDS.replace("str(1)", "str(3)"), "earlier in the statement"),
        (ASK, "with open(__name__):\n await reply('Name?')", "is gone"),
    ],
)
async def test_does_not_resume(tmp_path, before, after, words):
    with pytest.raises(ResumeError, match=words):
        await edited(tmp_path, before, after)


async def test_nothing_runs_before_a_resume_error_and_the_old_code_still_works(tmp_path):
    source = HELPER + root("await ask('Name?')\nreturn 'done'")
    old = Autogram(module(tmp_path, source)["main"])
    await old.reply(conversation_id="a")
    new = module(tmp_path, source.replace("return await reply(text)", "raise SystemExit"))["main"]
    with pytest.raises(ResumeError, match=r"'a'.*in ask.*restart"):
        await Autogram(new, store=old.store).reply("X", conversation_id="a")
    assert contents((await old.reply("Y", conversation_id="a"))[1]) == ["Name?", "Y", "done"]


async def test_restart_on_code_change(tmp_path, caplog):
    before = "user_globals['kept'] = kept = [1]\nawait reply('Old?')\nreturn kept"
    after = "await reply(f'{get_turn_history().input_turns} {user_globals[\"kept\"]}')"
    texts, memory = await edited(tmp_path, before, after, on_code_change="restart")
    assert texts == ["['hi', 'X'] [1]"]
    assert contents(memory)[:3] == ["hi", "Old?", "X"]
    assert "restarts" in caplog.text


async def test_a_global_is_what_its_name_holds_now(tmp_path):
    body = root(
        "x, copy = PRICES, CONFIG['cart']\nawait reply('?')\ncopy.append(1)\nreturn f'{x} {CONFIG}'"
    )
    config = "CONFIG = {'cart': []}\n"
    _, memory = await converse(module(tmp_path, f"PRICES = [1]\n{config}{body}")["main"], "")
    rebound = module(tmp_path, f"PRICES = [2]\n{config}{body}")["main"]
    assert (await converse(rebound, "X", memory=memory))[0] == ["[2] {'cart': [1]}"]
    with pytest.raises(ResumeError, match="PRICES"):
        await converse(module(tmp_path, config + body)["main"], "X", memory=memory)


async def test_a_class_that_gains_a_field(tmp_path):
    body = root("order = Order('tea')\nawait reply('?')\nreturn repr(order)")
    order = "@dataclasses.dataclass\nclass Order:\n item: str\n"
    _, memory = await converse(module(tmp_path, order + body)["main"], "")
    gained = module(
        tmp_path, f"{order} notes: list = dataclasses.field(default_factory=list)\n{body}"
    )
    assert (await converse(gained["main"], "X", memory=memory))[0] == [
        "Order(item='tea', notes=[])"
    ]
    with pytest.raises(ResumeError, match="give it a default"):
        await converse(module(tmp_path, f"{order} count: int\n{body}")["main"], "X", memory=memory)


async def test_answers_within_one_statement_are_never_swapped(tmp_path):
    template = (
        "{0}, {1}, c = await reply('{0}?'), await reply('{1}?'), await reply('c?')\nreturn a + b"
    )
    _, memory = await converse(module(tmp_path, root(template.format(*"ab")))["main"], "", "A", "B")
    swapped = module(tmp_path, root(template.format(*"ba")))["main"]
    assert (await converse(swapped, "C", memory=memory))[0] == ["AB"]
