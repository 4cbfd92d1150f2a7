"""Real servers for the tests. Each is started here, on loopback, from programs on PATH."""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def need(service, present, how):
    """Skip without the service, unless AUTOGRAMS_TEST_REQUIRE names it, as it does in CI."""
    if not present:
        required = service in os.environ.get("AUTOGRAMS_TEST_REQUIRE", "").split()
        (pytest.fail if required else pytest.skip)(f"needs {service}: {how}")


def installed(*modules):
    return all(importlib.util.find_spec(module) for module in modules)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        opener.open(url, timeout=2).close()
    except urllib.error.HTTPError as error:
        error.close()
        return False
    except OSError:
        return False
    return True


class Server:
    """A child process that can be killed and started again."""

    def __init__(self, command, ready, **options):
        self.command, self.ready, self.options = list(map(str, command)), ready, options

    def start(self):
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.options)
            for _ in range(2400):
                if self.ready():
                    return
                if self.process.poll() is not None:
                    break
                time.sleep(0.05)
            self.kill()
            log.seek(0)
            raise RuntimeError(f"{self.command[0]} did not start:\n{log.read().decode()[-3000:]}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@contextlib.contextmanager
def model_server():
    """llama.cpp with a tiny model. It proves the protocol, and says nothing about quality."""
    weights = os.environ.get("AUTOGRAMS_TEST_GGUF")
    present = weights and shutil.which("llama-server")
    need("model", present, "put llama-server on PATH and a model file in AUTOGRAMS_TEST_GGUF")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = ["llama-server", "-m", weights, "--host", "127.0.0.1", "--port", port]
    command += ["-c", "1024", "-t", "1", "--alias", "smol"]
    with Server(command, lambda: answers(f"{url}/health")):
        yield url
