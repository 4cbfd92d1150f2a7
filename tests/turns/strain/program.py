"""The program of the strain test, its tools, and a stand-in model that goes by its history.

The program is a list of scenes. An instruction lists jobs, such as `mail:2a`, which is a call of
the tool `mail`. The model asks for each job until it sees a result or a refusal.
"""

from autograms_ctx import (
    ToolCall,
    WaitTimeout,
    autograms_function,
    get_turn,
    reply,
    say,
    say_instruction,
    tool,
    wait_for_event,
)
from autograms_ctx.models import ModelResponse, Usage
from tests.turns.strain.witness import names, witness

TIMEOUT, END, REFUSAL = 60, "The end.", "Nobody approved."


async def answer(request):
    await witness().point("model")
    jobs = [word for word in request.instruction.split() if ":" in word]
    steps = [item for item in request.items or () if hasattr(item, "results")]
    uses = [use for step in steps for use in zip(step.calls, step.results, strict=True)]
    witness().check_history(jobs if request.tools else list(witness().runs), uses)
    settled = {call.arguments["job"] for call, x in uses if not x.is_error or REFUSAL in x.text}
    calls = []
    for job in [job for job in jobs if job not in settled][: witness().calls_at_once]:
        name, serial = job.partition(":")[0], witness().note(f"calls {job}")
        arguments = {"job": job, "serial": serial} if name == "look" else {"job": job}
        calls.append(ToolCall(name, arguments, f"call{serial}"))
    return ModelResponse("" if calls else "Done.", usage=Usage(1, 1), tool_calls=calls)


@autograms_function()
async def ask(after_timeout=False):
    question = witness().ask(after_timeout=after_timeout)
    said = await reply(question)
    witness().use_answer(question, said)
    return question


@autograms_function()
async def verdict():
    """All of these waits have one name, so only its time shows which one an event is for."""
    wait = witness().open_wait(TIMEOUT)
    try:
        event = await wait_for_event("verdict", timeout=TIMEOUT, meanwhile="Wait.", data=wait)
    except WaitTimeout:
        witness().time_out(wait)
        return REFUSAL
    witness().use_event(wait, event)
    return True


async def effect(job, question=None):
    run = witness().begin_tool(job, get_turn().key, question)
    await witness().point("tool, before its effect")
    await witness().point("tool, after its effect")
    witness().note(f"finishes {job}")
    run.is_finished = True
    return "Sent."


async def mail(job: str) -> str:
    """Have an effect."""
    return await effect(job)


@tool(read_only=True)
async def look(job: str, serial: int) -> str:
    """Have no effect."""
    witness().reads.add(serial)
    await witness().point("read-only tool")
    return "Seen."


@autograms_function()
async def book(job: str) -> str:
    """Ask the user, and then have an effect."""
    question = await ask()
    return await effect(job, question)


@autograms_function()
async def by_user(call):
    await ask()
    return True


@autograms_function()
async def by_event(call):
    return await verdict()


@tool(approve=by_user)
async def pay(job: str) -> str:
    """Have an effect, if the user agrees."""
    return await effect(job)


@tool(approve=by_event)
async def refund(job: str) -> str:
    """Have an effect, if an event comes in time."""
    return await effect(job)


def listed(tools, place):
    return " ".join(f"{name}:{place}{'abcde'[n]}" for n, name in enumerate(tools.split()))


@autograms_function()
async def work(tools, place):
    await say_instruction(listed(tools, place), tools=[mail, look, book, pay, refund])


async def work_undecorated(tools, place):
    """No checkpoint can stand here."""
    await say_instruction(listed(tools, place), tools=[mail, look])


async def plain_handler(text):
    if text.startswith("note"):
        await work_undecorated("mail mail", names("M", text)[0])
        return True
    return False


@autograms_function()
async def handler(text):
    if text.startswith("help"):
        await say("Here is help.")
        return True
    if text.startswith("aside"):
        await ask()
    if text.startswith("note"):
        await work("mail", names("M", text)[0])
        return True
    return False


@autograms_function()
async def form(place):
    await ask()
    await say_instruction("Think.")
    await ask()


@autograms_function()
async def deadline(place):
    question = witness().ask(TIMEOUT)
    try:
        said = await reply(question, timeout=TIMEOUT)
    except WaitTimeout:
        witness().time_out(question)
        await ask(after_timeout=True)
    else:
        witness().use_answer(question, said)


@autograms_function()
async def events(place):
    await verdict()
    await say_instruction("Think.")
    await verdict()


@autograms_function()
async def plain_tools(place):
    await work("mail look look mail", place)


@autograms_function()
async def approved_by_user(place):
    await work("pay mail pay", place)


@autograms_function()
async def approved_by_event(place):
    await work("refund look refund", place)


@autograms_function()
async def pausing_tool(place):
    await work("mail book mail", place)


@autograms_function(on_message=plain_handler)
async def no_checkpoint(place):
    await ask()
    await work_undecorated("mail look mail", place)


@autograms_function()
async def no_checkpoint_after_event(place):
    await verdict()
    await work_undecorated("mail mail", place)


@autograms_function()
async def cleanup(place):
    seat = witness().hold_seat()
    try:
        await work("mail", place)
        witness().use_seat(seat)
        await ask()
        witness().use_seat(seat)
        await say_instruction("Think.")
    finally:
        witness().release_seat(seat)


@autograms_function()
async def cleanup_with_events(place):
    seat = witness().hold_seat()
    try:
        await verdict()
        witness().use_seat(seat)
        await work("refund", place)
        witness().use_seat(seat)
    finally:
        witness().release_seat(seat)


SCENES = {
    scene.__name__: scene
    for scene in (
        form,
        deadline,
        events,
        plain_tools,
        approved_by_user,
        approved_by_event,
        pausing_tool,
        no_checkpoint,
        no_checkpoint_after_event,
        cleanup,
        cleanup_with_events,
    )
}


@autograms_function(on_message=handler)
async def program():
    for place, name in enumerate(list(witness().scenes)):
        await SCENES[name](place)
    while True:
        await say_instruction("Look back.")
        await reply(END)
