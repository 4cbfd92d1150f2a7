"""`LocalModel` with Granite's tokenizer, and tiny weights that follow a script."""

import pytest

from autograms_ctx import ModelError
from autograms_ctx.models import LocalModel
from tests.models.typed_requests import PARIS, QUESTION, TOKYO, called, generate, ran, request
from tests.support.providers.hosted import on_asyncio
from tests.support.services import installed, need

pytestmark = on_asyncio
CALLS = {"open": "<tool_call>", "close": "</tool_call>", "content": "json", "repeats": True}
TEMPLATE = {
    "start_anchor": "<|start_of_role|>assistant<|end_of_role|>",
    "fields": {"tool_calls": CALLS, "content": {"content": "text"}},
}


def written(city):
    return f'<tool_call>{{"name": "get_weather", "arguments": {{"city": {city}}}}}</tool_call>'


@pytest.fixture(scope="module")
def tokenizer():
    need("local", installed("torch", "transformers", "llguidance"), "install the 'local' extra")
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("ibm-granite/granite-4.0-350m")


@pytest.fixture
def saying(tokenizer, tmp_path):
    """Makes the folder of a model that answers with `text`."""
    from transformers import AutoConfig, AutoModelForCausalLM

    def make(text, family="llama"):
        sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "head_dim": 4}
        heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
        config = AutoConfig.for_model(family, vocab_size=len(tokenizer), **sizes, **heads)
        model = AutoModelForCausalLM.from_config(config)
        tokens = tokenizer.encode(f"<|end_of_role|>{text}{tokenizer.eos_token}")
        ends = range(2, len(tokens) + 1)
        model.generation_config.sequence_bias = [[tokens[:end], 100.0] for end in ends]
        model.save_pretrained(tmp_path)
        tokenizer.save_pretrained(tmp_path)
        return tmp_path

    return make


async def test_text_and_calls(saying):
    folder = saying("Un café." + written('"Paris"') + written('"Tokyo"'))
    model = LocalModel(folder, response_template=TEMPLATE)
    first = await generate(model, request(), streamed=True)
    assert (first.text, called(first), first.cut_off) == ("Un café.", [PARIS, TOKYO], False)
    later = await generate(model, request(QUESTION, ran(PARIS, result="sun " * 100), max_tokens=12))
    assert later.cut_off
    assert later.usage.input_tokens > first.usage.input_tokens + 100


async def test_a_call_that_is_not_json_is_passed_on_as_it_was_written(saying):
    model = LocalModel(saying(written("Paris")), response_template=TEMPLATE)
    [call] = (await generate(model, request())).tool_calls
    assert (call.name, '{"city": Paris}' in call.arguments) == ("get_weather", True)


async def test_a_family_that_transformers_has_a_template_for(saying):
    folder = saying(written('"Paris"'), "qwen3")
    # That template looks for the start of Qwen's own turn.
    chat_template = "{{ tools }}{{ messages }}<|im_start|>assistant\n<|end_of_role|>"
    (folder / "chat_template.jinja").write_text(chat_template)
    assert called(await generate(LocalModel(folder), request())) == [PARIS]


@pytest.mark.parametrize(
    ("chat_template", "why"), [(None, "response_template="), ("{{ messages }}", "chat template")]
)
async def test_a_model_whose_calls_cannot_be_read_or_written(saying, chat_template, why):
    folder = saying("Hello.")
    if chat_template:
        (folder / "chat_template.jinja").write_text(chat_template)
    with pytest.raises(ModelError, match=why) as caught:
        await generate(LocalModel(folder), request())
    assert caught.value.kind == "unsupported"
