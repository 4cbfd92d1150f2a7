"""Chatbots as ordinary coroutines, each conversation in a ContextVar of its own."""

from ._base.errors import (
    AutogramsError,
    ConflictError,
    FormatError,
    LimitError,
    MissingExtraError,
    ModelError,
    NoMemoryError,
    PauseError,
    ResumeError,
    StaleTurnError,
    StoreError,
    TurnError,
    UnstorableError,
)
from ._context.memory import MemoryObject, Pending, Scope, get_memory, use_memory, user_globals
from ._core.conversation import Usage
from ._core.history import TurnHistory
from ._program.scopes import autograms_function
from ._resume.values.instances import storable
from .functional import *  # noqa: F403
