"""The functions that ask the model and go on: for a message, a thought, a decision or an object.

All take the same options. `max_turns` bounds the history that is sent, `model` replaces the
conversation's for this call, and `temperature` and `max_tokens` replace the model's own. An answer
that the user never sees is an error if it was cut off, unless the call gave `max_tokens` itself.
"""

from collections.abc import Iterable
from typing import Any, TypeVar, overload

from .._context import may_pause
from .._llm import MaxTurns, Model, Shape
from .._tools import Tools
from .model_call import ModelCall
from .prompts import log_thought_turn
from .speaking import speak
from .tool_loop import ToolLoop, must_commit

T = TypeVar("T")


@may_pause
async def say_instruction(
    instruction: str,
    *,
    tools: Tools | None = None,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> str:
    """Have the model write a message, following `instruction`. Say it, and return it.

    It may call `tools` first, any number of times. Text that comes with a call is said too.
    """
    call = ModelCall(
        instruction,
        max_turns=max_turns,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
    )
    if tools is not None or must_commit():
        return await ToolLoop.begin("say_instruction", call, tools).run()
    return await speak(call)


@may_pause
async def thought(
    instruction: str,
    *,
    tools: Tools | None = None,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> str:
    """Have the model follow `instruction`, and record the answer for its later calls to see.

    It may call `tools` first. Nothing that it writes is said.
    """
    call = ModelCall(
        instruction,
        max_turns=max_turns,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
    )
    if tools is not None or must_commit():
        return await ToolLoop.begin("thought", call, tools).run()
    text = await call.unseen_text()
    log_thought_turn(text, instruction)
    return text


async def silent_thought(
    instruction: str,
    *,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> str:
    """Have the model follow `instruction`, and record nothing."""
    call = ModelCall(
        instruction,
        max_turns=max_turns,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
    )
    return await call.unseen_text()


async def yes_or_no(
    question: str,
    *,
    max_turns: MaxTurns = "question",
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> bool:
    """Have the model decide. By default it sees the history from the bot's last question on."""
    call = ModelCall(
        question, max_turns=max_turns, model=model, temperature=temperature, max_tokens=max_tokens
    )
    return await call.shaped(Shape.one_of(["yes", "no"])) == 0


async def multiple_choice(
    question: str,
    choices: Iterable[str],
    *,
    max_turns: MaxTurns = "question",
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> int:
    """The index of the model's choice. By default it sees from the bot's last question on."""
    call = ModelCall(
        question, max_turns=max_turns, model=model, temperature=temperature, max_tokens=max_tokens
    )
    return await call.choose(choices)


@overload
async def generate_object(
    instruction: str,
    obj_structure: type[T],
    *,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> T: ...
@overload
async def generate_object(
    instruction: str,
    obj_structure: object,
    *,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> Any: ...
async def generate_object(
    instruction: str,
    obj_structure: object,
    *,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> Any:
    """Have the model write a value of any type that pydantic takes, which is then validated."""
    call = ModelCall(
        instruction,
        max_turns=max_turns,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
    )
    return await call.shaped(Shape.instance_of(obj_structure))


async def generate_list(
    instruction: str,
    *,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> list[str]:
    """Have the model write a list of strings."""
    call = ModelCall(
        instruction,
        max_turns=max_turns,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
    )
    return await call.shaped(Shape.list_of_text())


async def generate_fixed_dict(
    instruction: str,
    keys: Iterable[str],
    *,
    max_turns: MaxTurns = -1,
    model: Model | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
) -> dict[str, str]:
    """Have the model write a string for each of `keys`."""
    call = ModelCall(
        instruction,
        max_turns=max_turns,
        model=model,
        temperature=temperature,
        max_tokens=max_tokens,
    )
    return await call.shaped(Shape.dict_of_text(keys))
