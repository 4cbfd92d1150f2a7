import textwrap

from autograms_ctx import Autogram, MemoryObject

HEADER = "import asyncio, dataclasses, sys\nfrom autograms_ctx import *\n"


def module(folder, source, name="bot"):
    """Write `source` to a file and run it as a module. Returns its globals."""
    path = folder / f"{name}.py"
    path.write_text(text := HEADER + textwrap.dedent(source))
    exec(compile(text, str(path), "exec"), scope := {"__name__": name})
    return scope


def root(body):
    return "@autograms_function()\nasync def main():\n" + textwrap.indent(
        textwrap.dedent(body), " "
    )


async def converse(function, *messages, memory=None, **options):
    """The bot's texts and the last memory, with a JSON save and load before each message."""
    bot, texts, memory = Autogram(function, **options), [], memory or MemoryObject()
    for message in messages:
        text, memory = await bot.reply(message, MemoryObject.from_json(memory.to_json()))
        texts.append(text)
    return texts, memory
