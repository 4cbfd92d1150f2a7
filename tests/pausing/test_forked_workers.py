"""A process that forks while another thread is storing a shared object."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from autograms_ctx import Autogram, autograms_function, reply
from autograms_ctx._values.shared import remembered

USERS = {"ann": ["tea"]}


@autograms_function()
async def add_to_order():
    order = USERS["ann"]
    order.append(await reply("What else?"))


async def two_turns():
    bot = Autogram(add_to_order)
    await bot.reply("Hi", conversation_id="ann")
    await bot.reply("cake", conversation_id="ann")


def fork_while_the_lock_is_held():
    holder = threading.Thread(target=remembered._lock.acquire)
    holder.start()
    holder.join()
    if pid := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    signal.alarm(60)  # A child that is stuck must not outlive the test.
    asyncio.run(two_turns())
    print(*USERS["ann"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_child_can_pause_with_shared_data():
    """The fork is made in a process of its own, as pytest's has threads and servers."""
    code = f"import {__name__} as test; test.fork_while_the_lock_is_held()"
    root = Path(__file__).parents[2]
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "tea cake\n"
    )
