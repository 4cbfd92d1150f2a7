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


def file_part(data, media_type="image/png"):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "mediaType": media_type, "url": url}


PHOTO = file_part(PNG)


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

    def __init__(self, server, token=None, **cookies):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = {"headers": headers, "cookies": cookies, "trust_env": False, "timeout": 600}
        super().__init__(base_url=server.url, **options)

    def visit(self):
        """Opens the page, which sets the cookie and starts the conversation."""
        self.get("")
        return self.news()

    def news(self):
        with self.stream("GET", "chat/messages?thread=shop") as response:
            lines = response.raise_for_status().iter_lines()
            return next(json.loads(line[5:]) for line in lines if line.startswith("data:"))

    def texts(self):
        return [message["text"] for message in self.news()["messages"]]

    def choices(self):
        return [choice["label"] for choice in self.news()["choices"]]

    def events(self, text, *files):
        """The events of the answer."""
        parts = [{"type": "text", "text": text}, *files]
        messages = [{"id": uuid.uuid4().hex, "role": "user", "parts": parts}]
        body = {"id": "shop", "trigger": "submit-message", "messages": messages}
        lines = self.post("chat/ai-sdk", json=body).raise_for_status().text.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]

    def refusal(self, text, *files):
        """The code of the error, or None."""
        events = self.events(text, *files)
        return next((x["data"]["code"] for x in events if x["type"] == "data-error"), None)

    def say(self, text, *files):
        """The bot's answer."""
        events, texts = self.events(text, *files), {}
        assert events[-1]["type"] == "finish", events
        for event in events:
            if event["type"] == "text-delta":
                texts[event["id"]] = texts.get(event["id"], "") + event["delta"]
        return "\n\n".join(texts.values())
