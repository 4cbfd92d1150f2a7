"""Random conversations with rewinds, against a twin that never had the dropped turns.

The twin takes each step too. After a rewind it is made anew, from the steps that are left.
"""

import random
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

import pytest

from autograms_ctx import (
    Attachment,
    Autogram,
    AutogramsError,
    ModelError,
    RewindError,
    StoreError,
    Summarizer,
    ToolCall,
    Usage,
    WaitTimeout,
    append_system_prompt,
    autograms_function,
    checkpoint,
    extract_last_attachments,
    get_deps,
    get_turn,
    reply,
    say,
    say_instruction,
    thought,
    tool,
    user_globals,
    wait_for_event,
)
from autograms_ctx.forms import confirm, fill
from autograms_ctx.models import ModelResponse
from autograms_ctx.stores import InMemoryStore, SQLiteStore
from autograms_ctx.testing import FunctionModel
from tests.support.clock import Clock, Inbox
from tests.support.services import sized

pytestmark = pytest.mark.anyio

UNDO = 4
STEPS = 40
# What a refusal says, by its reason.
WORDS = {
    "tool": "not read-only",
    "confirm": "yes to a confirmation",
    "key": "idempotency key",
    "checkpoint": "checkpoint",
    "event": "an event",
    "timer": "a deadline has fired",
    "side": "apply(func=)",
    "save": "save()",
    "redact": "redacted",
    "restart": "restarted",
    "too old": f"undo={UNDO}",
    "too late": "reached its deadline",
}


# The program. The first word of a message says what it is to do.


class Bug(Exception):
    pass


class World:
    """The program's deps: a service that acts once for each key, and the trouble of this step."""

    def __init__(self):
        self.keys, self.calls, self.barriers, self.trouble = [], [], set(), None

    def act(self, what, barrier):
        key = get_turn().key
        self.keys.append(key)
        # Two conversations' keys differ, except in their numbers and in which of them are alike.
        stems = [earlier.partition("-")[0] for earlier in self.keys]
        self.calls.append((what, stems.index(stems[-1]), key.partition("-")[2]))
        self.barriers |= {barrier, "key"}

    def observe(self, step):
        """Any turn that finds `book` paused counts as its going on, even if a handler answers."""
        if step.name == "book":
            self.barriers.add("tool")


@tool(read_only=True)
async def look(what: str) -> str:
    user_globals["looks"] += 1
    return f"There is {what}."


@tool(read_only=True)
@autograms_function()
async def enquire(what: str) -> str:
    return await reply(f"Which {what}?")


async def pay(what: str) -> str:
    get_deps(World).act(f"pay {what}", "tool")
    return "Paid."


@tool(checkpoint=False)
async def ring(what: str) -> str:
    get_deps(World).barriers.add("tool")
    return "Rung."


@autograms_function()
async def agreed(call):
    if is_agreed := await confirm("Shall I?"):
        get_deps(World).barriers.add("confirm")
    return is_agreed


@tool(approve=agreed)
async def refund(what: str) -> str:
    get_deps(World).act(f"refund {what}", "tool")
    return "Refunded."


@autograms_function()
async def book(what: str) -> str:
    return await reply(f"When, for {what}?")


@dataclass
class Order:
    size: Literal["small", "large"]
    count: int


@autograms_function(conv_scope="local")
async def in_private(text):
    append_system_prompt(f"In private: {text}")
    await say_instruction(await reply("Between us?", timeout=60))


@autograms_function()
async def obey(text, notes):
    match text.partition(" ")[0]:
        case "look" | "enquire" | "pay" | "ring" | "refund" | "book":
            await say_instruction(text, tools=[look, enquire, pay, ring, refund, book])
        case "think":
            notes.append(await thought(text))
        case "charge":
            get_deps(World).act(text, "key")
        case "commit":
            get_deps(World).barriers.add("checkpoint")
            await checkpoint()
        case "form":
            notes.append(await fill(Order, confirm=lambda order: f"{order.count} {order.size}?"))
            get_deps(World).barriers.add("confirm")
        case "draw":
            await say("Here.", attachments=[picture(text), *extract_last_attachments()])
        case "private":
            await in_private(text)
        case "hurry":
            notes.append(await reply("Quick?", timeout=60))
        case "wait":
            notes.append(await wait_for_event("paid", timeout=60, meanwhile="Wait."))
        case _:
            notes.append(text)


@autograms_function()
async def aside(text):
    return text.startswith("help") and bool(await say(await reply("With what?")))


@autograms_function(on_message=aside)
async def shop():
    notes = user_globals["notes"]  # A local that is shared with a global.
    while not (text := await reply("Next?", choices=["think", "form"])).startswith("bye"):
        with suppress(WaitTimeout):
            await obey(text, notes)
        if get_deps(World).trouble == "bug":
            raise Bug
        await say_instruction(f"Close, after {len(notes)} notes.")
    return "Bye."


def picture(text):
    return Attachment("image/png", b"\x89PNG\r\n" + text.encode())


def seen_in(request):
    return request.system_prompt, request.items, request.instruction, request.tools


# The steps.


@dataclass(frozen=True)
class Step:
    kind: str
    now: float
    id: str = ""
    text: str = ""
    has_picture: bool = False
    trouble: str | None = None


class Chat:
    """The conversation "a", with a store, a model and a world of its own."""

    def __init__(self, store, undo):
        self.store, self.undo, self.world, self.clock = store, undo, World(), Clock()
        self.model = FunctionModel(self._answer)
        self._commit, store.commit = store.commit, self._try
        self.start_process()

    def start_process(self):
        self.bot = Autogram(
            shop,
            model=self.model,
            store=self.store,
            user_globals={"notes": [], "looks": 0},
            history=Summarizer(after_tokens=150, keep_turns=2),
            clock=self.clock,
            deps=lambda id: self.world,
            observers=[self.world],
            undo=self.undo,
        )

    def _answer(self, request):
        word, _, what = request.instruction.partition(" ")
        if request.schema:
            raise ModelError("The form is to read this by its words.", "no_model")
        if request.tools and not request.tool_results:
            return [ToolCall("look", {"what": "stock"}, "c1"), ToolCall(word, {"what": what}, "c2")]
        if self.world.trouble == "model":
            raise ModelError("The model is down.")
        return ModelResponse(f"So {zlib.crc32(repr(request.messages).encode()):x}.", Usage(3, 1))

    async def _try(self, *arguments, **options):
        """A commit. With trouble, the step's first commit is lost, or else its answer is."""
        trouble = self.world.trouble
        if trouble not in ("commit lost", "answer lost"):
            return await self._commit(*arguments, **options)
        self.world.trouble = None
        if trouble == "answer lost":
            await self._commit(*arguments, **options)
        raise StoreError("The connection has broken.")

    async def take(self, step):
        """Returns all that can be seen of the step from outside."""
        self.clock.now, self.world.trouble, self.world.barriers = step.now, step.trouble, set()
        self.model.requests.clear()
        try:
            outcome = await self._run(step)
        except (AutogramsError, Bug) as error:
            outcome = type(error).__name__
            if any("has ended" in note for note in getattr(error, "__notes__", ())):
                self.world.barriers.add("restart")
        self.world.trouble = None
        return outcome, list(map(seen_in, self.model.requests))

    async def _run(self, step):
        bot, a = self.bot, {"conversation_id": "a"}
        match step.kind:
            case "message":
                files = [picture(step.id)] * step.has_picture
                return told(await bot.apply(step.text, message_id=step.id, attachments=files, **a))
            case "choice":
                choices = [x.choices for x in (await self.load()).messages() if x.choices]
                return told(await bot.apply(choice=choices[-1][0], message_id=step.id, **a))
            case "event":
                return told(await bot.send_event("a", "paid", step.id, keep=True))
            case "timer":
                await bot.run_due(inbox := Inbox())
                return [told(result) for _, result in inbox]
            case "side":
                return told(await bot.apply(func=lambda: say("By the way."), **a))
            case "save":
                (memory := await self.load()).user_globals[step.id] = True
                return await bot.save("a", memory)
            case "redact":
                return await bot.redact("a", lambda text: text.replace("secret", "XXX"))
            case "restart":
                return await bot.restart("a")

    async def load(self):
        return await self.bot.replace(store=self.store).load("a")

    async def view(self):
        """All that a rewind is to restore."""
        memory = await self.load()
        return {
            "history": memory.to_messages(full=True),
            "messages": [shown(message) for message in memory.messages()],
            "pause": (memory.stack, memory.waiting, memory.pending, memory.system_prompt),
            "globals": memory.user_globals,
            "found": await self.bot.find(event="paid"),
            "effects": self.world.calls,
        }

    async def stored(self):
        return await self.store.read("a", None), sorted(await self.store.file_keys("a"))


def shown(message):
    labels = [choice.label for choice in message.choices]
    return replace(message, id=message.id if message.role == "user" else "", choices=labels)


def told(result):
    return list(map(shown, result.said)), result.finished, result.replayed, result.crossed


@dataclass
class Taken:
    step: Step
    deadline: float | None  # Of the wait that it found.
    is_new: bool = False  # It has put a user's message into the history.
    barriers: set[str] = field(default_factory=set)


class Trial:
    """One seed: the conversation, its twin, and what a rewind must do by the documented rules."""

    HARMLESS = "note secret", "think", "look", "enquire", "form", "draw", "private", "refund"
    HARMLESS += "hurry", "wait", "help", "yes", "no", "small", "2", "bye"
    TROUBLES = "model", "bug", "commit lost", "answer lost"
    LASTING = "pay", "ring", "book", "commit", "charge", "charge", "charge"

    def __init__(self, seed, store, counts):
        self.dice, self.counts, self.now = random.Random(seed), counts, 1000.0
        self.chat, self.twin = Chat(store, UNDO), Chat(InMemoryStore(), 0)
        self.taken, self.points, self.dropped_ids = [], [], set()

    async def run(self):
        await self.take(Step("message", self.now, "first", "hello"))
        for number in range(STEPS):
            self.now += self.dice.choice([1] * 9 + [70])
            if self.dice.random() < 0.15:
                self.chat.start_process()
            if self.dice.random() < 0.25:
                await self.rewind()
            else:
                await self.take(await self.next_step(f"m{number}"))

    async def next_step(self, id):
        dice, memory = self.dice, await self.chat.load()
        last = self.taken[-1].step if self.taken else None
        trouble = dice.choice(self.TROUBLES) if dice.random() < 0.15 else None
        if last and last.kind == "message" and dice.random() < (0.7 if last.trouble else 0.03):
            return replace(last, now=self.now, trouble=trouble)
        if memory.waiting and dice.random() < (0.4 if memory.waiting.event else 0.01):
            return Step("event", self.now, id)
        if memory.waiting and dice.random() < 0.1:
            return Step(dice.choice(["side", "save", "redact", "restart"]), self.now, id)
        question = memory.messages()[-1] if memory.waiting else None
        if question and question.choices and dice.random() < 0.15:
            return Step("choice", self.now, id, trouble=trouble)
        text = f"{dice.choice(self.LASTING if dice.random() < 0.2 else self.HARMLESS)} <{id}>"
        if text.startswith(self.LASTING) and dice.random() < 0.3:
            trouble = dice.choice(self.TROUBLES)
        if question and question.text != "Next?" and dice.random() < 0.7:
            text = dice.choice(["yes", "yes", "no", "small", "2"])
        return Step("message", self.now, id, text, dice.random() < 0.15, trouble)

    async def take(self, step):
        before = await self.chat.load()
        deadline = before.waiting.deadline if before and before.waiting else None
        if deadline is not None and deadline <= step.now and step.kind != "timer":
            await self.take(Step("timer", step.now))
            return await self.take(step)
        outcome = await self.chat.take(step)
        assert outcome == await self.twin.take(step)
        assert await self.chat.view() == await self.twin.view()

        after, known = await self.chat.load(), ids_in(before)
        assert not (ids_in(after) - {x.step.id for x in self.taken} - {step.id}) & self.dropped_ids
        taken = Taken(step, deadline, step.id in ids_in(after) - known, self.chat.world.barriers)
        if step.kind not in ("message", "choice"):
            taken.barriers.add(step.kind)
        self.taken.append(taken)
        self.points = [] if taken.barriers else (self.points + [step.id] * taken.is_new)[-UNDO:]
        self.counts["failed"] += isinstance(outcome[0], str)
        self.counts["summary"] += any("Summary of" in repr(seen) for seen in outcome[1])

    async def rewind(self):
        if not (places := [place for place, x in enumerate(self.taken) if x.is_new]):
            return
        back = self.dice.randint(1, len(self.points) + (self.dice.random() < 0.4) or 1)
        place = places[-min(back, len(places))]
        target, chat = self.taken[place], self.chat
        if target.deadline is not None and self.dice.random() < 0.4:
            self.now = max(self.now, target.deadline)
        if target.step.id not in self.points:
            reasons = {x for taken in self.taken[place:] for x in taken.barriers} | {"too old"}
        elif target.deadline is not None and target.deadline <= self.now:
            reasons = {"too late"}
        else:
            return await self.go_back(place)
        stored, chat.clock.now = await chat.stored(), self.now
        with pytest.raises(RewindError) as caught:
            await chat.bot.rewind("a", target.step.id)
        assert await chat.stored() == stored
        given = [reason for reason in reasons if WORDS[reason] in str(caught.value)]
        assert given, (reasons, caught.value)
        self.counts.update(["refused", *given])

    async def go_back(self, place):
        chat, step, before = self.chat, self.taken[place].step, await self.chat.load()
        chat.clock.now = self.now
        chat.world.trouble = trouble = self.dice.choice([None] * 9 + ["answer lost"])
        with suppress(StoreError):
            await chat.bot.rewind("a", step.id)
        dropped, self.taken = self.taken[place:], self.taken[:place]
        del self.points[self.points.index(step.id) :]
        self.twin = Chat(InMemoryStore(), 0)
        for taken in self.taken:
            await self.twin.take(taken.step)
        self.counts.update(["rewound", *["several"] * (len(dropped) > 1)])

        after, (record, _) = await chat.load(), await chat.stored()
        self.dropped_ids |= ids_in(before) - ids_in(after)
        assert after.turn > before.turn and after.usage == before.usage
        assert not any(f"<{x.step.id}>" in repr(record) for x in dropped if x.is_new)
        if before.waiting and before.waiting.event and not trouble:
            indexed = await chat.store.find_events("paid", prefix=False)
            assert list(indexed) == await chat.bot.find(event="paid")
        if self.taken:
            assert await chat.view() == await self.twin.view()
        else:
            assert (after.messages(), after.stack, after.user_globals) == ([], (), {})
        if step.kind == "message" and (self.dice.random() < 0.5 or not self.taken):
            text = self.dice.choice([step.text, f"think <{step.id}>"])
            await self.take(replace(step, now=self.now, text=text, trouble=None))


def ids_in(memory):
    return {message.id for message in memory.messages()} if memory else set()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_rewound_conversation_is_like_one_that_never_had_those_turns(tmp_path):
    counts = Counter()
    for seed in range(sized(10, 200)):
        store = SQLiteStore(tmp_path / f"{seed}.db") if seed % 10 == 9 else InMemoryStore()
        async with store:
            trial = Trial(seed, store, counts)
            try:
                await trial.run()
            except BaseException as error:
                error.add_note("\n".join([f"Seed {seed}:", *map(repr, trial.taken)]))
                raise
    assert counts["rewound"] > counts["refused"] > 0
    assert all(counts[name] for name in ("several", "failed", "summary"))
    assert all(counts[reason] for reason in sized(["tool", "key"], WORDS))
