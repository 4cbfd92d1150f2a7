"""The smallest pausing bot. It runs on any model:

autograms-ctx chat examples/chat.py --model local:HuggingFaceTB/SmolLM2-135M-Instruct
"""

from autograms_ctx import autograms_function, reply, reply_instruction, set_system_prompt


def assistant() -> str:
    return "You are a friendly assistant. Answer in a sentence or two."


@autograms_function()
async def chatbot() -> None:
    await reply("Hello! What shall we talk about?")
    while True:
        set_system_prompt(assistant)
        await reply_instruction("")
