"""The shop's server: who may do what, its traces, and a real model."""

import json
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.examples.serving import PHOTO, PNG, TOKEN, Client, file_part, shop
from tests.support.providers.stand_in import StandIn


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with shop(tmp_path_factory.mktemp("shop") / "shop.db") as server:
        yield server


@pytest.fixture
def connect(server):
    with ExitStack() as clients:
        yield lambda token=None: clients.enter_context(Client(server, token))


@pytest.fixture
def customer(connect):
    (customer := connect()).visit()
    return customer


@pytest.fixture
def case(connect, customer):
    """The route of `customer`'s refund, which waits for its verdict."""
    customer.say("Refund order 1042"), customer.say("Here.", PHOTO)
    return f"cases/{connect(TOKEN).get('cases').json()[-1]['id']}"


@pytest.mark.parametrize("token", [None, "wrong"])
def test_every_route_of_the_desk_needs_the_token(connect, customer, case, token):
    stranger, body = connect(token), {"id": "1", "approved": True, "text": "Hi."}
    stranger.cookies.update(customer.cookies)
    responses = [stranger.get("cases"), stranger.get(f"{case}/photos")]
    responses += [stranger.get(f"{case}/outcome?place=0")]
    responses += [
        stranger.post(f"{case}/{x}", json=body) for x in ("verdict", "answer", "hand-back")
    ]
    assert [response.status_code for response in responses] == [401] * 6
    assert connect(TOKEN).get(f"{case}/photos").json() == [PHOTO["url"]]


def test_a_customer_reaches_only_their_own_conversation(connect, customer, case):
    connect(TOKEN).post(f"{case}/verdict", json={"id": "1", "approved": True}).raise_for_status()
    other = connect()
    assert other.refusal("hi") == "forbidden"
    assert len(other.visit()["messages"]) == 1
    assert other.say("Order 1042?").endswith("is delivered.")
    assert customer.say("Order 1042?").endswith("is refunded.")


def test_a_second_verdict_changes_nothing(connect, customer, case):
    desk = connect(TOKEN)
    codes = [
        desk.post(f"{case}/verdict", json={"id": str(ok), "approved": ok}).status_code
        for ok in (False, True)
    ]
    assert codes == [200, 409]
    assert customer.say("Order 1042?").endswith("is delivered.")


def test_an_answer_cannot_pass_for_a_verdict(connect, customer, case):
    assert connect(TOKEN).post(f"{case}/answer", json={"id": "1", "text": "no"}).status_code == 409
    assert customer.say("Any news?").startswith("A supervisor is looking at order 1042.")


@pytest.mark.parametrize("data", [b"Only text.", b""], ids=["text", "empty"])
def test_what_only_claims_to_be_a_photo_is_refused(customer, data):
    assert customer.refusal("Here.", file_part(data)) == "bad_request"


def test_an_image_that_can_hold_a_script_is_no_photo(customer):
    customer.say("Refund order 1042")
    customer.events("Here.", file_part(b"<svg/>", "image/svg+xml"))
    assert customer.choices() == ["Cancel"]


@pytest.mark.parametrize(("size", "code"), [(5_000_000, None), (5_000_001, "too_large")])
def test_a_photo_may_have_five_megabytes(customer, size, code):
    assert customer.refusal("Here.", file_part(PNG.ljust(size))) == code


def test_each_case_of_a_customer_has_its_own_outcome(connect, customer, case):
    desk = connect(TOKEN)
    customer.say("Cancel"), customer.say("Refund order 1043"), customer.say("Here.", PHOTO)
    second = desk.get("cases").json()[-1]
    desk.post(f"cases/{second['id']}/verdict", json={"id": "1", "approved": False})
    assert "withdrawn" in desk.get(f"{case}/outcome?place=0").json()
    assert "declined" in desk.get(f"cases/{second['id']}/outcome?place={second['place']}").json()


def test_a_withdrawn_case_leaves_the_desk_with_its_photo(connect, customer, case):
    desk = connect(TOKEN)
    customer.say("Please cancel")
    assert desk.get(f"{case}/photos").json() == []
    assert case not in [f"cases/{one['id']}" for one in desk.get("cases").json()]
    assert desk.post(f"{case}/verdict", json={"id": "1", "approved": True}).status_code == 409


def test_a_verdict_counts_though_the_model_is_down_after_it(tmp_path):
    with shop(tmp_path / "shop.db") as server, Client(server) as customer:
        customer.visit(), customer.say("Refund order 1042"), customer.say("Here.", PHOTO)
    with StandIn() as model:
        model.rule = lambda body: {"status": 400, "body": {"error": {"message": "It is down."}}}
        server = shop(tmp_path / "shop.db", SHOP_MODEL="openai:m", SHOP_BASE_URL=model.url)
        with server, Client(server) as again, Client(server, TOKEN) as desk:
            again.cookies.update(customer.cookies)
            assert again.say("When are you open?") == "Sorry, I cannot answer questions just now."
            (case,) = desk.get("cases").json()
            verdict = {"id": "1", "approved": True}
            assert desk.post(f"cases/{case['id']}/verdict", json=verdict).status_code == 200
            assert desk.get("cases").json() == []
            assert again.texts()[-1].startswith("Your refund was approved")


def test_traces_have_the_tool_but_neither_the_text_nor_the_cookie(tmp_path):
    instrument = Path(sys.executable).with_name("opentelemetry-instrument")
    wrapper = ["sh", "-c", f'exec "$@" > {shlex.quote(str(tmp_path / "out"))}', "sh", instrument]
    settings = {f"OTEL_{kind}_EXPORTER": "none" for kind in ("METRICS", "LOGS")}
    server = shop(tmp_path / "shop.db", wrapper, OTEL_TRACES_EXPORTER="console", **settings)
    with server, Client(server) as customer:
        customer.visit(), customer.say("Where is my lovely order 1044?")
        server.process.send_signal(signal.SIGINT)  # It exports what it has, and stops.
        server.process.wait(120)
    traces = (tmp_path / "out").read_text()
    assert json.dumps("execute_tool find_order") in traces
    assert "lovely" not in traces and customer.cookies["shop"] not in traces


def test_a_conversation_with_a_real_model(tool_model_url, tmp_path):
    settings = {"SHOP_MODEL": "openai:granite", "SHOP_BASE_URL": f"{tool_model_url}/v1"}
    server = shop(tmp_path / "shop.db", **settings)
    with server, Client(server) as customer, Client(server, TOKEN) as desk:
        assert customer.visit()["state"]["stand_in"] is False
        assert "delivered" in customer.say("What is the status of order 1042?")
        asked = customer.say("Refund order 1042, it arrived damaged.")
        assert asked.endswith("Please send a photo of the damage.")
        customer.say("Here.", PHOTO)
        (case,) = desk.get("cases").json()
        verdict = {"id": "1", "approved": True}
        desk.post(f"cases/{case['id']}/verdict", json=verdict).raise_for_status()
        assert "Your refund was approved: $38 is on its way." in customer.texts()
