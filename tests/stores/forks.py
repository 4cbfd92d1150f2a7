"""Programs that fork. Each runs in a process of its own, as pytest's has threads and servers.

python -m tests.stores.forks NAME ARGUMENTS...
"""

import asyncio
import gc
import os
import signal
import sqlite3
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from autograms_ctx import Autogram, get_turn, models, say_instruction
from autograms_ctx.stores import InMemoryStore
from tests.support.services import open_store


def in_child(function):
    """Fork, and call `function` there. Returns a function that waits for it to succeed."""
    if not (pid := os.fork()):
        signal.alarm(100)
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        sys.stdout.flush()
        os._exit(0)

    def wait():
        assert os.waitpid(pid, 0)[1] == 0

    return wait


def turns(bot, count, id="a"):
    async def talk():
        for _ in range(count):
            await bot.reply("hi", conversation_id=id)

    return talk()


def stored(location, id="a"):
    async def count():
        async with open_store(location) as store:
            return len((await store.read(id, None)).turns)

    return asyncio.run(count())


def parent_closes(location, child_uses):
    """One turn before the fork, two in the child before the parent closes, and three after."""
    store, loop = open_store(location), asyncio.new_event_loop()
    loop.run_until_complete(turns(Autogram(lambda: "ok", store=store), 1))
    (begun, say_begun), (closed, say_closed) = os.pipe(), os.pipe()

    async def child():
        own = store if child_uses == "the same store" else open_store(location)
        await turns(bot := Autogram(lambda: "ok", store=own), 2)
        os.write(say_begun, b".")
        os.read(closed, 1)
        await turns(bot, 3)

    wait = in_child(lambda: asyncio.run(child()))
    os.close(say_begun)
    os.read(begun, 1)
    loop.run_until_complete(store.aclose())
    os.write(say_closed, b".")
    wait()
    print(stored(location))


def while_a_thread_writes(location):
    store = InMemoryStore() if location == "memory" else open_store(location)
    bot, stop, answered = Autogram(lambda: "ok", store=store), threading.Event(), []

    async def write():
        while not stop.is_set():
            answered.append(await bot.reply("hi", conversation_id="parent"))
        record = await store.read("parent", None)
        print(len(record.turns) - len(answered), "lost")
        await store.aclose()

    async def child():
        await turns(bot, 2, id := str(os.getpid()))
        assert len((await store.read(id, None)).turns) == 2

    (thread := threading.Thread(target=asyncio.run, args=[write()], daemon=True)).start()
    for _ in range(6000):
        if not answered:
            time.sleep(0.01)
    for _ in range(8):
        in_child(lambda: asyncio.run(child()))()
    stop.set()
    thread.join()


def while_the_file_is_busy(path):
    store = open_store(path)
    asyncio.run(store.acquire("a", "h", None))
    other = sqlite3.connect(path)
    other.execute("BEGIN IMMEDIATE")

    async def main():
        waiting = asyncio.create_task(store.acquire("b", "h", None))
        await asyncio.sleep(0.05)
        in_child(int)()
        other.close()
        print((await waiting).version.turns)

    asyncio.run(main())


def with_a_lease_in_memory():
    store = InMemoryStore()
    asyncio.run(store.acquire("a", "parent", None))

    def take():
        print(asyncio.run(store.acquire("a", "other", None)) is not None)

    in_child(take)()
    take()


def during_a_turn():
    started, go_on = threading.Event(), threading.Event()
    bot = Autogram(lambda: get_turn().deps())

    def send(deps):
        print(asyncio.run(bot.reply("hi", conversation_id="a", deps=deps))[0])

    def wait():
        started.set()
        go_on.wait(100)
        return "parent"

    thread = threading.Thread(target=send, args=[wait])
    thread.start()
    started.wait(100)
    in_child(lambda: send(lambda: "child"))()
    go_on.set()
    thread.join()


class Port(BaseHTTPRequestHandler):
    """Answers in both providers' forms with the client's port, and keeps the connection."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = b"""{"choices": [{"message": {"content": "PORT"}, "finish_reason": "stop"}],
            "content": [{"type": "text", "text": "PORT"}], "stop_reason": "end_turn",
            "usage": {"input_tokens": 1, "output_tokens": 1, "prompt_tokens": 1,
            "completion_tokens": 1}}""".replace(b"PORT", b"%d" % self.client_address[1])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def with_a_model(adapter, child_loop):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Port)
    if not (pid := os.fork()):
        signal.alarm(200)
        os.close(1)
        server.serve_forever()
    try:
        url = f"http://127.0.0.1:{server.server_port}"
        model = getattr(models, adapter)("m", base_url=url, api_key="none")
        bot, loop = Autogram(lambda: say_instruction("?"), model=model), asyncio.new_event_loop()
        first, _ = loop.run_until_complete(bot.reply("hi"))

        async def child():
            gc.collect()
            print((await bot.reply("hi"))[0] != first)

        run = loop.run_until_complete if child_loop == "inherited" else asyncio.run
        in_child(lambda: run(child()))()
        print(loop.run_until_complete(bot.reply("hi"))[0].isdigit())
    finally:
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
