"""`autograms-ctx chat`"""

import argparse
import asyncio
import importlib
import io
import os
import sys
from contextlib import suppress

from .._arguments import check_id
from .._context import MemoryObject
from .._errors import ModelError
from .._runner import Autogram
from .loading import arguments_checked, load_bot, load_model, load_store
from .terminal import Problem, complain, print_history, print_stack, safe

_HELP = (
    "/prompt, /history and /stack look inside. /undo takes back a message. /quit or Ctrl-D ends."
)


def chat(arguments: argparse.Namespace) -> int:
    with arguments_checked():
        id = check_id(arguments.id, "--id")
    bot = load_bot(arguments.target)
    model = load_model(arguments.model, arguments.base_url) or bot.model
    store = bot.store if arguments.store is None else load_store(arguments.store)
    with asyncio.Runner() as runner:
        try:
            return _Chat(bot.replace(model=model, store=store), id, runner).run()
        finally:
            for part in (store, model):
                if close := getattr(part, "aclose", None):
                    runner.run(close())


class _ReaderLeft(Exception):
    """Standard output was closed. A `BrokenPipeError` could also be the bot's own."""


def _write(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        raise _ReaderLeft from None


class _Chat:
    """One conversation at the terminal, with the earlier states that /undo can go back to."""

    def __init__(self, bot: Autogram, id: str, runner: asyncio.Runner) -> None:
        self._bot, self._id, self._run = bot, id, runner.run
        self._earlier: list[MemoryObject] = []
        self._turn = 0  # Where the last message from here left the conversation.
        self._failed_ids: dict[str, str] = {}  # So that sending one again does not record it twice.
        self._interactive, self._failed = sys.stdin.isatty(), False

    def _memory(self) -> MemoryObject:
        return self._run(self._bot.load(self._id)) or MemoryObject()

    def run(self) -> int:
        if self._interactive:
            with suppress(ImportError):
                importlib.import_module("readline")
            print(_HELP)
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
        memory = self._memory()
        if memory.stack or not memory.turn:
            self._send("")
        with suppress(EOFError):
            while (line := input("> " if self._interactive else "").rstrip("\r")) != "/quit":
                if line[:1] == "/" and line[1:].rstrip().isalpha():
                    self._command(line.rstrip())
                elif line.strip():
                    before = self._memory()
                    if before.turn != self._turn:
                        self._earlier.clear()  # Another worker's turn is not ours to undo.
                    if self._send(line):
                        self._earlier.append(before)
        if self._interactive:
            print()
        return int(self._failed and not self._interactive)

    def _send(self, text: str) -> bool:
        message_id = self._failed_ids.setdefault(text, os.urandom(8).hex())
        try:
            self._run(self._stream(text, message_id))
        except KeyboardInterrupt:
            if not self._interactive:
                raise
            complain(Problem("Interrupted. The conversation is as it was last committed."))
        except _ReaderLeft:
            raise BrokenPipeError from None
        except Exception as error:
            if isinstance(error, ModelError) and error.kind == "no_model":
                raise Problem("This bot needs a model. Add --model, as in openai:NAME.") from None
            complain(error, "The turn was not finished: send it again." if text else "")
            self._failed = True
        else:
            self._failed_ids.clear()
            return True
        return False

    async def _stream(self, text: str, message_id: str) -> None:
        shown = False
        async with self._bot.stream(
            text, conversation_id=self._id, message_id=message_id
        ) as chunks:
            try:
                async for chunk in chunks:
                    _write(safe(chunk))
                    shown = True
            except asyncio.CancelledError:
                chunks.cancel()
                raise
            finally:
                if shown:
                    _write("\n")
        self._turn = chunks.result.memory.turn

    def _command(self, name: str) -> None:
        memory = self._memory()
        if name == "/prompt":
            prompt = memory.stack[-1].system_prompt if memory.stack else memory.system_prompt
            print(safe(prompt) or "There is no system prompt.")
        elif name == "/history":
            print_history(memory)
        elif name == "/stack":
            print_stack(memory)
        elif name == "/undo" and self._earlier and memory.turn == self._turn:
            self._run(self._bot.save(self._id, memory := self._earlier.pop()))
            self._turn = memory.turn
            print("Undone.", *([safe(memory.pending.text)] if memory.pending else []), sep="\n")
        else:
            print("Nothing to undo." if name == "/undo" else f"There is no {name}. {_HELP}")
