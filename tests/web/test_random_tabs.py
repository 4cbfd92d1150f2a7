"""Two tabs on two workers do random things to one conversation, while turns and commits fail."""

import random
from collections import defaultdict

import pytest

from autograms_ctx import (
    Autogram,
    StoreError,
    ToolCall,
    autograms_function,
    checkpoint,
    extract_last_user_reply,
    get_memory,
    get_turn,
    reply,
    say,
    say_instruction,
)
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import FunctionModel
from tests.support.services import sized
from tests.web.site import ID, PNG, AgUiTab, AiSdkTab, Site

pytestmark = pytest.mark.anyio

STEPS = 30
WORDS = ["chat"] * 8 + ["drink"] * 2 + ["key", "checkpoint", "tool"]
ACTIONS = ["send"] * 3 + ["edit", "regenerate"] * 2 + ["choose", "reload"]
FAULTS = [None] * 7 + ["program"] * 2 + ["commit", "answer", "removal"]


class World(InMemoryStore):
    """The store and the deps. `fault` happens once.

    `keys` has those that each text has used, after each history. A failed message that is tried
    again after the program has moved is a new operation.
    """

    def __init__(self):
        super().__init__()
        self.fault, self.keys = None, defaultdict(set)

    def fail_at(self, place):
        if self.fault == place:
            self.fault = None
            raise StoreError(place)

    async def commit(self, *arguments, **options):
        self.fail_at("commit")
        await super().commit(*arguments, **options)
        self.fail_at("answer")

    async def write_files(self, id, holder, files):
        if None in files.values():
            self.fail_at("removal")
        await super().write_files(id, holder, files)


async def pay() -> str:
    sent = tuple(x.text for x in get_memory().messages() if x.role == "user")
    get_turn().deps.keys[sent].add(get_turn().key)
    return "paid"


def payer(request):
    return "Paid." if request.messages[-1].role == "tool" or not request.tools else ToolCall("pay")


@autograms_function()
async def shop():
    while True:
        text = extract_last_user_reply()
        await say("One moment.")
        if text.startswith("drink"):
            text = await reply("Which?", choices=["Tea", "Coffee"])
        elif text.startswith("tool"):
            await say_instruction("Pay.", tools=[pay])
        elif text.startswith(("key", "checkpoint")):
            await pay()
            if text.startswith("checkpoint"):
                await checkpoint()
        get_turn().deps.fail_at("program")
        await reply(f"Done: {text}")


class LeavingSite(Site):
    patience = None  # How many events the next request reads before it leaves.

    async def post(self, protocol, body):
        if self.patience is None:
            return await super().post(protocol, body)
        async with self.open(f"/chat/{protocol}", body) as response:
            return [event for _ in range(self.patience) if (event := await response.next())]


def written(texts):
    return [x for x in texts if x.partition(" ")[0] in WORDS]


async def ids_by_text(site):
    memory = await site.bot.load(ID)
    return {x.text: x.id for x in memory.messages() if written([x.text])} if memory else {}


async def act(tab, action, text, chance):
    """Returns the id of the message that the action asks to replace, if any."""
    own, photo = written(tab.texts), chance.choice([None, PNG + bytes(20_000)])
    if action == "edit" and own:
        old = chance.choice(own[-3:])
        id = next(x["id"] for x in tab.messages if repr(old) in repr(x))
        await tab.edit(old, text, photo)
        return id
    if action == "regenerate" and own:
        await tab.regenerate()
    elif action == "choose" and tab.texts[-1:] == ["Which?"] and has_ended(tab):
        await tab.choose("Tea")
    elif action == "reload":
        await tab.reload()
    else:
        await tab.send(text, photo)
    return None


def has_ended(tab):
    ends = "RUN_FINISHED", "RUN_ERROR", "finish", "error"
    return bool(tab.events) and tab.events[-1]["type"] in ends


@pytest.mark.parametrize("seed", range(sized(quick=3, full=30)))
@pytest.mark.parametrize("Tab", [AgUiTab, AiSdkTab])
async def test_tabs_keep_in_step_with_the_store(Tab, seed):
    chance, world, model = random.Random(seed), World(), FunctionModel(payer)
    bots = [Autogram(shop, store=world, model=model, undo=3, deps=lambda _: world) for _ in "ab"]
    tabs = [Tab(LeavingSite(bot)) for bot in bots]
    edited = defaultdict(set)  # By tab, the ids of its edits since it was last in step.
    for step in range(STEPS):
        tab, action = chance.choices(tabs, [3, 1])[0], chance.choice(ACTIONS)
        world.fault = None if action == "reload" else chance.choice(FAULTS)
        tab.site.patience = chance.choice([None] * 5 + [chance.randrange(1, 9)])
        before = await ids_by_text(tab.site)
        edited[tab].add(await act(tab, action, f"{chance.choice(WORDS)} {step}", chance))
        stored = await Site(store=world).texts()  # A worker with no cache.

        if dropped := [id for text, id in before.items() if text not in stored]:
            assert action in ("edit", "regenerate") and dropped[0] in edited[tab]
        assert all(sent[-1] in stored for sent in world.keys if sent[-1] in before)
        assert len(set(written(stored))) == len(written(stored))
        assert all(len(keys) == 1 for keys in world.keys.values())
        if action != "reload" and has_ended(tab) and tab.error is None:
            assert tab.texts == stored
            edited[tab].clear()

    world.fault = None
    for tab in tabs:  # A tab that is behind may be refused once.
        tab.site.patience = None
        if (await tab.send("Bye")).error:
            assert (await tab.send("Bye")).error is None
        assert tab.texts == await tab.site.texts()
