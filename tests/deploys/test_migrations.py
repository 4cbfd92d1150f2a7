"""`was=` and `migrate=`."""

import pytest

from autograms_ctx import autograms_function
from tests.deploys.deploying import function, migrated, pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio


BEFORE = root("amount = 3\ncity = await reply('City?')\nreturn f'{city} {amount}'")
AFTER = "total = 3\ncity = await reply('Which city?')\nreturn f'{city} {total}'"
RENAME = "call.locals['total'] = call.locals.pop('amount')\n"


async def test_a_migration_is_told_where_the_call_stands(site):
    await site.deploy(BEFORE.replace("'City?'", "'City?', label='c'")).say("hi")
    look = (
        "call.locals['total'] = call.line, call.label, call.question, call.event, {**call.locals}"
    )
    site.deploy(migrated(AFTER, look + "\ncall.resume_at('Which')"))
    assert await site.say("X") == "X (6, 'c', 'City?', None, {'amount': 3})"


async def test_a_call_that_fits_is_not_migrated(site):
    await site.deploy(root(AFTER)).say("hi")
    assert await site.deploy(migrated("pass\n" + AFTER, "1 / 0")).say("X") == "X 3"


@pytest.mark.parametrize("policy", ["raise", "restart"])
@pytest.mark.parametrize(
    ("migration", "cause"),
    [
        (RENAME + "1 / 0", "raised ZeroDivisionError('division by zero') at "),
        ("call.resume_at('Which city?')", "now needs total"),
        (RENAME, "is gone"),
        ("call.resume_at('Town?')", "No await that can pause in main has"),
        ("call.resume_at('?')", "Give more text"),
        ("call.resume_at('?', occurrence=3)", "Give more text"),
        ("call.resume_at('')", "takes a label"),
        ("call.resume_at('Bye')", "now calls say()"),
        ("call.resume_at('checkpoint')", "now calls checkpoint()"),
        ("call.resume_at('main')", "now calls main()"),
        ("call.convert('Order', 1)", "and a function"),
    ],
)
async def test_a_migration_that_fails_loses_nothing(site, migration, cause, policy):
    await site.deploy(BEFORE).say("hi")
    others = "\nawait say('Bye')\nawait reply('More?')\nawait checkpoint()\nawait main()"
    site.deploy(migrated(AFTER + others, migration), on_code_change=policy)
    assert cause in (await site.refusal()).cause
    assert await site.deploy(BEFORE).say("X") == "X 3"


async def test_a_call_that_the_migration_passes_over_may_restart(site):
    await site.deploy(BEFORE).say("hi")
    site.deploy(migrated(AFTER, "pass"), on_code_change="restart")
    (error,) = await site.bot.check_stored()
    assert "its program restarts." in str(error)
    assert await site.say("X") == "Which city?"


async def test_a_turn_that_fails_after_a_migration_migrates_again(site):
    await site.deploy(BEFORE).say("hi")
    body = AFTER.replace("{city}", "{int(city)}")
    site.deploy(migrated(body, RENAME + "call.resume_at('city?')"))
    with pytest.raises(ValueError, match="invalid literal"):
        await site.say("X")
    assert await site.say("7") == "7 3"


ASK = function("ask(text)", "n = 1\nreturn await reply(text) * n")
CONFIRM = function("confirm(order, text)", "return await reply(text)")
TWICE = "a = await ask('Sure?')\nb = await ask('Sure?')\nreturn a + '-' + b"
METHOD = "class Shop:\n @autograms_function()\n async def ask(self):\n  return await reply('?')\n"
LAMBDA = "check = lambda x: len(x) > 0\nreturn str(check(await reply('?'))) + str(check(''))"
MODEL = "import pydantic\nclass Order(pydantic.BaseModel):\n item: str\n"
TUPLE = "import typing\nclass Order(typing.NamedTuple):\n item: str\n"
HOLD = root("orders = {'k': [Order(item='tea')]}\nawait reply('?')\nreturn orders['k'][0].item")


@pytest.mark.parametrize(
    ("before", "changes", "cause", "text"),
    [
        (ASK + root(TWICE), {"ask": "enquire"}, "no longer has 'ask'", "Sure?"),
        (ASK + root(TWICE), {"a = ": "pass\n a = "}, "cannot be told", "Sure?"),
        (
            ASK + root("k = 2\nreturn await ask('A?') * k"),
            {"k = 2": "j = 2", "* k": "* j", "n = 1": "m = 1", "* n": "* m"},
            "now needs j",
            "XX",
        ),
        (
            CONFIRM + root("return await confirm(1, 'Keep it?')"),
            {"Keep it?')": "Drop it?') + '!'"},
            "is gone",
            "X!",
        ),
        (METHOD + root("return await Shop.ask(None)"), {"ask": "enquire"}, "ask is gone", "X"),
        (METHOD + root("return await Shop.ask(None)"), {"Shop": "Store"}, "has 'Shop'", "X"),
        (root(LAMBDA.replace("check(await", "bool(await")), {"> 0": "< 1"}, "lambda", "TrueTrue"),
        (root("n = 'a'\nn += await reply('?')\nreturn n"), {" n": " m"}, "earlier", "aX"),
        (MODEL + HOLD, {"Order": "Purchase"}, "no longer has 'Order'", "tea"),
        (MODEL + HOLD, {"item": "name"}, "new field 'name'", "tea"),
        (TUPLE + HOLD, {"item": "name"}, "fields of", "tea"),
        (
            root("n = 2\nreturn await reply('?') * n"),
            {"n = 2": "n = 2\n m = 3", "* n": "* m * n"},
            "now needs m",
            "X" * 6,
        ),
    ],
)
async def test_the_migration_that_is_shown_works(site, before, changes, cause, text):
    await site.deploy(before).say("hi")
    after = before
    for old, new in changes.items():
        after = after.replace(old, new)
    error = await site.deploy(after).refusal()
    assert cause in error.cause
    assert await site.deploy(pasted(after, error.migration)).say("X") == text


async def test_an_await_that_can_no_longer_pause(site):
    await site.deploy(root("await reply('?')")).say("hi")
    error = await site.deploy(root("with open(__file__):\n await reply('?')")).refusal()
    assert error.cause.startswith(
        "the await that was paused is gone: in the new code it stands where a pause is refused"
    )


async def test_no_call_is_copied_into_a_shown_migration(site):
    await site.deploy(root("await reply('?')")).say("hi")
    after = "def place(): ...\n" + root("hold = place()\nawait reply('?')\nreturn hold")
    error = await site.deploy(after).refusal()
    assert "call.locals['hold'] = FILL_IN" in error.migration
    assert "NameError" in (await site.deploy(pasted(after, error.migration)).refusal()).cause


async def test_a_renamed_function_behind_a_tool(site):
    program = "@tool\n" + ASK.replace("text)", "text: str)", 1)
    program += root("return await ask.function('A?')")
    await site.deploy(program).say("hi")
    after = program.replace("ask", "enquire")
    error = await site.deploy(after).refusal()
    assert await site.deploy(pasted(after, error.migration)).say("X") == "X"


async def test_the_second_of_two_twins_is_shown_as_the_second(site):
    await site.deploy(ASK + root(TWICE)).say("hi", "A")
    error = await site.deploy(after := ASK + root("pass\n" + TWICE)).refusal()
    assert await site.deploy(pasted(after, error.migration)).say("B") == "A-B"


async def test_a_removed_question_is_not_shown_as_another(site):
    form = "a = await reply('Your name?')\n{}\nreturn a + await reply('Your city?')"
    await site.deploy(root(form.format("await reply('Your fax?')"))).say("hi", "Ada")
    error = await site.deploy(root(form.format(""))).refusal()
    assert "await reply(..., label='retired-6')" in error.migration
    kept = root(form.format("if False:\n await reply(..., label='retired-6')"))
    assert await site.deploy(pasted(kept, error.migration)).say("none", " Bath") == "Ada Bath"


@pytest.mark.parametrize(
    ("before", "after", "needs"),
    [
        ("ask(tries=1)", "ask(attempts=1)", "attempts"),  # It is renamed.
        ("ask(tries=1, attempts=1)", "ask(tries=1, attempts=1)", "attempts"),  # It was not stored.
        ("ask(tries=1)", "ask(tries=1, attempts=1)", "attempts += 1"),
    ],
)
async def test_a_default_is_not_taken_for_a_value_that_was_lost(site, before, after, needs):
    caller = root("return await ask(5)")
    await site.deploy(function(before, "return await reply('?')") + caller).say("hi")
    site.deploy(function(after, f"{needs}\nreturn await reply('?') * attempts") + caller)
    assert "now needs attempts" in (await site.refusal()).cause


async def test_a_call_with_no_arguments_may_gain_a_keyword(site):
    await site.deploy(function("ask()", "return await reply('?')") + root("await ask()")).say("hi")
    after = function("ask(n=2)", "return await reply('?') * n") + root("return await ask(n=3)")
    assert await site.deploy(after).say("X") == "XX"


async def test_another_root_does_not_take_over_a_like_question(site):
    await site.deploy(root("return await reply('Sure?')")).say("hi")
    site.deploy(function("erase()", "if await reply('Sure?'):\n return 'erased'"), "erase")
    assert "is gone" in (await site.refusal()).cause


@pytest.mark.parametrize("stored_as", ["first", "second"])
async def test_a_function_that_was_renamed_twice(site, stored_as):
    await site.deploy((ASK + root(TWICE)).replace("ask", stored_as)).say("hi", "A")
    after = ASK.replace("()", "(was=['first', 'second'])", 1) + root(TWICE)
    assert await site.deploy(after).say("B") == "A-B"


async def test_a_renamed_function_that_a_local_holds(site):
    body = root("step = ask\nawait reply('Go?')\nreturn await step('Next?')")
    await site.deploy(ASK + body).say("hi")
    after = (ASK + body).replace("ask", "enquire").replace("()", "(was='ask')", 1)
    assert await site.deploy(after).say("X") == "Next?"


async def test_an_old_body_is_kept_for_paused_calls_only(site):
    caller = root("while True:\n await say(await ask('A?'))")
    await site.deploy(ASK + caller).say("hi")
    old = ASK.replace("ask", "old_ask").replace("()", "(was='ask')", 1)
    site.deploy(old + function("ask(text)", "return 'new ' + await reply(text)") + caller)
    assert [await site.say("X"), await site.say("Y")] == ["X\n\nA?", "new Y\n\nA?"]


async def test_a_converted_object_stays_shared(site):
    program = (
        "@dataclasses.dataclass\nclass Order:\n item: str\n"
        + function("fill(order)", "order.item = await reply('?')")
        + root("""\
            user_globals['o'] = order = Order('tea')
            await fill(order)
            return f"{order} {order is user_globals['o']}"
        """)
    )
    await site.deploy(program).say("hi")
    mend = "def mend(call):\n call.convert('Order', lambda old: Purchase(**old))\n"
    after = program.replace("Order", "Purchase").replace("function()", "function(migrate=mend)", 1)
    assert await site.deploy(mend + after).say("X") == "Purchase(item='X') True"


async def test_a_conversion_that_raises(site):
    await site.deploy(MODEL + HOLD).say("hi")
    after = (MODEL + HOLD).replace("Order", "Purchase").replace("n()", "n(migrate=mend)", 1)
    mend = "def mend(call):\n call.convert('Order', lambda old: old['name'])\n"
    error = await site.deploy(mend + after, on_code_change="restart").refusal()
    assert error.cause == "the conversion of Order raised KeyError('name')"


async def coroutine(call): ...


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"was": coroutine}, TypeError),
        ({"was": ["a", 1]}, TypeError),
        ({"was": "a b"}, ValueError),
        ({"was": ""}, ValueError),
        ({"migrate": "mend"}, TypeError),
        ({"migrate": coroutine}, TypeError),
    ],
)
async def test_bad_arguments(options, error):
    with pytest.raises(error, match=next(iter(options))):
        autograms_function(**options)


# A migration that an error shows leaves to its reader whatever it cannot know.


@pytest.mark.parametrize(
    "setting",
    [
        "new = []\nnew.append(n)",
        "new = 0\nnew += n",
        "new = n\nn -= 1",
        "new = lambda: n",
        "new = 0\nfor new in range(3): pass",
        "new = 0\ndef bump():\n nonlocal new\n new = 1\nbump()",
    ],
)
async def test_a_value_that_may_have_changed_is_not_made_up(site, setting):
    before = f"n = 2\n{setting}\nawait reply('?')\nreturn n"
    await site.deploy(root("n = 2\nawait reply('?')\nreturn n")).say("hi")
    error = await site.deploy(root(before + ", new")).refusal()
    assert "call.locals['new'] = FILL_IN" in error.migration


async def test_two_renamed_locals_are_not_paired(site):
    form = "{0} = 120\n{1} = 3\nawait reply('?')\nreturn {0}, {1}"
    await site.deploy(root(form.format("price", "count"))).say("hi")
    error = await site.deploy(root(form.format("cost", "quantity"))).refusal()
    assert error.migration.count("] = FILL_IN") == 2
    assert "no longer used: 'count', 'price'" in error.migration


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ("price: int; shipping: int", "price=old['price'], shipping=old['discount']"),
        ("cost: int; rebate: int = 0", "cost=FILL_IN, rebate=FILL_IN"),
    ],
)
async def test_fields_are_paired_only_one_to_one_and_with_a_warning(site, fields, shown):
    program = "@dataclasses.dataclass\nclass Order: {}\n"
    program += root("order = Order(100, 30)\nawait reply('?')\nreturn order")
    await site.deploy(program.format("price: int; discount: int")).say("hi")
    error = await site.deploy(program.format(fields)).refusal()
    assert f"Order({shown})" in error.migration
    assert "Check that each new name means" in error.migration


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x in 'ab'", "n, x in enumerate('ab')"),
        ("x in range(2)", "y in 'ab'"),
        ("x in 'ab'", "n in range(2)"),
    ],
)
async def test_a_loop_is_not_handed_items_of_another_kind(site, before, after):
    await site.deploy(root(f"for {before}:\n await reply('?')")).say("hi")
    error = await site.deploy(root(f"for {after}:\n await reply('?')")).refusal()
    assert "= iter(FILL_IN)" in error.migration


async def test_a_guard_passes_over_another_event_on_the_same_line(site):
    body = "await wait_for_event('quoted')\nawait wait_for_event('paid')"
    await site.deploy(root("pass\n" + body)).say("hi")
    await site.deploy(root(body)).bot.reply("hi", conversation_id="b")
    await site.bot.send_event("b", "quoted")
    after = root(body.replace("quoted", "offer").replace("paid", "settled"))
    a, b = await site.deploy(after).bot.check_stored()
    assert a.line == b.line
    arguments = "'offer', event_renamed=True"
    assert arguments in a.migration
    chosen = a.migration.replace("FILL_IN", arguments)
    (left,) = await site.deploy(pasted(after, chosen)).bot.check_stored()
    assert left.conversation_id == "b"


async def test_a_reworded_question_beside_a_new_one_is_not_guessed(site):
    await site.deploy(root("why = await reply('Why do you need it?')\nreturn why")).say("hi")
    new = root("id = await reply('Which ticket?')\nwhy = await reply('The reason?')\nreturn why")
    error = await site.deploy(new).refusal()
    assert "'Which ticket?'" in error.migration and "'The reason?'" in error.migration
    await site.deploy(pasted(new, error.migration)).refusal()
    chosen = error.migration.replace("FILL_IN", "'The reason?'")
    assert await site.deploy(pasted(new, chosen)).say("On call.") == "On call."


@pytest.mark.parametrize(
    ("wait", "waiting"),
    [
        ("reply(secret)", "waiting for a reply"),
        ("wait_for_event(secret)", "waiting for an event"),
        ("ask(secret)", "waiting for ask() to return"),
    ],
)
async def test_the_error_says_what_the_call_waits_for_without_the_users_data(site, wait, waiting):
    body = f"secret = extract_last_user_reply()\nn = 1\nawait {wait}\nreturn str(n)"
    await site.deploy(ASK + root(body)).say("1234-5678")
    renamed = body.replace("n = 1", "m = 1").replace("str(n)", "str(m)")
    (error,) = await site.deploy(ASK + root(renamed)).bot.check_stored()
    assert f"paused in main at line {error.line} of the old code, {waiting}, and" in str(error)
    assert "1234-5678" not in str(error)


async def test_the_error_names_the_variable_that_does_not_load(site):
    await site.deploy(MODEL + HOLD).say("hi")
    error = await site.deploy((MODEL + HOLD).replace("Order", "Purchase")).refusal()
    assert error.cause.startswith("the variable orders cannot be loaded: ")
