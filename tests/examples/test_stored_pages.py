"""What earlier versions of the two pages have stored goes on, with the same cookies."""

import hashlib
import shutil

import pytest

from tests.examples.serving import PHOTO, TOKEN, Client, clinic, shop
from tests.support.services import ROOT

APPROVED = "Your refund was approved: $38 is on its way."


@pytest.fixture(scope="module", params=["release_0_2", "before_chat_app"])
def stored(request, tmp_path_factory):
    samples = ROOT / "tests/examples/stored" / request.param
    return shutil.copytree(samples, tmp_path_factory.mktemp("stored") / request.param)


@pytest.fixture(scope="module")
def server(stored):
    with shop(stored / "shop.sqlite") as server:
        yield server


@pytest.fixture
def desk(server):
    with Client(server, TOKEN) as desk:
        yield desk


def case_of(desk, secret):
    id = hashlib.sha256(secret.encode()).hexdigest()
    (case,) = [case for case in desk.get("cases").json() if case["id"].startswith(id)]
    return case


def act(desk, case, route, **body):
    desk.post(f"cases/{case['id']}/{route}", json={"id": route} | body).raise_for_status()


@pytest.mark.parametrize("secret", ["greeted", "chatting"])
def test_a_chat_goes_on_with_the_new_tools(server, secret):
    with Client(server, shop=secret) as customer:
        assert customer.get("").cookies["shop"] == secret
        assert customer.say("I want a refund") == "Which order is damaged?"


def test_a_refund_that_waits_for_its_photo(server, desk):
    with Client(server, shop="photo") as customer:
        assert "Monday to Friday" in customer.say("When are you open")
        customer.say("Here.", PHOTO)
        act(desk, case_of(desk, "photo"), "verdict", approved=True)
        assert APPROVED in customer.texts()


def test_a_refund_that_waits_for_its_verdict(server, desk):
    case = case_of(desk, "verdict")
    assert case["title"] == "Order 1042: glass teapot, $38"
    assert len(desk.get(f"cases/{case['id']}/photos").json()) == 1
    act(desk, case, "verdict", approved=True)
    assert desk.get(f"cases/{case['id']}/outcome?place={case['place']}").json() == APPROVED


def test_a_refund_whose_model_failed_after_the_payment(server):
    with Client(server, shop="paid") as customer:
        customer.say("Hello")
        assert customer.say("Order 1042?").endswith("is refunded.")
        assert customer.texts().count(APPROVED) == 1


def test_a_hand_over(server, desk):
    act(desk, case_of(desk, "colleague"), "answer", text="Hi.")
    act(desk, case_of(desk, "colleague"), "hand-back")
    with Client(server, shop="colleague") as customer:
        assert customer.texts()[-3:-1] == [
            "Colleague: Hi.",
            "You are talking to the assistant again.",
        ]


def test_a_patient_keeps_their_visit(stored):
    with clinic(stored / "web.sqlite") as server, Client(server, conversation="patient") as patient:
        assert patient.texts()[-1].startswith("Which day")
        answer = patient.say("Friday")
        if stored.name == "release_0_2":  # Its questions were no form, so it starts over.
            assert answer.startswith("Sorry, I was updated")
        else:
            assert answer == "What time suits you?"
            patient.say("cancel")
        assert patient.say("show").startswith("Ann, Monday at 09:00\n\n")
