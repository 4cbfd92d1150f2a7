"""Functions that are given in place of a prompt's text, as in `set_system_prompt(tone)`.

Such a function is stored by its name, as a `PromptFunction`. Each time the prompt is read in a
turn, the function is found by that name and called, so its text follows deploys and changing data.
The conversation keeps the last text in `prompt_texts`, for readers outside a turn.
"""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from types import MethodType
from typing import Any

from .._arguments import check_text, describe, is_async_or_generator
from .._errors import CannotResolve, ResumeError, TurnError, UnstorableError
from .._history import log_lock
from .._prompts import BASE_PROMPT, Prompt, PromptFunction, functions_in, prompt_text
from .._values import References
from .turn import ActiveTurn

GivesPrompt = Callable[[], str]

_is_calling = ContextVar("autograms_ctx.in_prompt_function", default=False)


def check_prompt(given: object, what: str) -> str | GivesPrompt:
    """Return `given`, if it is text or a plain function. `what` is its name in errors."""
    if isinstance(given, str):
        return str.__str__(given)
    if not callable(given) or isinstance(given, type):
        raise TypeError(
            f"{what} must be a str, not {describe(given)}. A function that returns one will do too."
        )
    if is_async_or_generator(given):
        raise TypeError(
            f"{what} must be a str or a plain `def`, and {_label(given)} is async or a generator. "
            "Fetch what it needs beforehand, and let it read that from deps or user_globals."
        )
    return given


def call_for_text(function: GivesPrompt) -> str:
    """Call a prompt function. It sees the running scope, but may not read or set the prompt."""
    context = copy_context()
    context.run(_is_calling.set, True)
    return check_text(context.run(function), f"The prompt that {_label(function)} returns")


def refuse_in_prompt_function() -> None:
    """Raise if a prompt function is running."""
    if _is_calling.get():
        raise TurnError(
            "A prompt function cannot read or set the prompt that it is part of. Return only its "
            "own lines, and give it to append_system_prompt()."
        )


def _call_and_keep(turn: ActiveTurn, stored: PromptFunction, function: GivesPrompt) -> str:
    """Return the function's text, and keep that in the conversation as its last."""
    refuse_in_prompt_function()
    text, conversation = call_for_text(function), turn.conversation
    with log_lock:
        conversation.prompt_texts = {**conversation.prompt_texts, stored: text}
    return text


def add_function(turn: ActiveTurn, function: GivesPrompt) -> PromptFunction:
    """Return the name by which to store a prompt function, and call it once for its first text."""
    owner, method = function, ""
    if isinstance(function, MethodType):
        owner, method = function.__self__, _attribute_of(function)  # type: ignore[assignment]
    name = turn.references.lasting_name(owner)
    if name is None or (method and getattr(owner, method, None) != function):
        raise UnstorableError(
            f"A prompt function is stored by its name, and no name leads to {_label(function)}. "
            "Use a `def` at the top of a module, or a method of deps, of the root's object or of "
            "a global. It can read this conversation's own values from user_globals."
        )
    stored = PromptFunction(name[0], name[1:], method)
    _call_and_keep(turn, stored, function)
    return stored


def _attribute_of(method: MethodType) -> str:
    """Return the attribute that gives `method`. For `Shop.__tone`, that is `_Shop__tone`."""
    if getattr(method.__self__, method.__name__, None) == method:
        return method.__name__
    members = (member for cls in type(method.__self__).__mro__ for member in vars(cls).items())
    return next((name for name, x in members if x is method.__func__), method.__name__)


def text_in_turn(turn: ActiveTurn, prompt: Prompt) -> str:
    """Return the text of `prompt`, with what its functions return now."""
    texts = dict(turn.conversation.prompt_texts)  # Another thread may be reading the prompt too.
    for stored in functions_in([prompt]):
        function = turn.base_prompt if stored == BASE_PROMPT else _find_for_turn(stored, turn)
        if function is not None:
            texts[stored] = _call_and_keep(turn, stored, function)
    return prompt_text(prompt, texts)


def _find_for_turn(stored: PromptFunction, turn: ActiveTurn) -> Any:
    """Return today's function of that name.

    If it is gone and no program is paused, return None. Only the prompt of a run that has ended can
    have it then, and its last text is used.
    """
    if stored.path[0] == "@deps" and turn.deps is None:
        raise TurnError(
            "The prompt has a function from its deps, and this turn has none. Pass them with "
            "every turn: bot.reply(text, deps=...), and likewise to send_event() and run_timers()."
        )
    try:
        return _find(stored, turn.references)
    except ResumeError:
        # Only `apply(func=)` leaves the program paused while it runs. Any other turn has already
        # checked the paused scopes, with `find_prompt_functions`.
        if turn.conversation.pause:
            raise
        return None


def find_prompt_functions(turn: ActiveTurn) -> None:
    """Raise `ResumeError` if a prompt function that the program may need is gone. Call none."""
    conversation, references = turn.conversation, turn.references
    conversation.saved.alias_root_module(references)
    scopes = conversation.pause.scopes if conversation.pause else ()
    for scope in (*scopes, None):
        for stored in functions_in([scope.prompt if scope else conversation.start_prompt]):
            # A turn that does not need the prompt may come without the deps that give it.
            if stored == BASE_PROMPT or (stored.path[0] == "@deps" and turn.deps is None):
                continue
            try:
                _find(stored, references)
            except ResumeError as error:
                if scope:
                    error.function, error.line = scope.function, scope.line
                raise


def _find(stored: PromptFunction, references: References) -> Any:
    """Return today's function of that name, or raise `ResumeError`."""
    try:
        found = references.resolve(stored.label, stored.path)
        if callable(found := getattr(found, stored.method, None) if stored.method else found):
            return found
        reason = "it is no longer a function"
    except CannotResolve as error:
        reason = str(error)
    name = "".join(stored.path).lstrip("@") + (stored.method and "." + stored.method)
    cause = f"the prompt function {name} is gone: {reason}"
    failure = ResumeError(
        f"Cannot restore a prompt, as {cause}. If you renamed the function, keep its old name as "
        "an alias: `old_name = new_name`."
    )
    failure.cause = cause
    raise failure


def _label(function: object) -> str:
    """Return the name by which errors call `function`."""
    return str(getattr(function, "__qualname__", f"a {type(function).__qualname__}"))
