import pytest

from autograms_ctx.models import AnthropicModel, OpenAIModel
from tests.support.providers.stand_in import StandIn
from tests.support.providers.strict import ROUTES, Strict


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


@pytest.fixture
async def gpt(server):
    async with OpenAIModel("name", base_url=server.url) as model:
        yield model


@pytest.fixture
async def claude(server):
    async with AnthropicModel("name", base_url=server.url) as model:
        yield model


@pytest.fixture(params=[OpenAIModel, AnthropicModel])
async def hosted(request, server):
    async with request.param("name", base_url=server.url) as model:
        yield model


@pytest.fixture(params=ROUTES)
def provider(request):
    """Each strict provider, which must have refused nothing by the end of the test."""
    yield (strict := Strict(request.param))
    assert strict.refused == []
