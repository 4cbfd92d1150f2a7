"""From a `Saved` to live objects, and to the functions as they are now."""

import math
from typing import Any

from .._base.errors import AutogramsError, FormatError, ResumeError
from .function import Resumable
from .saved import Saved, spoken
from .saving import save_again
from .stack import Activation
from .values.decoding import Decoder
from .values.kinds import Gone
from .values.names import Names
from .values.paths import behind

_UNDECORATED = "is not a function with @autograms_function on top"


class Reader:
    """Decodes the parts of one `Saved` on demand. `names` says where the program is."""

    __slots__ = ("_decoder", "_names", "_saved")

    def __init__(self, saved: Saved, names: Names) -> None:
        self._saved, self._names, self._decoder = saved, names, Decoder(saved.nodes, names)
        if saved.home != names.home:
            names.alias(saved.home, names.anchors.get("@root"))

    def shared(self, into: dict[str, Any] | None = None) -> Any:
        if (part := self._saved.shared) is None:
            return {} if into is None else into
        try:
            return self._decoder.value(part, into)
        except AutogramsError:
            raise
        except Exception as error:
            raise _failure("the stored values", error) from _cause(error)

    def stack(self) -> list[Activation]:
        """The functions as they are now, each at its await. None of their code is run."""
        rows, names, stack = self._saved.stack, self._names, []
        try:
            # A local may be found by way of any function on the stack, so those come first.
            for name, position, _, _ in rows:
                label, path = name[0], name[1:]
                function: Resumable | None = behind(wrapper := names.resolve(label, path))
                if function is None:
                    raise Gone(f"{label or 'the root'} {_UNDECORATED}")
                stack.append(Activation(function, function.stop_at(position), {}))
                names.add_paused(wrapper, path)
            for depth, call in enumerate(stack):
                if call.stop.locals:
                    self._restore(call, *rows[depth][2:])
        except AutogramsError:
            raise
        except Exception as error:
            raise _failure("the paused program", error) from _cause(error)
        return stack

    def _restore(self, call: Activation, parts: dict[str, Any], unset: list[str]) -> None:
        for local in call.stop.locals:
            if local.key in parts:
                call.values[local.name] = self._decoder.value(parts[local.key])
            elif callable(callee := _global(call.function, local.callee)):
                call.values[local.name] = callee  # An edit has wrapped the await in a call.
            elif local.required and local.key not in unset:
                where = f"{call.function.wrapper.__qualname__}, at line {call.stop.line},"
                raise Gone(f"{where} now needs {spoken(local.key)}, which was not stored")

    def with_shared(self, shared: dict[str, Any], name: str, room: float = math.inf) -> Saved:
        """The same stack, with `shared` in place of the shared values that were read."""
        return save_again(self._saved, self._decoder.objects, shared, name, self._names, room)


def _global(function: Resumable, name: str) -> object:
    return function.function.__globals__.get(name, function.function.__builtins__.get(name))


def _failure(what: str, error: Exception) -> AutogramsError:
    if isinstance(error, Gone):
        return ResumeError(f"Cannot restore {what}: {error}.")
    return FormatError(f"Cannot restore {what}: the data is damaged ({error!r}).")


def _cause(error: Exception) -> BaseException | None:
    return error.__cause__ if isinstance(error, Gone) else error
