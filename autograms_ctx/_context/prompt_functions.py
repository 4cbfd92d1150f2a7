"""The functions that give prompts: how one is named, found again, and called."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from types import MethodType
from typing import Any

from .._arguments import check_text, describe, is_async_or_generator
from .._errors import CannotResolve, ResumeError, TurnError, UnstorableError
from .._history import log_lock
from .._prompts import BASE_PROMPT, Prompt, PromptFunction, functions_in, prompt_text
from .._values import Names
from .turn import ActiveTurn

GivesPrompt = Callable[[], str]

_is_calling = ContextVar("autograms_ctx.in_prompt_function", default=False)


def check_prompt(given: object, what: str) -> str | GivesPrompt:
    if isinstance(given, str):
        return str.__str__(given)
    if not callable(given) or isinstance(given, type):
        raise TypeError(
            f"{what} must be a str, not {describe(given)}. A function that returns one will do too."
        )
    if is_async_or_generator(given):
        raise TypeError(
            f"{what} must be a str or a plain `def`, and {_spoken(given)} is async or a generator. "
            "Fetch what it needs beforehand, and let it read that from deps or user_globals."
        )
    return given


def call_for_text(function: GivesPrompt) -> str:
    """It sees the running scope, but cannot change that scope's prompt."""
    context = copy_context()
    context.run(_is_calling.set, True)
    return check_text(context.run(function), f"The prompt that {_spoken(function)} returns")


def add_function(turn: ActiveTurn, function: GivesPrompt) -> PromptFunction:
    """Name a function that the program has given, and see that it has a text."""
    owner, method = function, ""
    if isinstance(function, MethodType):
        owner, method = function.__self__, _attribute_of(function)  # type: ignore[assignment]
    name = turn.names.lasting_name(owner)
    if name is None or (method and getattr(owner, method, None) != function):
        raise UnstorableError(
            f"A prompt function is stored by its name, and no name leads to {_spoken(function)}. "
            "Use a `def` at the top of a module, or a method of deps, of the root's object or of "
            "a global. It can read this conversation's own values from user_globals."
        )
    stored = PromptFunction(name[0], name[1:], method)
    _refresh(turn, stored, function)
    return stored


def _attribute_of(method: MethodType) -> str:
    """What its class keeps it under. That of a `__private` one is not its own name."""
    if getattr(method.__self__, method.__name__, None) == method:
        return method.__name__
    members = (member for cls in type(method.__self__).__mro__ for member in vars(cls).items())
    return next((name for name, x in members if x is method.__func__), method.__name__)


def text_in_turn(turn: ActiveTurn, prompt: Prompt) -> str:
    """The text of `prompt`, with what its functions return now."""
    texts = dict(turn.conversation.prompt_texts)  # Another thread may be reading the prompt too.
    for stored in functions_in([prompt]):
        function = turn.base_prompt if stored == BASE_PROMPT else _todays(stored, turn)
        if function is not None:
            texts[stored] = _refresh(turn, stored, function)
    return prompt_text(prompt, texts)


def _todays(stored: PromptFunction, turn: ActiveTurn) -> Any:
    """None if it is gone, and only a run that has ended had it. Its last text then stands."""
    if stored.path[0] == "@deps" and turn.deps is None:
        raise TurnError(
            "The prompt has a function from its deps, and this turn has none. Pass them with "
            "every turn: bot.reply(text, deps=...), and likewise to send_event() and run_timers()."
        )
    try:
        return _find(stored, turn.names)
    except ResumeError:
        if turn.conversation.pause:  # A side turn. Any other has found those of its scopes.
            raise
        return None


def find_prompt_functions(turn: ActiveTurn) -> None:
    """Raise `ResumeError` if one that the program could need is gone. None of them is called."""
    conversation, names = turn.conversation, turn.names
    conversation.saved.alias_root_module(names)
    scopes = conversation.pause.scopes if conversation.pause else ()
    for scope in (*scopes, None):
        for stored in functions_in([scope.prompt if scope else conversation.start_prompt]):
            # A turn that does not need the prompt may come without the deps that give it.
            if stored == BASE_PROMPT or (stored.path[0] == "@deps" and turn.deps is None):
                continue
            try:
                _find(stored, names)
            except ResumeError as error:
                if scope:
                    error.function, error.line = scope.function, scope.line
                raise


def _find(stored: PromptFunction, names: Names) -> Any:
    try:
        found = names.resolve(stored.label, stored.path)
        if callable(found := getattr(found, stored.method, None) if stored.method else found):
            return found
        reason = "it is no longer a function"
    except CannotResolve as error:
        reason = str(error)
    name = "".join(stored.path).lstrip("@") + (stored.method and "." + stored.method)
    cause = f"the prompt function {name} is gone: {reason}"
    failure = ResumeError(
        f"Cannot restore a prompt, as {cause}. If it was renamed, keep `old_name = new_name`."
    )
    failure.cause = cause
    raise failure


def refuse_in_prompt_function() -> None:
    if _is_calling.get():
        raise TurnError(
            "A prompt function cannot read or set the prompt that it is part of. Return only its "
            "own lines, and give it to append_system_prompt()."
        )


def _refresh(turn: ActiveTurn, stored: PromptFunction, function: GivesPrompt) -> str:
    refuse_in_prompt_function()
    text, conversation = call_for_text(function), turn.conversation
    with log_lock:
        conversation.prompt_texts = {**conversation.prompt_texts, stored: text}
    return text


def _spoken(function: object) -> str:
    return str(getattr(function, "__qualname__", f"a {type(function).__qualname__}"))
