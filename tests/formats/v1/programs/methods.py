"""Methods of the library's objects, held across a pause."""

from autograms_ctx import (
    Autogram,
    MemoryObject,
    Stream,
    TurnHistory,
    Usage,
    autograms_function,
    extract_last_user_reply,
    get_memory,
    reply,
    say,
    user_globals,
)
from autograms_ctx.models import AnthropicModel, LocalModel, ModelRequest, OpenAIModel
from autograms_ctx.stores import InMemoryStore, PostgresStore, RedisStore, SQLiteStore
from autograms_ctx.testing import FunctionModel, ScriptedModel

from ..sample import seen, story

ECHO = FunctionModel(lambda request: request.instruction.upper())
STORE = InMemoryStore()
BOT = Autogram(lambda: f"Echo: {extract_last_user_reply()}")

# Their methods are only compared, so these are left blank: they need no extra and open nothing.
OPENAI, ANTHROPIC, LOCAL, SCRIPTED = map(
    object.__new__, (OpenAIModel, AnthropicModel, LocalModel, ScriptedModel)
)
SQLITE, POSTGRES, REDIS, STREAM = map(
    object.__new__, (SQLiteStore, PostgresStore, RedisStore, Stream)
)
MEMORY = MemoryObject()


def every_method():
    store = "aclose acquire commit conversations delete prune read release renew"
    owners = [
        *((model, "generate aclose") for model in (OPENAI, ANTHROPIC, LOCAL)),
        *((model, "generate") for model in (ECHO, SCRIPTED)),
        *((each, store) for each in (STORE, SQLITE, POSTGRES, REDIS)),
        (BOT, "apply delete load reply restart save stream"),
        (STREAM, "cancel"),
        (MEMORY, "add_user_reply fork from_json from_messages to_json to_messages"),
        (user_globals, "clear get items keys pop popitem setdefault update values"),
        (user_globals, "__getitem__ __setitem__ __delitem__ __contains__"),
        (TurnHistory, "messages"),
    ]
    return [getattr(owner, name) for owner, names in owners for name in names.split()]


@story(("Methods?", "ok"), returns=(every_method(), every_method()))
@autograms_function()
async def held():
    local = every_method()
    user_globals["kept"] = list(local)
    seen(await reply("Methods?"))
    return local, user_globals.pop("kept")


@story(("Name?", "Ada"), ("Which?", "name"), returns=("Ada", "Ada"))
@autograms_function()
async def of_user_globals():
    name = user_globals.setdefault("name", seen(await reply("Name?")))
    return name, user_globals.get(seen(await reply("Which?")))


@story(("Say?", "twice"), returns=["hi", "Say?", "twice", "TWICE"], logs="TWICE")
@autograms_function()
async def of_the_memory():
    get_memory().add_user_reply(seen(await reply("Say?")).upper())
    return [message["content"] for message in get_memory().to_messages()]


@story(
    ("Prompt?", "go"),
    ("Id?", "nobody"),
    ("Text?", "hey"),
    returns=("GO", None, "Echo: hey"),
)
@autograms_function()
async def of_globals():
    response = await ECHO.generate(ModelRequest([], seen(await reply("Prompt?"))))
    record = await STORE.read(seen(await reply("Id?")), None)
    text, _ = await BOT.reply(seen(await reply("Text?")))
    return response.text, record, text


@story(("Tokens?", "9"), returns=(Usage(9, 2), [{"role": "user", "content": "hi"}]))
@autograms_function()
async def of_values():
    messages = TurnHistory(["hi"], [], "").messages
    return Usage(1, 2)._replace(input_tokens=int(seen(await reply("Tokens?")))), messages()


@story(("Word?", "Parrot."), returns=None, says="Parrot.")
@autograms_function()
async def function_as_callee():
    await say(seen(await reply("Word?")))
