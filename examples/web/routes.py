"""The routes behind the chat page, for the booking bot and the shop alike."""

import hashlib
import json
import logging
import re
import secrets
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Cookie, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Base64Bytes, BaseModel, Field

from autograms_ctx import Attachment, Autogram, MemoryObject, StaleTurnError

COOKIE_SECONDS = 30 * 86400


class Photo(BaseModel):
    media_type: Literal["image/gif", "image/jpeg", "image/png", "image/webp"]
    data: Base64Bytes = Field(min_length=1, max_length=6_666_668)  # 5 MB, as base64.


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=2000)
    id: str = Field(min_length=1, max_length=100)  # A retry has the same, and is answered once.
    turn: int | None = Field(None, ge=0)  # What the page showed. An old tab's buttons do nothing.
    photo: Photo | None = None


def add_chat(
    app: FastAPI,
    bot: Autogram,
    *,
    deps: object,
    extras: Callable[[MemoryObject], dict],
    cookie: str = "conversation",
    id_of: Callable[[str], str] = str,
) -> None:
    """Serve `/state`, `/message` and `/static`.

    A browser's conversation is `id_of` the secret in its cookie. `extras` adds to the page's state.
    """
    Secret = Annotated[str, Cookie(alias=cookie)]
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    def view(memory: MemoryObject) -> dict:
        data = memory.pending and memory.pending.data
        choices = [choice.label for last in memory.messages()[-1:] for choice in last.choices]
        state = {
            "turn": memory.turn,
            "messages": memory.to_messages(),
            "buttons": data["buttons"] if data else choices,
        } | extras(memory)
        return state | {"version": hashlib.sha256(json.dumps(state).encode()).hexdigest()}

    async def load(secret: str) -> MemoryObject | None:
        """Whoever has a secret has the conversation, so only those that we made are taken."""
        is_valid = re.fullmatch(r"[\w-]{1,64}", secret)
        return await bot.load(id_of(secret), attachments=False) if is_valid else None

    def renewed(response: Response, request: Request, secret: str) -> Response:
        secure = request.url.scheme == "https"
        response.set_cookie(cookie, secret, COOKIE_SECONDS, httponly=True, secure=secure)
        response.headers["Cache-Control"] = "no-store"
        return response

    @app.get("/state")
    async def state(request: Request, secret: Secret = "", seen: str = "") -> Response:
        """What the page shows; or no content, if it has `seen` that version."""
        if (memory := await load(secret)) is None:
            secret = secrets.token_urlsafe(24)
            _, memory = await bot.reply(conversation_id=id_of(secret), deps=deps)
        if (state := view(memory))["version"] == seen:
            return renewed(Response(status_code=204), request, secret)
        return renewed(Response(json.dumps(state), media_type="application/json"), request, secret)

    @app.post("/message")
    async def send(request: Request, message: Message, secret: Secret = "") -> Response:
        """Streams lines of JSON: each {"text"}, and at last a {"state"} or an {"error"}."""
        if await load(secret) is None:
            raise HTTPException(401, "Reload the page to start a conversation.")
        lines = answer(id_of(secret), message)
        return renewed(StreamingResponse(lines, media_type="application/x-ndjson"), request, secret)

    async def answer(conversation_id: str, message: Message) -> AsyncIterator[str]:
        photo = message.photo
        try:
            async with bot.stream(
                message.text,
                conversation_id=conversation_id,
                deps=deps,
                message_id=message.id,
                expect_turn=message.turn,
                attachments=[Attachment(photo.media_type, photo.data)] if photo else [],
            ) as chunks:
                async for text in chunks:
                    yield json.dumps({"text": text}) + "\n"
            last = {"state": view(chunks.result.memory)}
        except StaleTurnError:
            last = {
                "state": view(await bot.load(conversation_id, attachments=False)),
                "stale": True,
            }
        except Exception:
            logging.exception("A turn failed.")
            last = {"error": True}
        yield json.dumps(last) + "\n"

    @app.exception_handler(RequestValidationError)
    def refuse(request: Request, error: RequestValidationError) -> Response:
        """FastAPI's own answer quotes the input, which fails if that is half of an emoji."""
        problems = [{key: one[key] for key in ("type", "loc", "msg")} for one in error.errors()]
        return JSONResponse({"detail": problems}, 422)
