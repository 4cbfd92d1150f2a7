"""The routes behind the supervisor's page. Each needs the token.

A case is open for as long as its conversation waits for it. The office only lists where to look,
so no crash can make the two disagree.
"""

import json
import logging
import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, StrictBool
from sqlalchemy import Row

from autograms_ctx import Autogram, FormatError, MemoryObject, ModelError, NotWaitingError
from examples.shop.office import Office

CaseId = Annotated[str, Path(pattern="^[0-9a-f]+$")]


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

    async def if_open(case: Row) -> MemoryObject | None:
        memory = await bot.load(case.customer)
        if memory and memory.waiting and memory.waiting.event == f"{case.kind}:{case.id}":
            return memory
        if not memory or memory.turn > case.turn:  # Otherwise it may be about to wait.
            await office.forget_case(case.id)
        return None

    async def send(kind: str, id: str, data: object, message_id: str) -> None:
        """The customer's page finds what the bot then says by itself."""
        try:
            for case in await office.find_cases(id=id):
                event = f"{kind}:{id}"
                await bot.send_event(case.customer, event, data, message_id=message_id, deps=office)
                return
        except ModelError:  # It came after the tool's checkpoint, so the event has counted.
            return logging.exception("The model failed after a case was closed.")
        except NotWaitingError:
            pass
        raise HTTPException(409, "This case is no longer open.")

    @router.get("")
    async def open_cases() -> Response:
        found = []
        for case in await office.find_cases():
            try:
                if memory := await if_open(case):
                    about = {"id": case.id, "kind": case.kind, "title": case.title}
                    found.append(about | {"log": memory.to_messages()})
            except FormatError:
                logging.exception("The conversation of a case cannot be read.")
        return private_json(found)

    @router.get("/{id}/photos")
    async def photos(id: CaseId) -> Response:
        """The customer's four newest, as data URLs."""
        urls = []
        for case in await office.find_cases(id=id):
            memory = await if_open(case)
            for message in memory.to_messages(full=True) if memory else []:
                parts = message["content"] if isinstance(message["content"], list) else []
                urls += [part["image_url"]["url"] for part in parts if "image_url" in part]
        return private_json(urls[::-1][:4])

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
