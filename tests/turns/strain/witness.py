"""Notes what happens in one run of the strain test, and which of the rules are broken.

It knows the library only from outside: from what the program, the model and the store are asked to
do. Each question, wait, seat and message has a name of its own, such as `<Q3>`. A name in the text
of a commit shows what that commit holds.
"""

import contextvars
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.clock import Clock

attempt_var = contextvars.ContextVar("attempt")
NOT_RUN = "It had no effect."


def witness():
    return attempt_var.get().witness


def names(letter, text):
    return re.findall(rf"<{letter}\d+>", text)


@dataclass(eq=False)
class Attempt:
    """One call of the bot: with a message, with an event, or to run its timers."""

    witness: "Witness"
    name: str
    worker: int
    tick: int
    time: float
    cancel: Callable[[], object] = lambda: None
    first_read: float = math.inf  # The tick at which the store first showed it the conversation.
    faults: list = field(default_factory=list)
    is_heard: bool = False  # Whether the store has taken a commit of its own turn.
    is_offline: bool = False
    is_read: bool = False  # Whether the model has run in it, or the program has taken an answer.
    has_timed_out: bool = False  # Whether a deadline fired in it, which is a turn of its own.

    @property
    def could_not_tell_the_store(self):
        """The store failed when there was already a failure to record."""
        return self.is_offline or any(x.startswith("store") for x in self.faults[1:])


@dataclass
class Move:
    """The asking of a question, or the end of a wait."""

    made: int
    by: Attempt
    committed: float = math.inf

    def came_after(self, attempt):
        """A commit takes time. Another worker can tell only if it reads before that is over."""
        could_tell = attempt.worker == self.by.worker or attempt.first_read < self.committed
        return attempt.tick < self.made or (attempt.tick < self.committed and could_tell)


@dataclass
class Run:
    """One run of a tool."""

    by: Attempt
    key: str
    question: str | None  # A tool that has asked the user anew is doing a new thing.
    is_finished: bool = False


class Witness:
    def __init__(self):
        self.clock, self.ticks = Clock(), itertools.count()
        self.trace, self.broken, self.counts = [], [], Counter()
        self.attempts = defaultdict(list)  # By the name of the message or the event.
        self.questions, self.deadlines = {}, {}
        self.unseen = {}  # For a timer's question, the tick from which the user may have it.
        self.open_waits, self.endings, self.ended_waits = set(), {}, {}
        self.runs, self.reads, self.released = defaultdict(list), set(), {}

    def note(self, text):
        tick, attempt = next(self.ticks), attempt_var.get(None)
        who = f"{attempt.name}@{attempt.tick}" if attempt else ""
        self.trace.append(f"{tick:4} {who:12} {text}")
        return tick

    def require(self, holds, rule):
        """It raises nothing, as the library would take that for one more failure."""
        if not holds:
            self.broken.append(rule)
            self.note(f"BROKEN: {rule}")

    def begin(self, name, worker):
        attempt = Attempt(self, name, worker, next(self.ticks), self.clock())
        attempt_var.set(attempt)
        self.attempts[name].append(attempt)
        self.note(f"is sent to worker {worker}")
        return attempt

    def _known_attempts(self, name):
        """One that failed before the store heard of it has left no trace to go by."""
        return [x for x in self.attempts[name] if x.is_heard or x is attempt_var.get()]

    # What the store and the channel see.

    def read(self):
        attempt = attempt_var.get()
        attempt.first_read = min(attempt.first_read, next(self.ticks))

    def committed(self, state, turn):
        attempt, tick = attempt_var.get(), self.note("commits")
        attempt.is_heard |= not attempt.has_timed_out or attempt.name in state + turn
        for name in self.unseen:
            if attempt.name.startswith("<M") and self.questions[name].committed < tick:
                self.unseen[name] = min(self.unseen[name], tick)  # Its reply has the question.
        for name in names("Q", state + turn):
            self.questions[name].committed = min(self.questions[name].committed, tick)
        still_open = set(names("W", state))
        for name in self.open_waits - still_open:
            ending = self.endings.get((name, attempt)) or Move(attempt.tick, attempt)
            ending.committed, self.ended_waits[name] = tick, ending
        self.open_waits = still_open

    def delivered(self, text):
        tick = self.note(f"delivers {text!r}")
        for name in self.unseen.keys() & names("Q", text):
            self.unseen[name] = min(self.unseen[name], tick)

    # What the program does.

    def ask(self, timeout=None, *, after_timeout=False):
        name, attempt = f"<Q{len(self.questions)}>", attempt_var.get()
        self.questions[name] = Move(self.note(f"asks {name}"), attempt)
        self.deadlines[name] = self.clock() + (timeout or math.inf)
        if after_timeout or attempt.name == "timers":
            self.unseen[name] = math.inf
        return name

    def use_answer(self, question, answer):
        self.note(f"takes {answer!r} for {question}")
        self.counts["answers"] += 1
        attempt_var.get().is_read = True
        self.require(names("M", answer), "an answer is empty")
        for name in names("M", answer):
            attempts = self._known_attempts(name)
            is_early = any(map(self.questions[question].came_after, attempts))
            self.require(not is_early, "an answer was sent before its question")
            is_blind = any(x.first_read < self.unseen.get(question, 0) for x in attempts)
            self.require(is_early or not is_blind, "an undelivered question was answered")
            self._check_in_time(question, attempts)

    def open_wait(self, timeout):
        name = f"<W{len(self.deadlines)}>"
        self.deadlines[name] = self.clock() + timeout
        self.note(f"waits in {name}")
        return name

    def use_event(self, wait, event):
        self.endings[wait, attempt_var.get()] = Move(self.note(f"takes {event}"), attempt_var.get())
        self.counts["events"] += 1
        attempts = self._known_attempts(event)
        is_late = any(end.came_after(x) for end in self.ended_waits.values() for x in attempts)
        self.require(not is_late, "an event ended a later wait than the one it arrived in")
        self._check_in_time(wait, attempts)

    def time_out(self, wait):
        attempt = attempt_var.get()
        self.endings[wait, attempt] = Move(self.note(f"{wait} times out"), attempt)
        self.counts["time-outs"] += 1
        self.require(self.deadlines[wait] <= self.clock(), "a deadline fired early")
        attempt.has_timed_out = True

    def _check_in_time(self, wait, attempts):
        in_time = any(x.time < self.deadlines[wait] for x in attempts)
        self.require(in_time, "what came after the deadline has counted")

    def hold_seat(self):
        return f"<S{self.note('holds a seat')}>"

    def release_seat(self, seat):
        self.note(f"releases {seat}")
        self.released[seat] = attempt_var.get()

    def use_seat(self, seat):
        is_held = seat not in self.released or self.released[seat].could_not_tell_the_store
        self.require(is_held, "the program went on in a try whose finally had run")

    # What the tools do, and what the model is told of it.

    def _known_runs(self, job):
        return [run for run in self.runs[job] if not run.by.could_not_tell_the_store]

    def begin_tool(self, job, key, question):
        self.note(f"begins {job} with the key {key[:6]}")
        self.counts["tools that ran again" if self.runs[job] else "tools"] += 1
        for run in self._known_runs(job):
            self.require(not run.is_finished, "a finished tool ran again")
            is_repeat = not run.is_finished and run.question == question
            self.require(not is_repeat or run.key == key, "a tool ran again with another key")
        attempt = attempt_var.get()
        is_retry = any(x.is_heard for x in self.attempts[attempt.name] if x is not attempt)
        if attempt.name.startswith("<M") and not is_retry:
            self.require(attempt.is_read, "a stored call ran before a new message was heard")
        self.runs[job].append(run := Run(attempt, key, question))
        return run

    def check_history(self, jobs, uses):
        """`uses` are the calls, each with its result, that a model is sent. No job is open."""
        attempt_var.get().is_read = True
        for job in jobs:
            results = [result for call, result in uses if call.arguments["job"] == job]
            if runs := self._known_runs(job):
                may_have_run = any(NOT_RUN not in result.text for result in results)
                self.require(may_have_run, "the history lacks a call that began, or denies it")
            if any(run.is_finished for run in runs):
                has_result = any(not result.is_error for result in results)
                self.require(has_result, "the history lacks the result of a finished call")
        for call, result in uses:
            is_denied = NOT_RUN in result.text and call.arguments.get("serial") in self.reads
            self.require(not is_denied, "the history denies a read-only call that began")
