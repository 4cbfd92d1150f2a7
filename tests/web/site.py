"""A bot behind `chat_app`, and requests to it that a test can watch and leave half-way."""

import base64
import itertools
import json
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import anyio
from starlette.applications import Starlette
from starlette.routing import Mount

from autograms_ctx import (
    Attachment,
    Autogram,
    autograms_function,
    extract_last_attachments,
    extract_last_user_reply,
    get_turn,
    reply,
    reply_instruction,
    say,
    set_system_prompt,
    tool,
    wait_for_event,
)
from autograms_ctx.web import chat_app

PNG = base64.b64decode(  # One grey pixel.
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)
ID = "ann/t"  # The conversation of the thread "t".
_numbers = itertools.count(1)


class Office:
    """The deps: what has been paid, and what is to go wrong."""

    def __init__(self):
        self.paid, self.is_down, self.runs = set(), False, 0


@tool(read_only=True)
async def look_up(order: str) -> str:
    return f"secret row of {order}"


async def pay() -> str:
    get_turn().deps.paid.add(get_turn().key)
    return "paid"


@autograms_function()
async def clerk():
    set_system_prompt("secret prompt")
    text = extract_last_user_reply() or await reply("Hello.")
    while True:
        office, files = get_turn().deps, extract_last_attachments()
        office.runs += 1
        if text == "book":
            await say("Booked!")
            if office.is_down:
                raise RuntimeError("secret failure")
            text = await reply("Anything else?")
        elif text == "drink":
            drink = await reply("Which?", choices=["Tea", "Coffee"])
            text = await reply(f"{drink} it is.")
        elif text == "ask":
            text = await reply_instruction("Help.", tools=[look_up, pay])
        elif text == "refund":
            await say("I have asked.")
            text = await reply(await wait_for_event("verdict"))
        elif text == "receipt":
            await say("", attachments=[Attachment("text/html", b"<b>4</b>", name='a"b.html')])
            text = await reply("Here.")
        else:
            text = await reply(f"You said {text}{''.join(f' [{len(x.data)}]' for x in files)}")


async def conversation_of(request, thread):
    user = request.headers.get("x-user", "ann")
    return f"ann/{thread}" if user == "ann" else None


class Site:
    def __init__(self, bot=None, *, store=None, model=None, undo=5, **options):
        self.office = office = Office()
        self.bot = bot or Autogram(
            clerk, store=store, model=model, undo=undo, deps=lambda _: office
        )
        chat = chat_app(self.bot, **{"conversation": conversation_of} | options)
        self.app = Starlette(routes=[Mount("/chat", chat)])

    async def texts(self):
        memory = await self.bot.load(ID)
        return [message.text for message in memory.messages()] if memory else []

    async def stored(self):
        """Equal as long as nothing has been committed."""
        return await self.bot.store.read(ID, None)

    @asynccontextmanager
    async def open(self, url, body=None, **headers):
        """Leaving the block closes the connection, and waits for the app."""
        url, has_left = urlsplit(url), anyio.Event()
        headers = {"content-type": "application/json"} | headers
        scope = {
            "type": "http",
            "method": "GET" if body is None else "POST",
            "path": url.path,
            "query_string": url.query.encode(),
            "headers": [(k.replace("_", "-").encode(), v.encode()) for k, v in headers.items()],
        }
        bodies = [body if isinstance(body, bytes) else json.dumps(body).encode()]
        put, got = anyio.create_memory_object_stream(float("inf"))

        async def receive():
            if bodies:
                return {"type": "http.request", "body": bodies.pop()}
            await has_left.wait()
            return {"type": "http.disconnect"}

        async def serve():
            with put:
                await self.app(scope, receive, put.send)

        with anyio.fail_after(60), got:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(serve)
                try:
                    yield Response(await got.receive(), got)
                finally:
                    has_left.set()

    async def post(self, protocol, body, **headers):
        async with self.open(f"/chat/{protocol}", body, **headers) as response:
            assert response.status == 200
            return await response.rest()

    async def get(self, url, **headers):
        async with self.open(url, **headers) as response:
            response.body = b"".join([x.get("body", b"") async for x in response.pieces])
            return response

    async def history(self, query="", **headers):
        async with self.open(f"/chat/messages?thread=t{query}", **headers) as response:
            return await response.next()


class Response:
    def __init__(self, start, pieces):
        self.status, self.pieces, self.last_id = start["status"], pieces, None
        self.headers = {key.decode(): value.decode() for key, value in start["headers"]}

    async def next(self):
        """The next event's data, or None at the end."""
        async for piece in self.pieces:
            lines = piece.get("body", b"").decode().strip().splitlines()
            fields = dict(line.split(": ", 1) for line in lines if line != ":")
            self.last_id = fields.get("id", self.last_id)
            if fields.get("data", "[DONE]") != "[DONE]":
                return json.loads(fields["data"])
        return None

    async def rest(self):
        return [event async for event in self]

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (event := await self.next()) is None:
            raise StopAsyncIteration
        return event


def new_id():
    return f"m{next(_numbers)}"


class AgUiTab:
    """Keeps a transcript and a state, by the protocol's rules."""

    protocol = "ag-ui"

    def __init__(self, site):
        self.site, self.messages, self.state, self.events = site, [], None, []

    @property
    def texts(self):
        contents = (x.get("content") for x in self.messages if x["role"] != "tool")
        return [x if isinstance(x, str) else x[0].get("text", "") for x in contents if x]

    @property
    def error(self):
        """The last run's code, or None if it has finished."""
        assert self.events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
        return self.events[-1].get("code")

    def body(self, **more):
        run = {"threadId": "t", "runId": new_id(), "messages": self.messages, "state": self.state}
        return json.loads(json.dumps(run | more))

    def user_message(self, text, photo=None, id=None):
        content = text
        if photo is not None:
            source = {"type": "url", "value": photo}
            if isinstance(photo, bytes):
                source = {"type": "data", "value": base64.b64encode(photo).decode()}
            image = {"type": "image", "source": source | {"mimeType": "image/png"}}
            content = [{"type": "text", "text": text}, image]
        return {"id": id or new_id(), "role": "user", "content": content}

    def bot_message(self, text, id):
        return {"id": id, "role": "assistant", "content": text}

    def take(self, event):
        self.events.append(event)
        if event["type"] == "TEXT_MESSAGE_START":
            if all(x["id"] != event["messageId"] for x in self.messages):
                self.messages.append(self.bot_message("", event["messageId"]))
        elif event["type"] == "TEXT_MESSAGE_CONTENT":
            (message,) = (x for x in self.messages if x["id"] == event["messageId"])
            message["content"] += event["delta"]
        elif event["type"] == "MESSAGES_SNAPSHOT":
            new = {x["id"]: x for x in event["messages"]}
            self.messages = [new.pop(x["id"]) for x in self.messages if x["id"] in new]
            self.messages += new.values()
        elif event["type"] == "STATE_SNAPSHOT":
            self.state = event["snapshot"]

    @property
    def streamed(self):
        return "".join(event.get("delta", "") for event in self.events)

    async def run(self, **more):
        self.events, self.last_body = [], self.body(**more)
        for event in await self.site.post(self.protocol, self.last_body):
            self.take(event)
        return self

    async def send(self, text, photo=None):
        self.messages.append(self.user_message(text, photo))
        return await self.run()

    def cut_at(self, text):
        """Drop the user's message with that text, and all after it. Returns that message."""
        place = next(n for n, x in enumerate(self.messages) if f'"{text}"' in json.dumps(x))
        message, self.messages = self.messages[place], self.messages[:place]
        return message

    async def edit(self, old, new, photo=None):
        self.cut_at(old)
        return await self.send(new, photo)

    async def regenerate(self):
        while self.messages[-1]["role"] != "user":
            self.messages.pop()
        return await self.run()

    async def choose(self, label, offered=None):
        answer = {"interruptId": offered or self.offered, "status": "resolved", "payload": label}
        return await self.run(resume=[answer])

    @property
    def offered(self):
        return self.state["interrupts"][0]["id"]

    async def reload(self):
        self.messages, self.state = [], None
        return await self.run()


class AiSdkTab(AgUiTab):
    """With `obeys`, it shows what `data-history` gives."""

    protocol, obeys = "ai-sdk", True

    @property
    def texts(self):
        return [x["text"] for message in self.messages for x in message["parts"] if "text" in x]

    @property
    def error(self):
        assert self.events[-1]["type"] in ("finish", "error")
        return self.events[-2]["data"]["code"] if self.events[-1]["type"] == "error" else None

    def body(self, **more):
        request = {"id": "t", "messages": self.messages, "trigger": "submit-message"}
        return json.loads(json.dumps(request | more))

    def user_message(self, text, photo=None, id=None):
        parts = [{"type": "text", "text": text}]
        if isinstance(photo, bytes):
            photo = f"data:image/png;base64,{base64.b64encode(photo).decode()}"
        if photo is not None:
            parts.append({"type": "file", "mediaType": "image/png", "url": photo})
        return {"id": id or new_id(), "role": "user", "parts": parts}

    def bot_message(self, text, id):
        return {"id": id, "role": "assistant", "parts": [{"type": "text", "text": text}]}

    def take(self, event):
        self.events.append(event)
        kind = event["type"]
        if kind == "start":
            self.answer = {"id": new_id(), "role": "assistant", "parts": []}
        elif kind == "text-start":
            part = {"type": "text", "text": "", "providerMetadata": event["providerMetadata"]}
            self.answer["parts"].append(part)
        elif kind == "text-delta":
            self.answer["parts"][-1]["text"] += event["delta"]
        elif kind in ("file", "data-choices"):
            self.answer["parts"].append(event)
        elif kind == "message-metadata":
            self.answer["metadata"] = event["messageMetadata"]
        elif kind == "data-history" and self.obeys:
            self.messages = event["data"]["messages"]
        if kind in ("text-start", "file") and self.answer not in self.messages:
            self.messages.append(self.answer)

    async def edit(self, old, new, photo=None):
        id = self.cut_at(old)["id"]
        self.messages.append(self.user_message(new, photo, id))
        return await self.run(messageId=id)

    async def regenerate(self):
        if self.messages[-1]["role"] != "user":
            self.messages.pop()
        return await self.run(trigger="regenerate-message")

    async def choose(self, label, offered=None):
        token = (offered or self.offered).get(label, "forged")
        self.messages.append(self.user_message(label))
        return await self.run(choice=token)

    @property
    def offered(self):
        parts = [x for y in self.messages for x in y["parts"] if x["type"] == "data-choices"]
        return {x["label"]: x["token"] for x in parts[-1]["data"]["choices"]}

    async def reload(self):
        self.messages = (await self.site.history("&format=ai-sdk"))["messages"]
        return self
