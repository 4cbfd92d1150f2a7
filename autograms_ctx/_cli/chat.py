"""`autograms-ctx chat`"""

import argparse
import asyncio
import importlib
import io
import sys
from contextlib import suppress

from .._autogram.bot import Autogram, setup_of, variant
from .._base.errors import ModelError
from .._context.memory import MemoryObject
from .._core.store import check_id
from .loading import arguments_checked, load_bot, load_model, load_store
from .terminal import Problem, complain, print_history, print_stack, safe

_HELP = (
    "/prompt, /history and /stack look inside. /undo takes back a message. /quit or Ctrl-D ends."
)


def chat(arguments: argparse.Namespace) -> int:
    with arguments_checked():
        id = check_id(arguments.id, "--id")
    bot = load_bot(arguments.target)
    setup = setup_of(bot)
    model = load_model(arguments.model, arguments.base_url) or setup.model
    store = bot.store if arguments.store is None else load_store(arguments.store)
    with asyncio.Runner() as runner:
        try:
            return _Chat(variant(bot, setup._replace(model=model), store), id, runner).run()
        finally:
            for part in (store, model):
                if close := getattr(part, "aclose", None):
                    runner.run(close())


class _Chat:
    def __init__(self, bot: Autogram, id: str, runner: asyncio.Runner) -> None:
        self._bot, self._id, self._run = bot, id, runner.run
        self._earlier: list[MemoryObject] = []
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
                    if self._send(line):
                        self._earlier.append(before)
        if self._interactive:
            print()
        return int(self._failed and not self._interactive)

    def _send(self, text: str) -> bool:
        try:
            self._run(self._stream(text))
        except KeyboardInterrupt:
            if not self._interactive:
                raise
            complain(Problem("Interrupted. The conversation is as it was."))
        except BrokenPipeError:
            raise
        except Exception as error:
            if isinstance(error, ModelError) and error.kind == "no_model":
                raise Problem("This bot needs a model. Add --model, as in openai:NAME.") from None
            complain(error, "The message was not kept: send it again." if text else "")
            self._failed = True
        else:
            return True
        return False

    async def _stream(self, text: str) -> None:
        shown = False
        async with self._bot.stream(text, conversation_id=self._id) as chunks:
            try:
                async for chunk in chunks:
                    print(safe(chunk), end="", flush=True)
                    shown = True
            except asyncio.CancelledError:
                chunks.cancel()
                raise
            finally:
                if shown:
                    print(flush=True)

    def _command(self, name: str) -> None:
        memory = self._memory()
        if name == "/prompt":
            prompt = memory.stack[-1].system_prompt if memory.stack else memory.system_prompt
            print(safe(prompt) or "There is no system prompt.")
        elif name == "/history":
            print_history(memory)
        elif name == "/stack":
            print_stack(memory)
        elif name == "/undo" and self._earlier:
            self._run(self._bot.save(self._id, memory := self._earlier.pop()))
            print("Undone.", *([safe(memory.pending.text)] if memory.pending else []), sep="\n")
        else:
            print("Nothing to undo." if name == "/undo" else f"There is no {name}. {_HELP}")
