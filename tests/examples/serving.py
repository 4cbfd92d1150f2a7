"""The examples as real servers, on loopback."""

import base64
import json
import os
import sys
import uuid

import httpx2

from tests.support.services import ROOT, Server, answers, free_port

TOKEN = "the-token"
PNG = base64.b64decode(  # One grey pixel.
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)
PHOTO = {"media_type": "image/png", "data": base64.b64encode(PNG).decode()}


def serve(module, settings, wrapper=()):
    port = free_port()
    command = [*wrapper, sys.executable, "-m", "uvicorn", f"{module}:app", "--host", "127.0.0.1"]
    url = f"http://127.0.0.1:{port}/"
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SHOP_", "OTEL_"))} | settings
    server = Server([*command, "--port", port], lambda: answers(url), cwd=ROOT, env=env)
    server.url = url
    return server


def clinic(location):
    return serve("examples.web.app", {"CHAT_STORE": str(location)})


def shop(location, wrapper=(), **settings):
    settings = {"SHOP_DATABASE": str(location), "SHOP_TOKEN": TOKEN} | settings
    return serve("examples.shop.app", settings, wrapper)


class Client(httpx2.Client):
    """A browser's requests, without the browser."""

    def __init__(self, server, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=server.url, headers=headers, trust_env=False, timeout=600)

    def texts(self):
        return [message["content"] for message in self.get("state").json()["messages"]]

    def say(self, text, **more):
        """The bot's answer."""
        response = self.post("message", json={"text": text, "id": uuid.uuid4().hex} | more)
        *pieces, last = map(json.loads, response.raise_for_status().text.splitlines())
        assert "state" in last
        return "".join(piece["text"] for piece in pieces)
