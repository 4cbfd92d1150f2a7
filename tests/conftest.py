import os

import pytest
from hypothesis import settings

from tests.support import services
from tests.support.services import need

# No test may reach a provider, whatever the developer's shell has set.
os.environ.update(OPENAI_BASE_URL="http://127.0.0.1:9/v1", ANTHROPIC_BASE_URL="http://127.0.0.1:9")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1")
for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
    os.environ.pop(key, None)
os.environ.pop(
    "PYTEST_ADDOPTS", None
)  # It has been read, and is not for the runs that tests start.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="session")
def model_url():
    with services.model_server() as url:
        yield url


@pytest.fixture(scope="session")
def tool_model_url():
    with services.tool_model_server() as url:
        yield url


@pytest.fixture(scope="session")
def postgres():
    # Only processes are killed, never the machine. With fsync, each recovery takes many seconds.
    with services.database("postgres", "-c", "fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with services.database("redis") as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def location(request, tmp_path):
    """The path or URL of an empty durable store."""
    if request.param == "sqlite":
        return str(tmp_path / "chats.db")
    return request.getfixturevalue(request.param).fresh()


@pytest.fixture(scope="session")
def release():
    """The folder with the code of release 0.1."""
    folder = os.environ.get("AUTOGRAMS_TEST_RELEASE")
    need("release", folder, "put the files of commit 18ccbee in AUTOGRAMS_TEST_RELEASE")
    return folder
