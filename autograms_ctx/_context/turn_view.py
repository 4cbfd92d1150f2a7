"""What a program sees of its turn."""

from typing import Any

from .frames import frame_var
from .keys import digest, digest_values
from .turn import ActiveTurn


class Turn:
    """What `get_turn()` returns."""

    __slots__ = ("_active",)

    def __init__(self, active: ActiveTurn) -> None:
        self._active = active

    @property
    def deps(self) -> Any:
        """This turn's deps, which are never stored. `get_deps` also checks their class."""
        return self._active.deps

    @property
    def conversation_id(self) -> str | None:
        """The id of a stored conversation; otherwise None."""
        return self._active.conversation_id

    @property
    def key(self) -> str:
        """An idempotency key: the same for every attempt at the program's next move.

        If a message fails and the user sends a different one, both have this key. Use `key_for` to
        tell such operations apart.

        A tool has a key of its own for each call, and a message handler for each message. So has a
        turn of `apply(func=)`, where it is the same again for the same `message_id`.
        """
        active, frame = self._active, frame_var.get()
        if active.is_side_turn:
            key = digest(active.identity, active.side_id)
        else:
            move = active.conversation.moves if active.key_move is None else active.key_move
            key = f"{active.identity}-{move}"
        if frame and frame.builtins and frame.session.turn is active:
            key = digest(key, *(builtin.salt for builtin in frame.builtins))
        return active.earlier_keys.get(key, key)

    def key_for(self, *parts: object) -> str:
        """An idempotency key for one operation, made from `key` and the values that describe it.

        Equal parts give the same 32 hex digits in any process, and other parts give others. Each
        part must be storable, or this raises `UnstorableError`.
        """
        return digest(self.key, digest_values(parts, self._active.limits))
