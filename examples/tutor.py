"""A tutor that uses decisions, thoughts and a local scope. It needs a capable model:

autograms-ctx chat examples/tutor.py --model openai:MODEL
"""

from dataclasses import dataclass

from autograms_ctx import (
    append_system_prompt,
    autograms_function,
    generate_object,
    multiple_choice,
    reply,
    reply_instruction,
    say,
    say_instruction,
    set_system_prompt,
    thought,
    yes_or_no,
)

TOPICS = ["fractions", "percentages", "equations"]


@dataclass
class Exercise:
    question: str
    answer: str


@autograms_function(conv_scope="local")  # Starts with no history, and leaves none to its caller.
async def practise(topic: str) -> bool:
    append_system_prompt(f"The topic is {topic}. Never give the answer away.")
    exercise = await generate_object("Write one short exercise.", Exercise)
    await reply(exercise.question)
    for hints_left in (2, 1, 0):
        if await yes_or_no(f"The right answer is {exercise.answer!r}. Did the student give it?"):
            await say("That's right.")
            return True
        if hints_left:
            await thought("Work out where the student went wrong.")
            await reply_instruction("Give one hint, and ask the student to try again.")
    await say(f"The answer was {exercise.answer}.")
    return False


@autograms_function()
async def chatbot() -> str:
    set_system_prompt("You are a patient maths tutor. Be brief.")
    await reply(f"Shall we practise {', '.join(TOPICS[:-1])} or {TOPICS[-1]}?")
    topic = TOPICS[await multiple_choice("Which topic did the student pick?", TOPICS)]
    results = [await practise(topic)]
    await reply("Another one?")
    while await yes_or_no("Does the student want another exercise?"):
        results.append(await practise(topic))
        await reply("Another one?")
    await say_instruction(f"Say goodbye, and suggest what to study after {topic}.")
    return f"You solved {sum(results)} of {len(results)}."
