"""Random nestings, failures and tasks, held against a plain statement of the rules."""

import contextlib
import itertools
from dataclasses import dataclass, replace

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autograms_ctx import (
    MemoryObject,
    append_system_prompt,
    autograms_function,
    get_memory,
    get_system_prompt,
    get_turn_history,
    log_chat_turn,
    set_system_prompt,
    use_memory,
)
from tests.support.services import sized

SCOPES = st.sampled_from(["global", "normal", "local"])
ENDINGS = st.sampled_from(["return", "raise", "cancel"])
STEPS = st.recursive(
    st.lists(st.tuples(st.sampled_from(["set", "append", "user", "bot", "wait"])), max_size=4),
    lambda steps: st.lists(
        st.tuples(st.just("call"), SCOPES, ENDINGS, steps)
        | st.tuples(st.just("spawn"), steps, steps, steps)
        | st.tuples(st.just("then"), steps),
        max_size=4,
    ),
    max_leaves=25,
)


@dataclass
class Expected:
    prompt: str
    calls: tuple = ()  # The conv_scope and a unique number of each call on the stack.


def shown(writer, reader):
    """Whether a turn recorded under the calls `writer` is visible under the calls `reader`."""
    common = sum(1 for _ in itertools.takewhile(lambda p: p[0] == p[1], zip(writer, reader)))  # noqa: B905
    comes_up = all(scope == "global" for scope, _ in writer[common:])
    goes_down = all(scope != "local" for scope, _ in reader[common:])
    return comes_up and goes_down


class Interpreter:
    def __init__(self):
        self.log, self.numbers = [], itertools.count()

    async def run(self, steps, expected):
        for name, *arguments in steps:
            await getattr(self, name)(expected, *arguments)
            self.check(expected)

    def check(self, expected):
        assert get_system_prompt() == expected.prompt
        history = get_turn_history()
        words = " ".join(message["content"] for message in history.messages()).split()
        visible = [text for text, calls in self.log if shown(calls, expected.calls)]
        assert [word for word in words if word.startswith("#")] == visible

    async def set(self, expected):
        expected.prompt = f"p{next(self.numbers)}"
        set_system_prompt(expected.prompt)

    async def append(self, expected):
        expected.prompt += "\nmore"
        append_system_prompt("more")

    async def user(self, expected, record=None):
        self.log.append((f"#{next(self.numbers)}", expected.calls))
        (record or get_memory().add_user_reply)(self.log[-1][0])

    async def bot(self, expected):
        await self.user(expected, log_chat_turn)

    async def wait(self, expected):
        await anyio.sleep(0)

    async def then(self, expected, steps):
        await self.run(steps, expected)

    async def call(self, expected, scope, ending, steps):
        @autograms_function(conv_scope=scope)
        async def callee(cancel):
            inner = replace(expected, calls=(*expected.calls, (scope, next(self.numbers))))
            self.check(inner)
            await self.run(steps, inner)
            if ending == "raise":
                raise LookupError
            if ending == "cancel":
                cancel()
                await anyio.sleep_forever()

        with contextlib.suppress(LookupError), anyio.CancelScope() as cancel_scope:
            await callee(cancel_scope.cancel)

    async def spawn(self, expected, first, second, meanwhile):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.run, first, replace(expected))
            tasks.start_soon(self.run, second, replace(expected))
            await self.run(meanwhile, expected)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@settings(max_examples=sized(100, 250))
@given(STEPS)
def test_the_library_follows_the_rules(backend, steps):
    interpreter = Interpreter()
    with use_memory(MemoryObject("base")) as memory:
        anyio.run(interpreter.call, Expected("base"), "global", "return", steps, backend=backend)
    assert memory.system_prompt == "base"
    assert [m["content"] for m in memory.to_messages()] == [text for text, _ in interpreter.log]
