"""Submitted messages: putting one into the inbox, and choosing those that make the next turn.

A letter leaves the inbox only after a commit has given its id a receipt. So after a crash it is
either answered or still there, and one that is both is simply removed.
"""

import time
from dataclasses import replace
from itertools import takewhile

from .._errors import LimitError, ReusedIdError, StaleTurnError, logger
from .._history import BotMessage
from .._limits import Limits, exceeded
from .._state import (
    Conversation,
    Failure,
    InboxRetry,
    Letter,
    read_inbox_record,
    write_inbox_record,
)
from ..stores import Version
from .cache import Cache, CacheEntry
from .files import Files
from .incoming import Submitted, crosses, turn_id, with_label
from .news import announce
from .results import add_receipts, check_same_content, new_receipt, receipt_for
from .settings import Settings
from .stored import lack_of_room

_GAP = "\n\n"  # Between the texts of a burst.
_LONGEST_BURST = 10  # Times `gather_seconds`. Someone who never stops typing is answered even so.


async def submit(cache: Cache, limits: Limits, id: str, letter: Letter) -> None:
    """Store `letter`, unless its id is known. This reads the conversation, and takes no lease."""
    store, own, began = cache.needed_for("submit()"), turn_id(letter), time.time()
    read = await cache.read(id) or CacheEntry(version=Version("", 0), conversation=Conversation())
    conversation = read.conversation
    if receipt_for(own, conversation, own.message_id):
        return
    refusal: Exception | None = lack_of_room(read, [letter.message], limits, keeps_files_apart=True)
    try:
        letter = letter if letter.choice is None else with_label(letter, conversation)
    except StaleTurnError as error:
        refusal = error
    was_sent_meanwhile = began < conversation.outbox.sent_at <= time.time()  # The read takes time.
    item = conversation.outbox.sending
    is_last = item is not None and len(item.said) <= 1 and conversation.shows_last_move(item)
    is_during_send = was_sent_meanwhile or is_last
    message, files = Files(store, id).for_inbox(letter.message, letter.key)
    letter = replace(
        letter,
        message=message,
        posted_at=began,
        turn=conversation.moves if is_during_send else conversation.seen_turn,
        moved_at=conversation.moved_at,
        is_during_send=is_during_send,
    )
    # What is refused may be a repeat of a letter that waits. With no room, only that is looked for.
    record, room = write_inbox_record(letter), 0 if refusal else limits.inbox
    stored = await store.post(id, letter.key, record, files if room else {}, letter.posted_at, room)
    if stored is None:
        raise refusal or _full(limits)
    if stored != record:
        earlier = read_inbox_record(stored, f"The inbox of conversation {id!r}")
        check_same_content(earlier.content, own, own.message_id)
    announce(store, "letter", id)


def _full(limits: Limits) -> LimitError:
    error = exceeded(limits, "inbox", "Too many messages wait in the conversation's inbox")
    error.add_note("This one was not stored. Check that a worker runs bot.serve().")
    return error


def answered_keys(id: str, letters: list[Letter], conversation: Conversation) -> list[str]:
    """The keys of the letters that may leave the inbox."""
    keys = []
    for letter in letters:
        try:
            if receipt_for(turn_id(letter), conversation, letter.message.id):
                keys.append(letter.key)
        except ReusedIdError as error:  # A direct call has taken its id while it waited.
            logger.error("A message is dropped from the inbox of conversation %r. %s", id, error)
            keys += [letter.key] if conversation.has_answered(letter) else []
    return keys


def next_turn(letters: list[Letter], conversation: Conversation, limits: Limits) -> list[Letter]:
    """Return the first of the waiting `letters`, with those that join it.

    A turn that has failed is tried again with the very same letters.
    """

    def is_begun(letter: Letter) -> bool:
        retry, id = conversation.inbox_retry, letter.message.id
        has_failed = retry is not None and letter.key in retry.keys
        return has_failed or conversation.unfinished.find(id, Submitted.kind) is not None

    def group(letter: Letter) -> object:
        """Only letters of one group mean the same together as they do one by one."""
        is_late = letter.is_after(conversation.pause.deadline if conversation.pause else None)
        has_crossed = conversation.reply_wait and crosses(letter, conversation)
        alone = letter.key if letter.choice is not None else None
        return letter.message.author, is_begun(letter), is_late, has_crossed, alone

    first, chars, files = group(letters[0]), -len(_GAP), 0
    burst: list[Letter] = []
    for letter in takewhile(lambda letter: group(letter) == first, letters):
        chars += len(_GAP) + len(letter.message.text)
        files += len(letter.message.attachments)
        if burst and (chars > limits.message_chars or files > limits.attachments):
            break
        burst.append(letter)
    return burst


def is_still_growing(burst: list[Letter], gather_seconds: float) -> bool:
    """Whether to wait for more of a burst that no other letter follows yet."""
    now, first, last = time.time(), burst[0], burst[-1]
    is_fresh = now - gather_seconds < last.posted_at <= now + gather_seconds
    is_young = now < first.posted_at + _LONGEST_BURST * gather_seconds
    return is_fresh and is_young and last.choice is None


def note_failure(
    conversation: Conversation, letters: list[Letter], error: BaseException, settings: Settings
) -> None:
    """The turn of `letters` has failed. Put off the next attempt, or set them aside."""
    now, keys, retry = settings.now(), tuple(x.key for x in letters), conversation.inbox_retry
    conversation.last_failure = Failure(time=now, kind="message", error=type(error).__name__)
    attempts = retry.attempts + 1 if retry and retry.keys == keys else 1
    if attempts < settings.limits.attempts:
        conversation.inbox_retry = InboxRetry(keys, attempts, now + 3.0 ** min(attempts - 1, 5))
        return
    cause, log, said = Submitted(letters), conversation.log, conversation.unfinished.said
    cause.log_unanswered(conversation)
    conversation.unfinished = conversation.unfinished._replace(said=())
    if text := settings.failure_text:
        said += (log.add(BotMessage(conversation.tracks[-1], text, aside=True, time=now)),)
    add_receipts(conversation, cause.ids, new_receipt(conversation, said, None, crossed=False))
    if settings.sends:
        conversation.push(said, now, may_show_move=False)
