import pytest

from tests.support.clock import Clock, Inbox


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def inbox():
    return Inbox()
