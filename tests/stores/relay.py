"""A loopback relay before one of the tests' servers, which can make it seem hung or down."""

import asyncio
import contextlib
from urllib.parse import urlsplit


class Relay:
    """Passes bytes only while `flowing` is set, and hangs up on newcomers while `down`."""

    def __init__(self, url):
        self._target, self._url = urlsplit(url).port, url
        self.flowing, self.holding, self.down = asyncio.Event(), asyncio.Event(), False
        self.flowing.set()
        self.connections = set()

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
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            if not self.down:
                answers, server = await asyncio.open_connection("127.0.0.1", self._target)
                await asyncio.gather(self._pass(reader, server), self._pass(answers, writer))

    async def _pass(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if not self.flowing.is_set():
                    self.holding.set()
                    await self.flowing.wait()
                writer.write(data)
