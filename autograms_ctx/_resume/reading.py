"""From a `Saved` to live objects, and to the functions as they are now."""

from collections.abc import Sequence
from typing import Any

from .._base.errors import AutogramsError, FormatError, ResumeError
from .function import Reentry, Resumable
from .saved import Saved, spoken
from .values.decoding import Decoder
from .values.kinds import Gone
from .values.names import Names
from .values.paths import behind


def decoder_for(saved: Saved, names: Names) -> Decoder:
    """`names` says where the program is. All that one decoder reads is one graph of objects."""
    if saved.home != names.home:
        names.alias(saved.home, names.anchors.get("@root"))
    return Decoder(saved.nodes, names)


def read_alone(saved: Saved, names: Names) -> Any:
    """The shared values, for a reader that wants nothing else."""
    return read_shared(saved, decoder_for(saved, names))


def read_shared(saved: Saved, decoder: Decoder, into: dict[str, Any] | None = None) -> Any:
    if saved.shared is None:
        return {} if into is None else into
    try:
        return decoder.value(saved.shared, into)
    except AutogramsError:
        raise
    except Exception as error:
        raise _failure("the stored values", error) from _cause(error)


def read_stack(saved: Saved, decoder: Decoder) -> list[Reentry]:
    """The way back into each function, the outermost first. None of their code is run."""
    names, stack = decoder.names, []
    try:
        for name, position, _, _ in saved.stack:
            function: Resumable | None = behind(names.find_paused(name))
            if function is None:
                what = name[0] or "the root"
                raise Gone(f"{what} is not a function with @autograms_function on top")
            names.note(function.function)
            stack.append(Reentry(function, function.stop_at(position)))
        # Only now, as a local may be found by way of any function on the stack.
        for depth, entry in enumerate(stack):
            if entry.stop.locals:
                _restore(entry, decoder, *saved.stack[depth][2:])
    except AutogramsError:
        raise
    except Exception as error:
        raise _failure("the paused program", error) from _cause(error)
    return stack


def _restore(entry: Reentry, decoder: Decoder, parts: dict[str, Any], unset: Sequence[str]) -> None:
    for local in entry.stop.locals:
        if local.key in parts:
            entry.values[local.name] = decoder.value(parts[local.key])
        elif callable(callee := _global(entry.function, local.callee)):
            entry.values[local.name] = callee  # An edit has wrapped the await in a call.
        elif local.required and local.key not in unset:
            where = f"{entry.function.wrapper.__qualname__}, at line {entry.stop.line},"
            raise Gone(f"{where} now needs {spoken(local.key)}, which was not stored")


def _global(function: Resumable, name: str) -> object:
    return function.function.__globals__.get(name, function.function.__builtins__.get(name))


def _failure(what: str, error: Exception) -> AutogramsError:
    if isinstance(error, Gone):
        return ResumeError(f"Cannot restore {what}: {error}.")
    return FormatError(f"Cannot restore {what}: the data is damaged ({error!r}).")


def _cause(error: Exception) -> BaseException | None:
    return error.__cause__ if isinstance(error, Gone) else error
