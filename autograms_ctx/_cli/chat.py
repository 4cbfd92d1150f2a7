"""`autograms-ctx chat`: a conversation with a bot at the terminal, or through a pipe."""

import argparse
import asyncio
import importlib
import io
import json
import os
import re
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from .._arguments import check_id
from .._bot import Autogram, AutogramResult
from .._context import MemoryObject, conversation_of
from .._errors import LimitError, ModelError
from .._history import Attachment, Message, MessageStart, ToolUse, check_attachments
from .loading import arguments_checked, load_attachment, load_bot, load_deps, load_model, load_store
from .printing import (
    UsageError,
    describe_file,
    describe_wait,
    details,
    details_of,
    escaped,
    in_brief,
    print_error,
    print_history,
    print_stack,
)

_HELP = (
    "/prompt, /history and /stack look inside. /undo takes back a message. /attach FILE adds a "
    "file to the next one. /event NAME [JSON] sends an event, and /wake lets the deadline pass. "
    "/1 takes the first choice. /quit or Ctrl-D ends."
)


def chat(arguments: argparse.Namespace) -> int:
    with arguments_checked():
        id = check_id(arguments.id, "--id")
    bot, deps = load_bot(arguments.target), load_deps(arguments.deps)
    model = load_model(arguments.model, arguments.base_url) or bot.model
    store = bot.store if arguments.store is None else load_store(arguments.store)
    with asyncio.Runner() as runner:
        try:
            return _Chat(bot.replace(model=model, store=store, send=None), id, deps, runner).run()
        finally:
            for part in (store, model):
                if close := getattr(part, "aclose", None):
                    runner.run(close())


class _ReaderLeft(Exception):
    """Standard output was closed. This tells that apart from a `BrokenPipeError` in the bot."""


def _write(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        raise _ReaderLeft from None


class _Chat:
    """One conversation at the terminal, with the earlier states that /undo can go back to."""

    def __init__(self, bot: Autogram, id: str, deps: object, runner: asyncio.Runner) -> None:
        self._bot, self._id, self._deps, self._run = bot, id, deps, runner.run
        self._undo_stack: list[MemoryObject] = []
        self._turn = 0  # The conversation's turn after our last one. Another worker may move it on.
        self._attached: tuple[Attachment, ...] = ()  # For the next message.
        # The id of each message that failed. A retry reuses it, so it is not recorded twice.
        self._failed_ids: dict[tuple[object, ...], str] = {}
        self._interactive, self._failed = sys.stdin.isatty(), False

    def _memory(self) -> MemoryObject:
        return self._run(self._bot.load(self._id)) or MemoryObject()

    def run(self) -> int:
        """Handle lines until the input ends. Returns the exit status: 1 if a piped line failed."""
        if self._interactive:
            with suppress(ImportError):
                importlib.import_module("readline")  # It gives `input` editing and a history.
            print(_HELP)
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
        memory = self._memory()
        if not self._wake(self._bot) and (memory.stack or not memory.turn):
            self._send("")  # Let the bot speak first, or repeat its question.
        with suppress(EOFError):
            while (line := input("> " if self._interactive else "").rstrip("\r")) != "/quit":
                self._handle(line)
        if self._interactive:
            print()
        if self._attached:
            self._failed = True
            print_error(
                UsageError("The attached files were not sent. They go with the next message.")
            )
        return int(self._failed and not self._interactive)

    def _handle(self, line: str) -> None:
        if line[:1] == "/" and line[1:].rstrip().isalpha():
            self._command(line.rstrip())
        elif line.startswith("/event "):
            self._event(*line.split(maxsplit=2)[1:])
        elif line.startswith("/attach "):
            self._attach(line.removeprefix("/attach ").strip())
        elif re.fullmatch(r"/[0-9]+\s*", line):
            self._take_choice(line.rstrip())
        elif line.strip() or self._attached:
            self._answer(line)

    def _answer(self, text: str) -> None:
        before = self._memory()
        if before.turn != self._turn:
            self._undo_stack.clear()  # Another worker's turn is not ours to undo.
        if self._send(text):
            self._undo_stack.append(before)

    def _take_choice(self, command: str) -> None:
        """Send the label of a choice, such as "/2". A bare number is always a message."""
        wait = conversation_of(self._memory(), "memory").reply_wait
        labels = {f"/{n}": label for n, label in enumerate(wait.choices if wait else (), 1)}
        if command in labels:
            return self._answer(labels[command])
        self._failed = True
        print_error(UsageError(f"There is no choice {command}: {len(labels)} are on offer."))

    def _as_lines(self, message: Message) -> str:
        text = f"{escaped(message.text)}\n" if message.text else ""
        return text + details_of(message, numbered=self._interactive)

    def _attach(self, name: str) -> None:
        try:
            attached = (*self._attached, load_attachment(name, self._bot.limits))
            check_attachments(attached, self._bot.limits)
        except (UsageError, LimitError) as error:
            self._failed = True
            return print_error(error)
        self._attached = attached
        if self._interactive:
            print(f"({describe_file(attached[-1])}. Type a message, or press Enter to send it.)")

    def _send(self, text: str) -> bool:
        """Send a message, and print the reply as it comes. Returns whether the turn succeeded."""
        message_id = self._failed_ids.setdefault((text, *self._attached), os.urandom(8).hex())
        try:
            self._run(self._stream(text, message_id))
        except KeyboardInterrupt:
            if not self._interactive:
                raise
            print_error(UsageError("Interrupted. The conversation is as it was last committed."))
        except _ReaderLeft:
            raise BrokenPipeError from None
        except Exception as error:
            if isinstance(error, ModelError) and error.kind == "no_model":
                raise UsageError(
                    "This bot needs a model. Add --model, as in openai:NAME."
                ) from None
            print_error(
                error, "The turn was not finished: send it again." if text or self._attached else ""
            )
            self._failed = True
        else:
            self._failed_ids.clear()
            self._attached = ()
            return True
        return False

    async def _stream(self, text: str, message_id: str) -> None:
        in_line = False  # Whether the bot's text has begun a line that is not yet ended.
        async with self._bot.stream(
            text,
            conversation_id=self._id,
            deps=self._deps,
            message_id=message_id,
            attachments=self._attached,
        ) as chunks:
            try:
                async for event in chunks.events():
                    if isinstance(event, str):
                        _write(escaped(event))
                        in_line = True
                    elif isinstance(event, MessageStart):
                        _write("\n\n" * in_line)
                        in_line = False
                    elif not isinstance(event, Message):
                        _write("\n" * in_line + in_brief(event) + "\n")
                        in_line = False
                    elif lines := details_of(event, numbered=self._interactive):
                        _write("\n" * in_line + lines)
                        in_line = False
            except asyncio.CancelledError:
                chunks.cancel()
                raise
            finally:
                if in_line:
                    _write("\n")
        self._note_turn(chunks.result.memory)

    def _note_turn(self, memory: MemoryObject) -> None:
        """Note where a turn has left the conversation, and say what it now waits for."""
        self._turn = memory.turn
        if self._interactive and (text := describe_wait(memory)):
            print(f"({text})")

    def _event(self, name: str, data: str = "null") -> None:
        try:
            value = json.loads(data)
        except ValueError as error:
            self._failed = True
            return print_error(
                UsageError(f'The data must be JSON, such as true or "text": {error}')
            )
        self._take_turn(self._bot.send_event(self._id, name, value, deps=self._deps))

    def _wake(self, bot: Autogram) -> bool:
        """Fire the deadline if it has passed by the clock of `bot`. Returns whether a turn ran."""
        return self._take_turn(bot.wake(self._id, deps=self._deps))

    def _take_turn(self, turn: Coroutine[Any, Any, AutogramResult | None]) -> bool:
        """Run and print an event's or a deadline's turn. False if there was none, or it failed."""
        before = self._memory()
        try:
            result = self._run(turn)
        except Exception as error:
            print_error(error)
            self._failed = True
            return False
        if result:
            self._undo_stack = [*(self._undo_stack if before.turn == self._turn else ()), before]
            start = len(conversation_of(before, "memory").log)
            for entry in conversation_of(result.memory, "memory").log.since(start):
                if isinstance(entry, ToolUse):
                    print(in_brief(entry.result))
            print("\n".join(map(self._as_lines, result.said)), end="")
            self._note_turn(result.memory)
        return result is not None

    def _command(self, name: str) -> None:
        """Carry out a command that was typed with no argument, such as `/undo`."""
        memory = self._memory()
        if name == "/prompt":
            prompt = memory.stack[-1].system_prompt if memory.stack else memory.system_prompt
            print(escaped(prompt) or "There is no system prompt.")
        elif name == "/history":
            print_history(memory)
        elif name == "/stack":
            print_stack(memory)
        elif name == "/wake" and memory.waiting and memory.waiting.deadline is not None:
            then = max(self._bot.clock(), memory.waiting.deadline)
            self._wake(self._bot.replace(clock=lambda: then))
        elif name == "/wake":
            print("There is no deadline.")
        elif name == "/event":
            print("Name the event, as in: /event paid true")
        elif name == "/attach":
            print("Name the file, as in: /attach photo.jpg")
        elif name == "/undo" and self._attached:
            self._attached = ()
            print("The attached files were dropped.")
        elif name == "/undo" and self._undo_stack and memory.turn == self._turn:
            memory = self._undo_stack.pop()
            self._run(self._bot.save(self._id, memory, expect_turn=self._turn, overwrite=True))
            self._turn = memory.turn
            print("Undone.")
            if wait := conversation_of(memory, "memory").reply_wait:
                print(escaped(wait.question))
                print(details(choices=wait.choices, numbered=self._interactive), end="")
        else:
            print("Nothing to undo." if name == "/undo" else f"There is no {name}. {_HELP}")
