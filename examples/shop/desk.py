"""The routes behind the supervisor's page. Each needs the token.

A case is a conversation's wait for an event, so there is no list of cases to keep in step.
Its id is the conversation's id and the key in the event's name, with a hyphen between.
"""

import base64
import json
import logging
import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, StrictBool

from autograms_ctx import Autogram, FormatError, ModelError, NotWaitingError
from examples.shop.office import Office

CaseId = Annotated[str, Path(pattern="^[0-9a-f]{64}-[0-9a-f]{32}$")]


class Action(BaseModel):
    id: str = Field(min_length=1, max_length=100)  # A retry has the same, and is done once.


class Verdict(Action):
    approved: StrictBool


class Answer(Action):
    text: str = Field(pattern=r"\S", max_length=2000)


def private_json(value: object) -> Response:
    headers = {"Cache-Control": "no-store"}
    return Response(json.dumps(value), headers=headers, media_type="application/json")


def desk(bot: Autogram, office: Office, token: str) -> APIRouter:
    def authorize(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
        if not secrets.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(401, "That is not the supervisor's token.")

    router = APIRouter(prefix="/cases", dependencies=[Depends(authorize)])

    async def send(kind: str, id: str, data: object, message_id: str) -> None:
        """The customer's page finds what the bot then says by itself."""
        customer, key = id.split("-")
        try:
            await bot.send_event(
                customer, f"{kind}:{key}", data, message_id=message_id, deps=office
            )
        except ModelError:  # It came after the tool's checkpoint, so the event has counted.
            logging.exception("The model failed after a case was closed.")
        except NotWaitingError:
            raise HTTPException(409, "This case is no longer open.") from None

    @router.get("")
    async def open_cases() -> Response:
        found = []
        for customer in await bot.find(event="*"):
            try:
                memory = await bot.load(customer, attachments=False)
            except FormatError:
                logging.exception("The conversation of a case cannot be read.")
                continue
            if memory and (waiting := memory.waiting) and waiting.event:
                kind, key = waiting.event.split(":")
                about = {"id": f"{customer}-{key}", "kind": kind, "log": memory.to_messages()}
                found.append(about | waiting.data)
        return private_json(sorted(found, key=lambda case: case["opened"]))

    @router.get("/{id}/photos")
    async def photos(id: CaseId) -> Response:
        """The customer's four newest, as data URLs, while the case is open."""
        customer, key = id.split("-")
        memory = await bot.load(customer)
        if not (memory and memory.waiting and (memory.waiting.event or "").endswith(key)):
            return private_json([])
        files = [file for message in memory.messages() for file in message.attachments][::-1][:4]
        return private_json(
            [f"data:{x.media_type};base64,{base64.b64encode(x.data).decode()}" for x in files]
        )

    @router.post("/{id}/verdict")
    async def decide(id: CaseId, verdict: Verdict) -> None:
        await send("verdict", id, verdict.approved, verdict.id)

    @router.post("/{id}/answer")
    async def write(id: CaseId, answer: Answer) -> None:
        await send("chat", id, answer.text, answer.id)

    @router.post("/{id}/hand-back")
    async def hand_back(id: CaseId, action: Action) -> None:
        await send("chat", id, None, action.id)

    return router
