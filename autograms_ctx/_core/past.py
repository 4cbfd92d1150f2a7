"""The whole history for a request, at a cost that hardly grows with its length.

A model may change the messages that it is given, so they must be its own. Yet to copy them all
would be most of a long conversation's turn. So past turns are formatted once, and their dicts are
lent to one request at a time:

- While the list that has borrowed them exists, any other request gets copies.
- If one of them is changed, none is used again, and the history is formatted afresh.
"""

import weakref
from collections.abc import Callable
from typing import Any

from .history import add_message, split_turns
from .log import Log, lock


class _Borrower(list[Any]):
    __slots__ = ("__weakref__",)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Loan:
    """Shared by all the copies of a log that share formatted messages."""

    __slots__ = ("borrower", "changed", "scopes")

    def __init__(self, scopes: tuple[int, ...]) -> None:
        self.scopes, self.changed = scopes, False
        self.borrower: weakref.ref[_Borrower] | None = None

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
    messages = _Borrower()
    add_message(messages, "system", prompt)
    with lock:
        loan, done, past = log.formatted or (None, 0, [])
        if loan is None or loan.changed or loan.scopes != scopes:
            loan, done, past = _Loan(scopes), 0, []
        turns, now = split_turns(log.visible_since(scopes, done), instruction)
        if turns:
            past = past.copy()  # Other copies of the log hold the old list.
            for asked, output in turns:
                add_message(past, "user", asked, loan.message)
                add_message(past, "assistant", output.text, loan.message)
            log.formatted = loan, output.index + 1, past
        if loan.borrower and loan.borrower() is not None:
            messages += map(dict.copy, past)
        else:
            messages += past
            loan.borrower = weakref.ref(messages)
    add_message(messages, "user", now)
    return messages
