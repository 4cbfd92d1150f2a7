"""OLD FORM: the free functions that `Restorer` replaces. Delete this file with their last use."""

from collections.abc import Sequence
from typing import Any

from .._values import Decoder, Names
from .locating import Standing
from .restoring import Restorer
from .runtime import Reentry
from .saving import Saved


def _restorer(saved: Saved, decoder: Decoder) -> Restorer:
    restorer = object.__new__(Restorer)
    restorer._saved, restorer._decoder = saved, decoder
    return restorer


def decoder_for(saved: Saved, names: Names) -> Decoder:
    return Restorer(saved, names)._decoder


def read_alone(saved: Saved, names: Names) -> Any:
    return Restorer(saved, names).read_shared()


def read_shared(saved: Saved, decoder: Decoder, into: dict[str, Any] | None = None) -> Any:
    return _restorer(saved, decoder).read_shared(into)


def read_stack(saved: Saved, decoder: Decoder, standings: Sequence[Standing]) -> list[Reentry]:
    return _restorer(saved, decoder).read_stack(standings)


def read_held(saved: Saved, decoder: Decoder) -> list[list[Any]]:
    return _restorer(saved, decoder).read_held()


def take_up(saved: Saved, decoder: Decoder, stack: Sequence[Reentry]) -> None:
    _restorer(saved, decoder).take_up(stack)
