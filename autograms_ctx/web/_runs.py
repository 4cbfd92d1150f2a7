"""One page's use of one conversation: its runs, its history and its files."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import anyio

from .._bot import Autogram, Remote, Stream, checked_letter, stop_unless_it_has_acted
from .._concurrency import call
from .._context import MemoryObject, as_memory
from .._errors import LimitError, ReusedIdError, RewindError, StaleTurnError, logger
from .._history import Attachment, Message, MessageStart, digest_of, is_place_id
from .._program import digest
from .._state import Conversation, Letter
from ._events import EventStream
from ._plans import Plan, plan_for
from ._requests import Asked, Refusal
from ._views import Json, Screen, View, choices_in, items_of, last_id_in, open_question


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The arguments of `chat_app`."""

    bot: Autogram
    greet: bool
    state: Callable[[MemoryObject], Any] | None
    show_tools: Collection[str]
    error_text: Callable[[Exception], str] | None
    stop_on_disconnect: bool
    follow_seconds: float


class Page:
    """Serves one request that the application has admitted. `root` is the path of `chat_app`."""

    def __init__(self, options: Options, id: str, thread: str, root: str) -> None:
        self._options, self._remote = options, Remote(options.bot, id)
        self._files = f"{quote(root)}/files?{urlencode({'thread': thread}, errors='replace')}&file="

    # What it is shown.

    def _url_of(self, file: Attachment) -> str:
        return file.url or self._files + digest_of(file)

    def _view(self, conversation: Conversation, since: int = 0) -> View:
        items = list(items_of(conversation, self._options.show_tools, since))
        return View(items, last_id_in(conversation), open_question(conversation), self._url_of)

    async def _view_with_state(self, conversation: Conversation, since: int = 0) -> View:
        view, function = self._view(conversation, since), self._options.state
        if function is None or not conversation.own_moves:  # It has no `user_globals` yet.
            return view
        state = await call(function, as_memory(conversation.copy()))
        try:
            json.dumps(state, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"The function given as state= must return JSON data: {error}."
            ) from None
        return replace(view, state=state)

    async def _read(self) -> Conversation:
        return (await self._remote.read()).conversation

    async def _greet(self) -> None:
        if self._options.greet and not (conversation := await self._read()).own_moves:
            with suppress(StaleTurnError):  # Another request has begun the conversation.
                bot, id = self._options.bot, self._remote.id
                await bot.apply(conversation_id=id, expect_turn=conversation.moves)

    async def file(self, name: str) -> Attachment | None:
        """The file with that digest, if a message has it. A tool's files are not for the page."""
        conversation = await self._read()
        for message in reversed(as_memory(conversation).messages()):
            for file in message.attachments:
                if not file.url and digest_of(file) == name:
                    return await conversation.log.read(file)
        return None

    async def follow(self, events: EventStream, form: Callable[[View], Json], last_id: str) -> None:
        """Send the history, or what has come since the event `last_id`, and then each commit."""
        with anyio.CancelScope() as following:
            events.when_reader_leaves(following.cancel)
            try:
                with anyio.CancelScope(shield=True):
                    await self._greet()
                entry = await self._remote.read()
                following.deadline = anyio.current_time() + self._options.follow_seconds
                while True:
                    # The epoch changes whenever the history is written anew.
                    epoch, size = digest(entry.version.epoch)[:16], len(entry.conversation.log)
                    known, _, since = last_id[:40].partition("-")
                    is_same = known == epoch or since == "0"  # Any history goes on from none.
                    goes_on = is_same and since.isdecimal() and int(since) <= size
                    view = await self._view_with_state(
                        entry.conversation, int(since) if goes_on else 0
                    )
                    event = {"reset": not goes_on, "choices": choices_in(view.question)}
                    events.put(event | form(view), last_id := f"{epoch}-{size}")
                    events.put_line("retry: 250")
                    entry = await self._remote.read_after(entry)
            except Exception:  # The page will ask again.
                logger.exception("Could not follow conversation %r.", self._remote.id)
                events.put_line("retry: 3000")

    # A run.

    async def run(self, asked: Asked, screen: Screen, events: EventStream) -> None:
        plan, view = Plan(missed=[]), None
        try:
            conversation = await self._conversation_for(asked)
            stored = self._view(conversation)
            plan = plan_for(asked, conversation, stored, self._options.bot.limits)
            await self._carry_out(plan, conversation, stored.before(plan.replaces), screen, events)
            return screen.finish(await self._view_with_state(await self._read()))
        except Refusal as refusal:
            if refusal.reason in ("bad_request", "too_large"):  # The page keeps what it has.
                return screen.fail(refusal.reason, str(refusal), None)
            code: str = refusal.reason
            is_choice = asked.sent is not None and asked.sent.is_choice
            text, may_retry = str(refusal), refusal.may_retry and not is_choice
        except Exception as error:
            logger.exception("A turn of conversation %r has failed.", self._remote.id)
            code, text, may_retry = "failed", self._error_text(error), not plan.replaces
        with suppress(Exception):  # It has the same cause, which has been logged.
            view = self._view(conversation := await self._read())
            view = await self._view_with_state(conversation)
        # An edit or a refused choice must not stay, or Retry would send it as a plain message.
        screen.fail(code, text, view, may_retry=may_retry)

    def _error_text(self, error: Exception) -> str:
        function = self._options.error_text
        return function(error) if function else self._remote.failure_text

    async def _conversation_for(self, asked: Asked) -> Conversation:
        if asked.sent is None:
            await self._greet()
        conversation = await self._read()
        if asked.named_ids() - {message.id for message in as_memory(conversation).messages()}:
            # After Stop, the page knows of a turn that may not have committed yet.
            return await self._remote.read_between_turns()
        return conversation

    async def _carry_out(
        self, plan: Plan, stored: Conversation, view: View, screen: Screen, events: EventStream
    ) -> None:
        if (message := plan.message) is None:
            return screen.begin(view, plan.missed, None)
        letter = await self._letter(plan, message, stored)
        if plan.replaces:
            stream = self._remote.stream_in_place_of(plan.replaces, letter, stored.moves)
        else:
            stream = self._remote.stream(letter, plan.sender_saw)
        if self._options.stop_on_disconnect:
            events.when_reader_leaves(partial(stop_unless_it_has_acted, stream))
        screen.begin(view, plan.missed, None if plan.is_retry else message)
        try:
            await _relay(stream, screen, {item.id for item in view.items})
        except RewindError as error:
            logger.warning("A page could not edit conversation %r. %s", self._remote.id, error)
            raise Refusal("cannot_rewind") from None
        except (StaleTurnError, ReusedIdError) as error:  # Another request has come between.
            logger.info("%s", error)
            raise Refusal("out_of_date") from None

    async def _letter(self, plan: Plan, message: Message, conversation: Conversation) -> Letter:
        bot = self._options.bot
        files = [await conversation.log.read(file) for file in message.attachments]
        # A message that came with no id is sent again with none.
        id = None if plan.replaces == message.id and is_place_id(message.id) else message.id
        try:
            letter = checked_letter(
                message.text, bot.limits, self._remote.now(), id, files, message.author, plan.choice
            )
        except LimitError:
            raise Refusal("too_large") from None
        except ValueError:
            raise Refusal("bad_request") from None
        # Skip the check for a reused id: a choice that is retried as text has another digest.
        return replace(letter, content="") if plan.is_retry else letter


async def _relay(stream: Stream, screen: Screen, known: set[str]) -> None:
    """Pass on the turn's messages, but for `known` ones, which a failed turn or a timer stored."""
    id = ""
    async with stream:
        async for event in stream.events():
            if isinstance(event, MessageStart) and (id := event.id) not in known:
                screen.start_message(id)
            elif isinstance(event, str) and id not in known:
                screen.add_text(id, event)
            elif isinstance(event, Message) and id not in known:
                screen.end_message(event)
