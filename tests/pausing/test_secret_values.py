"""pydantic's secrets are stored by name or refused, and never in clear."""

import base64
import types

import pydantic
import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    PauseError,
    ToolCall,
    UnstorableError,
    storable,
)
from autograms_ctx.stores import InMemoryStore
from autograms_ctx.testing import FunctionModel
from tests.support.programs import converse, module, root

pytestmark = pytest.mark.asyncio

SETTINGS = """
import functools, pydantic
class Settings(pydantic.BaseModel, frozen=True):
    key: pydantic.SecretStr
class Token(pydantic.SecretStr): ...
@dataclasses.dataclass
class Login:
    password: object
KEY = pydantic.SecretStr('hunter2')
SETTINGS = Settings(key='hunter2')
"""
REFUSED = r"is a secret \(\w+\), which cannot be stored"


@pytest.mark.parametrize(
    "value",
    [
        "pydantic.SecretStr('hunter2')",
        "pydantic.SecretBytes(b'hunter2')",
        "pydantic.Secret[int](1234)",
        "Token('hunter2')",
        "storable(Token)('hunter2')",
        "Settings(key='hunter2')",
        "[Login(None), Login(Token('hunter2'))]",
        "{Token('hunter2'): 1}",
        "Token('hunter2').get_secret_value",
        "functools.partial(print, Token('hunter2'))",
        "ValueError(Token('hunter2'))",
    ],
)
async def test_a_local_with_a_secret_that_has_no_name_is_refused(tmp_path, value):
    scope = module(tmp_path, SETTINGS + root(f"kept = {value}\nawait reply('?')\nreturn kept"))
    with pytest.raises(PauseError, match=REFUSED) as caught:
        await converse(scope["main"], "hi")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        "user_globals['settings'] = Settings(key='hunter2')",
        "user_globals['settings'] = Settings(key='hunter2')\nawait reply('?')",
        "user_globals['key'] = get_deps(object).key\nawait reply('?')",
        "await reply('?', data=Settings(key='hunter2'))",
        "await wait_for_event('paid', data=KEY)",
    ],
)
async def test_a_secret_in_other_stored_data_is_refused(tmp_path, body):
    scope = module(tmp_path, SETTINGS + root(body))
    with pytest.raises((PauseError, UnstorableError), match=REFUSED):
        await Autogram(scope["main"]).reply("hi", deps=scope["Settings"](key="hunter2"))


async def test_a_secret_in_a_kept_event_is_refused(tmp_path):
    scope = module(tmp_path, root("await reply('?')\nawait wait_for_event('login')"))
    bot = Autogram(scope["main"], store=InMemoryStore())
    await bot.reply("hi", conversation_id="a")
    with pytest.raises(UnstorableError, match=REFUSED):
        await bot.send_event("a", "login", pydantic.SecretStr("hunter2"), keep=True)


async def test_a_secret_among_the_arguments_of_a_waiting_call_is_refused(tmp_path):
    source = """
async def log_in(password: pydantic.SecretStr): ...
@autograms_function()
async def ask(call):
    return await reply('Log in?') == 'yes'
"""
    source += root("await say_instruction('Help.', tools=[tool(log_in, approve=ask)])")
    model = FunctionModel(lambda _: ToolCall("log_in", {"password": "hunter2"}))
    with pytest.raises(PauseError, match=REFUSED):
        await converse(module(tmp_path, SETTINGS + source)["main"], "hi", model=model)


@pytest.mark.parametrize(
    ("kept", "key"),
    [
        ("KEY", "kept"),
        ("[KEY]", "kept[0]"),
        ("SETTINGS", "kept.key"),
        ("get_deps(object).key", "kept"),
    ],
)
async def test_a_secret_that_has_a_name_goes_by_it(tmp_path, kept, key):
    body = f"kept = {kept}\nawait reply('?')\nawait reply(str(len({key}.get_secret_value())))"
    scope = module(tmp_path, SETTINGS + root(body))
    bot, deps = Autogram(scope["main"]), types.SimpleNamespace(key=pydantic.SecretStr("hunter2"))
    _, memory = await bot.reply("hi", deps=deps)
    assert "hunter2" not in (text := memory.to_json())
    assert (await bot.reply("go", MemoryObject.from_json(text), deps=deps))[0] == "7"


async def test_a_secret_that_the_turn_has_put_in_a_global_is_not_given_that_name(tmp_path):
    body = "global KEY\nkept = KEY = Token('mine')\nawait reply('?')\nreturn kept"
    with pytest.raises(PauseError, match=REFUSED):
        await converse(module(tmp_path, SETTINGS + root(body))["main"], "hi")


@storable(
    dump=lambda secret: base64.b85encode(secret.get_secret_value()),
    load=lambda data: Sealed(base64.b85decode(data)),
)
class Sealed(pydantic.SecretBytes): ...


async def test_a_class_of_secrets_can_say_how_it_is_stored():
    memory = MemoryObject()
    memory.user_globals["key"] = Sealed(b"hunter2")
    assert MemoryObject.from_json(memory.to_json()).user_globals == {"key": Sealed(b"hunter2")}


FORMAT_2 = (
    '{"format":"autograms_ctx","version":2,"check":659926706,"id":"41c0652370fe6b4616732903","s'
    'tate":{"entries":0,"tracks":0,"turn":0,"start":"","prompt":"+"},"values":{"root_module":""'
    ',"stack":[],"kept":0,"shared":[0],"nodes":[["dict","key",[1]],["instance",[2],"_secret_val'
    'ue","old"],["name","pydantic.types:SecretStr","pydantic.types",".SecretStr"]]},"entries":['
    "]}"
)


async def test_a_conversation_in_which_format_2_stored_a_secret_goes_on(tmp_path):
    scope = module(tmp_path, root("await reply(user_globals['key'].get_secret_value())"))
    texts, memory = await converse(scope["main"], "hi", memory=MemoryObject.from_json(FORMAT_2))
    assert (texts, memory.user_globals) == (["old"], {"key": pydantic.SecretStr("old")})
