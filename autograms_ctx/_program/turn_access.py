"""What a program can ask about the turn that runs it."""

from collections.abc import Callable
from typing import TypeVar, cast, get_origin

from typing_extensions import get_protocol_members, is_protocol, is_typeddict

from .._arguments import describe
from .._context import Turn, current_frame
from .._errors import TurnError

T = TypeVar("T")


def get_turn() -> Turn:
    """The running turn: its `deps`, `conversation_id` and idempotency keys."""
    return _turn("get_turn()")


def _turn(caller: str) -> Turn:
    turn = current_frame().session.turn
    if turn is None:
        raise TurnError(f"{caller} works only in a program that an Autogram runs.")
    return cast(Turn, turn.public)


# Type checkers refuse a Protocol or an abstract class as a `type[T]`, but not as a callable.
def get_deps(cls: Callable[..., T]) -> T:
    """This turn's `deps`, which must be a `cls`. If they are not, that is a `TurnError`.

    For a `Protocol` or a `TypedDict`, it is enough that they have its members or its required keys.
    Call it again after a pause: each turn brings its own deps.
    """
    wanted = get_origin(cls) or cls  # Of `Repository[Order]`, only the class can be checked.
    if not isinstance(wanted, type) or (
        wanted.__module__ in ("types", "typing") and wanted is not cls
    ):
        raise TypeError(f"get_deps() takes one class, as in get_deps(Shop), not {describe(cls)}.")
    deps, name = _turn("get_deps()").deps, wanted.__name__
    if deps is None:
        raise TurnError(
            f"get_deps({name}) found no deps. They are not stored, so pass them with every "
            "turn: bot.reply(text, deps=...), and likewise to send_event(), run_timers(), play() "
            "and simulate(); or --deps on the command line. Better, give the bot a function of "
            "the conversation's id: Autogram(root, deps=...)."
        )
    # Deps hold secrets, so the errors give only their class.
    found = f"get_deps({name}) found deps of the class {type(deps).__qualname__}"
    if is_protocol(wanted):
        missing = [member for member in get_protocol_members(wanted) if not hasattr(deps, member)]
    elif is_typeddict(wanted):
        missing = list(
            vars(wanted)["__required_keys__"] - set(deps if isinstance(deps, dict) else ())
        )
    elif isinstance(deps, wanted):
        missing = []
    elif type(deps).__qualname__ == wanted.__qualname__:
        raise TurnError(
            f"{found}, but from the module {type(deps).__module__} and not {wanted.__module__}. "
            "If that is one file, import it by one name everywhere."
        )
    else:
        raise TurnError(
            f"{found}. Pass a {name} as deps. A stand-in can be of a subclass, or a "
            f"Mock(spec={name}); or ask for a Protocol that both fit."
        )
    if missing:
        raise TurnError(f"{found}, which lack {', '.join(sorted(missing))}.")
    return cast(T, deps)
