"""A loopback relay before one of the tests' servers, which can make it seem hung or down."""

import asyncio
import contextlib
import math
from urllib.parse import urlsplit


class Relay:
    """Passes bytes only while `flowing` is set, and hangs up on newcomers while `down`.

    Each piece of an answer takes `delay` seconds, and the flow stops after `answers_left` pieces.
    """

    def __init__(self, url):
        self._target, self._url = urlsplit(url).port, url
        self.flowing, self.holding, self.down = asyncio.Event(), asyncio.Event(), False
        self.flowing.set()
        self.connections, self._silenced = set(), set()
        self.delay, self.answers_left, self.accepted = 0, math.inf, 0

    def silence(self):
        """The connections that are open now lose all that is sent. New ones work."""
        self._silenced |= self.connections

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = self._url.replace(f":{self._target}/", f":{port}/")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for connection in self.connections:
            connection.cancel()
        await asyncio.gather(*self.connections)

    async def _serve(self, reader, writer):
        self.connections.add(task := asyncio.current_task())
        task.add_done_callback(self.connections.discard)
        self.accepted += 1
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            if not self.down:
                answers, server = await asyncio.open_connection("127.0.0.1", self._target)
                await asyncio.gather(
                    self._pass(task, reader, server, is_answer=False),
                    self._pass(task, answers, writer, is_answer=True),
                )

    async def _pass(self, connection, reader, writer, *, is_answer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if is_answer:
                    await asyncio.sleep(self.delay)
                    self.answers_left -= 1
                    if self.answers_left < 0:
                        self.flowing.clear()
                if not self.flowing.is_set():
                    self.holding.set()
                    await self.flowing.wait()
                if connection not in self._silenced:
                    writer.write(data)
