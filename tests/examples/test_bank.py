"""The bank bot of docs/how-to/forms.md, whose code and store are loaded afresh for each message."""

import importlib.util
import json
import re
import sys

import pytest

from autograms_ctx import Autogram, ToolCall
from autograms_ctx.stores import SQLiteStore
from autograms_ctx.testing import FunctionModel
from tests.support.processes import run_cli
from tests.support.services import ROOT

pytestmark = pytest.mark.anyio

PAGE = (ROOT / "docs/how-to/forms.md").read_text("utf-8")
CODE = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M))
WHO, HOW_MUCH, WHAT = "Who should get the money?", "How much?", "What would you like to change?"
NAME, ACCOUNT = "What is the contact's name?", "What is their account number?"
SEND_60 = "Send 60 to Ann", "Send 60 to Ann?"
ADD_CLEO = [("Add a contact", NAME), ("Cleo", ACCOUNT)]
CLEOS_ACCOUNT = "55556666", "Add Cleo, with account 55556666?"

# Each has its messages with the bot's replies, and then the payments that must have been made.
STORIES = {
    "one value at a time": (
        [
            ("I want to make a transfer", WHO),
            ("Bob", HOW_MUCH),
            ("$12.50", "Send 12.50 to Bob?"),
            ("Yes", "Sent 12.50 to Bob."),
        ],
        [("Bob", 12.5)],
    ),
    "two values in one answer": (
        [("Transfer", WHO), ("25 to Bob", "Send 25 to Bob?"), ("ok", "Sent 25 to Bob.")],
        [("Bob", 25)],
    ),
    "a later field first": (
        [("Transfer 60", WHO), ("Ann", "Send 60 to Ann?"), ("Yes", "Sent 60 to Ann.")],
        [("Ann", 60)],
    ),
    "a new amount at the confirmation": (
        [SEND_60, ("Actually make it 50", "Send 50 to Ann?"), ("Yes", "Sent 50 to Ann.")],
        [("Ann", 50)],
    ),
    "a yes with a correction": ([SEND_60, ("Yes, but make it 50", "Send 50 to Ann?")], []),
    "both values change": (
        [SEND_60, ("No, 50 to Bob", "Send 50 to Bob?"), ("Yes", "Sent 50 to Bob.")],
        [("Bob", 50)],
    ),
    "a correction is taken back": (
        [
            SEND_60,
            ("Bob instead", "Send 60 to Bob?"),
            ("Sorry, I meant Ann", "Send 60 to Ann?"),
            ("Yes", "Sent 60 to Ann."),
        ],
        [("Ann", 60)],
    ),
    "a correction in place of an answer": (
        [("Pay Ann", HOW_MUCH), ("Actually Bob", HOW_MUCH), ("20", "Send 20 to Bob?")],
        [],
    ),
    "back": (
        [("Pay Ann", HOW_MUCH), ("Back", WHO), ("Bob", HOW_MUCH), ("20", "Send 20 to Bob?")],
        [],
    ),
    "a bare no": (
        [
            SEND_60,
            ("No", WHAT),
            ("Amount", HOW_MUCH),
            ("45", "Send 45 to Ann?"),
            ("Yes", "Sent 45 to Ann."),
        ],
        [("Ann", 45)],
    ),
    "too much money": (
        [SEND_60, ("Make it 500", f"You have only 200. {HOW_MUCH}"), ("200", "Send 200 to Ann?")],
        [],
    ),
    "a negative amount": (
        [
            ("Pay Ann", HOW_MUCH),
            ("-5", f"Sorry, that will not do. Input should be greater than 0. {HOW_MUCH}"),
            ("5", "Send 5 to Ann?"),
        ],
        [],
    ),
    "a cancelled transfer leaves nothing for the next": (
        [SEND_60, ("Cancel", "Cancelled."), ("Transfer", WHO), ("Bob", HOW_MUCH)],
        [],
    ),
    "the balance in the middle": (
        [
            ("Pay Ann", HOW_MUCH),
            ("What is my balance?", f"You have 200. {HOW_MUCH}"),
            ("200", "Send 200 to Ann?"),
        ],
        [],
    ),
    "a yes with a question": (
        [SEND_60, ("Yes, and what is my balance?", "You have 200. Send 60 to Ann?")],
        [],
    ),
    "a new contact gets the money": (
        [
            ("Transfer 30", WHO),
            *ADD_CLEO,
            CLEOS_ACCOUNT,
            ("Yes", f"Added Cleo. {WHO}"),
            ("Cleo", "Send 30 to Cleo?"),
            ("Yes", "Sent 30 to Cleo."),
        ],
        [("Cleo", 30)],
    ),
    "a yes in a digression pays nothing": (
        [SEND_60, *ADD_CLEO, CLEOS_ACCOUNT, ("Yes", "Added Cleo. Send 60 to Ann?")],
        [],
    ),
    "a correction in a digression": (
        [
            SEND_60,
            *ADD_CLEO,
            ("123", f"An account number has eight digits. {ACCOUNT}"),
            CLEOS_ACCOUNT,
            ("No", WHAT),
            ("Name", NAME),
            ("Clea", "Add Clea, with account 55556666?"),
            ("Yes", "Added Clea. Send 60 to Ann?"),
        ],
        [],
    ),
    "a cancel in a digression": (
        [SEND_60, *ADD_CLEO, ("Cancel", "Cancelled. Send 60 to Ann?"), ("Yes", "Sent 60 to Ann.")],
        [("Ann", 60)],
    ),
    "two cancels": (
        [SEND_60, *ADD_CLEO, ("Cancel", "Cancelled. Send 60 to Ann?"), ("Cancel", "Cancelled.")],
        [],
    ),
    "a contact is not overwritten": (
        [("Add a contact", NAME), ("Ann", f"You already have a contact called Ann. {NAME}")],
        [],
    ),
    "the same transfer twice": (
        [*[SEND_60, ("Yes", "Sent 60 to Ann.")] * 2, ("Balance", "You have 80.")],
        [("Ann", 60), ("Ann", 60)],
    ),
}


class Customer:
    """Only the bank and the database's file last from one message to the next."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        (folder / "bank.py").write_text(CODE, "utf-8")
        self.bank, self.root, self.model = self.load().Bank(), "teller", None

    def load(self):
        spec = importlib.util.spec_from_file_location("bank", self.folder / "bank.py")
        self.monkeypatch.setitem(sys.modules, "bank", page := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(page)
        return page

    async def say(self, text):
        page = self.load()
        self.bank.__class__ = page.Bank
        async with SQLiteStore(self.folder / "chats.db") as store:
            root = getattr(page, self.root)
            bot = Autogram(root, model=self.model, store=store, deps=lambda id: self.bank)
            reply, _ = await bot.reply(text, conversation_id="a")
        return " ".join(reply.split())

    async def go_through(self, steps):
        assert [(text, await self.say(text)) for text, _ in steps] == steps

    @property
    def payments(self):
        return list(self.bank.payments.values())


@pytest.fixture
def customer(tmp_path, monkeypatch):
    return Customer(tmp_path, monkeypatch)


@pytest.fixture
def assisted(customer):
    """Its model calls `transfer`, repeats the result, and reads one message for the form."""

    def answer(request):
        if request.tools:
            return (
                request.tool_results[0].text if request.tool_results else ToolCall("transfer", {})
            )
        values = {"recipient": "Bob", "amount": "50"} if "fifty" in str(request.messages) else {}
        return json.dumps({"values": values, "intent": "answer", "aside": None})

    customer.root, customer.model = "assistant", FunctionModel(answer)
    return customer


@pytest.mark.parametrize(("steps", "payments"), STORIES.values(), ids=STORIES)
async def test_a_story(customer, steps, payments):
    await customer.go_through(steps)
    assert customer.payments == payments


async def test_the_conversation_that_the_page_shows(customer):
    shown = re.search(r"^```text\n(.*?)^```", PAGE, re.S | re.M)[1]
    steps = re.findall(r"^> (.*)\n([^>]*)", shown, re.M)
    await customer.go_through([(text, " ".join(reply.split())) for text, reply in steps])
    assert customer.payments == [("Cleo", 50)]


async def test_a_yes_is_checked_against_the_balance_of_that_moment(customer):
    await customer.go_through([SEND_60])
    customer.bank.balance = 40
    assert await customer.say("Yes") == f"You have only 40. {HOW_MUCH}"


async def test_a_payment_whose_answer_is_lost_is_made_once(customer):
    async def pay_and_fail(*arguments, key):
        del customer.bank.pay
        await customer.bank.pay(*arguments, key=key)
        raise ConnectionError

    await customer.go_through([SEND_60])
    customer.bank.pay = pay_and_fail
    with pytest.raises(ConnectionError):
        await customer.say("Yes")
    assert await customer.say("Yes") == "Sent 60 to Ann."
    assert customer.payments == [("Ann", 60)]


async def test_a_model_reads_a_message_for_the_form_in_its_tool(assisted):
    steps = [("I owe my brother Bob fifty", "Send 50 to Bob?"), ("Yes", "Sent 50 to Bob.")]
    await assisted.go_through(steps)
    assert assisted.payments == [("Bob", 50)]


async def test_the_model_is_told_of_a_cancelled_transfer(assisted):
    await assisted.say("I owe my brother Bob fifty")
    assert "The user has cancelled" in await assisted.say("Cancel")
    assert assisted.payments == []


def test_it_chats_in_a_terminal(customer):
    done = run_cli(customer.folder, "chat", "bank.py:bot", input="Send 60 to Ann\nYes\n")
    assert done.returncode == 0
    assert "Sent 60 to Ann." in done.stdout
