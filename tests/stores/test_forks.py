import os

import pytest

from tests.support.processes import run_module
from tests.support.services import sized

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def output(*arguments):
    return run_module("tests.stores.forks", *arguments).splitlines()


@pytest.mark.parametrize("child_uses", ["the same store", "a new store"])
def test_a_childs_turns_are_kept_when_its_parent_closes_the_store(location, child_uses):
    assert output("parent_closes", location, child_uses) == ["6"]


def test_a_fork_while_another_thread_writes(location):
    assert output("while_a_thread_writes", location) == ["0 lost"]


def test_a_fork_while_another_thread_writes_in_memory():
    assert output("while_a_thread_writes", "memory") == ["0 lost"]


def test_a_fork_does_not_wait_for_a_busy_file(tmp_path):
    assert output("while_the_file_is_busy", tmp_path / "chats.db") == ["0"]


def test_a_turn_of_the_parent_holds_up_none_in_the_child():
    assert output("during_a_turn") == ["child", "parent"]


def test_a_lease_in_memory_binds_only_the_parent():
    assert output("with_a_lease_in_memory") == ["True", "False"]


@pytest.mark.parametrize(
    ("adapter", "child_loop"),
    [
        ("OpenAIModel", "new"),
        ("AnthropicModel", "inherited"),
        *sized([], [("OpenAIModel", "inherited"), ("AnthropicModel", "new")]),
    ],
)
def test_a_child_asks_the_model_on_a_connection_of_its_own(adapter, child_loop):
    assert output("with_a_model", adapter, child_loop) == ["True", "True"]
