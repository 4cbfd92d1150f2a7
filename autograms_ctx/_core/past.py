"""The whole history for a request, at a cost that hardly grows with its length.

A model may change the messages that it is given, so they must be its own. Yet to copy them all
would be most of a long conversation's turn. So all but the last few turns are formatted once, and
their dicts are lent to one request at a time:

- While the list that has borrowed them exists, any other request gets copies.
- If one of them is changed, none is used again, and the history is formatted afresh.
"""

import weakref
from collections.abc import Callable
from typing import Any

from .history import Messages, add_message, add_turns, split_turns
from .log import Log, lock

_BATCH = 5  # Until this many turns are new, it is cheaper to format them again than to keep them.
_NO_PAST: tuple[Any, int, Messages] = None, 0, []


class _Borrower(list[Any]):
    __slots__ = ("__weakref__",)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Loan:
    """Shared by all the copies of a log that share formatted messages."""

    __slots__ = ("_borrower", "changed", "scopes")

    def __init__(self, scopes: tuple[int, ...]) -> None:
        self.scopes, self.changed = scopes, False
        self._borrower: weakref.ref[Messages] | None = None

    def lend(self, borrower: Messages) -> bool:
        if free := self._borrower is None or self._borrower() is None:
            self._borrower = weakref.ref(borrower)
        return free

    def message(self, fields: dict[str, str]) -> "_Lent":
        message = _Lent(fields)
        message.loan = self
        return message


def _noticed(method: Callable[..., Any]) -> Any:
    def change(message: "_Lent", /, *args: Any, **kwargs: Any) -> Any:
        if loan := getattr(message, "loan", None):
            with lock:
                loan.changed = True
        return method(message, *args, **kwargs)

    return change


class _Lent(dict[str, str]):
    __slots__ = ("loan",)
    loan: _Loan

    __setitem__, __delitem__ = _noticed(dict.__setitem__), _noticed(dict.__delitem__)
    update, __ior__ = _noticed(dict.update), _noticed(dict.__ior__)
    pop, popitem = _noticed(dict.pop), _noticed(dict.popitem)
    clear, setdefault = _noticed(dict.clear), _noticed(dict.setdefault)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def whole_history(log: Log, scopes: tuple[int, ...], instruction: str, prompt: str) -> list[Any]:
    """The same as `format_history(...).messages()` of all the entries of `scopes`."""
    with lock:
        loan, done, past = log.formatted or _NO_PAST
        if loan and (loan.changed or loan.scopes != scopes):
            loan, done, past = _NO_PAST
        recent, now = split_turns(log.visible_since(scopes, done), instruction)
        if len(recent) >= _BATCH:
            loan, end = loan or _Loan(scopes), past[-1:]  # The last may be merged with the next.
            add_turns(end, recent)
            past = [*past[:-1], *map(loan.message, end)]  # Other logs hold the old list.
            log.formatted, recent = (loan, recent[-1][1].index + 1, past), []
        messages: Messages = _Borrower() if past else []
        add_message(messages, "system", prompt)
        if past:
            messages += past if loan.lend(messages) else map(dict.copy, past)
    add_turns(messages, recent)
    add_message(messages, "user", now)
    return messages
