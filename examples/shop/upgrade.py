"""Lets what earlier versions of the shop have stored go on. A new shop can do without this file.

Those versions gave their waits no labels, and release 0.2 kept its cases in a table.
"""

import sqlalchemy as sql

from autograms_ctx import PausedCall
from examples.shop.office import Office


def at_the_photo(call: PausedCall) -> None:
    if not call.label:
        call.resume_at("photo")


def at_the_verdict(call: PausedCall) -> None:
    if not call.label:
        call.resume_at("verdict")


def in_the_refund(call: PausedCall) -> None:
    if "order" in call.locals:  # Every earlier pause came after the order was known.
        call.resume_at("ask_for_photo" if call.question else "ask_supervisor")


def in_the_hand_over(call: PausedCall) -> None:
    if not call.label:
        call.locals.setdefault("case", None)
        call.locals.setdefault("timeout", Office.colleague_time)
        call.resume_at("colleague")


async def case_from_table(office: Office, key: str) -> dict:
    """What is now the `data` of the case's wait."""
    query = sql.text("SELECT title, opened FROM shop_cases WHERE id = :key")
    async with office.database.connect() as connection:
        return (await connection.execute(query, {"key": key})).one()._asdict()
