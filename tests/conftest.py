import gc
import os
import sys
import zlib
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies

from tests.support import services
from tests.support.services import need, sized

# No test may reach a provider, whatever the developer's shell has set.
os.environ.update(OPENAI_BASE_URL="http://127.0.0.1:9/v1", ANTHROPIC_BASE_URL="http://127.0.0.1:9")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1")
for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
    os.environ.pop(key, None)

# pytest has read this, and it is not meant for the runs of pytest that tests start.
os.environ.pop("PYTEST_ADDOPTS", None)

# Hundreds of tests start a process. Without cached bytecode, each would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Syntax trees and test items are many small objects, which the collector would keep walking.
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers(config):
    """Run named files and tests, and anything under `-s`, in this process, where a debugger works.

    Folders get one worker more than there are cores, since many tests wait for a timer.
    """
    if config.getoption("capture") == "no" or not any(Path(x).is_dir() for x in config.args):
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min((cores or 1) + 1, 8)


LOOPS = {"asyncio", "trio"}
STORES = {"memory", "sqlite", "postgres", "redis"}


def pytest_collection_modifyitems(config, items):
    """In a quick run of folders, take each case on one event loop and one store, not on all.

    The choice varies from case to case, and is the same in every run. The tests of the stores
    themselves keep every store.
    """
    if sized(quick=False, full=True) or not any(Path(x).is_dir() for x in config.args):
        return
    cases = defaultdict(list)
    for item in items:
        settings = LOOPS if item.path.parent.name == "stores" else LOOPS | STORES
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        case = [id(x) for x in values if not (type(x) is str and x in settings)]
        cases[item.nodeid.partition("[")[0], *case].append(item)
    kept = {same[zlib.crc32(same[0].nodeid.encode()) % len(same)] for same in cases.values()}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def pytest_collection_finish():
    """Spare each later `gc.collect()` the modules and test items, which live to the end anyway."""
    # Hypothesis sets itself up at its first test, with a check that cannot see frozen objects.
    given(strategies.none())(lambda value: None)()
    gc.collect()
    gc.freeze()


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


@pytest.fixture(params=["sqlite", *services.databases()])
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
