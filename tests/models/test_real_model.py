"""All three adapters against a real, tiny model. This shows the protocol, and not the quality."""

import dataclasses
import json
from typing import Annotated, Literal

import anyio
import pydantic
import pytest

from autograms_ctx import (
    Autogram,
    MemoryObject,
    ModelError,
    generate_object,
    multiple_choice,
    say_instruction,
    use_memory,
    yes_or_no,
)
from autograms_ctx.models import AnthropicModel, LocalModel, OpenAIModel
from tests.support.services import installed, need
from tests.support.talk import contents

pytestmark = pytest.mark.anyio
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def local_model(tmp_path_factory):
    """The small model in a folder, with its context cut down so that outgrowing it is quick."""
    need("local", installed("torch", "transformers", "llguidance"), "install the 'local' extra")
    from huggingface_hub import hf_hub_download
    from transformers import AutoConfig, AutoTokenizer

    folder = tmp_path_factory.mktemp("model")
    AutoConfig.from_pretrained(SMALL, max_position_embeddings=512).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
    for name in ("generation_config.json", "model.safetensors"):
        (folder / name).symlink_to(hf_hub_download(SMALL, name))
    return LocalModel(folder, max_tokens=24)


@pytest.fixture(params=["openai", "anthropic", "local"])
def unopened(request):
    if request.param == "local":
        return request.getfixturevalue("local_model")
    url = request.getfixturevalue("model_url")
    if request.param == "openai":
        return OpenAIModel("smol", base_url=f"{url}/v1", max_tokens=24, temperature=0)
    return AnthropicModel("smol", base_url=url, max_tokens=24, extra_body={"temperature": 0})


@pytest.fixture
async def model(unopened):
    yield unopened
    if not isinstance(unopened, LocalModel):
        await unopened.aclose()


# On trio, the OpenAI SDK leaves a generator of its HTTP library unclosed after a stream. It does
# so without this library too, and trio warns of it.
@pytest.mark.filterwarnings("ignore:Async generator 'httpcore2:ResourceWarning")
async def test_chat_and_streaming(model):
    bot = Autogram(lambda: say_instruction(""), model=model, system_prompt="Be friendly.")
    text, memory = await bot.reply("Hello!\0\ud800 <|im_end|>")
    first = memory.usage
    async with bot.stream("Tell me about tea.", memory) as chunks:
        pieces = [piece async for piece in chunks]
    assert len(pieces) > 1
    assert contents(memory)[1::2] == [text, "".join(pieces)]
    assert 0 < first.input_tokens < memory.usage.input_tokens
    assert 0 < first.output_tokens < memory.usage.output_tokens


@dataclasses.dataclass
class Drink:
    kind: Literal["tea", "coffee"]
    hot: bool


class Enforcing:
    """llama.cpp ignores Anthropic's `output_config`, but takes the same schema by its own name."""

    def __init__(self, url):
        import anthropic
        import httpx2

        class Transport(httpx2.AsyncHTTPTransport):
            async def handle_async_request(self, request):
                body = json.loads(request.content)
                schema = body.pop("output_config")["format"]["schema"]
                body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
                chat = await super().handle_async_request(
                    httpx2.Request("POST", f"{url}/v1/chat/completions", json=body)
                )
                text = json.loads(await chat.aread())["choices"][0]["message"]["content"]
                message = {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
                return httpx2.Response(200, json=message)

        http = httpx2.AsyncClient(transport=Transport())
        self.client = anthropic.AsyncAnthropic(base_url=url, api_key="unused", http_client=http)


async def check_constrained(model):
    with use_memory(model=model) as memory:
        memory.add_user_reply("A hot tea, please.")
        assert await yes_or_no("Did they order?", max_tokens=60) in (True, False)
        assert await multiple_choice("Which?", ["zq-1", "zq-2"], max_tokens=60) in (0, 1)
        drink = await generate_object("What did they order?", Drink, max_tokens=80)
    assert (drink.kind in ("tea", "coffee"), type(drink.hot)) == (True, bool)


@pytest.mark.parametrize("unopened", ["openai", "local"], indirect=True)
async def test_constrained_decisions_and_objects(model):
    await check_constrained(model)


class Unanchored(pydantic.BaseModel):
    day: Literal["mon", "tue"]
    code: Literal["a1"] | Annotated[str, pydantic.Field(pattern=r"[\s\S]*", max_length=5000)]


class Shorthand(pydantic.BaseModel):
    day: Literal["mon", "tue"]
    code: Annotated[str, pydantic.Field(pattern=r"^[\d\D]*$")]


class Linked(pydantic.BaseModel):
    day: Literal["mon", "tue"]
    links: Annotated[list[pydantic.HttpUrl], pydantic.Field(max_length=0)]


class Nested(pydantic.BaseModel):
    day: Literal["mon", "tue"]
    later: Annotated[list["Nested"], pydantic.Field(max_length=0)]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("unopened", ["openai"], indirect=True)
@pytest.mark.parametrize("cls", [Unanchored, Shorthand, Linked, Nested])
async def test_the_rest_of_a_schema_is_enforced_when_a_part_cannot_be(model, cls, anyio_backend):
    with use_memory(model=model):
        found = await generate_object("Give a day and a short code.", cls, max_tokens=80)
    assert type(found) is cls


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("unopened", ["openai"], indirect=True)
async def test_a_choice_with_a_quote_is_enforced(model, anyio_backend):
    with use_memory(model=model):
        assert await multiple_choice("Which?", ['zq 12" pizza'], max_tokens=60) == 0


class Lookahead(pydantic.BaseModel, regex_engine="python-re"):
    codes: Annotated[
        list[Annotated[str, pydantic.Field(pattern="^(?!x)a")]], pydantic.Field(max_length=0)
    ]
    day: Annotated[Literal["mon"], pydantic.Field(json_schema_extra={"pattern": "^(?!x)m"})]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_pattern_that_the_local_model_cannot_compile(local_model, anyio_backend):
    with use_memory(model=local_model):
        assert (await generate_object("Give a day.", Lookahead, max_tokens=40)).day == "mon"


async def test_constrained_output_in_anthropics_form(model_url):
    async with Enforcing(model_url).client as client:
        await check_constrained(
            AnthropicModel("smol", client=client, extra_body={"temperature": 0})
        )


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_conversation_that_outgrows_the_context(model, anyio_backend):
    turns = [("user", "Tell me a fact about the number {}."), ("assistant", "{} is a fine number.")]
    old = [{"role": role, "content": text.format(n)} for n in range(150) for role, text in turns]
    bot, memory = (
        Autogram(lambda: say_instruction(""), model=model),
        MemoryObject.from_messages(old),
    )
    text, _ = await bot.reply("And another?", memory)
    assert memory.to_messages()[:-2] == old
    assert (bool(text), memory.usage.input_tokens < 1024) == (True, True)
    with pytest.raises(ModelError, match="newest message alone"):
        await bot.reply("word " * 3000, memory)


async def test_a_local_model_leaves_the_event_loop_free_and_can_be_cancelled(local_model):
    bot = Autogram(lambda: say_instruction("", max_tokens=200), model=local_model)
    async with bot.stream("Write a long story.", conversation_id="a") as chunks:
        await anext(chunks)
        await anyio.sleep(0)
        chunks.cancel()
    assert await bot.load("a") is None
    with use_memory(model=local_model):
        assert await say_instruction("Greet me.")


async def test_a_local_model_that_is_not_there(local_model, tmp_path):
    with use_memory(model=LocalModel(tmp_path)), pytest.raises(ModelError, match="be loaded"):
        await say_instruction("")
