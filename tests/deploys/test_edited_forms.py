"""A form that is paused while a deploy changes its class, its call or its question."""

import pytest

pytestmark = pytest.mark.anyio

PROGRAM = """
from dataclasses import dataclass, field
from autograms_ctx import autograms_function, reply, say
from autograms_ctx import forms
from autograms_ctx.forms import Invalid, ask, choose, confirm, fill

@dataclass
class Order:
    name: str = field(metadata={"description": "Who?"})
    count: int = field(metadata={"description": "How many?"})
    size: str = field(metadata={"description": "Size?"})

def small(values):
    if values["count"] > 1:
        raise Invalid("count", "One at most.")

@autograms_function()
async def main():
    shop = "Deli"
    order = await fill(
        Order,
        options={"size": ["S", "L"]},
        confirm=lambda o: f"{shop}: {o.count} {o.size} for {o.name}?",
    )
    return f"Done {order}"
"""
FILLED = "hi", "Ann", "2", "L"
SIZE = '    size: str = field(metadata={"description": "Size?"})\n'


async def edited(site, messages, *edits, source=PROGRAM):
    await site.deploy(source).say(*messages)
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return site.deploy(source)


async def test_a_reworded_field_takes_the_answer_to_its_old_question(site):
    await edited(site, FILLED[:2], "How many?", "Number of items?", "Size?", "Which size?")
    assert (await site.bot.check_stored(), await site.say("2")) == ([], "Which size?")


async def test_an_added_field_is_asked_for_before_a_yes_counts(site):
    colour = SIZE.replace("size", "colour").replace("Size", "Colour")
    options = '{"size"', '{"colour": lambda v: ["red", shop], "size"'
    await edited(site, FILLED, SIZE, SIZE + colour, "{o.size}", "{o.size} {o.colour}", *options)
    assert (await site.bot.check_stored(), await site.say("yes")) == ([], "Colour?")
    assert "Please choose one of these: red, Deli." in await site.say("green")
    assert await site.say("red") == "Deli: 2 L red for Ann?"


async def test_a_removed_field_is_dropped_and_its_answer_goes_nowhere(site):
    await edited(site, FILLED[:3], SIZE, "", " {o.size}", "", 'options={"size": ["S", "L"]},', "")
    assert await site.say("L") == "Deli: 2 for Ann?"
    assert await site.say("yes") == "Done Order(name='Ann', count=2)"


async def test_a_yes_does_not_count_for_another_confirmation(site):
    await edited(site, FILLED, "{shop}: ", "Cancel ")
    assert await site.say("yes") == "Cancel 2 L for Ann?"


async def test_a_yes_counts_if_only_other_things_have_changed(site):
    await edited(site, FILLED, "Who?", "Name?", "Done ", "Ordered ")
    assert await site.say("yes") == "Ordered Order(name='Ann', count=2, size='L')"


async def test_a_no_does_not_end_a_form_whose_confirmation_is_gone(site):
    await edited(site, FILLED, "confirm=lambda", "# confirm=lambda")
    await site.refusal()


async def test_a_constant_follows_the_deploy(site):
    source = PROGRAM.replace('["S", "L"]', "SIZES") + 'SIZES = ("S", "L")\n'
    await edited(site, FILLED, '"L")', '"M")', source=source)
    assert await site.say("yes") == 'Sorry, "L" is not available.\n\nSize?'


@pytest.mark.parametrize("check", ["small if not shop else None", "Rules.accept"])
async def test_a_computed_argument_outlasts_an_edit_elsewhere(site, check):
    rules = "class Rules:\n    @classmethod\n    def accept(cls, values): pass\n"
    source = PROGRAM.replace("Order,\n", f"Order,\n        check={check},\n") + rules
    await edited(site, FILLED, "Done ", "Ordered ", source=source)
    assert (await site.say("yes")).startswith("Ordered")


async def test_a_new_check_applies(site):
    await edited(site, FILLED, "Order,\n", "Order,\n        check=small,\n")
    assert await site.say("yes") == "One at most.\n\nHow many?"


async def test_an_answer_that_a_new_type_refuses_is_asked_for_again(site):
    await edited(site, FILLED, "name: str", "name: int")
    assert await site.say("yes") == "Please give a whole number, such as 3.\n\nWho?"


async def test_an_option_that_a_deploy_removes_is_asked_for_again(site):
    await edited(site, FILLED, '"L"]', '"M"]')
    assert await site.say("yes") == 'Sorry, "L" is not available.\n\nSize?'


async def test_a_new_argument_that_would_have_to_be_computed_is_refused(site):
    await edited(site, FILLED, "Order,\n", "Order,\n        check=[small][0],\n")
    assert "now computes check" in str(await site.refusal())


async def test_a_form_is_not_taken_for_another_of_the_same_class(site):
    first = '    order = await fill(Order, given={"size": "S"})\n    await say(str(order))\n'
    source = PROGRAM.replace("    order = await fill(\n", first + "    order = await fill(\n")
    await edited(site, FILLED[:2], first, "", source=source)
    assert "cannot be told from another" in str(await site.refusal())


QUESTION = (
    PROGRAM.partition("@dataclass")[0]
    + """
@autograms_function()
async def main():
    answer = await CALL
    return f"Got {answer}"
"""
)


@pytest.mark.parametrize(
    ("call", "answer", "result"),
    [
        ('confirm("Keep it?")', "yes", "True"),
        ('forms.confirm("Keep it?")', "no", "False"),
        ('choose("Keep it?", ["All", "Some"])', "all", "All"),
        ('ask("Keep it?", int)', "3", "3"),
    ],
)
async def test_a_question_may_be_reworded(site, call, answer, result):
    await edited(
        site, ["hi"], "Keep it?", "Shall we keep it?", source=QUESTION.replace("CALL", call)
    )
    assert await site.say(answer) == f"Got {result}"


async def test_a_question_may_not_change_together_with_what_its_answer_does(site):
    source = QUESTION.replace("CALL", 'confirm("Keep it?")')
    await edited(site, ["hi"], "Keep it?", "Drop it?", "{answer}", "{not answer}", source=source)
    await site.refusal()


@pytest.mark.parametrize("calls", [("reply", "confirm"), ("confirm", "reply"), ("ask", "confirm")])
async def test_an_answer_does_not_go_to_another_kind_of_question(site, calls):
    source = QUESTION.replace("CALL", f'{calls[0]}("Keep it?", label="keep")')
    await edited(site, ["hi"], f"await {calls[0]}", f"await {calls[1]}", source=source)
    assert f"now calls {calls[1]}()" in str(await site.refusal())
