"""No edit makes a statement run twice or never, or gives an answer a new meaning."""

import importlib
import sys

import pytest

from tests.deploys.deploying import function, pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio


EFFECTS = "DONE = []\n" + "".join(
    f"def {name}(*_):\n DONE.append({name!r})\n" for name in ("charge", "subscribe", "share")
)
ASK, AGE = "name = await reply('Name?')", "age = await reply('Age?')"
LOOP = "for item in 'ab':\n"
TWICE, NEVER, IN_LOOP = "would run twice", "would not run", "the loop around the pause"


def lines(*statements):
    return root("\n".join(statements))


def flow(name, *statements):
    return function(f"{name}()", "\n".join(statements))


MOVES = {
    "down": (lines("charge()", ASK), lines(ASK, "charge()"), TWICE),
    "up": (lines(ASK, "charge()"), lines("charge()", ASK), NEVER),
    "with other arguments": (lines("charge(1)", ASK), lines(ASK, "paid = charge(2)"), TWICE),
    "under a test": (lines("charge()", ASK), lines(ASK, "if name: charge()"), TWICE),
    "with no call": (lines("DONE[:] += 'a'", ASK), lines(ASK, "DONE[:] += 'a'"), TWICE),
    "a guard": (lines(ASK, "if DONE: return"), lines("if DONE: return", ASK), NEVER),
    "around the await": (lines("charge()", ASK), lines("charge(await reply('Name?'))"), TWICE),
    "a question": (lines(ASK, AGE), lines(AGE, ASK), NEVER),
    "a reworded question": (lines(ASK, AGE), lines(AGE.replace("Age", "Born"), ASK), NEVER),
    "in one statement": (
        lines("return await reply('Name?'), await reply('Age?')"),
        lines("return await reply('Age?'), await reply('Name?')"),
        "has moved",
    ),
    "beside a label": (
        lines("charge()", "await reply('Name?', label='n')"),
        lines("await reply('Who?', label='n')", "charge()"),
        TWICE,
    ),
    "beside a rewording": (
        lines("charge()", ASK),
        lines(ASK.replace("Name", "Your name"), "charge()"),
        "is gone",
    ),
    "into a helper": (
        lines("charge()", ASK),
        "def finish():\n charge()\n" + lines(ASK, "finish()"),
        TWICE,
    ),
    "between helpers": (
        "def a():\n charge()\ndef b():\n pass\n" + lines("a()", ASK, "b()"),
        "def a():\n pass\ndef b():\n charge()\n" + lines("a()", ASK, "b()"),
        TWICE,
    ),
    "into the paused function": (
        flow("form", ASK) + lines("charge()", "await form()"),
        flow("form", ASK, "charge()") + lines("await form()"),
        TWICE,
    ),
    "out of the paused function": (
        flow("form", ASK, "charge()") + lines("await form()"),
        flow("form", ASK) + lines("charge()", "await form()"),
        NEVER,
    ),
    "into a loop of its own": (
        lines(LOOP + " charge(item)", f" {ASK}"),
        lines(LOOP + " charge(item)", f"{LOOP} {ASK}"),
        IN_LOOP,
    ),
    "into the paused loop": (
        lines(LOOP + " charge(item)", f"{LOOP} {ASK}"),
        lines(LOOP + " charge(item)", f" {ASK}"),
        IN_LOOP,
    ),
}


@pytest.mark.parametrize("move", MOVES)
async def test_a_statement_that_moves_across_the_pause_is_refused(site, move):
    before, after, cause = MOVES[move]
    await site.deploy(EFFECTS + before).say("hi")
    error = await site.deploy(EFFECTS + after).refusal()
    assert (cause in error.cause, site.module["DONE"]) == (True, [])
    assert "statements_moved=FILL_IN" in error.migration
    site.deploy(pasted(EFFECTS + after, error.migration.replace("FILL_IN", "True")))
    assert await site.bot.check_stored() == []


async def test_a_migration_that_does_not_know_of_the_move_is_refused(site):
    await site.deploy(EFFECTS + lines("charge()", ASK)).say("hi")
    mend = "def mend(call):\n call.resume_at('Name?')\n"
    site.deploy(EFFECTS + mend + function("main()", f"{ASK}\ncharge()", "migrate=mend"))
    assert TWICE in (await site.refusal()).cause


async def test_the_old_function_takes_the_paused_calls_past_a_move(site):
    old = f"charge()\n{ASK}\nreturn name"
    await site.deploy(EFFECTS + root(old)).say("hi")
    site.deploy(EFFECTS + function("kept()", old, "was='main'") + lines(ASK, "charge()"))
    assert (await site.say("Ada"), site.module["DONE"]) == ("Ada", [])


@pytest.mark.parametrize(
    ("after", "done"),
    [
        (lines("print(1)", "charge()", ASK, "print(2)", "share()"), ["share"]),
        (lines("charge()", ASK, "share()", "charge()"), ["share", "charge"]),
        (lines(ASK, "share()"), ["share"]),
        (lines("charge()", ASK.replace("Name", "Your name"), "share()"), ["share"]),
        ("def a():\n charge()\ndef b():\n share()\n" + lines("a()", ASK, "b()"), ["share"]),
        (
            flow("a", "charge()") + lines("await a()", "try:", f" {ASK}", "finally: share()"),
            ["share"],
        ),
    ],
)
async def test_an_edit_that_keeps_each_statement_on_its_side_needs_nothing(site, after, done):
    await site.deploy(EFFECTS + lines("charge()", ASK, "share()")).say("hi")
    await site.deploy(EFFECTS + after).say("Ada")
    assert site.module["DONE"] == done


async def test_branches_may_change_places(site):
    cases = [" case 0: charge()", f" case 1: {ASK}", " case 2: share()"]
    await site.deploy(EFFECTS + lines("match 1:", *cases, "return name")).say("hi")
    site.deploy(EFFECTS + lines("match 1:", *cases[::-1], "return name"))
    assert await site.say("Ada") == "Ada"


def on_yes(call, *before):
    return lines(*before, f"if await {call} == 'yes':", " subscribe()")


ASKER = function("ask(text)", "return await reply(text)")
QUESTIONS = {
    "a local": on_yes("reply(q)", "q = 'Newsletter?'"),
    "a constant": "Q = 'Newsletter?'\n" + on_yes("reply(Q)"),
    "a template": "Q = '{}: Newsletter?'\n" + on_yes("reply(Q.format(1))"),
    "a part": "Q = 'Newsletter'\n" + on_yes("reply(f'{Q}?')"),
    "a table": "Q = {'en': {'a': 'Newsletter?'}}\n" + on_yes("reply(Q[x]['a'])", "x = 'en'"),
    "a class": "class Q:\n A = 'Newsletter?'\n" + on_yes("reply(Q.A)"),
    "a function": "def q():\n return 'Newsletter?'\n" + on_yes("reply(q())"),
    "a paused helper": flow("ask", "return await reply('Newsletter?')") + on_yes("ask()"),
    "an argument": ASKER + "Q = 'Newsletter?'\n" + on_yes("ask(Q)"),
    "a default": ASKER.replace("text)", "text='Newsletter?')", 1) + on_yes("ask()"),
    "the message before": on_yes("reply('Yes or no?')", "await say('Newsletter?')"),
    "a loop's list": lines(
        "qs = ['Newsletter?']", "for q in qs:", " if await reply(q) == 'yes':", "  subscribe()"
    ),
}


def reworded(source):
    return source.replace("Newsletter", "Share your data")


@pytest.mark.parametrize("where", QUESTIONS)
async def test_a_new_question_with_a_new_effect_is_refused(site, where):
    await site.deploy(EFFECTS + QUESTIONS[where]).say("hi")
    after = EFFECTS + reworded(QUESTIONS[where]).replace("subscribe", "share")
    error = await site.deploy(after).refusal()
    assert ("the text of the question" in error.cause, site.module["DONE"]) == (True, [])
    assert await site.deploy(pasted(after, error.migration)).bot.check_stored() == []


@pytest.mark.parametrize("where", QUESTIONS)
async def test_a_question_alone_may_be_reworded(site, where):
    await site.deploy(EFFECTS + QUESTIONS[where]).say("hi")
    await site.deploy(EFFECTS + QUESTIONS[where].replace("News", "Our news")).say("yes")
    assert site.module["DONE"] == ["subscribe"]


@pytest.mark.parametrize("where", QUESTIONS)
async def test_the_effect_alone_may_change(site, where):
    await site.deploy(EFFECTS + QUESTIONS[where]).say("hi")
    await site.deploy(EFFECTS + QUESTIONS[where].replace("subscribe", "share")).say("yes")
    assert site.module["DONE"] == ["share"]


@pytest.mark.parametrize(
    "source",
    [
        "def act():\n subscribe()\n" + lines("if await reply('Newsletter?'): act()"),
        "act = subscribe\n" + lines("if await reply('Newsletter?'): act()"),
        "Q = 'Newsletter?'\n" + lines("answer = await reply(Q)", "DONE.append((Q, answer))"),
    ],
)
async def test_the_effect_may_be_written_elsewhere_too(site, source):
    await site.deploy(EFFECTS + source).say("hi")
    site.deploy(EFFECTS + reworded(source).replace("subscribe", "share"))
    assert "the text of the question" in (await site.refusal()).cause


@pytest.mark.parametrize(
    ("imports", "text"), [("import wording", "wording.Q"), ("from wording import Q", "Q")]
)
async def test_a_question_in_another_module(site, tmp_path, monkeypatch, imports, text):
    (folder := tmp_path / "bot-packages").mkdir()  # Named like a folder of installed code.

    def deploy(edit):
        (folder / "wording.py").write_text(edit("Q = 'Newsletter?'"))
        sys.modules.pop("wording", None)
        importlib.invalidate_caches()
        return site.deploy(f"{imports}\n{EFFECTS}{edit(on_yes(f'reply({text})'))}")

    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # The file changes within a second.
    monkeypatch.setitem(sys.modules, "wording", None)
    await deploy(str).say("hi")
    deploy(lambda source: reworded(source).replace("subscribe", "share"))
    assert "the text of the question" in (await site.refusal()).cause


async def test_a_label_says_that_the_question_means_the_same(site):
    source = "Q = 'Newsletter?'\n" + on_yes("reply(Q, label='news')")
    await site.deploy(EFFECTS + source).say("hi")
    await site.deploy(EFFECTS + source.replace("News", "Our news") + "\n  charge()").say("yes")
    assert site.module["DONE"] == ["subscribe", "charge"]


async def test_another_questions_text_may_change_with_the_code(site):
    source = "Q = {'a': 'Newsletter?', 'b': 'Age?'}\n" + on_yes("reply(f'1. {Q[\"a\"]}')")
    await site.deploy(EFFECTS + source).say("hi")
    await site.deploy(EFFECTS + source.replace("Age", "Born") + "\n  charge()").say("yes")
    assert site.module["DONE"] == ["subscribe", "charge"]


async def test_a_text_that_differs_by_worker_is_no_edit(site):
    source = "import os\nQ = str(os.urandom(4))\n" + lines("await reply(Q)", "return Q and 'ok'")
    await site.deploy(source).say("hi")
    assert await site.deploy(source).say("yes") == "ok"


async def test_two_questions_that_swap_their_constants_are_refused(site):
    form = "A, B = {!r}, {!r}\n" + lines("print(await reply(A))", "print(await reply(B))")
    await site.deploy(form.format("Name?", "Over 18?")).say("hi")
    error = await site.deploy(form.format("Over 18?", "Name?")).refusal()
    assert error.cause == "the text of the question has moved to another await"


BY_INDEX = [
    lines("for n in range(len(FIELDS)):", " await reply(FIELDS[n])"),
    lines("n = 0", "while n < len(FIELDS):", " await reply(FIELDS[n])", " n += 1"),
]


@pytest.mark.parametrize("loop", BY_INDEX)
async def test_a_loop_by_index_is_refused_if_its_items_have_shifted(site, loop):
    await site.deploy("FIELDS = ['name', 'city', 'consent']\n" + loop).say("hi", "Ada")
    error = await site.deploy("FIELDS = ['city', 'consent']\n" + loop).refusal()
    assert "would skip or repeat an item" in error.cause


@pytest.mark.parametrize("loop", BY_INDEX)
async def test_a_loop_by_index_goes_on_if_its_list_has_grown(site, loop):
    await site.deploy("FIELDS = ['name', 'city']\n" + loop).say("hi")
    assert await site.deploy("FIELDS = ['name', 'city', 'zip']\n" + loop).say("Ada") == "city"


@pytest.mark.parametrize(
    "body",
    [
        "return " + " + ".join(["'a'"] * 500),
        "if x == 0: return 'a'\n" + "".join(f" elif x == {n}: return 'b'\n" for n in range(500)),
    ],
    ids=["sum", "branches"],
)
async def test_a_deeply_nested_helper_does_not_hinder_a_pause(site, body):
    source = f"def deep(x):\n {body}\n" + lines("await reply(deep(0))", "return deep(0)[0]")
    assert await site.deploy(source).say("hi", "yes") == "a"


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("PRICE = 5\n" + lines("if await reply(f'Pay {PRICE}?'): charge(PRICE)"), "5", "50"),
        (
            "MENU = ['keep', 'delete']\n"
            + lines(
                "n = await reply(', '.join(f'{n} {x}' for n, x in enumerate(MENU)))",
                "charge(MENU[int(n)])",
            ),
            "'keep', 'delete'",
            "'delete', 'keep'",
        ),
    ],
)
async def test_a_constant_that_is_both_shown_and_used_may_not_change(site, source, old, new):
    await site.deploy(EFFECTS + source).say("hi")
    error = await site.deploy(EFFECTS + source.replace(old, new)).refusal()
    assert "the text of the question" in error.cause


async def test_a_helpers_sentence_may_be_reworded_under_an_alias_of_the_decorator(site):
    source = "pausing = autograms_function\n" + ASKER.replace("@autograms_function", "@pausing")
    source += on_yes("ask('Newsletter?')")
    await site.deploy(EFFECTS + source).say("hi")
    await site.deploy(EFFECTS + source.replace("News", "Our news")).say("yes")
    assert site.module["DONE"] == ["subscribe"]
