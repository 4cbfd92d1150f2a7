"""Serves a chat page with its cookie, which stands in for a login. The shop uses this too."""

import re
import secrets
from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from autograms_ctx import Autogram

COOKIE_SECONDS = 30 * 86400


def add_page(
    app: FastAPI, bot: Autogram, html: Path, *, cookie: str, id_of: Callable[[str], str] = str
) -> Callable:
    """Serve `/` and `/static`, and return the function that `chat_app` takes as `conversation`.

    A browser has one conversation, whose id is `id_of` the secret in its cookie.
    """

    async def conversation_of(request: Request, thread_id: str = "") -> str | None:
        secret = request.cookies.get(cookie, "")
        return id_of(secret) if re.fullmatch(r"[\w-]{1,64}", secret) else None

    @app.get("/")
    async def page(request: Request) -> FileResponse:
        id = await conversation_of(request)
        is_known = id and await bot.load(id, attachments=False)
        secret = request.cookies[cookie] if is_known else secrets.token_urlsafe(24)
        response = FileResponse(html, headers={"Cache-Control": "no-store"})
        secure = request.url.scheme == "https"
        response.set_cookie(cookie, secret, COOKIE_SECONDS, httponly=True, secure=secure)
        return response

    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return conversation_of
