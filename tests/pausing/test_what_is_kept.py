"""Nothing is stored that the program did not keep, and another turn's deps are never swapped in."""

import pytest

from autograms_ctx import Autogram, MemoryObject, ToolCall, TurnError
from autograms_ctx.testing import ScriptedModel
from tests.support.programs import converse, module, root

pytestmark = pytest.mark.asyncio

KEY = "sk-0123456789"
SERVICES = f"""
import functools, types
PAID = []
@dataclasses.dataclass
class User:
    name: str
    notes: list = dataclasses.field(default_factory=list)
@dataclasses.dataclass
class Request:
    user: User
    user_id: str
    key: str = {KEY!r}
    settings: dict = dataclasses.field(default_factory=lambda: {{"auth": {{"key": {KEY!r}}}}})
@dataclasses.dataclass
class Client:
    key: str = {KEY!r}
    def search(self, text: str):
        return text
@dataclasses.dataclass(frozen=True)
class FrozenClient:
    key: str = {KEY!r}
    def search(self, text: str):
        return text
FROZEN, SERVICES = FrozenClient(), types.SimpleNamespace(client=Client())
MARKET = types.SimpleNamespace(price=10)
def fetch():
    raise OSError("GET /orders?key=" + {KEY!r})
def search(key, text: str):
    return text
def searcher(key):
    def search(text: str):
        return key and text
    return search
def pay(to):
    PAID.append(to)
@autograms_function()
async def ask():
    return await reply("Sure?")
@autograms_function()
async def sure(call):
    return await reply("Sure?") == "yes"
@autograms_function()
async def apologise():
    await reply("Sorry.")
    raise
"""


def program(folder, body):
    return module(folder, SERVICES + root(body))


def request(scope, name):
    return scope["Request"](scope["User"](name), "id of " + name)


def reloaded(memory):
    return MemoryObject.from_json(memory.to_json())


@pytest.mark.parametrize(
    "body",
    [
        "try: fetch()\nexcept OSError: await reply('?')",
        "try: fetch()\nexcept OSError as error: await ask()",
        "FROZEN.search(await reply('?'))",
        "SERVICES.client.search(await reply('?'))",
    ],
)
async def test_a_key_that_the_program_did_not_keep_is_not_stored(tmp_path, body):
    body += "\nreturn 'Done.'"
    _, memory = await converse(program(tmp_path, body)["main"], "hi")
    assert KEY not in memory.to_json()
    assert (await converse(program(tmp_path, body)["main"], "yes", memory=memory))[0] == ["Done."]


async def test_an_exception_that_a_paused_callee_raises_again_is_kept(tmp_path):
    scope = program(tmp_path, "try: fetch()\nexcept OSError: await apologise()")
    with pytest.raises(OSError, match="GET /orders"):
        await converse(scope["main"], "hi", "yes")


@pytest.mark.parametrize("is_new_process", [False, True])
@pytest.mark.parametrize(
    "other",
    [
        "functools.partial(search, get_deps(Request).key)",
        "tool(functools.partial(search, key=get_deps(Request).settings['auth']))",
        "searcher(get_deps(Request).key)",
        "functools.partial(search, FROZEN)",
        "FROZEN.search",
        "SERVICES.client.search",
    ],
)
async def test_what_another_tool_has_bound_is_not_stored(tmp_path, other, is_new_process):
    body = f"await say_instruction('Help.', tools=[ask, {other}])"
    scope = program(tmp_path, body)
    model = ScriptedModel(
        [ToolCall("ask"), ToolCall("ask"), ToolCall("search", {"text": "found"}), "Done."]
    )
    memory = MemoryObject()
    for text in ("hi", "yes", "yes"):
        scope = program(tmp_path, body) if is_new_process else scope
        bot = Autogram(scope["main"], model=model)
        answer, memory = await bot.reply(text, reloaded(memory), deps=request(scope, "ann"))
        assert KEY not in memory.to_json()
    assert answer == "Done."
    assert any("returned:\nfound" in x["content"] for x in model.requests[-1].messages)


PAYING = "await say_instruction('Pay.', tools=[tool(functools.partial(pay, {}), approve=sure)])"


async def up_to_the_verdict(scope):
    bot = Autogram(scope["main"], model=ScriptedModel([ToolCall("pay")]))
    return reloaded((await bot.reply("hi", deps=request(scope, "customer")))[1])


async def verdict(scope, memory, name):
    bot = Autogram(scope["main"], model=ScriptedModel(["Done."]))
    await bot.reply("yes", memory, deps=request(scope, name))


async def test_the_supervisors_verdict_pays_the_customer(tmp_path):
    scope = program(tmp_path, PAYING.format("get_deps(Request).user_id"))
    await verdict(scope, await up_to_the_verdict(scope), "supervisor")
    assert scope["PAID"] == ["id of customer"]


@pytest.mark.parametrize("bound", ["user_id", "user"])
async def test_in_a_new_process_it_takes_the_customers_deps(tmp_path, bound):
    body = PAYING.format(f"get_deps(Request).{bound}")
    memory, scope = await up_to_the_verdict(program(tmp_path, body)), program(tmp_path, body)
    with pytest.raises(TurnError, match=rf"holds deps\.{bound},"):
        await verdict(scope, memory, "supervisor")
    await verdict(scope, memory, "customer")
    assert scope["PAID"] == [getattr(request(scope, "customer"), bound)]


async def test_the_price_is_the_one_that_was_shown(tmp_path):
    scope = program(tmp_path, PAYING.format("MARKET.price"))
    memory = await up_to_the_verdict(scope)
    scope["MARKET"].price = 99
    await verdict(scope, memory, "customer")
    assert scope["PAID"] == [10]


async def test_a_row_that_a_tool_has_bound_is_that_row(tmp_path):
    scope = program(tmp_path, PAYING.format("MARKET.rows[0]"))
    scope["MARKET"].rows = [row := scope["User"]("ann"), scope["User"]("bob")]
    memory = await up_to_the_verdict(scope)
    scope["MARKET"].rows.reverse()
    await verdict(scope, memory, "supervisor")
    assert scope["PAID"][0] is row


HOLDING_THE_USER = "user = get_deps(Request).user\nawait reply('?')\nreturn user.name"


async def test_data_from_other_deps_is_refused_and_nothing_is_lost(tmp_path):
    bot = Autogram((scope := program(tmp_path, HOLDING_THE_USER))["main"])
    _, memory = await bot.reply("hi", deps=request(scope, "customer"))
    assert "customer" not in memory.to_json()
    with pytest.raises(TurnError, match=r"holds deps\.user,"):
        await bot.reply("yes", memory, deps=request(scope, "supervisor"))
    assert (await bot.reply("yes", memory, deps=request(scope, "customer")))[0] == "customer"


async def test_the_same_object_in_deps_may_change(tmp_path):
    bot = Autogram((scope := program(tmp_path, HOLDING_THE_USER))["main"])
    _, memory = await bot.reply("hi", deps=(deps := request(scope, "ann")))
    deps.user.name = "Ann Lee"
    assert (await bot.reply("yes", memory, deps=deps))[0] == "Ann Lee"


async def test_an_equal_part_of_another_user_is_not_taken_for_hers(tmp_path):
    body = "notes = get_deps(Request).user.notes\nawait reply('?')\n"
    body += "return str(notes is get_deps(Request).user.notes)"
    bot = Autogram((scope := program(tmp_path, body))["main"])
    _, memory = await bot.reply("hi", deps=request(scope, "customer"))
    assert (await bot.reply("yes", memory, deps=request(scope, "supervisor")))[0] == "False"


async def test_a_conversations_own_deps_give_the_next_turns_value(tmp_path):
    scope, names = program(tmp_path, HOLDING_THE_USER), iter(["old", "new"])
    bot = Autogram(scope["main"], deps=lambda _: request(scope, next(names)))
    await bot.reply("hi", conversation_id="a")
    assert (await bot.reply("yes", conversation_id="a"))[0] == "new"
