"""State that must be put in order when the process forks."""

import os
import threading
import weakref

_registry_lock = threading.RLock()
_registry: "weakref.WeakValueDictionary[int, ForkAware]" = weakref.WeakValueDictionary()
_locked: "list[ForkAware]" = []
_inherited: list[object] = []


class ForkAware:
    """A fork waits for `_lock`, so the child never inherits work that is half done."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _registry_lock:
            _registry[id(self)] = self

    def _before_fork(self) -> None:
        """Called in the parent, with the lock held."""

    def _after_fork(self) -> None:
        """Called in the child, where no other thread has survived."""


def never_close(inherited: object) -> None:
    """Keep the parent's connections from the collector: to close them here would disturb it."""
    _inherited.append(inherited)


def _before() -> None:
    _registry_lock.acquire()
    for member in list(_registry.values()):
        member._lock.acquire()
        _locked.append(member)
        member._before_fork()


def _in_parent() -> None:
    while _locked:
        _locked.pop()._lock.release()
    _registry_lock.release()


def _in_child() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    _locked.clear()
    for member in list(_registry.values()):
        member._lock = threading.RLock()
        member._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
