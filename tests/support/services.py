"""What a run of the tests has at its disposal: real servers, and time for the full-size tests.

Each server is started here, on loopback, from programs on PATH.
"""

import contextlib
import importlib.util
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import textwrap
import time
import urllib.request
from pathlib import Path

from autograms_ctx import stores

ROOT = Path(__file__).parents[2]


def sized(quick, full):
    """`full` where AUTOGRAMS_TEST_FULL is set, as it is in CI, and otherwise `quick`."""
    return full if os.environ.get("AUTOGRAMS_TEST_FULL") else quick


def is_required(service):
    return service in os.environ.get("AUTOGRAMS_TEST_REQUIRE", "").split()


def need(service, present, how):
    """Skip without the service, unless AUTOGRAMS_TEST_REQUIRE names it, as it does in CI."""
    import pytest  # Many child processes import this module, and start sooner without pytest.

    if not present:
        (pytest.fail if is_required(service) else pytest.skip)(f"needs {service}: {how}")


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


def model_server():
    """llama.cpp with a tiny model. It proves the protocol, and says nothing about quality."""
    return _llama_server("model", "AUTOGRAMS_TEST_GGUF", "-c", "1024", "--alias", "smol")


def tool_model_server():
    """The same with a model that calls tools, on OpenAI's two APIs and on Anthropic's."""
    options = ["-c", "4096", "--jinja", "--temp", "0", "--alias", "granite"]
    return _llama_server("tool-model", "AUTOGRAMS_TEST_TOOL_GGUF", *options)


@contextlib.contextmanager
def _llama_server(service, variable, *options):
    weights = os.environ.get(variable)
    present = weights and shutil.which("llama-server")
    need(service, present, f"put llama-server on PATH and a model file in {variable}")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = ["llama-server", "-m", weights, "--host", "127.0.0.1", "--port", port, "-t", "1"]
    with Server([*command, *options], lambda: answers(f"{url}/health")):
        yield url


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres(Server):
    def __init__(self, folder, *settings):
        # PostgreSQL will not run as root.
        options = {"user": "nobody"} if os.geteuid() == 0 else {}
        if options:
            shutil.chown(folder, "nobody")
        initdb = [
            "initdb",
            "-D",
            folder,
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **options)
        self.port, self._databases = free_port(), itertools.count()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}"
        command = ["postgres", "-D", folder, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        super().__init__([*command, *settings], self._accepts, cwd=folder, **options)

    def _accepts(self):
        probe = ["pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres"]
        return subprocess.run(probe).returncode == 0

    def kill(self):
        """SIGKILL the server and its own processes, so that it must recover from its log."""
        pid = self.process.pid
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
            for child in children:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(child), signal.SIGKILL)
        super().kill()

    def start(self):
        for attempts_left in reversed(range(20)):  # The killed processes may take a moment to go.
            try:
                return super().start()
            except RuntimeError:
                if not attempts_left:
                    raise
                time.sleep(0.1)

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def fresh(self, options=""):
        import psycopg

        name = f"test{next(self._databases)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{self.url}/{name}"


@contextlib.contextmanager
def pgbouncer(postgres):
    """A pooler in transaction mode before `postgres`. Gives the start of its URLs."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    need("pgbouncer", program, "put pgbouncer on PATH")
    port = free_port()
    settings = f"""
        [databases]
        * = host=127.0.0.1 port={postgres.port} user=postgres
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = any
        pool_mode = transaction
        default_pool_size = 3
    """
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "pgbouncer.ini")).write_text(textwrap.dedent(settings))
        user = ["-u", "nobody"] if os.geteuid() == 0 else []  # It will not run as root either.
        with Server([program, *user, path], lambda: listens(port)):
            yield f"postgresql://postgres@127.0.0.1:{port}"


class Redis(Server):
    def __init__(self, folder):
        self.port, self._databases = free_port(), itertools.count()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--dir", folder]
        command += ["--appendonly", "yes", "--appendfsync", "always", "--databases", "500"]
        super().__init__(command, self._accepts)

    def _accepts(self):
        probe = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), "ping"]
        return listens(self.port) and b"PONG" in subprocess.run(probe, capture_output=True).stdout

    def fresh(self):
        return f"redis://127.0.0.1:{self.port}/{next(self._databases)}"


# For each kind of database: its server, the program that it needs, and its client's modules.
DATABASES = {
    "postgres": (Postgres, "initdb", ["psycopg", "psycopg_pool"]),
    "redis": (Redis, "redis-server", ["redis"]),
}


def has_database(kind):
    _, program, modules = DATABASES[kind]
    return shutil.which(program) and installed(*modules)


def databases():
    """The kinds that shared fixtures run on. A missing kind would only add a thousand skips."""
    return [kind for kind in DATABASES if has_database(kind) or is_required(kind)]


@contextlib.contextmanager
def database(kind, *settings):
    """A server of that kind, whose `fresh()` gives the URL of an empty database."""
    cls, program, _ = DATABASES[kind]
    need(kind, has_database(kind), f"put {program} on PATH and install the '{kind}' extra")
    with tempfile.TemporaryDirectory() as folder, cls(folder, *settings) as server:
        yield server


def open_store(location, **options):
    classes = {"postgresql": stores.PostgresStore, "redis": stores.RedisStore}
    return classes.get(location.partition("://")[0], stores.SQLiteStore)(location, **options)
