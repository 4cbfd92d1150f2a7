"""What must hold after `crash_serving`, judged by its journal and by `memory.messages()`.

All processes append to one file, so the order of its lines is the order in which things happened.
The program says "ask NAME" for each question, and then "got NAME ANSWER" or "late NAME".
"""

import hashlib
import itertools
import json
import os
import time
from collections import Counter, defaultdict
from typing import NamedTuple


class Line(NamedTuple):
    number: int
    time: float
    pid: int
    verb: str
    subject: object
    details: list


class Journal:
    def __init__(self, path):
        self.path = path
        self._lines, self._count, self._offset = defaultdict(list), 0, 0
        path.touch()

    def __reduce__(self):
        return Journal, (self.path,)

    def write(self, id, verb, subject, *details):
        line = json.dumps([id, time.time(), os.getpid(), verb, subject, details])
        with self.path.open("ab", buffering=0) as file:
            file.write(f"\n{line}\n".encode())

    def read(self):
        """Each conversation's lines so far."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            text = file.read().rpartition(b"\n")[0]
        self._offset += len(text)
        for line in text.splitlines():
            try:
                id, *rest = json.loads(line)
            except ValueError:  # It is blank, or a kill has cut it short.
                continue
            self._count += 1
            self._lines[id].append(Line(self._count, *rest))
        return self._lines


def photo_of(message_id):
    return b"\x89PNG\r\n\x1a\n" + message_id.encode() * 3000


def content_of(message):
    photos = [hashlib.sha256(x.data).hexdigest()[:12] for x in message.attachments]
    return [message.text, photos, [x.label for x in message.choices]]


class Oracle:
    """Judges one conversation."""

    def __init__(self, id, journal, history, counts):
        self.id, self.lines, self.history, self.counts = id, journal[id], history, counts
        self.killed_at = {x.subject: x.number for x in journal[""] if x.verb == "kills"}
        self.stalls = [x for x in journal[""] if x.verb == "stalls"]
        self.about = defaultdict(list)
        for line in self.lines:
            self.about[line.verb, line.subject].append(line)
        self.written = {x.subject: x.details for x in self.with_verb("writes")}

    def with_verb(self, *verbs):
        return [line for line in self.lines if line.verb in verbs]

    def check(self):
        self.check_user_messages()
        self.check_sends()
        self.check_program()
        self.check_tool()

    def check_user_messages(self):
        """Each acknowledged message is there once, as it was written."""
        messages = [x for x in self.history if x.role == "user"]
        times = Counter(x.id for x in messages)
        acknowledged = {x.subject for x in self.with_verb("acknowledged")}
        assert not (lost := acknowledged - set(times)), f"{lost} were lost"
        assert not (doubled := [id for id in times if times[id] > 1]), f"{doubled} were doubled"
        labels = {}
        for line in self.with_verb("arrives"):
            (_, _, names), tokens = line.details
            labels.update(zip(tokens, names, strict=True))
        for message in messages:
            text, token, has_photo = self.written[message.id]
            assert message.text == (labels[token] if token else text), f"{message} was altered"
            assert [x.data for x in message.attachments] == [photo_of(message.id)] * has_photo
            self.counts.update({"user messages": 1, "photos": int(has_photo)})
        for id in self.written.keys() - acknowledged:
            assert self.written[id][1], f"{id} was refused, and is no choice"
            self.counts["old choices refused"] += 1

    def check_sends(self):
        """Each bot message arrives, in order, and is sent again only after a failure or a kill."""
        said = {x.id: content_of(x) for x in self.history if x.role == "bot"}
        for verb in "sending", "arrives":
            order = [id for id, _ in itertools.groupby(x.subject for x in self.with_verb(verb))]
            for sent, expected in itertools.zip_longest(order, said):
                assert sent == expected, f"{self.id}: {sent} was sent in place of {expected}"
        for line in self.with_verb("arrives"):
            assert line.details[0] == said[line.subject], f"{self.id}: {line} was altered"
        for last, new in itertools.pairwise(self.with_verb("sending")):
            cause = self.cause_to_repeat(last, new)
            if new.subject == last.subject:
                assert cause, f"{self.id}: {new} was repeated for no reason"
                self.counts[f"sent again after a {cause}"] += 1
            else:
                assert cause != "failure", f"{self.id}: {last} failed, and was not sent again"
        self.counts["bot messages"] += len(said)
        self.counts["sends that hung"] += len(self.with_verb("hangs"))

    def cause_to_repeat(self, last, new):
        """What has happened to the worker of one call of `send`, before the next call began."""
        failures = [x for x in self.about["fails", last.subject] if x.pid == last.pid]
        if any(last.number < x.number < new.number for x in failures):
            return "failure"
        if self.killed_at.get(last.pid, new.number) < new.number:
            return "kill"
        stalls = [x for x in self.stalls if x.pid == last.pid]
        return "stall" if any(x.subject < new.time and last.time < x.time for x in stalls) else None

    def check_program(self):
        """The history is that of one run of the program, and each message has its place in it."""
        steps = (
            step
            for lap in itertools.count()
            for step in (*(f"{x} {lap}{y}" for y in "abc" for x in ("ask", "end")), f"paid {lap}")
        )
        asked, heard = [], []  # Since the last question ended.
        for message in self.history:
            if message.role == "user":
                heard.append(message)
                continue
            verb, name, *words = message.text.split()
            if asked and message.text == asked[0].text:
                asked.append(message)
                assert len(asked) <= len(heard) + 1, f"{self.id}: {message} has no cause"
                continue
            step = f"{'end' if verb in ('got', 'late') else verb} {name}"
            assert step == next(steps), f"{self.id}: {message} is out of place"
            if verb == "ask":
                asked = [message]
            elif verb != "paid":
                crossed = heard[: len(heard) - len(words)]
                self.check_crossed(asked[0], crossed)
                if verb == "got":
                    self.check_answer(asked[0], heard[len(crossed) :], message)
                self.counts["deadlines fired"] += verb == "late"
                asked, heard = [], []
        assert asked, f"{self.id} does not stand at a question"
        self.check_crossed(asked[0], heard)

    def check_answer(self, question, answers, echo):
        """The program got just these messages, and each was submitted after the question came."""
        assert echo.text.split()[2:] == [x.text for x in answers], f"{self.id}: {echo} is wrong"
        assert echo.attachments == tuple(file for x in answers for file in x.attachments)
        arrival = self.about["arrives", question.id][0]
        for answer in answers:
            assert self.about["acknowledged", answer.id], f"{answer} was refused, and answers"
            # Any call of `submit` that began before the first one returned may have stored it.
            stored = self.about["submitted", answer.id][0].number
            began = max(x.number for x in self.about["has begun", answer.id] if x.number < stored)
            assert arrival.number < began, f"{answer} answers {question}, which came later"
            if token := self.written[answer.id][1]:
                assert token in [x.token for x in question.choices], f"{answer} is an old choice"
                assert len(answers) == 1
                self.counts["choices taken"] += 1
        self.counts["messages that answer"] += len(answers)

    def check_crossed(self, question, messages):
        """A message answers nothing only if it is an old choice, or came ahead of the question."""
        ends = (self.about[verb, question.id] for verb in ("sending", "sent"))
        is_sent_at = max(line.number for lines in ends for line in lines)
        has_end = is_sent_at in [x.number for x in self.about["sent", question.id]]
        for message in messages:
            if token := self.written[message.id][1]:
                assert token not in [x.token for x in question.choices], f"{message} was ignored"
            elif has_end:  # A kill can come between the end of `send` and that line.
                began = self.about["submitting", message.id][0].number
                assert began < is_sent_at, f"{message} came after {question}, and was ignored"
        self.counts["messages that crossed"] += len(messages)

    def check_tool(self):
        """A call runs again only before its commit, and always with the same key.

        A worker that has stalled past its lease goes on with its turn until its next commit is
        refused. So it may run a call that another worker has committed meanwhile.
        """
        keys, seen = {}, set()
        for line in self.with_verb("pays", "sees"):
            if line.verb == "sees":
                seen.add(line.subject)
                continue
            if line.subject in seen:
                stalls = (x for x in self.stalls if x.pid == line.pid)
                has_stalled = any(x.subject < line.time < x.time + 5 for x in stalls)
                assert has_stalled, f"{self.id}: {line} ran again after its commit"
                self.counts["tools run late by a stalled worker"] += 1
            assert keys.setdefault(line.subject, line.details) == line.details
        paid = [x.text.split()[1] for x in self.history if x.text.startswith("paid")]
        assert list(keys) == paid
        self.counts["tool calls"] += len(paid)
        self.counts["tools run again"] += len(self.with_verb("pays")) - len(paid)
        self.counts["failed turns"] += len(self.with_verb("model fails"))
