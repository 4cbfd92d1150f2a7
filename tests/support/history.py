"""A stand-in summarizer, and ways to read a request."""

import re
from bisect import bisect_left
from itertools import pairwise

from autograms_ctx import MemoryObject, Usage
from autograms_ctx.models import ModelResponse
from autograms_ctx.testing import FunctionModel

HEADING = "Summary of the earlier conversation"


def text_of(request):
    return "\n".join(f"{message['role']}: {message['content']}" for message in request.messages)


def tokens(request):
    return len(text_of(request).encode()) // 3


def facts(request):
    return sorted(set(re.findall(r"FACT_[a-z0-9]+", text_of(request))))


def note_taker(**options):
    """Its summary has every fact that it was shown, and nothing else."""
    return FunctionModel(
        lambda request: ModelResponse(" ".join(["Noted:", *facts(request)]), Usage(7, 3)), **options
    )


def talker(**options):
    return FunctionModel(lambda _: "Quite so. " * 6, **options)


def message(number):
    return f"This is message {number}, which is about nothing much at all."


def old_memory(turns, first="FACT_first"):
    texts = [first, *map(message, range(1, turns * 2))]
    roles = ["user", "assistant"] * turns
    return MemoryObject.from_messages(
        {"role": role, "content": text} for role, text in zip(roles, texts, strict=True)
    )


def shared_start(one, other):
    """The length of what both texts begin with."""
    lengths = range(1, min(len(one), len(other)) + 1)
    return bisect_left(lengths, True, key=lambda length: one[:length] != other[:length])


def missed_share(requests):
    """How much of the text lies after the first change from the request before."""
    texts = list(map(text_of, requests))
    same = sum(shared_start(*pair) for pair in pairwise(texts))
    return 1 - same / sum(map(len, texts[1:]))
