"""From a `Saved` to live objects, and to the functions as they are now."""

from typing import Any

from ..._errors import AutogramsError, FormatError, ResumeError
from ..errors import CannotResolve
from ..values import Decoder, Names, resumable_of
from .function import Reentry, Resumable
from .saved import Saved, SavedCall, spoken


def decoder_for(saved: Saved, names: Names) -> Decoder:
    """`names` says where the program is. All that one decoder reads is one graph of objects."""
    if saved.root_module != names.root_module:
        names.alias(saved.root_module, names.anchors.get("@root"))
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
        for call in saved.stack:
            function: Resumable | None = resumable_of(names.find_paused(call.function))
            if function is None:
                what = call.function[0] or "the root"
                raise CannotResolve(f"{what} is not a function with @autograms_function on top")
            stack.append(Reentry(function, function.stop_at(call.position)))
        # Only now, as a local may be found by way of any function on the stack.
        for entry, call in zip(stack, saved.stack, strict=True):
            _restore(entry, call, decoder)
    except AutogramsError:
        raise
    except Exception as error:
        raise _failure("the paused program", error) from _cause(error)
    return stack


def _restore(entry: Reentry, call: SavedCall, decoder: Decoder) -> None:
    for local in entry.stop.locals:
        if local.key in call.locals:
            entry.values[local.name] = decoder.value(call.locals[local.key])
        elif callable(callee := _global(entry.function, local.callee)):
            entry.values[local.name] = callee  # An edit has wrapped the await in a call.
        elif local.required and local.key not in call.unset:
            where = f"{entry.function.wrapper.__qualname__}, at line {entry.stop.line},"
            raise CannotResolve(f"{where} now needs {spoken(local.key)}, which was not stored")


def _global(function: Resumable, name: str) -> object:
    return function.function.__globals__.get(name, function.function.__builtins__.get(name))


def _failure(what: str, error: Exception) -> AutogramsError:
    if isinstance(error, CannotResolve):
        return ResumeError(f"Cannot restore {what}: {error}.")
    return FormatError(f"Cannot restore {what}: the data is damaged ({error!r}).")


def _cause(error: Exception) -> BaseException | None:
    return error.__cause__ if isinstance(error, CannotResolve) else error
