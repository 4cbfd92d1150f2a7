import pytest

from autograms_ctx import Autogram, ModelError, say_instruction
from autograms_ctx.models import open_model

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("provider", "field"),
    [("openai", "messages"), ("anthropic", "max_tokens"), ("openai-responses", "input")],
)
async def test_a_spec_names_the_api_and_the_model(server, provider, field):
    server.script.append(
        {"status": 400, "body": {"error": {"message": "Only the request counts."}}}
    )
    async with open_model(f"{provider}:llama:8b", base_url=server.url) as model:
        with pytest.raises(ModelError, match="Only the request counts"):
            await Autogram(lambda: say_instruction("Greet."), model=model).reply("hi")
    assert (server.bodies[0]["model"], field in server.bodies[0]) == ("llama:8b", True)


@pytest.mark.parametrize("spec", ["gpt", "openai:", "gemini:pro", ""])
def test_any_other_spec_is_told_the_forms(spec):
    with pytest.raises(ValueError, match="openai:NAME"):
        open_model(spec)


def test_a_local_model_has_no_server():
    with pytest.raises(ValueError, match="no base URL"):
        open_model("local:any", base_url="http://127.0.0.1:9")


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_an_empty_base_url_counts_as_none(server, provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    server.script.append({"status": 400, "body": {"error": {"message": "It came here."}}})
    async with open_model(f"{provider}:llama:8b", base_url="") as model:
        with pytest.raises(ModelError, match="It came here"):
            await Autogram(lambda: say_instruction("Greet."), model=model).reply("hi")
