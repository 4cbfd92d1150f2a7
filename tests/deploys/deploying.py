"""Pauses a conversation in one version of a program, and goes on in another."""

import re

import pytest

from autograms_ctx import Autogram, ResumeError
from autograms_ctx.stores import InMemoryStore
from tests.support.programs import module, root


def pasted(source, migration):
    """`source`, with a migration that an error has shown put in as it says."""
    for name, arguments in re.findall(
        r"^# On (\S+): @autograms_function\((.*)\)$", migration, re.M
    ):
        name = name.rpartition(".")[2]
        decorator = rf"@autograms_function\((.*)\)(\n\s*async def {name}\()"
        source, count = re.subn(
            decorator,
            lambda m, new=arguments: f"@autograms_function({m[1]}{', ' * bool(m[1])}{new}){m[2]}",
            source,
        )
        assert count == 1, migration
    return f"{migration}\n{source}"


class Deploys:
    """One store, and the bot that was deployed last. The conversation is called "a"."""

    def __init__(self, folder):
        self.folder, self.store = folder, InMemoryStore()

    def deploy(self, source, root="main", **options):
        self.source, self.module = source, module(self.folder, source)
        self.bot = Autogram(self.module[root], store=self.store, **options)
        return self

    async def say(self, *messages, **options):
        texts = [(await self.bot.reply(m, conversation_id="a", **options))[0] for m in messages]
        return texts[-1]

    async def refusal(self, go_on=None):
        """The turn's error, which the check must foresee, and which must change nothing."""
        before = await self.store.read("a", None)
        (foreseen,) = await self.bot.check_stored()
        with pytest.raises(ResumeError) as caught:
            await (go_on() if go_on else self.say("X"))
        assert (str(caught.value), vars(caught.value)) == (str(foreseen), vars(foreseen))
        assert await self.store.read("a", None) == before
        return caught.value


def function(signature, body, options=""):
    return root(body).replace("main()", signature).replace("()", f"({options})", 1) + "\n"


def migrated(body, migration):
    lines = "".join(f" {line}\n" for line in migration.splitlines())
    return f"def mend(call):\n{lines}" + function("main()", body, "migrate=mend")
