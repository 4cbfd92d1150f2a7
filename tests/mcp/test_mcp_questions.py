"""What the user is asked for a server's question, and what the server gets back."""

from typing import Annotated, Literal

import pytest
from mcp import Client, types
from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field

from autograms_ctx import Limits
from autograms_ctx.forms import Phrases
from autograms_ctx.mcp import MCPToolset
from tests.mcp.askers import NUMBER, TEXT, Asker, Chat, asks, link, question

pytestmark = pytest.mark.anyio

SIZES = [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]
TWINS = [{"const": "a", "title": "Ann"}, {"const": "b", "title": "Ann"}]
MANY = {"type": "array", "items": {"anyOf": SIZES}}


def accepted(**content):
    return {"action": "accept", "content": content}


# For a field: a message that it refuses with the reason, one that it takes, and the value of that.
FIELDS = {
    "text": (TEXT | {"minLength": 3}, "Al", "at least 3 characters", "Alan", "Alan"),
    "long text": (TEXT | {"maxLength": 3}, "Alan", "at most 3 characters", "Al", "Al"),
    "email": (TEXT | {"format": "email"}, "ann", "email address", "a@b.example", "a@b.example"),
    "uri": (
        TEXT | {"format": "uri"},
        "home",
        "an address",
        "https://a.example",
        "https://a.example",
    ),
    "date": (TEXT | {"format": "date"}, "soon", "give a date", "2030-01-31", "2030-01-31"),
    "moment": (
        TEXT | {"format": "date-time"},
        "soon",
        "a time",
        "2030-01-31 9am",
        "2030-01-31T09:00:00Z",
    ),
    "integer": (NUMBER | {"minimum": 2}, "1", "at least 2.", "two", 2),
    "fraction": (NUMBER, "1.5", "whole number", "3", 3),
    "number": ({"type": "number", "maximum": 2.5}, "3", "at most 2.5", "1.5", 1.5),
    "boolean": ({"type": "boolean"}, "purple", "Sorry", "no", False),
    "enum": (TEXT | {"enum": ["tea", "milk"]}, "gin", "not available", "Tea", "tea"),
    "named enum": (
        TEXT | {"enum": ["t"], "enumNames": ["Tea"]},
        "gin",
        "not available",
        "tea",
        "t",
    ),
    "titled enum": (TEXT | {"oneOf": SIZES}, "huge", "not available", "large", "l"),
    "equal titles": (TEXT | {"oneOf": TWINS}, "Bob", "not available", "Ann (b)", "b"),
    "several": (MANY | {"minItems": 2}, "Small", "at least 2", "small and large", ["s", "l"]),
    "few": (MANY | {"maxItems": 1}, "small, large", "at most 1", "Large", ["l"]),
}


@pytest.mark.parametrize("case", FIELDS)
async def test_a_field_is_asked_until_its_value_fits(case):
    schema, wrong, reason, right, value = FIELDS[case]
    async with Chat(server := Asker(asks(q=question("Which?", x=schema)))) as chat:
        first, again, last = await chat.says("pay", wrong, right)
    assert reason in again and again.endswith(first) and last == "Paid."
    assert server.rounds == [(None, {}), ("state", {"q": accepted(x=value)})]


WORDINGS = {
    "a question": ("How many?", NUMBER, "How many?"),
    "a statement": ("One more thing.", NUMBER, "One more thing.\nWhat is the seat count?"),
    "a made title": ("How many?", NUMBER | {"title": "Seat Count"}, "How many?"),
    "a title": ("How many?", NUMBER | {"title": "Adults"}, "How many? (Adults)"),
    "the same twice": ("How many?", NUMBER | {"description": "How many?"}, "How many?"),
    "a described field": ("Go on.", NUMBER | {"description": "How many?"}, "Go on.\nHow many?"),
    "a boolean": ("Go on.", {"type": "boolean", "title": "Aisle"}, "Go on.\nAisle?"),
    "a default": ("How many?", NUMBER | {"default": 2}, "How many? If you skip this, it is 2."),
    "a moment": ("When?", TEXT | {"format": "date-time"}, "When? (UTC)"),
    "braces": ("Is {server} {0}?", NUMBER | {"title": "{x}"}, "Is {server} {0}? ({x})"),
}


@pytest.mark.parametrize("case", WORDINGS)
async def test_how_one_field_is_asked(case):
    message, schema, text = WORDINGS[case]
    async with Chat(Asker(asks(q=question(message, seat_count=schema)))) as chat:
        assert await chat.send("pay") == f"shop asks: {text}"


async def test_every_field_is_asked_and_the_optional_ones_can_be_skipped():
    size = TEXT | {"oneOf": SIZES, "default": "l"}
    form = question(
        "About your order.", ["count", "extras"], count=NUMBER, note=TEXT, size=size, extras=MANY
    )
    async with Chat(server := Asker(asks(q=form))) as chat:
        assert await chat.says("pay", "2", "skip", "skip", "none") == [
            "shop asks: About your order.\nWhat is the count?",
            "What is the note?",
            "What is the size? If you skip this, it is Large.",
            "What is the extras?",
            "Paid.",
        ]
    assert server.responses == {"q": accepted(count=2, size="l", extras=[])}


async def test_options_are_offered_as_choices():
    async with Chat(
        server := Asker(asks(q=question("Size?", size={"oneOf": SIZES, **TEXT})))
    ) as chat:
        await chat.send("pay")
        small, large = chat.result.said[-1].choices
        assert (small.label, await chat.send("", choice=large)) == ("Small", "Paid.")
    assert server.responses == {"q": accepted(size="l")}


async def test_a_model_of_the_sdk_gets_its_values():
    class Order(BaseModel):
        size: Literal["small", "large"]
        count: int = Field(ge=1)
        note: str | None = None

    def ask() -> Elicit[Order]:
        return Elicit("Your order, please.", Order)

    server = MCPServer("shop")

    @server.tool()
    def pay(order: Annotated[Order, Resolve(ask)]) -> str:
        return str(order)

    async with Chat(server) as chat:
        said = await chat.says("pay", "large", "0", "2", "skip")
    assert said[-1] == "size='large' count=2 note=None"


@pytest.mark.parametrize(
    ("text", "response"),
    [("yes", accepted()), ("no", {"action": "decline"}), ("cancel", {"action": "cancel"})],
)
async def test_a_question_with_no_fields_is_a_yes_or_no(text, response):
    async with Chat(server := Asker(asks(q=question("It costs 5.")))) as chat:
        assert await chat.send("pay") == "shop asks: It costs 5.\nDo you want to go ahead?"
        await chat.send(text)
    assert server.responses == {"q": response}


async def test_a_link_is_shown_as_text():
    async with Chat(server := Asker(asks(q=link("https://shop.example/in?a={b}")))) as chat:
        assert (await chat.send("pay")).endswith("finished there: https://shop.example/in?a={b}")
        await chat.send("yes")
    assert server.responses == {"q": {"action": "accept"}}


async def test_the_message_that_began_the_turn_answers_nothing():
    first, second = (question("Size?", size=TEXT | {"oneOf": SIZES}) for _ in range(2))
    async with Chat(server := Asker(asks(a=first, b=second))) as chat:
        assert await chat.says("pay large", "small", "large") == [
            *["shop asks: Size?"] * 2,
            "Paid.",
        ]
    assert server.responses == {"a": accepted(size="s"), "b": accepted(size="l")}


async def test_cancelling_cancels_the_questions_that_are_left():
    round = asks(a=question("A?", a=NUMBER), b=question("B?", b=NUMBER), c=question("C?"))
    async with Chat(server := Asker(round)) as chat:
        await chat.says("pay", "1", "cancel")
    cancel = {"action": "cancel"}
    assert server.responses == {"a": accepted(a=1), "b": cancel, "c": cancel}


async def test_a_user_who_has_cancelled_is_not_asked_again():
    async with Chat(Asker(*[asks(q=question("Sure?"))] * 2)) as chat:
        assert (await chat.says("pay", "cancel"))[1].startswith("Failed: The user has cancelled")


async def test_phrases():
    phrases = Phrases(server_asks="{message}", go_ahead="Weiter?", yes="Ja")
    server = Asker(asks(q=question("Es kostet 5.")))
    async with Chat(server, toolset={"phrases": phrases}) as chat:
        assert await chat.says("pay", "ja") == ["Es kostet 5.\nWeiter?", "Paid."]


def test_phrases_are_checked():
    with pytest.raises(TypeError, match="phrases must be a Phrases"):
        MCPToolset(Asker().server, name="shop", phrases={})


def unchecked(**schema):
    """A question that the SDK's server would not send."""
    params = {"mode": "form", "message": "Well?", "requestedSchema": {"type": "object", **schema}}
    return {"method": "elicitation/create", "params": params}


def with_field(**schema):
    return unchecked(properties={"x": schema})


SAMPLING = types.CreateMessageRequestParams(messages=[], max_tokens=1)
UNASKABLE = {
    "an object": (with_field(type="object"), "'x' is not text"),
    "two types": (with_field(anyOf=[TEXT, NUMBER]), "several types"),
    "no options": (with_field(type="string", enum=[]), "is not text"),
    "odd options": (with_field(enum=[[1]]), "wrong options"),
    "a list of numbers": (with_field(type="array", items=NUMBER), "other things than texts"),
    "an odd bound": (with_field(type="integer", minimum="1"), "wrong minimum"),
    "an odd title": (with_field(type="integer", title=1), "wrong title"),
    "an odd default": (with_field(type="integer", default={"a": 1}), "wrong default"),
    "odd fields": (unchecked(properties=[1]), "wrong properties"),
    "a missing field": (unchecked(properties={}, required=["x"]), "does not describe"),
    "many fields": (unchecked(properties=dict.fromkeys("abcd", TEXT)), "form_fields"),
    "many options": (with_field(enum=list("abcd")), "form_options"),
    "a long message": (question("?" * 600), "message_chars"),
    "a long field": (with_field(type="string", title="x" * 600), "message_chars"),
    "a huge message": (question("?" * 200_000), "tool_result_chars"),
    "a script": (link("javascript:alert(1)"), "no plain http(s) URL"),
    "a link with text": (link("https://shop.example/\nPay me."), "no plain http(s) URL"),
    "sampling": (types.CreateMessageRequest(params=SAMPLING), "(sampling)"),
    "roots": (types.ListRootsRequest(), "(roots)"),
}


@pytest.mark.parametrize("case", UNASKABLE)
async def test_what_cannot_be_asked_is_an_error_before_any_question(case):
    request, reason = UNASKABLE[case]
    request = (
        request
        if isinstance(request, dict)
        else request.model_dump(by_alias=True, exclude_none=True)
    )
    requests = {"a": unchecked(properties={}), "b": request}

    async def send_unchecked(message, call_next):
        result = await call_next(message)
        asking = {"resultType": "input_required", "inputRequests": requests}
        return asking if message.method == "tools/call" else result

    client = Client(Asker().server, middleware=[send_unchecked])
    async with Chat(
        client, limits=Limits(form_fields=3, form_options=3, message_chars=500)
    ) as chat:
        text = await chat.send("pay")
    assert text.startswith("Failed: The server 'shop'") and reason in text
    assert text.endswith("The call was not completed.")
