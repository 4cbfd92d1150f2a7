"""Having the model write a message, and going on."""

from .._prompting import MaxTurns, Model
from .._tools import Tools
from .model_call import ModelCall
from .speaking import speak
from .tool_loop import ToolLoop, must_commit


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
