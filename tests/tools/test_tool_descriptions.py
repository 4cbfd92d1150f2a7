"""What the author of a tool writes about it reaches the model."""

import sys
import typing
from typing import Annotated

import pytest
from pydantic import AliasChoices, Field
from typing_extensions import Doc

from autograms_ctx import tool


def described(function):
    properties = tool(function).spec.parameters["properties"]
    return {name: schema.get("description") for name, schema in properties.items()}


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[int, "In cents."],
        Annotated[int, Field(gt=0), "In cents."],
        Annotated[int, Doc("In cents.")],
        Annotated[int, "In cents."] | None,
        Annotated[int | None, "In cents."],
    ],
)
def test_a_text_in_the_annotation_describes_the_parameter(hint):
    def pay(amount: hint = 5): ...

    assert described(pay) == {"amount": "In cents."}


def test_the_description_of_a_field_comes_first():
    def pay(amount: Annotated[int, "Some.", Field(description="In cents.")]): ...

    assert described(pay) == {"amount": "In cents."}


@pytest.mark.parametrize(
    "field",
    [
        Field(alias="from"),
        Field(validation_alias="from"),
        Field(validation_alias=AliasChoices("from", "start")),
    ],
)
def test_a_parameter_with_an_alias_keeps_its_description(field):
    def fly(origin: Annotated[str, field]):
        """Book a flight.

        Args:
            origin: An airport's code.
        """

    assert described(fly) == {"from": "An airport's code."}


def test_a_section_of_warnings_is_in_the_description():
    def pay(amount: int):
        """Pay.

        Args:
            amount: In cents.

        Warnings:
            It cannot be undone.
        """

    assert tool(pay).spec.description == "Pay.\n\nWarning: It cannot be undone."


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes it from Python 3.12 on")
def test_a_type_that_pydantic_refuses_gets_pydantics_advice():
    class Address(typing.TypedDict):
        street: str

    def ship(to: Address): ...

    with pytest.raises(TypeError, match=r"'to' .*typing_extensions\.TypedDict") as raised:
        tool(ship).spec  # noqa: B018
    assert "partial" not in str(raised.value)
