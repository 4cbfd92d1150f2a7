"""What the tests of Telegram and Slack share: the base of a fake platform, and a bot's process."""

import asyncio
import contextlib
import os
import sys
from collections import defaultdict

from autograms_ctx import Attachment, StoreError, autograms_function, reply, say
from autograms_ctx.stores import SQLiteStore
from tests.examples.serving import PNG
from tests.support.services import ROOT, Server, free_port, listens


@autograms_function()
async def sends_files():
    picture = Attachment("image/png", PNG, name="dot.png")
    table = Attachment("text/csv", b"a,b\n", name="table.csv")
    await say("", attachments=[picture, table])
    await say("", attachments=[Attachment("image/png", url="http://127.0.0.1:9/dot.png")])


@autograms_function()
async def offers_many():
    await reply("", choices=[f"{number} {'x' * 80}" for number in range(30)])


WORDS = [f"😀{number}" for number in range(1500)]


@autograms_function()
async def asks_at_length():
    files = [Attachment("image/png", PNG, name=x) for x in ("a.png", "b.png")]
    await say(" ".join(WORDS[:1000]), attachments=files)
    await reply(" ".join(WORDS[1000:]), choices=["Yes"])


class FlakyStore(SQLiteStore):
    is_down = False

    async def post(self, *arguments, **options):
        if self.is_down:
            raise StoreError("The store is down.")
        return await super().post(*arguments, **options)


class Platform:
    """Keeps the calls that it has accepted. `script[method]` has responses to give first.

    None in a script lets one call through. It also stands in for a model's provider.
    """

    def __init__(self):
        self.calls, self.script, self.files = defaultdict(list), defaultdict(list), {}
        self.is_down = False

    @contextlib.asynccontextmanager
    async def running(self):
        from aiohttp import test_utils, web

        async def handle(request):
            if self.is_down:
                return web.Response(status=502)
            method = request.path.rpartition("/")[2]
            if method == "completions":
                message = {"role": "assistant", "content": "Hello."}
                choice = {"index": 0, "message": message, "finish_reason": "stop"}
                return web.json_response({"choices": [choice]})
            if self.script[method] and (scripted := self.script[method].pop(0)):
                status, body, *headers = scripted
                return web.json_response(body, status=status, headers=dict(headers))
            answer = await self.answer(method, request)
            return web.Response(body=answer) if type(answer) is bytes else web.json_response(answer)

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handle)
        async with test_utils.TestServer(app, host="127.0.0.1") as server:
            self.url = f"http://127.0.0.1:{server.port}"
            yield self


async def until(condition):
    async with asyncio.timeout(120):  # A limit for a busy machine.
        while not condition():
            await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def process(script, platform, folder, **settings):
    """Run a bot's file as its page says, and give its URL. It ends with a SIGKILL."""
    port = free_port()
    env = os.environ | settings | {"PORT": str(port), "CHAT_STORE": str(folder / "process.db")}
    env |= {"CHAT_MODEL": "openai:fake", "OPENAI_BASE_URL": platform.url, "OPENAI_API_KEY": "none"}
    server = Server([sys.executable, script], lambda: listens(port), cwd=ROOT, env=env)
    await asyncio.to_thread(server.start)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
